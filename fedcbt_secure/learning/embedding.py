"""A template as L1 distances between the regions' embeddings, up to a constant: one of the denoisers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data.subjects import to_matrix
from .distances import l1_distances, l1_distances_backward
from .network import Array
from .simd import LANES

_SAMPLER_STEPS, _BURN_IN = 200, 66
_SAMPLER_RATE, _TEMPERATURE = 0.7, 0.5


@dataclass(frozen=True, eq=False)
class Embedding:
    """`points` are [R, dimensions]."""

    points: Array

    @classmethod
    def near(cls, template: Array, dimensions: int) -> Self:
        """A first guess, by classical scaling."""
        squares = to_matrix(template) ** 2
        values, vectors = np.linalg.eigh((squares.mean(0) + squares.mean(1)[:, None] - squares - squares.mean()) / 2)
        axes = (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :dimensions]
        # Regions that coincided in a dimension would have no gradient there.
        points = np.random.default_rng(0).normal(0, 0.01, (len(axes), dimensions))
        points[:, : axes.shape[1]] += 0.6 * axes
        return cls(points)

    def template(self) -> Array:
        regions = len(self.points)
        distances = np.empty((1, regions * (regions - 1) // 2), np.float32)
        l1_distances(self._in_lanes(), distances)
        return distances[0].astype(np.float64)

    def gradient(self, upstream: Array) -> Array:
        """A gradient for the edges [E], as one for the points."""
        points = self._in_lanes()
        gradient = np.zeros_like(points)
        l1_distances_backward(points, upstream.astype(np.float32)[None], gradient)
        return gradient[0, :, : self.points.shape[1]].astype(np.float64)

    def _in_lanes(self) -> Array:
        points = np.zeros((1, len(self.points), LANES), np.float32)
        points[0, :, : self.points.shape[1]] = self.points
        return points


def posterior(noisy: Array, noise: float, start: Embedding) -> tuple[Array, float]:
    """The mean and the variance of the templates of all embeddings that could lie behind a noisy one.

    By Langevin sampling. Each dimension's own spread is its prior, so those that the data lack fade away.
    """
    random, points = np.random.default_rng(0), start.points
    regions, level = len(points), float(noisy.mean())
    overlap = 1 + points.shape[1] / 3  # a coordinate moves R edges, and other dimensions move some of the same
    sum_of_templates, sum_of_squares = np.zeros_like(noisy), 0.0
    for step in range(_SAMPLER_STEPS):
        embedding = Embedding(points)
        template = embedding.template()
        template += level - template.mean()
        if step >= _BURN_IN:
            sum_of_templates += template
            sum_of_squares += template @ template
        prior = noise**2 / (points.var(axis=0) + 1e-4)
        rate = _SAMPLER_RATE / ((regions + prior) * overlap)
        drift = embedding.gradient(noisy - template) - prior * (points - points.mean(axis=0))
        points = points + rate * drift + np.sqrt(2 * rate * _TEMPERATURE) * noise * random.normal(size=points.shape)
    samples = _SAMPLER_STEPS - _BURN_IN
    mean = sum_of_templates / samples
    variance = max(sum_of_squares / samples - mean @ mean, 0) / len(mean) / _TEMPERATURE
    return mean, float(variance)
