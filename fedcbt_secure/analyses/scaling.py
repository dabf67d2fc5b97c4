"""Bring the views to one size: each is divided by its mean edge weight over all subjects.

Raw views differ by factors of up to 500,000, so a histogram first finds each one's order of magnitude.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Analysis, Array, Check, Context, OpenedTotal, OwnSum, Run, Total
from ..errors import OtherUnits
from .networks import Networks

# Powers of two. The bins are fine enough to keep centimetres apart from millimetres. Noise allows only the usual ones.
_BIN, _USUAL_POWERS, _ALL_POWERS = 1.5, (-21, 30), (-201, 102)
_POWER_STEP = 0.5
_UNKNOWN = 10.0  # the relative error of a divisor that is noise
# How far a view's share of the subjects usually is from its share of the hospitals.
_USUAL_GAP = 0.2
_COUNT_WEIGHT, _LONGEST_EXCESS = 0.55, 0.83
# Under DP later steps start closer, so they can magnify more before rows are clipped.
_GAINS = (1.5, 2.5, 2.5)
# In standard deviations: a hospital that is surely far, and a peak that is surely no noise.
_SURE, _CLEAR = 3.0, 3.5


class Scaling(Analysis):
    """Its result is the study's `Networks`. A hospital whose subjects are mostly far from the others' stops."""

    name = "scaling"
    is_essential = True
    is_wanted = True

    def releases(self) -> list[Release]:
        study, views = self.study, len(self.study.views)
        seconds = 2e-5 + 4e-9 * study.largest_network * len(study.panels)
        return [
            Release(
                name="magnitude",
                what="a histogram of the order of magnitude of each view",
                values=views * len(self._bins),
                weight=min(0.008 + 0.012 * views, 0.25),
                seconds=seconds,
            ),
            Release(
                name="units",
                kind="own sum",
                what="whether its subjects seem to be in other units than the rest",
                values=1,
                weight=0.01,
                seconds=seconds,
            ),
            Release(
                name="mean",
                what="the number of its subjects, and their mean edge weight in each view",
                values=len(study.groups) * (2 * views + 1),
                steps=len(_GAINS) if study.settings.is_private else 1,
                weight=0.03 + 0.03 * views**0.5,
                seconds=seconds,
            ),
        ]

    def run(self, context: Context) -> Run[Networks]:
        networks = Networks(self.study, context.results.get("combat"))
        peaks, are_clear = yield from self._magnitudes(networks)
        networks = replace(networks, divisors=peaks)
        yield from self._require_same_units(networks, are_clear)
        totals = []
        for gain in np.divide(_GAINS, len(peaks) ** 0.5)[: self.study.release(self.name, "mean").steps]:
            totals.append((yield self._excesses(networks, gain, context.noise("mean"))))
            networks = self._corrected(self._counted(networks, totals), totals[-1], gain)
        return networks if are_clear else replace(networks, error=_UNKNOWN)

    @property
    def _bins(self) -> Array:
        lowest, highest = _USUAL_POWERS if self.study.settings.is_private else _ALL_POWERS
        return np.arange(lowest, highest + 1, _BIN)

    def _votes(self, powers: Array) -> tuple[Array, Array]:
        """Each [..., 2]: the two bins nearest to each power of two, and its shares of them, at norm 1."""
        bins = self._bins
        lower, rest = np.divmod(np.clip((powers - bins[0]) / _BIN, 0, len(bins) - 1.001), 1)
        shares = np.stack([1 - rest, rest], axis=-1) / np.hypot(1 - rest, rest)[..., None]
        return np.nan_to_num(lower).astype(int)[..., None] + [0, 1], np.nan_to_num(shares)

    def _magnitudes(self, networks: Networks) -> Run[tuple[Array, bool]]:
        """[V]: where most subjects are; and whether all of those peaks stand clear of the noise."""
        views, bins = len(self.study.views), self._bins

        def rows(batch: Batch) -> Array:
            # Rounded, so that a subject who is alone in a bin shows no more than that.
            powers = np.round(np.log2(networks.view_means(batch)) / _POWER_STEP) * _POWER_STEP
            votes = np.zeros((len(batch), views, len(bins)))
            np.put_along_axis(votes, *self._votes(powers), axis=2)
            return votes.reshape(len(batch), -1) / views**0.5

        total = yield Total(
            release="magnitude", length=views * len(bins), rows=rows, subjects="training", in_batches=True
        )
        powers = np.arange(bins[0], bins[-1], 1 / 16)
        places, shares = self._votes(powers)
        heights = (total.values.reshape(views, -1)[:, places] * shares).sum(axis=2)
        return 2 ** powers[heights.round(6).argmax(axis=1)], bool(
            heights.max(axis=1).min().round(6) > _CLEAR * total.noise
        )

    def _require_same_units(self, networks: Networks, are_clear: bool) -> Run[None]:
        def rows(batch: Batch) -> Array:
            return np.where(networks.is_far(networks.view_means(batch)).any(axis=1, keepdims=True), 1.0, -1.0)

        far_less_near = yield OwnSum(release="units", length=1, rows=rows, subjects="training", in_batches=True)

        def is_far(own: Own) -> bool:
            return are_clear and bool(own[far_less_near][0] > _SURE * far_less_near.noise)

        yield Check(is_far, OtherUnits())

    def _excesses(self, networks: Networks, gain: float, noise: float) -> Total:
        """A row holds how far the subject is from each divisor, which views it has beyond the usual, and a count."""

        def rows(batch: Batch) -> list[Array]:
            means = networks.view_means(batch)
            excess = gain * np.nan_to_num(means / networks.divisors - 1)
            if noise:  # the gate would clip the count as well
                excess[networks.is_far(means)] = 0
                longest = _LONGEST_EXCESS * (1 if self.study.coverage.has_all_views else 0.7)
                excess /= np.maximum(1, np.linalg.norm(excess, axis=1, keepdims=True) / longest)
            has_view = self._view_gain * (np.isfinite(means) - self._usual_shares)
            return [excess, has_view, np.full((len(batch), 1), _COUNT_WEIGHT)]

        length = 2 * len(networks.divisors) + 1
        return Total(release="mean", length=length, rows=rows, by_group=True, subjects="training", in_batches=True)

    @cached_property
    def _usual_shares(self) -> Array:
        """[V]: of the hospitals that hold each view."""
        return self.study.coverage.view_counts(self.study.names) / len(self.study.names)

    @cached_property
    def _view_gain(self) -> float:
        return 0.6 / max(1, int(np.sum(self._usual_shares < 1))) ** 0.5

    def _counted(self, networks: Networks, totals: list[OpenedTotal]) -> Networks:
        """Every step counts the same subjects again. Noisy counts of views are drawn towards the usual shares."""
        sums, noise = np.mean([each.values for each in totals], axis=0), totals[0].noise / len(totals) ** 0.5
        subjects = np.maximum(sums[:, -1:], 2 * noise) / _COUNT_WEIGHT
        beyond_usual = sums[:, len(networks.divisors) : -1] / self._view_gain
        if noise:
            beyond_usual *= (self._usual_shares < 1) / (1 + (noise / self._view_gain / subjects / _USUAL_GAP) ** 2)
        counts = subjects * self._usual_shares + beyond_usual
        return replace(networks, counts=counts, subjects=subjects[:, 0], count_noise=noise / _COUNT_WEIGHT)

    def _corrected(self, networks: Networks, total: OpenedTotal, gain: float) -> Networks:
        """Steps are averaged by precision. The earlier one started farther off, where clipping biased it."""
        per_unit = gain * np.maximum(networks.counts.sum(axis=0), 0.03 * networks.subjects.sum())
        excess = total.values[:, : len(per_unit)].sum(axis=0) / per_unit
        variance, earlier = total.noise**2 * len(total.values) * np.mean(per_unit**-2), (1.3 * networks.error) ** 2
        share = earlier / (earlier + variance) if earlier else 1.0
        factors = np.clip(1 + share * excess, *((0.5, 2) if total.noise else (1e-6, np.inf)))
        return replace(networks, divisors=networks.divisors * factors, error=math.sqrt(variance * share))
