"""The geometric median of all subjects' views: the floor, and the `direct` method (Weiszfeld 1937).

Distances here are root mean squares over edges, so they do not grow with the number of regions.
"""

import numpy as np

from ..data.subjects import to_matrix
from .scaled import Scaled

Array = np.ndarray

_MOST_STEPS = 200
_NEAREST = 1e-4


def gaps_and_distances(template: Array, edges: Array) -> tuple[Array, Array]:
    """From views [S, V, E]: their gaps from the template, zero where missing, and the others' root mean square."""
    gaps = edges - template.astype(np.float32)
    squares, present = np.einsum("sve,sve->sv", gaps, gaps), np.float32(gaps.shape[2])
    if np.isnan(squares).any():
        is_missing = np.isnan(gaps)
        gaps[is_missing] = 0
        squares, present = np.einsum("sve,sve->sv", gaps, gaps), (~is_missing).sum(axis=2, dtype=np.float32)
    return gaps, np.sqrt(squares / np.where(present > 0, present, np.float32("nan")))


def pulls_on(template: Array, edges: Array, view_weights: Array | None = None) -> Array:
    """[S, E + 1]: each subject's weighted mean over views of (view - template) / distance, then of 1 / distance."""
    gaps, distances = gaps_and_distances(template, edges)
    weights = 1 / gaps.shape[1] if view_weights is None else view_weights
    closeness = np.nan_to_num(weights / np.maximum(distances, _NEAREST)).astype(np.float32)
    return np.column_stack([(closeness[:, None] @ gaps)[:, 0], closeness.sum(axis=1)])


def all_pulls(template: Array, data: Scaled) -> Array:
    """[S, E]: to first order, how each subject moves the geometric median."""
    return np.concatenate(list(data.map(lambda edges: pulls_on(template, edges)[:, :-1])))


def mean_pull(template: Array, data: Scaled) -> Array:
    sums = data.map(lambda edges: pulls_on(template, edges).sum(axis=0, dtype=np.float64))
    return sum(sums, np.zeros(data.edge_count + 1)) / len(data)


def geometric_median(data: Scaled) -> Array:
    """The matrix, as edges [E], with the least mean Frobenius distance to every view of every subject."""
    template = np.ones(data.edge_count)
    for _ in range(_MOST_STEPS):
        pull = mean_pull(template, data)
        template = template + pull[:-1] / pull[-1]
        if np.mean(pull[:-1] ** 2) < 1e-8:
            break
    return template


def percent_lost(mean_square_gap: float, typical_distance: float) -> float:
    """About how much farther from the subjects a template is that has this gap from the median."""
    return 50 * mean_square_gap / typical_distance**2


def gap_to_distances(template: Array) -> float:
    """The mean square gap by which any DGN must miss this template.

    A DGN's edges are distances between embeddings. So they are not negative, and their doubly
    centred matrix has no positive eigenvalue.
    """
    matrix = to_matrix(template)
    centred = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
    missed = (np.maximum(np.linalg.eigvalsh(centred), 0) ** 2).sum() + (np.minimum(matrix, 0) ** 2).sum()
    return float(missed / (2 * len(template)))
