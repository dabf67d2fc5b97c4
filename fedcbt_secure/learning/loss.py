"""The subject normalisation loss (SNL) of Gurbuz & Rekik 2020."""

import numpy as np

from ..cores import spread
from .distances import pull_of_targets
from .network import Array, Forward
from .scaled import Scaled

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
    forward: Forward, weights: Array, data: Scaled, rows: Array, targets: Array, view_weights: Array | None
) -> Array:
    """The gradient of the mean SNL of subjects `rows`, whose targets are the subjects `targets` [n, T]."""

    def of_batch(batch: slice) -> Array:
        templates, backward = forward(weights, data.edges(rows[batch]))
        _, pull = distance_to_targets(templates, *data.pool(targets[batch]), view_weights)
        return backward(pull).sum(axis=0)

    return sum(spread(of_batch, data.batches(len(rows))), np.zeros(len(weights))) / len(rows)


def own_gradients(forward: Forward, weights: Array, edges: Array) -> Array:
    """Per-subject gradients [S, size] when each subject is its own only target, as DP requires."""
    templates, backward = forward(weights, edges)
    return backward(distance_to_targets(templates, edges, np.arange(len(edges))[:, None])[1])


def validation_distance(forward: Forward, weights: Array, data: Scaled, rows: Array) -> float:
    """The mean Frobenius distance from each of these subjects' templates to the next few subjects' views."""
    data, rows = data.narrowed(rows)
    ahead = np.arange(1, min(TARGETS, len(rows) - 1) + 1)
    targets = rows[(np.arange(len(rows))[:, None] + ahead) % len(rows)]

    def of_batch(batch: slice) -> float:
        templates, _ = forward(weights, data.edges(rows[batch]))
        return distance_to_targets(templates, *data.pool(targets[batch]))[0].sum()

    return sum(spread(of_batch, data.batches(len(rows)))) / (targets.size * data.views)
