"""Agents for the connector search task."""
