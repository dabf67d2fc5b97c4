"""Gradient matching (Zhu et al. 2019): subjects whose gradients add up to the rounds of an honest study.

The misfit's gradient for the subjects is a mixed second derivative of the loss. It is taken as a finite difference
over the weights, which also sees across the ReLUs' kinks. Most of a gradient is what anyone's would be, so each
round's misfit is whitened by how gradients vary over made-up people. Without that, nothing is found.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...learning.compiling import compiled
from ...learning.distances import l1_distances, l1_distances_backward
from ...learning.kernel import aligned_zeros, convolve_backward, whole_vectors
from ...learning.network import Network
from ...learning.simd import LANES, load, multiply_add, repeat, total, where_positive, zero

Array = np.ndarray

_NUDGE = 0.5


class Round(NamedTuple):
    """The weights, the sum of the gradients at them, and which of the unknown subjects are in it."""

    weights: Array
    summed: Array
    sample: Array


class RoundsMisfit:
    """Of one round at a time. `made_up` are networks [n, E] of people like the subjects."""

    def __init__(self, network: Network, rounds: Sequence[Round], made_up: Array) -> None:
        self._network, self._rounds, self._random = network, rounds, np.random.default_rng(0)
        self._whitenings = [_whitening(_gradients(network, each.weights, made_up)[0]) for each in rounds]

    def __call__(self, networks: Array) -> Array:
        chosen, network = int(self._random.integers(len(self._rounds))), self._network
        (weights, summed, sample), (deviations, directions, discounts) = self._rounds[chosen], self._whitenings[chosen]
        gradients, lengths = _gradients(network, weights, networks[sample])
        standard = (gradients.sum(axis=0) - summed) / deviations
        misfit = (standard - (directions @ standard * discounts) @ directions) / deviations
        worse = np.zeros_like(networks)
        nudge, edges = (_NUDGE * _unit(misfit)).astype(np.float32), networks[sample, None]
        ahead, behind = (_gradient_for_edges(network, weights + each, edges)[:, 0] for each in (nudge, -nudge))
        worse[sample] = (ahead - behind) / lengths
        return worse


def _gradients(network: Network, weights: Array, networks: Array) -> tuple[Array, Array]:
    """Each subject's row [n, size], and the length [n, 1] of the gradient behind it."""
    templates, backward = network.forward(weights, networks[:, None])
    gradients = backward(_unit(templates - networks))
    return _unit(gradients), np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-30


def _whitening(gradients: Array) -> tuple[Array, Array, Array]:
    """Each weight's deviation, the main directions, and the share to take off each."""
    variances = gradients.var(axis=0)
    deviations = np.sqrt(variances + 0.01 * variances.mean() + 1e-30)
    standard = (gradients - gradients.mean(axis=0)) / deviations
    values, vectors = (each[..., len(gradients) // 3 :] for each in np.linalg.eigh(standard @ standard.T))
    values = np.maximum(values, 1e-6 * values[-1] + 1e-30)
    return deviations, (vectors / values**0.5).T @ standard, 1 - values[0] / values


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)


def _gradient_for_edges(network: Network, weights: Array, edges: Array) -> Array:
    """The loss's gradient for edges [S, 1, E], which training itself never needs. For the default recipe."""
    parts = network.split(weights)
    nodes = network.activations(parts, edges)
    embeddings, distances = whole_vectors(nodes[-1]), np.empty_like(edges[:, 0])
    l1_distances(embeddings, distances)
    for_templates = _unit(distances * parts["gain"] + parts["offset"] - edges[:, 0])
    for_edges = -for_templates[:, None]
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
    """The shapes are those of `learning.kernel`, for one view, and layers of one vector's width."""
    subjects, regions, inputs = nodes.shape
    for subject in range(subjects):
        x, g, edge = nodes[subject], upstream[subject], 0
        for i in range(1, regions):
            for j in range(i):
                g_i, g_j, sums = load(g, i * LANES), load(g, j * LANES), zero()
                feature = repeat(edges, subject * edges.shape[2] + edge)
                for channel in range(inputs):
                    weight = load(filters, channel * LANES)
                    linear = multiply_add(weight, feature, load(filters, (inputs + channel) * LANES))
                    both_ways = multiply_add(repeat(x, i * inputs + channel), g_j, zero())
                    both_ways = multiply_add(repeat(x, j * inputs + channel), g_i, both_ways)
                    sums = multiply_add(where_positive(linear, both_ways), weight, sums)
                out[subject, 0, edge] += total(sums)
                edge += 1
