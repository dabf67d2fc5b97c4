"""Bring the views to one size: each is divided by its mean edge weight over all subjects.

Raw views differ by factors of up to 500,000, so a histogram first finds each one's order of magnitude.
"""

import math
from dataclasses import replace

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Analysis, Array, Check, Context, OwnSum, Run, Total
from ..errors import OtherUnits
from .networks import Networks

# Powers of two. The bins are fine enough to keep centimetres apart from millimetres. Noise allows only the usual ones.
_BIN, _USUAL_POWERS, _ALL_POWERS = 1.5, (-21, 30), (-201, 102)
_POWER_STEP = 0.5
_UNKNOWN = 10.0  # the relative error of a divisor that is noise
_COUNT_WEIGHT, _LONGEST_EXCESS = 0.55, 0.83
# Under DP later steps start closer, so they can magnify more before rows are clipped.
_GAINS = (1.5, 2.5, 2.5)
_SURE = 3.0  # standard deviations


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
        networks = replace(networks, divisors=(yield from self._magnitudes(networks)))
        yield from self._require_same_units(networks)
        estimates = []
        for gain in _GAINS[: self.study.release(self.name, "mean").steps]:
            estimates.append((yield from self._better_divisors(networks, gain, context.noise("mean"))))
            networks = estimates[-1]
        return replace(
            networks,
            counts=np.mean([each.counts for each in estimates], axis=0),
            subjects=np.mean([each.subjects for each in estimates], axis=0),
            count_noise=networks.count_noise / len(estimates) ** 0.5,
        )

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

    def _magnitudes(self, networks: Networks) -> Run[Array]:
        """[V]: where most subjects are."""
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
        return 2 ** powers[heights.round(6).argmax(axis=1)]

    def _require_same_units(self, networks: Networks) -> Run[None]:
        def rows(batch: Batch) -> Array:
            return np.where(networks.is_far(networks.view_means(batch)).any(axis=1, keepdims=True), 1.0, -1.0)

        far_less_near = yield OwnSum(release="units", length=1, rows=rows, subjects="training", in_batches=True)

        def is_far(own: Own) -> bool:
            return bool(own[far_less_near][0] > _SURE * far_less_near.noise)

        yield Check(is_far, OtherUnits())

    def _better_divisors(self, networks: Networks, gain: float, noise: float) -> Run[Networks]:
        """A row holds how far the subject is from each divisor, which views it lacks beyond the usual, and a count."""
        study, views = self.study, len(self.study.views)
        gain /= views**0.5
        holding = study.coverage.view_counts(study.names) / len(study.names)
        scarcity = 0 if study.coverage.has_all_views else 0.6 / max(1.0, math.sqrt(np.sum(holding < 1)))

        def rows(batch: Batch) -> list[Array]:
            means = networks.view_means(batch)
            excess = gain * np.nan_to_num(means / networks.divisors - 1)
            if noise:  # the gate would clip the count as well
                excess[networks.is_far(means)] = 0
                longest = _LONGEST_EXCESS * (0.7 if scarcity else 1)
                excess /= np.maximum(1, np.linalg.norm(excess, axis=1, keepdims=True) / longest)
            has_view = (scarcity if noise else 1) * (np.isfinite(means) - holding)
            return [excess, has_view, np.full((len(batch), 1), _COUNT_WEIGHT)]

        total = yield Total(
            release="mean", length=2 * views + 1, rows=rows, by_group=True, subjects="training", in_batches=True
        )
        excess, beyond_usual = total.values[:, :views], total.values[:, views:-1]
        count_noise = noise / _COUNT_WEIGHT
        subjects = np.maximum(total.values[:, -1] / _COUNT_WEIGHT, 2 * count_noise)
        counts = subjects[:, None] * holding
        if not noise:
            counts = counts + beyond_usual
        elif scarcity:
            counts = counts + (holding < 1) * beyond_usual / scarcity / (
                1 + (5 * noise / scarcity / subjects[:, None]) ** 2
            )
        per_unit = gain * np.maximum(counts.sum(axis=0), 0.03 * subjects.sum())
        error = noise * math.sqrt(len(study.groups) * np.mean(per_unit**-2))
        # Steps are averaged by precision. The earlier one started farther off, where clipping biased it.
        earlier = (1.3 * networks.error) ** 2
        share = earlier / (earlier + error**2) if earlier else 1.0
        is_blind = total.values[:, -1].sum() < 2 * noise * len(study.groups) ** 0.5
        factors = 1 + share * excess.sum(axis=0) / per_unit
        return replace(
            networks,
            divisors=networks.divisors * (np.clip(factors, 0.5, 2) if noise else np.maximum(factors, 1e-6)),
            error=_UNKNOWN if is_blind else error * share**0.5,
            counts=counts,
            subjects=subjects,
            count_noise=count_noise,
        )
