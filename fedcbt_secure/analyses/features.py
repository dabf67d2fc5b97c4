"""The numbers that a model explains, and public centres and spreads that bring each of them to size 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Array, Context, Run, Total
from ..core.study import Study
from ..learning.regression import block_means, clipped, ratio, shrunk

# Powers of two, as in scaling.
_BIN, _USUAL_POWERS, _ALL_POWERS = 1.0, (-21, 30), (-110, 102)
_REFINEMENTS, _SURE = 2, 2.5
# Most measures of a brain vary by about this share of their mean.
_USUAL_VARIATION = 0.18
# A normal value's mean of `_log_size`, and its slope in the logarithm of the standard deviation.
_NORMAL_LOG_SIZE, _LOG_SLOPE = -0.263, 0.63


@dataclass(frozen=True, eq=False)
class Features:
    """`values` gives [n, F], with NaN where a cell is missing. Features of one of the `blocks` [F] share a unit.

    Blocks are numbered from 0, and each one's features stand together. `name` begins the names of their releases.
    `centres`, `spreads` and the `shares` of subjects who have each feature are set by `standardised`.
    """

    name: str
    values: Callable[[Batch], Array]
    blocks: Array
    centres: Array | float = 0.0
    spreads: Array | float = 1.0
    shares: Array | float = 1.0
    subjects: float = 0.0

    def __len__(self) -> int:
        return len(self.blocks)

    def standard(self, batch: Batch) -> Array:
        values = self.values(batch) - self.centres
        values /= self.spreads
        return values

    @property
    def seconds(self) -> float:
        return 2e-5 + 4e-8 * len(self)

    def releases(self, study: Study, weight: float) -> list[Release]:
        """Without DP, an order of magnitude is all that sums need."""
        release = Release(
            name=f"{self.name}: magnitude",
            what="a histogram of the order of magnitude of each kind of measure",
            values=len(self._starts) * len(_bins(study)),
            weight=0.12 * weight,
            seconds=self.seconds,
        )
        location = Release(
            name=f"{self.name}: location",
            what="each measure's mean and spread",
            values=3 * len(self) + 1,
            steps=(1 + _REFINEMENTS) * study.settings.is_private,
            weight=0.88 * weight,
            seconds=self.seconds,
        )
        return [release, location]

    def standardised(self, context: Context) -> Run[Self]:
        features = replace(self, spreads=(yield from self._magnitudes(context))[self.blocks])
        if context.study.settings.is_private:
            features = yield from features._by_logarithms()
            for _ in range(_REFINEMENTS):
                features = yield from features._refined()
        return features

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(np.diff(self.blocks, prepend=-1))

    def _magnitudes(self, context: Context) -> Run[Array]:
        bins, starts = _bins(context.study), self._starts

        def rows(batch: Batch) -> Array:
            sizes = np.abs(self.values(batch))
            present = np.isfinite(sizes)
            sums = np.add.reduceat(np.where(present, sizes, 0), starts, axis=1)
            means = ratio(sums, np.add.reduceat(present, starts, axis=1, dtype=float))
            powers = np.clip(np.round(np.log2(np.maximum(means, 1e-300)) / _BIN) * _BIN, bins[0], bins[-1])
            return ((powers[..., None] == bins) & (means > 0)[..., None]).reshape(len(batch), -1) / len(starts) ** 0.5

        total = yield self._total("magnitude", len(starts) * len(bins), rows)
        votes = total.values.reshape(len(starts), -1)
        heights = votes[:, :-2] + 1.5 * votes[:, 1:-1] + votes[:, 2:]
        return 2 ** bins[1 + heights.round(6).argmax(axis=1)]

    def _by_logarithms(self) -> Run[Self]:
        """Regions differ in size by a factor of fifty, which logarithms find in one step."""

        def parts(values: Array) -> tuple[Array, Array]:
            return 0.6 * np.sign(values), np.clip(np.log(np.abs(values) + 1e-300), -4, 3)

        (signs, logarithms), noise, shares, subjects = yield from self._means(parts, 1.5)
        signs = np.clip(shrunk(signs, noise, self.blocks) / 0.6, -1, 1)
        signs = np.where(np.abs(signs) > np.maximum(0.5, 0.95 - 5 * noise), np.sign(signs), signs)
        sizes = self.spreads * np.exp(np.clip(shrunk(logarithms, noise, self.blocks), -4, 3))
        spreads = sizes * np.sqrt(_USUAL_VARIATION**2 + np.minimum(noise, 0.5) ** 2 + 3 * (1 - np.square(signs)))
        return replace(self, centres=signs * sizes, spreads=spreads, shares=shares, subjects=subjects)

    def _refined(self) -> Run[Self]:
        def parts(values: Array) -> tuple[Array, Array]:
            return np.clip(values, -2.5, 2.5), 1.5 * (_log_size(values) - _NORMAL_LOG_SIZE)

        (means, sizes), noise, shares, subjects = yield from self._means(parts, 1.7)
        means = np.clip(shrunk(means, noise, self.blocks), -2.5, 2.5)
        spreads = np.exp(np.clip(shrunk(sizes, noise, self.blocks) / (1.5 * _LOG_SLOPE), -2.5, 2))
        spreads = np.sqrt(np.maximum(spreads**2 - means**2, 0.3 * spreads**2))
        return replace(
            self,
            centres=self.centres + self.spreads * means,
            spreads=self.spreads * spreads,
            shares=(self.shares + shares) / 2,
            subjects=(self.subjects + subjects) / 2,
        )

    def _means(
        self, parts: Callable[[Array], tuple[Array, Array]], size: float
    ) -> Run[tuple[Array, Array, Array, float]]:
        """Two means for each feature, their noise, each feature's share of the subjects, and the subjects' number."""
        radius, count_weight = size * len(self) ** 0.5, 0.3

        def rows(batch: Batch) -> list[Array]:
            values = self.standard(batch)
            row = np.nan_to_num(np.hstack([*parts(values), np.isnan(values)]))
            return [clipped(row, radius) * (1 - count_weight**2) ** 0.5, np.full((len(batch), 1), count_weight)]

        total = yield self._total("location", 3 * len(self) + 1, rows)
        subjects = max(total.values[-1], 3 * total.noise) / count_weight
        gain = radius / (1 - count_weight**2) ** 0.5 / subjects
        *means, missing = total.values[:-1].reshape(3, -1) * gain
        noise, sizes = total.noise * gain, np.bincount(self.blocks)[self.blocks]
        # Most cells are there, so only what stands out from the noise counts as missing.
        usual = block_means(missing, self.blocks)
        usual *= usual > _SURE * noise / sizes**0.5
        shares = np.clip(1 - np.where(np.abs(missing - usual) > (_SURE + 1) * noise, missing, usual), 0.1, 1)
        return np.array(means) / shares, noise / block_means(shares, self.blocks), shares, subjects

    def _total(self, release: str, length: int, rows: Callable) -> Total:
        return Total(
            release=f"{self.name}: {release}", length=length, rows=rows, in_batches=True, values_a_subject=len(self)
        )


def _bins(study: Study) -> Array:
    lowest, highest = _USUAL_POWERS if study.settings.is_private else _ALL_POWERS
    return np.arange(lowest, highest + 1, _BIN)


def _log_size(values: Array) -> Array:
    return np.log(np.minimum(values**2, 400) + 0.1) / 2
