"""How much of a DP template is noise, from released values alone."""

import math

import numpy as np

from ..analyses.networks import Networks
from ..analyses.template import Median

# As a share of the subjects' gaps. With one view, the geometric median itself weighs subjects as the rows do.
_BIAS_OF_ROWS = 0.05
# An error of this share of a template's own deviation leaves a correlation of about 0.75.
_NOISE_BEYOND = 0.9


def template_error(median: Median, networks: Networks, drawn: np.ndarray | None = None) -> float:
    """The template's own error, with what the divisors' noise adds, and the bias of giving rows one length.

    A template that a DGN has `drawn` is judged by its gap from the direct one, and never taken to be better.
    """
    own = median.error or 0
    if drawn is not None:
        own = max(np.mean((drawn - median.template) ** 2) - own**2, own**2) ** 0.5
    size, views = float(np.mean(median.template**2)) ** 0.5, len(networks.divisors)
    of_divisors = networks.trust * networks.error * size / views**0.5
    return math.hypot(own, of_divisors, _BIAS_OF_ROWS * median.gap * (views > 1))


def is_noise(median: Median) -> bool:
    """Whether the error is about as large as the pattern that is left, or not even the subjects' number showed."""
    pattern = median.template.std() if len(median.template) > 1 else 1.0
    return median.blindness == 1 or bool((median.error or 0) > _NOISE_BEYOND * pattern)
