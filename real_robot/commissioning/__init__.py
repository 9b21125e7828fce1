"""Setting up a cell: checking its devices, calibrating its camera and teaching its poses."""
