"""The direct template: Weiszfeld steps to the geometric median of all subjects' views.

A subject's row is its closeness to the template so far, times its gap from it and times a length. A step is the sum of
the first over the sum of the second. Any weight on a whole row leaves that a weighted mean of the gaps, so under DP
rows are made long enough for the gate to clip them all, and no part of the budget is idle. Noised steps are averaged,
and the next one starts from the average denoised.
"""

import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Proposal, Run, Total
from ..errors import ProtocolError
from ..learning.average import Average
from ..learning.denoise import denoise, is_within_noise
from ..learning.median import pulls_on
from .networks import Networks

_MOST_EXACT_STEPS, _SETTLED = 40, 1e-3
_NOISED_STEPS, _WEIGHT = 8, 0.8
# A scaled view is usually about this far from a flat template, and tractography up to 30.
_USUAL_GAP = 0.7
_LOG_SPAN = 4.0
# The length's part of a row, beside a gap of the expected size.
_LENGTH_WEIGHT = 0.2
_OVERSIZE = 30.0
# The mean square of a template whose mean is 1: about 1.5 for cortical and functional networks.
_HEAVY_TAILED = 3.0
# Subjects differ by about the first share of an edge's weight. An error of the second share of their mean square
# gap costs a quarter of a percent of distance.
_USUAL_VARIATION, _HARMLESS_ERROR = 0.4, 0.005
_LEAST_SPREAD = 0.3
_SURPRISING = 2.5  # standard deviations of a sum of lengths
_BLIND_BELOW = 2.7  # standard deviations of the count


@dataclass(frozen=True, eq=False)
class Median:
    """One population's template [E], and `gap`: the root mean square by which a subject's views, fused, miss it.

    Under DP, `average` is that of the noised steps, and `error` the root mean square error left after denoising.
    `gap_error` is the gap's relative standard error. Gaps are divided by `spreads`, so that edges on which subjects
    differ little get little of the noise.
    """

    template: Array
    gap: float = _USUAL_GAP
    gap_error: float = 0.5
    is_settled: bool = False
    spreads: Array | float = 1.0
    average: Average | None = None
    error: float | None = None
    blindness: float = 0.0


class Template(Analysis):
    """Its result has a `Median` for each population."""

    name = "template"
    needs = ("scaling",)
    is_essential = True
    is_wanted = True

    @property
    def numbers(self) -> int:
        return sum(population.edge_count for population in self.study.populations)

    def releases(self) -> list[Release]:
        study, groups, panels = self.study, len(self.study.groups), len(self.study.panels)
        step = Release(
            name="step",
            what="the direction in which its subjects' networks differ from the template so far",
            values=groups * (max(panel.edge_count for panel in study.panels) + 1),
            steps=_MOST_EXACT_STEPS * panels,
            seconds=2e-5 + 8e-9 * study.largest_network,
        )
        if not study.settings.is_private:
            return [step]
        # Later steps start nearer the median, so the same budget buys more there.
        ramp = np.sqrt(np.arange(1, _NOISED_STEPS + 1))
        steps = [
            msgspec.structs.replace(step, name=name, steps=panels, weight=float(_WEIGHT * rise / ramp.sum()))
            for name, rise in zip(self._steps, ramp, strict=True)
        ]
        what = "how far its subjects' networks are from a flat one"
        return [Release(name="gap", what=what, values=groups, steps=panels, weight=0.015, seconds=step.seconds), *steps]

    def run(self, context: Context) -> Run[list[Median]]:
        networks: Networks = context.results["scaling"]
        medians: dict[int, Median] = {}
        for index, panel in enumerate(self.study.panels):
            now = [Median(np.ones(panel.edge_count)) for _ in panel.populations]
            if networks.count_noise:
                now = yield from self._first_gaps(networks, index, now)
            for release in self._steps:
                now = yield from self._step(context, networks, index, release, now)
                if all(median.is_settled for median in now):
                    break
            medians |= zip(panel.populations, now, strict=True)
        return [medians[population] for population in range(len(medians))]

    @property
    def _steps(self) -> list[str]:
        if self.study.settings.is_private:
            return [f"step-{number + 1}" for number in range(_NOISED_STEPS)]
        return ["step"] * _MOST_EXACT_STEPS

    def _first_gaps(self, networks: Networks, panel: int, medians: list[Median]) -> Run[list[Median]]:
        """Gaps are 0.2 long in some networks and 20 in others, and a noised step needs to know which."""

        def rows(batch: Batch) -> Array:
            pulls = pulls_on(medians[0].template, networks.edges(batch, panel), networks.view_weights[batch.group])
            gaps = np.sqrt(np.mean(pulls[:, :-1] ** 2, axis=1, keepdims=True)) / pulls[:, -1:]
            return np.log(np.maximum(gaps, 1e-6) / _USUAL_GAP) / _LOG_SPAN

        total = yield Total(release="gap", length=1, rows=rows, by_group=True, subjects="training", in_batches=True)
        subjects = networks.subjects.sum()
        mean, noise = (
            _LOG_SPAN * total.values.sum() / subjects,
            _LOG_SPAN * total.noise * len(medians) ** 0.5 / subjects,
        )
        # Small values are taken for noise, and large ones are believed.
        believed = mean * mean**2 / (mean**2 + 4 * noise**2)
        return [replace(median, gap=_USUAL_GAP * math.exp(np.clip(believed, -2, _LOG_SPAN))) for median in medians]

    def _step(
        self, context: Context, networks: Networks, panel: int, release: str, medians: list[Median]
    ) -> Run[list[Median]]:
        edges = len(medians[0].template)
        # Views pull at about right angles. Where some subjects lack views, those with the longest pulls fill a row.
        gains = (
            1.3
            / np.linalg.norm(networks.view_weights, axis=1)
            * (_OVERSIZE if self.study.coverage.has_all_views else 1)
        )
        scales = [_scale_of(median) / edges**0.5 for median in medians]

        def rows(batch: Batch) -> Array:
            median, group = medians[batch.group], batch.group
            pulls = pulls_on(median.template, networks.edges(batch, panel), networks.view_weights[group])
            pulls *= (gains[group] * np.append(scales[group], _LENGTH_WEIGHT * median.gap)).astype(np.float32)
            return pulls

        total = yield Total(
            release=release, length=edges + 1, rows=rows, by_group=True, subjects="training", in_batches=True
        )
        moved = []
        for group, (median, sums) in enumerate(zip(medians, total.values, strict=True)):
            if total.noise:
                median = _averaged(median, sums, total.noise, networks, group)
                moved.append((yield from self._denoised(context, median, networks.subjects[group])))
            else:
                moved.append(_moved(median, sums / gains[group], networks.subjects[group]))
        return moved

    def _denoised(self, context: Context, median: Median, subjects: float) -> Run[Median]:
        """Denoising depends on the last bits of its input, so the coordinator does it, and hospitals check it."""
        average = median.average
        assert average

        def agrees(values: Array) -> bool:
            return 0 <= values[-1] <= 1.001 * average.variance and is_within_noise(values[:-1], average)

        values = yield Proposal("denoised", len(average.edges) + 1, lambda: np.append(*denoise(average)), agrees)
        template, kept_noise = values[:-1], float(values[-1])
        error = average.error(template, kept_noise, median.gap, median.blindness) ** 0.5
        # What a move towards the median takes off the mean square of the gaps is its own, less its noise.
        progress = max(0.0, float(np.mean((template - median.template) ** 2)) - kept_noise)
        gap = max(math.sqrt(max(median.gap**2 - progress, 0)), 0.4 * median.gap, min(error, median.gap))
        precision = sum(context.noise(release) ** -2 for release in self._steps)
        spreads = _spreads_for(template, kept_noise, (len(template) / precision) ** 0.5 / subjects)
        has_new_spreads = np.ndim(spreads) != np.ndim(median.spreads)
        gap_error = math.hypot(median.gap_error, 0.7 * math.log(gap / median.gap), 0.5 if has_new_spreads else 0.05)
        return replace(median, template=template, gap=gap, gap_error=gap_error, spreads=spreads, error=error)


def _scale_of(median: Median) -> Array:
    """[E]: one over the spreads, sized so that gaps stay about as long."""
    variances = median.template**2 + 1
    return np.ones(len(variances)) / median.spreads * math.sqrt(variances.sum() / np.sum(variances / median.spreads**2))


def _moved(median: Median, sums: Array, subjects: float) -> Median:
    """An exact step."""
    pull, closeness = sums[:-1] * len(sums[:-1]) ** 0.5, sums[-1] / (_LENGTH_WEIGHT * median.gap)
    if not closeness > 0:
        raise ProtocolError("impossible-sum", "A sum lies outside what honest hospitals could have sent.")
    # fsum rounds once, so that every machine decides alike.
    is_settled = math.fsum(np.square(sums[:-1]).tolist()) < (_SETTLED * subjects) ** 2
    return replace(median, template=median.template + pull / closeness, gap=subjects / closeness, is_settled=is_settled)


def _averaged(median: Median, sums: Array, noise: float, networks: Networks, group: int) -> Median:
    """A noised step, averaged with those before it."""
    subjects = networks.subjects[group]
    # The length's sum is drawn towards what gaps of the expected size would give, as far as its noise calls for.
    expected = subjects * _LENGTH_WEIGHT / math.hypot(1, _LENGTH_WEIGHT)
    surprise = (sums[-1] - expected) ** 2 - (_SURPRISING * noise) ** 2
    variance = max((expected * median.gap_error) ** 2, surprise)
    gain = variance / (variance + noise**2)
    length = max(expected + gain * (sums[-1] - expected), expected / 4)
    unit = _LENGTH_WEIGHT * median.gap * len(sums[:-1]) ** 0.5 / length / _scale_of(median)
    estimate = median.template + sums[:-1] * unit
    share = min(length / subjects, 0.9)
    return replace(
        median,
        gap=_LENGTH_WEIGHT * median.gap * math.sqrt(1 - share**2) / share,
        gap_error=min(noise * gain**0.5 / length, 1),
        average=(median.average.with_more if median.average else Average.of)(estimate, noise * unit),
        blindness=1 - float(np.clip(subjects / networks.count_noise - _BLIND_BELOW, 0, 1)),
    )


def _spreads_for(template: Array, kept_noise: float, relative_noise: float) -> Array | float:
    """The noise is least if each edge is divided by the root of its deviation (Aumüller et al. 2024).

    In a heavy-tailed network that deviation goes with the edge's weight. Dividing also weighs subjects a little
    otherwise than the geometric median does, so it is done only where the noise matters.
    """
    mean_square = float(np.mean(template**2))
    square_gap = _USUAL_VARIATION**2 * mean_square
    # Denoising leaves a strong edge with its noise, and a weak one at zero.
    left = np.mean(np.minimum(template**2, 2 * relative_noise**2 * square_gap))
    if mean_square < _HEAVY_TAILED or left < _HARMLESS_ERROR * square_gap:
        return 1.0
    return np.sqrt(np.abs(template) + _LEAST_SPREAD + 0.7 * kept_noise**0.5)
