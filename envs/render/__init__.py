"""A software rasteriser that needs no GL, display or GPU."""
