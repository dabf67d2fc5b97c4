"""Checking a study's folder with no key and no data."""
