"""Attacks on simulated studies, through the real protocol code."""
