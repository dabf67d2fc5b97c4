"""Noise and samples from the operating system. No seed can reach them.

Noise is exact: see "Rounding and floating point" in protocols/privacy.md. Floating point only
proposes which cell a noised value falls in; a case that it cannot be sure of is settled with more
random bits and longer numbers.
"""

import math
import os
from bisect import bisect

import mpmath
import numpy as np
from scipy.special import ndtri

GRID = 2.0**-20
_UNIFORM_BITS = 52
# A cell is the largest power of two that fits this often in the deviation, and at least a step of the grid.
_CELLS_A_DEVIATION = 1024
# Within `_SURE_RANGE` deviations, the bits not yet drawn move a draw by under 2**-33, and `ndtri` errs by 2**-48.
_SURE_RANGE, _DOUBT = 5.0, 2.0**-32


def uniform(count: int) -> np.ndarray:
    """Uniform on the midpoints of 2**52 equal cells of (0, 1)."""
    return ((_random_words(count) >> (64 - _UNIFORM_BITS)) + 0.5) * 2.0**-_UNIFORM_BITS


def poisson_sample(count: int, rate: float) -> np.ndarray:
    """Rows, each included on its own with probability `rate`. The sample may be empty."""
    return np.flatnonzero(uniform(count) < rate)


def with_noise(values: np.ndarray, deviation: float) -> np.ndarray:
    """`values` plus Gaussian noise, rounded to a cell as real numbers would be, then spread over the cell's grid."""
    cell = max(GRID, 2.0 ** (math.frexp(deviation / _CELLS_A_DEVIATION)[1] - 1))
    # Whole cells are set aside, which is exact, so that the size of a value costs no precision.
    centres = values / cell
    whole = np.rint(centres)
    cells = whole + _rounded_gaussians(centres - whole, deviation / cell)
    steps = round(cell / GRID)
    spread = (_random_words(len(values)) & np.uint64(steps - 1)).view(np.int64) - steps // 2
    return cells * cell + spread * GRID


def _random_words(count: int) -> np.ndarray:
    return np.frombuffer(os.urandom(8 * count), np.uint64)


def _rounded_gaussians(centres: np.ndarray, deviation: float) -> np.ndarray:
    """The whole numbers nearest to Gaussians about `centres`, which lie within a half of zero."""
    quantiles = uniform(len(centres))
    draws = ndtri(quantiles)
    noised = centres + deviation * draws
    nearest = np.rint(noised)
    is_near_an_edge = np.abs(noised - nearest) > 0.5 - _DOUBT * (deviation + 1)
    for index in np.flatnonzero(is_near_an_edge | (np.abs(draws) > _SURE_RANGE)):
        nearest[index] = _settled(float(centres[index]), deviation, int(quantiles[index] * 2**_UNIFORM_BITS))
    return nearest


def _settled(centre: float, deviation: float, leading: int) -> int:
    """Draw further bits of the quantile that starts with `leading`, until all that start so round alike."""
    numbers, bits = mpmath.MPContext(), _UNIFORM_BITS

    def scaled_chance_of_at_most(whole: int) -> mpmath.mpf:
        return numbers.ldexp(numbers.ncdf((numbers.mpf(whole) + 0.5 - centre) / deviation), bits)

    while True:
        leading, bits = leading << 64 | int(_random_words(1)[0]), bits + 64
        numbers.prec = bits + 64
        reach = math.ceil(deviation * math.sqrt(2 * bits)) + 2
        wholes = range(-reach, reach)
        found = bisect(wholes, leading, key=scaled_chance_of_at_most) - reach
        # One unit to spare on each side covers the rounding of these long numbers.
        if scaled_chance_of_at_most(found - 1) < leading - 1 and leading + 2 < scaled_chance_of_at_most(found):
            return found
