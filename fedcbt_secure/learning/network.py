"""The Deep Graph Normalizer (Gurbuz & Rekik 2020) over one flat float32 vector of weights.

This path needs no torch. `torch_model.DGN` is the same network in PyTorch Geometric.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from math import prod

import numpy as np

from .seeded import seeded_uniform

Array = np.ndarray
Backward = Callable[[Array], Array]
Forward = Callable[[Array, Array], tuple[Array, Backward]]

_LAYER_PARTS = ("filters", "root", "bias")


@dataclass(frozen=True)
class Network:
    """The shape of a DGN.

    The paper's network starts every node at 1 and ends in a ReLU. With `region_features`, nodes
    start from that many learned features instead, the last layer stays linear, and a learned gain
    and offset turn distances into edge weights, so that near regions need not reach zero.
    """

    regions: int
    views: int
    widths: tuple[int, ...]
    region_features: int = 0

    @cached_property
    def channels(self) -> list[tuple[int, int]]:
        return list(pairwise((self.region_features or 1, *self.widths)))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The parts of the flat vector, in order."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, outputs) in enumerate(self.channels):
            shapes[f"filters{layer}"] = (self.views + 1, inputs, outputs)
            shapes[f"root{layer}"] = (inputs, outputs)
            shapes[f"bias{layer}"] = (outputs,)
        if self.region_features:
            shapes |= {"start": (self.regions, self.region_features), "gain": (1,), "offset": (1,)}
        return shapes

    @cached_property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @property
    def seconds(self) -> float:
        """About what one subject's gradient costs on one core."""
        return 1e-4 + 6e-11 * self.regions**2 * (self.views + 3) * sum(map(prod, self.channels))

    def split(self, weights: Array) -> dict[str, Array]:
        """Named views into [..., size]."""
        parts, start = {}, 0
        for name, shape in self.shapes.items():
            parts[name] = weights[..., start : start + prod(shape)].reshape(*weights.shape[:-1], *shape)
            start += prod(shape)
        return parts

    def state_dict(self, weights: Array) -> dict[str, Array]:
        """The weights under the names, and in the layout, of PyTorch Geometric's `NNConv`."""
        parts, state = self.split(weights), {}
        for layer in range(len(self.widths)):
            filters, root, bias = (parts.pop(f"{part}{layer}") for part in _LAYER_PARTS)
            state[f"layers.{layer}.nn.0.weight"] = filters[:-1].reshape(self.views, -1).T
            state[f"layers.{layer}.nn.0.bias"] = filters[-1].ravel()
            state[f"layers.{layer}.lin.weight"] = root.T
            state[f"layers.{layer}.bias"] = bias
        return {name: values.copy() for name, values in (state | parts).items()}

    def initial_weights(self, seed: int, *, as_published: bool = True) -> Array:
        """Weights that follow from the seed alone, sized for views whose mean edge weight is 1.

        As published, the paper's network starts with outputs about 50 times too large, and needs hundreds of rounds.
        """
        weights, keeps_torchs = np.zeros(self.size, np.float32), as_published and not self.region_features
        parts, draws = self.split(weights), self.split(2 * seeded_uniform(self.size, "weights", seed) - 1)
        for layer, (inputs, _) in enumerate(self.channels):
            # The paper keeps torch's ranges. Ours keep the activations' size from layer to layer.
            filter_gain, root_gain = (1, 1) if keeps_torchs else (0.3 / inputs**0.5, 3**0.5)
            for part, reach in (
                ("filters", filter_gain / self.views**0.5),
                ("root", root_gain / inputs**0.5),
            ):
                parts[f"{part}{layer}"][:] = reach * draws[f"{part}{layer}"]
            if self.rectifies(layer) and not keeps_torchs:
                parts[f"bias{layer}"][:] = 0.1 if layer < len(self.widths) - 1 else 2  # no output starts dead
        if self.region_features:
            parts["start"][:] = 0.1 * 3**0.5 * draws["start"]
            parts["gain"][:] = 0.3
        return weights

    def rectifies(self, layer: int) -> bool:
        return layer < len(self.widths) - 1 or not self.region_features

    def activations(self, parts: dict[str, Array], edges: Array) -> list[Array]:
        """The nodes' features [S, R, channels] before the first layer and after each."""
        from .kernel import convolve

        start = parts["start"] if self.region_features else np.ones((self.regions, 1), np.float32)
        nodes = [np.repeat(start[None], len(edges), axis=0)]
        for layer in range(len(self.widths)):
            outcome = convolve(nodes[-1], edges, *(parts[f"{part}{layer}"] for part in _LAYER_PARTS))
            nodes.append(np.maximum(outcome, 0, out=outcome) if self.rectifies(layer) else outcome)
        return nodes

    def forward(self, weights: Array, edges: Array) -> tuple[Array, Backward]:
        """Subjects' templates [S, E] from their edges [S, V, E].

        The function returned with them maps a loss's gradient [S, E] to each subject's own
        gradient for the weights, [S, size].
        """
        # numba is slow to import, and a coordinator needs only the shapes.
        from .distances import l1_distances, l1_distances_backward
        from .kernel import aligned_zeros, convolve_backward, whole_vectors

        parts = self.split(weights)
        nodes = self.activations(parts, edges)
        embeddings = whole_vectors(nodes[-1])
        distances = np.empty((len(edges), edges.shape[2]), np.float32)
        l1_distances(embeddings, distances)

        def backward(upstream: Array) -> Array:
            gradients = np.empty((len(edges), self.size), np.float32)
            for_parts = self.split(gradients)
            if self.region_features:
                for_parts["gain"][:, 0] = np.einsum("se,se->s", upstream, distances)
                for_parts["offset"][:, 0] = upstream.sum(axis=1)
                upstream = upstream * parts["gain"]
            for_nodes = aligned_zeros(embeddings.shape)
            l1_distances_backward(embeddings, upstream, for_nodes)
            for_nodes = for_nodes[:, :, : self.widths[-1]]
            for layer in reversed(range(len(self.widths))):
                if self.rectifies(layer):
                    for_nodes = for_nodes * (nodes[layer + 1] > 0)
                for_nodes, *for_layer = convolve_backward(
                    nodes[layer], edges, parts[f"filters{layer}"], parts[f"root{layer}"], for_nodes
                )
                for part, gradient in zip(_LAYER_PARTS, for_layer, strict=True):
                    for_parts[f"{part}{layer}"][:] = gradient
            if self.region_features:
                for_parts["start"][:] = for_nodes
            return gradients

        return (distances * parts["gain"] + parts["offset"] if self.region_features else distances), backward


def forward_on(network: Network, device: str) -> Forward:
    """The fused kernel on the CPU; stock PyTorch Geometric on any other device."""
    if device == "cpu":
        return network.forward
    from .torch_model import stock_forward
    from .torch_predictor import check_device

    check_device(device)
    return partial(stock_forward, network, device)
