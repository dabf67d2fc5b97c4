"""Hospitals learn one connectional brain template together without showing anyone their data."""

__version__ = "0.1.0"
