"""The subject normalisation loss (SNL) of Gurbuz & Rekik 2020."""

from collections.abc import Callable

import numpy as np

from ..cores import spread
from ..data.subjects import batches
from .distances import pull_of_targets
from .network import Array, Backward

TARGETS = 11


def draw_targets(count: int, random: np.random.Generator) -> Array:
    """For each of `count` subjects, min(11, count) distinct subjects (Floyd's algorithm, on all rows at once)."""
    size = min(TARGETS, count)
    tops = np.arange(count - size, count)
    targets = random.integers(0, tops + 1, (count, size))
    for column in range(1, size):
        taken = (targets[:, :column] == targets[:, column, None]).any(axis=1)
        targets[taken, column] = tops[column]
    return targets


def distance_to_targets(
    templates: Array, edges: Array, targets: Array, view_weights: Array | None = None
) -> tuple[Array, Array]:
    """Each template's summed distance [S] to its targets' views, and the gradient [S, E]."""
    losses, gradients = np.zeros(len(templates)), np.zeros_like(templates)
    weights = np.ones(edges.shape[1]) if view_weights is None else view_weights
    pull_of_targets(templates, edges, np.ascontiguousarray(targets), weights, losses, gradients)
    return losses, gradients


def snl_gradient(
    forward: Callable[[Array], tuple[Array, Backward]],
    edges_of: Callable[[Array], Array],
    subjects: int,
    random: np.random.Generator,
    view_weights: Array | None,
) -> Array:
    """The gradient of the subjects' mean SNL. `edges_of` gives the edges [n, V, E] of the subjects in some rows."""
    targets = draw_targets(subjects, random)

    def of_batch(batch: slice) -> Array:
        templates, backward = forward(edges_of(np.arange(subjects)[batch]))
        needed, places = np.unique(targets[batch], return_inverse=True)
        _, pull = distance_to_targets(templates, edges_of(needed), places.reshape(len(templates), -1), view_weights)
        return backward(pull).sum(axis=0, dtype=np.float64)

    return np.sum(list(spread(of_batch, batches(subjects, edges_of(np.arange(1)).size))), axis=0) / subjects
