"""Models that predict one variable from a subject, and the linear one, which needs no torch.

Training moves a flat `change` away from a model's initial weights, so a transcript can be replayed without the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .inputs import Array, Shape
from .own_model import model_class

BUILT_IN = ("linear", "graph")
GRAPH_WIDTHS = (8,)


class Examples(NamedTuple):
    """`features` [n, V, F], and a function that gives `edges` [n, V, E] to the models that read them."""

    features: Array
    edges: Callable[[], Array]


class Predictor(ABC):
    """A target is a standardised number if the shape has one output, and otherwise the place of a category.

    `slope` is about the length of an output's gradient before training.
    """

    shape: Shape
    size: int
    slope: float

    @abstractmethod
    def outputs(self, change: Array, examples: Examples) -> Array:
        """[n, outputs]. NaN for a subject on which the model fails."""

    @abstractmethod
    def gradients(self, change: Array, examples: Examples, targets: Array) -> tuple[Array, Array]:
        """Each subject's loss [n] and its gradient [n, size]. NaN for a subject on which the model fails."""

    @abstractmethod
    def state_dict(self, change: Array) -> dict[str, Array]:
        """The weights, under PyTorch's names."""

    @abstractmethod
    def change_to(self, state: dict[str, Array]) -> Array:
        """The way back from `state_dict`."""


class Linear(Predictor):
    """Least squares, or logistic regression. Its weights are a `torch.nn.Linear`'s, over the flattened features."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.size = shape, built_in_size("linear", shape, ())
        self.slope = (self.size / shape.outputs) ** 0.5

    def outputs(self, change: Array, examples: Examples) -> Array:
        return np.einsum("nf,kf->nk", _with_ones(examples), change.reshape(self.shape.outputs, -1))

    def gradients(self, change: Array, examples: Examples, targets: Array) -> tuple[Array, Array]:
        outputs = self.outputs(change, examples)
        if self.shape.outputs == 1:
            residuals = outputs - targets[:, None]
            losses, residuals = residuals[:, 0] ** 2, 2 * residuals
        else:
            chances, is_true = probabilities(outputs), targets[:, None] == np.arange(self.shape.outputs)
            losses, residuals = -np.log((chances * is_true).sum(axis=1) + 1e-12), chances - is_true
        return losses, (residuals.astype(np.float32)[:, :, None] * _with_ones(examples)[:, None]).reshape(-1, self.size)

    def state_dict(self, change: Array) -> dict[str, Array]:
        weights = change.reshape(self.shape.outputs, -1)
        return {"weight": weights[:, :-1].copy(), "bias": weights[:, -1].copy()}

    def change_to(self, state: dict[str, Array]) -> Array:
        return np.column_stack([state["weight"], state["bias"]]).reshape(self.size)


def probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return odds / odds.sum(axis=1, keepdims=True)


def built_in_size(model: str, shape: Shape, widths: tuple[int, ...]) -> int:
    if model != "graph":
        return shape.outputs * (shape.views * shape.features + 1)
    widths = widths or GRAPH_WIDTHS
    layers = sum((2 * inputs + 1) * outputs for inputs, outputs in pairwise((shape.views, *widths)))
    return layers + shape.outputs * (sum(shape.regions) * (shape.views + widths[-1]) + 1)


@cache
def predictor_for(model: str, sha256: str, shape: Shape, widths: tuple[int, ...], seed: int, device: str) -> Predictor:
    """A built-in model, or a user's own that was loaded here. Raises if it must not be trained."""
    if model in ("", "linear"):
        return Linear(shape)
    kind = None if model == "graph" else model_class(model, sha256)
    from .torch_predictor import GraphNetwork, TorchPredictor  # torch is slow to import

    sizes = sum(shape.regions), shape.views
    if kind is None:
        return TorchPredictor(lambda: GraphNetwork(*sizes, shape.outputs, widths or GRAPH_WIDTHS), shape, seed, device)
    return TorchPredictor(lambda: kind(*sizes), shape, seed, device)


def _with_ones(examples: Examples) -> Array:
    features = examples.features.reshape(len(examples.features), -1)
    return np.hstack([features, np.ones((len(features), 1), np.float32)])
