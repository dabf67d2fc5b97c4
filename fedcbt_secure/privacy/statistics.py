"""What each subject adds to a DP release, and how the coordinator reads the noised sum.

Every function of subjects returns one row a subject, which depends on that subject and on public
or already released values only. The mechanism clips each row to norm 1. Rows end in a weight, so
that a mean is a ratio of two noised sums and no true count is ever needed.
"""

import numpy as np

from ..learning.median import subject_pulls

Array = np.ndarray

# Powers of two at the centres of the magnitude histogram's bins: 5e-7 to 1e9.
MAGNITUDES = np.arange(-21.0, 31.0, 3.0)
# A usual root-mean-square gap between a scaled view and the template.
TYPICAL_DISTANCE = 0.6
_SCALE_GAINS = (1.5, 3.5)
_COUNT_WEIGHT = 0.5
_PULL_CLIP = 0.8
_CLOSENESS_WEIGHT = 0.25
_TEMPLATE_RADIUS = 0.05
# Every gradient of practical size is clipped, so no clip norm has to be learnt from the data.
_GRADIENT_GAIN = 1000.0
_TOLERATED_DIVISOR_ERROR = 0.05
_FARTHEST_DIVISOR = 4.0


def magnitude_rows(view_means: Array) -> Array:
    """[S, V * bins]: each view's order of magnitude, shared between the two nearest bins."""
    powers = np.clip(np.log2(np.maximum(view_means, 1e-30)), MAGNITUDES[0], MAGNITUDES[-1])
    votes = np.maximum(0, 1 - np.abs(powers[..., None] - MAGNITUDES) / (MAGNITUDES[1] - MAGNITUDES[0]))
    votes /= np.linalg.norm(votes, axis=2, keepdims=True) * np.sqrt(view_means.shape[1])
    return votes.reshape(len(votes), -1)


def read_magnitudes(total: Array) -> Array:
    """First divisors [V]: the centre of each view's fullest pair of bins."""
    divisors = []
    for votes in total.reshape(-1, len(MAGNITUDES)):
        low = int(np.argmax(votes[:-1] + votes[1:]))
        pair = np.maximum(votes[low : low + 2], 1e-9)
        divisors.append(2 ** np.average(MAGNITUDES[low : low + 2], weights=pair))
    return np.array(divisors)


def scale_rows(view_means: Array, divisors: Array, step: int) -> Array:
    """[S, V + 1]: how far each view's mean edge weight is from the divisor so far."""
    excess = np.clip(view_means / divisors - 1, -1, 3) * _SCALE_GAINS[step] / np.sqrt(len(divisors))
    return np.column_stack([excess, np.full(len(excess), _COUNT_WEIGHT)])


def read_scale(total: Array, noise: float, divisors: Array, step: int) -> tuple[Array, float]:
    """Better divisors, and their relative standard error."""
    per_unit = _weight(total, noise) / _COUNT_WEIGHT * _SCALE_GAINS[step] / np.sqrt(len(divisors))
    return divisors * np.clip(1 + total[:-1] / per_unit, 0.25, 4), float(noise / per_unit)


def trust_in_divisors(relative_error: float) -> float:
    return 1 / (1 + (relative_error / _TOLERATED_DIVISOR_ERROR) ** 2)


def subject_divisors(view_means: Array, divisors: Array, trust: float) -> Array:
    """[S, V]: the released divisors where they are sure, each subject's own means where they are noise."""
    own = np.maximum(view_means, 1e-30)
    return own * np.clip((divisors / own) ** trust, 1 / _FARTHEST_DIVISOR, _FARTHEST_DIVISOR)


def direct_rows(template: Array, edges: Array) -> Array:
    """[S, E + 1]: each subject's Weiszfeld pull on the template."""
    pulls = subject_pulls(template, edges)
    pulls[:, :-1] *= _pull_gain(edges.shape[1], edges.shape[2])
    pulls[:, -1] *= _CLOSENESS_WEIGHT
    return pulls


def read_direct(total: Array, noise: float, views: int) -> tuple[Array, float]:
    """The Weiszfeld move [E], and the standard deviation of its noise."""
    per_unit = _weight(total, noise) / _CLOSENESS_WEIGHT * _pull_gain(views, len(total) - 1)
    return total[:-1] / per_unit, float(noise / per_unit)


def expected_edge_noise(noise: float, subjects: int, views: int, edges: int) -> float:
    """What `read_direct` will report for about this many subjects, if none is clipped."""
    return noise * TYPICAL_DISTANCE / (subjects * _pull_gain(views, edges))


def gradient_rows(gradients: Array) -> Array:
    return -_GRADIENT_GAIN * gradients


def template_rows(templates: Array, centre: Array) -> Array:
    """[S, E + 1]: how far each subject's template is from a public centre."""
    gaps = (templates - centre) / (_TEMPLATE_RADIUS * np.sqrt(len(centre)))
    return np.column_stack([gaps, np.full(len(gaps), _COUNT_WEIGHT)])


def read_template(total: Array, noise: float) -> tuple[Array, float]:
    """The mean gap from the centre [E], and the standard deviation of its noise."""
    per_unit = _weight(total, noise) / _COUNT_WEIGHT / (_TEMPLATE_RADIUS * np.sqrt(len(total) - 1))
    return total[:-1] / per_unit, float(noise / per_unit)


def _pull_gain(views: int, edges: int) -> float:
    # Unit pulls of V views partly cancel: their mean is about 1 / sqrt(V) long.
    return float(np.sqrt(views / edges) / _PULL_CLIP)


def _weight(total: Array, noise: float) -> float:
    """The noised total weight, kept clear of zero so that a ratio cannot blow up."""
    return max(float(total[-1]), 3 * noise)
