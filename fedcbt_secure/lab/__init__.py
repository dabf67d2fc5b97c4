"""Experiments on one machine."""
