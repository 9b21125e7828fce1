"""The simulated cell: PyBullet physics behind the device protocols."""
