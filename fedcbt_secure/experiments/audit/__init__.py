"""Attacks on simulated studies, through the real protocol code, and what protection costs."""
