"""Attacks on simulated studies, through the real protocol. A researcher's own is a subclass of `Attack`."""

from .attack import Attack, Score, Target

__all__ = ["Attack", "Score", "Target"]
