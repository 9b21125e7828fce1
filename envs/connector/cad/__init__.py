"""Connectors from users' CAD files. See `docs/own-parts.md`."""
