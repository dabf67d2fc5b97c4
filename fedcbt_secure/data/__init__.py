"""Readers, graph building and synthetic subjects."""
