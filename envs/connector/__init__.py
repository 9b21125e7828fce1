"""The connector search task."""
