"""Subjects' networks in the study's units: harmonised if the study asks for that, and with each view at one size."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from ..core.batches import Batch
from ..core.queries import Array
from ..core.study import Study
from ..data.subjects import Subjects

# A subject whose mean edge weight is this many times above or below the divisor seems to be in other units.
FAR_FACTOR = 4.0
_TOLERATED_ERROR = 0.05
_TINY = 1e-90


class Harmoniser(Protocol):
    """The result of the analysis 'combat'."""

    def harmonised(self, batch: Batch, panel: int) -> Subjects: ...


@dataclass(frozen=True, eq=False)
class Networks:
    """`divisors` [V] are the views' mean edge weights, and `error` their relative standard error under DP.

    `counts` [groups, V] say how many training subjects have each view, and `subjects` [groups] how many there are,
    with a standard error of `count_noise`.
    """

    study: Study
    harmoniser: Harmoniser | None = None
    divisors: Array = field(default_factory=lambda: np.ones(1))
    error: float = 0.0
    counts: Array = field(default_factory=lambda: np.ones((1, 1)))
    subjects: Array = field(default_factory=lambda: np.ones(1))
    count_noise: float = 0.0

    def unscaled(self, batch: Batch, panel: int) -> Subjects:
        return self.harmoniser.harmonised(batch, panel) if self.harmoniser else batch.subjects(panel)

    def view_means(self, batch: Batch) -> Array:
        """[n, V]: each subject's mean edge weight, over the panels that it is in. NaN for a view that it lacks."""

        def compute(some: Batch) -> Array:
            means = np.stack([self.unscaled(some, panel).view_means() for panel in range(len(self.study.panels))])
            return np.maximum(np.nansum(means, axis=0), _TINY) / _nan_if_zero(np.isfinite(means).sum(axis=0))

        return batch.cached(("view means", id(self.harmoniser)), compute, len(self.study.views))

    def is_far(self, view_means: Array) -> Array:
        return np.abs(np.log(view_means / self.divisors)) > math.log(FAR_FACTOR)

    def edges(self, batch: Batch, panel: int) -> Array:
        """[n, V, E] in float32, with a mean near 1. NaN where an edge is missing."""

        def compute(some: Batch) -> Array:
            return self.unscaled(some, panel).edges(divisors=self._divisors_of(some))

        return batch.cached((self, panel), compute, len(self.study.views) * self.study.panels[panel].edge_count)

    @cached_property
    def view_weights(self) -> Array:
        """[groups, V]. Each subject's weights add up to 1 on average, and a view that few have weighs more."""
        shares = np.clip(self.counts / np.maximum(self.subjects, 1)[:, None], 0.03, 1)
        return np.broadcast_to(1 / shares / len(self.study.views), (len(self.study.groups), len(self.study.views)))

    @property
    def trust(self) -> float:
        """From 1 for exact divisors to 0 for noise."""
        return 1 / (1 + (self.error / _TOLERATED_ERROR) ** 2)

    def _divisors_of(self, batch: Batch) -> Array:
        """A subject's own means take the place of noisy divisors, so neither noise nor other units distort it."""
        if not self.error:
            return self.divisors
        own = self.view_means(batch)
        return np.where(self.is_far(own), own, own * (self.divisors / own) ** self.trust)


def _nan_if_zero(counts: Array) -> Array:
    return np.where(counts > 0, counts, np.nan)
