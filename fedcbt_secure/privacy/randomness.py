"""Noise and samples from the operating system. No seed can reach them."""

import os

import numpy as np
from scipy.special import ndtri


def uniform(count: int) -> np.ndarray:
    """Uniform on the midpoints of 2**52 equal cells of (0, 1)."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) * 2.0**-52


def standard_normal(count: int) -> np.ndarray:
    return ndtri(uniform(count))


def poisson_sample(count: int, rate: float) -> np.ndarray:
    """Rows, each included on its own with probability `rate`. The sample may be empty."""
    return np.flatnonzero(uniform(count) < rate)
