"""What a predictor is shown of a subject: standardised features, and one graph over all hemispheres."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.subjects import Subjects, edge_ends, to_matrix

Array = np.ndarray

# In standard deviations. A value beyond this is a fault of segmentation more often than a brain.
_FARTHEST = 5.0


@dataclass(frozen=True)
class Shape:
    """`regions` has the size of each hemisphere. The features are regional measures, or edges if `is_on_edges`."""

    regions: tuple[int, ...]
    views: int
    outputs: int
    is_on_edges: bool = False

    @property
    def edges(self) -> list[int]:
        return [count * (count - 1) // 2 for count in self.regions]

    @property
    def features(self) -> int:
        """In each view."""
        return sum(self.edges if self.is_on_edges else self.regions)

    @cached_property
    def edge_index(self) -> Array:
        """[2, 2 E]: all pairs of regions within a hemisphere, and then the same pairs the other way round."""
        firsts = np.cumsum([0, *self.regions[:-1]])
        pairs = np.hstack([np.array(edge_ends(n)) + first for n, first in zip(self.regions, firsts, strict=True)])
        return np.hstack([pairs, pairs[::-1]])

    def nodes(self, features: Array) -> Array:
        """[n, R, V] from [n, V, features]. Of edges, a region gets their sum over the root of their count."""
        if self.is_on_edges:
            parts = map(to_matrix, np.split(features, np.cumsum(self.edges)[:-1], axis=2))
            features = np.concatenate([each.sum(axis=3) / (each.shape[3] - 1) ** 0.5 for each in parts], axis=2)
        return np.ascontiguousarray(features.transpose(0, 2, 1))


@dataclass(frozen=True, eq=False)
class Inputs:
    """`centres` and `scales` are [V, features], in units of the views' `divisors`. Subjects come one a hemisphere."""

    shape: Shape
    divisors: Array
    centres: Array
    scales: Array

    def deviations(self, subjects: Sequence[Subjects]) -> Array:
        """[n, V, features], in scales from the centres. NaN where missing."""
        if self.shape.is_on_edges:
            values = self._edges(subjects)
        else:
            values = np.concatenate([each.values for each in subjects], axis=2) / self.divisors[:, None]
        return (values - self.centres) / self.scales

    def features(self, subjects: Sequence[Subjects]) -> Array:
        """The same in float32. What is missing is taken to be average."""
        return np.nan_to_num(np.clip(self.deviations(subjects), -_FARTHEST, _FARTHEST)).astype(np.float32)

    def edges(self, subjects: Sequence[Subjects]) -> Array:
        """[n, V, E], with a mean near 1, which also stands for a missing edge."""
        return np.nan_to_num(self._edges(subjects), nan=1.0)

    def _edges(self, subjects: Sequence[Subjects]) -> Array:
        return np.concatenate([each.edges(divisors=self.divisors) for each in subjects], axis=2)
