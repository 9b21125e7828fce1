"""The virtual cell: stand-ins on loopback that the vendors' own libraries talk to, backed by the simulation."""
