"""Drivers for the devices of a real cell. Each loads its vendor's library when it connects, and not before."""
