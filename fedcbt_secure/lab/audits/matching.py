"""Gradient matching (Zhu et al. 2019): search for subjects whose updates add up to the sums of an honest study.

The misfit's gradient for the subjects is a mixed second derivative of the loss. It is taken as a finite difference
over the weights, which also sees across the ReLUs' kinks. Most of an update only follows its hospital's mean, so each
round's misfit is whitened by how updates vary over made-up hospitals. Without that, nothing is found.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...learning.compiling import compiled
from ...learning.distances import l1_distances, l1_distances_backward
from ...learning.kernel import aligned_zeros, convolve_backward, whole_vectors
from ...learning.network import Network
from ...learning.optimiser import Adam
from ...learning.simd import LANES, load, multiply_add, repeat, store, total, where_positive, zero
from .inversion import descend, edges_of, first_guess

Array = np.ndarray

_ROUNDS_MATCHED = 12
_MADE_UP_HOSPITALS, _WHITENED_DIRECTIONS = 150, 100
_SPREAD, _RATE, _NUDGE = 0.3, 0.1, 0.1


@dataclass(frozen=True, eq=False)
class _Round:
    """A round's weights and sum, each weight's deviation, and the main `directions` with the share to take off each."""

    weights: Array
    summed: Array
    deviations: Array
    directions: Array
    discounts: Array

    @classmethod
    def of(cls, network: Network, weights: Array, summed: Array, made_up: Array) -> Self:
        updates = np.array([_update(network, weights, edges)[0] for edges in made_up])
        variances = updates.var(axis=0)
        deviations = np.sqrt(variances + 0.01 * variances.mean())
        standard = (updates - updates.mean(axis=0)) / deviations
        values, vectors = (each[..., -_WHITENED_DIRECTIONS:] for each in np.linalg.eigh(standard @ standard.T))
        values = np.maximum(values, 1e-6 * values[-1])
        return cls(weights, summed, deviations, (vectors / values**0.5).T @ standard, 1 - values[0] / values)

    def whitened(self, misfit: Array) -> Array:
        standard = misfit / self.deviations
        return (standard - (self.directions @ standard * self.discounts) @ self.directions) / self.deviations


def match_updates(
    network: Network, rounds: Sequence[tuple[Array, Array]], usual: Array, hospitals: int, subjects: int, steps: int
) -> Array:
    """Measures [networks, R] for so many `subjects` at each hospital, from rounds of (weights, sum of updates)."""

    def by_hospital(measures: Array) -> Array:
        return edges_of(measures).reshape(-1, subjects, network.views, network.regions * (network.regions - 1) // 2)

    made_up = by_hospital(first_guess(usual, _MADE_UP_HOSPITALS * subjects, _SPREAD, seed=1))
    # Late updates are mostly the noise of flipping signs.
    chosen = np.unique(np.linspace(0, len(rounds) // 2, _ROUNDS_MATCHED).astype(int))
    matched = [_Round.of(network, *rounds[index], made_up) for index in chosen]
    measures, random = first_guess(usual, hospitals * subjects, _SPREAD), np.random.default_rng(0)
    adam = Adam.start(measures.size)
    for step in range(steps):
        now, edges = matched[random.integers(len(matched))], by_hospital(measures)
        updates = [_update(network, now.weights, own) for own in edges]
        misfit = now.whitened(sum(update for update, _ in updates) - now.summed)
        for own, (update, length) in zip(edges, updates, strict=True):
            way = (update * (update @ misfit) - misfit) / length
            nudge = (way * (_NUDGE / (np.linalg.norm(way) or 1))).astype(np.float32)
            ahead, behind = (_gradient_for_edges(network, now.weights + each, own) for each in (nudge, -nudge))
            own[:] = (ahead - behind) * np.linalg.norm(way)
        adam = descend(measures, edges.reshape(len(measures), -1), adam, _RATE * (1 - step / steps))
    return measures


def _update(network: Network, weights: Array, edges: Array) -> tuple[Array, float]:
    """What a hospital sends if each subject has all as its targets, and the length of the gradient behind that."""
    templates, backward = network.forward(weights, edges)
    gradient = backward(_loss_gradients(templates, edges)[0]).sum(axis=0)
    length = float(np.linalg.norm(gradient)) or 1
    return -gradient / length, length


def _loss_gradients(templates: Array, edges: Array) -> tuple[Array, Array]:
    """For templates [S, E] and for targets [S, V, E], of the sum of the distances from each to each."""
    centre = edges.mean(axis=(0, 1))
    drawn, targets = templates - centre, edges.reshape(-1, len(centre)) - centre
    squares = (drawn**2).sum(axis=1)[:, None] + (targets**2).sum(axis=1) - 2 * drawn @ targets.T
    closeness = np.maximum(squares, 1e-6) ** -0.5
    for_targets = closeness.sum(axis=0)[:, None] * targets - closeness.T @ drawn
    return closeness.sum(axis=1)[:, None] * drawn - closeness @ targets, for_targets.reshape(edges.shape)


def _gradient_for_edges(network: Network, weights: Array, edges: Array) -> Array:
    """The loss's gradient for edges [S, V, E], which training itself never needs. For the default recipe."""
    parts = network.split(weights)
    nodes = network.activations(parts, edges)
    embeddings, distances = whole_vectors(nodes[-1]), np.empty_like(edges[:, 0])
    l1_distances(embeddings, distances)
    for_templates, for_edges = _loss_gradients(distances * parts["gain"] + parts["offset"], edges)
    for_nodes = aligned_zeros(embeddings.shape)
    l1_distances_backward(embeddings, for_templates * parts["gain"], for_nodes)
    for layer in reversed(range(len(network.widths))):
        filters, root = parts[f"filters{layer}"], parts[f"root{layer}"]
        if network.rectifies(layer):
            for_nodes = for_nodes * (nodes[layer + 1] > 0)
        per_message = whole_vectors(for_nodes / np.float32(network.regions))
        _add_through_filters(nodes[layer], edges, whole_vectors(filters), per_message, for_edges)
        if layer:
            for_nodes = convolve_backward(nodes[layer], edges, filters, root, for_nodes)[0]
    return for_edges


@compiled(reorder_sums=True)
def _add_through_filters(nodes: Array, edges: Array, filters: Array, upstream: Array, out: Array) -> None:
    """The shapes are those of `learning.kernel`, for layers of one vector's width."""
    subjects, regions, inputs = nodes.shape
    views, edge_count = edges.shape[1:]
    for_entries = np.empty((inputs, LANES), np.float32)
    for subject in range(subjects):
        x, g, edge = nodes[subject], upstream[subject], 0
        for i in range(1, regions):
            for j in range(i):
                g_i, g_j = load(g, i * LANES), load(g, j * LANES)
                for channel in range(inputs):
                    linear = load(filters, (views * inputs + channel) * LANES)
                    for view in range(views):
                        feature = repeat(edges, (subject * views + view) * edge_count + edge)
                        linear = multiply_add(load(filters, (view * inputs + channel) * LANES), feature, linear)
                    both_ways = multiply_add(repeat(x, i * inputs + channel), g_j, zero())
                    both_ways = multiply_add(repeat(x, j * inputs + channel), g_i, both_ways)
                    store(for_entries, channel * LANES, where_positive(linear, both_ways))
                for view in range(views):
                    sums = zero()
                    for channel in range(inputs):
                        weight = load(filters, (view * inputs + channel) * LANES)
                        sums = multiply_add(load(for_entries, channel * LANES), weight, sums)
                    out[subject, view, edge] += total(sums)
                edge += 1
