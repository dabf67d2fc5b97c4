"""A paper's first table: a row for each group, rounded as a journal would.

Under DP each figure has a 95% interval. One that the noise pushed out of its range has only that.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..analyses.describe import Description
from ..core.course import Outcome
from ..core.study import Study
from ..core.variables import Variable
from .summary import Participants

Array = np.ndarray
# A name, the figure with the ends of its interval, and whether the noise left the figure inside its range.
Figure = tuple[str, Array, bool]

_INTERVAL = np.array([0, -1.96, 1.96])


def participants(study: Study, outcome: Outcome) -> tuple[Participants, ...]:
    described: Description | None = outcome.results.get("describe")
    return tuple(_row(study, described, group) for group in range(len(study.groups))) if described else ()


def _row(study: Study, described: Description, group: int) -> Participants:
    subjects = np.maximum(max(described.subjects[group], 0) + _INTERVAL * described.noise, 0).round().astype(int)
    figures: list[Figure] = [("subjects", subjects, True)]
    for name, variable in study.variables.items():
        summarise = _counts if variable.levels else _mean_and_sd
        figures += summarise(variable, described.sums[name][group], subjects, described.noise)
    cells: dict[str, int | float] = {}
    for name, values, is_inside in figures:
        figure, low, high = values.tolist()
        if is_inside or low == high or not described.noise:
            cells[name] = figure
        if described.noise:
            cells |= {f"{name}_low": low, f"{name}_high": high}
    if (left_out := described.left_out) is not None:
        cells |= {"excluded": round(left_out[group]), "excluded_in_study": round(left_out.sum())}
    return Participants(group=study.groups[group] or "all", subjects=int(cells.pop("subjects")), summaries=cells)


def _counts(variable: Variable, sums: Array, subjects: Array, noise: float) -> Iterator[Figure]:
    """The nearest whole numbers that are not negative and add up to the group's size."""
    falling = np.sort(sums)[::-1]
    shift = ((falling.cumsum() - subjects[0]) / np.arange(1, len(sums) + 1)).max()
    counts = np.diff(np.maximum(sums - shift, 0).cumsum().round(), prepend=0)
    for level, count, noised in zip(variable.levels, counts, sums, strict=True):
        _, low, high = np.clip(max(noised, 0) + _INTERVAL * noise, 0, subjects[2]).round()
        yield f"{variable.name}_{level}", np.array([count, min(low, count), max(high, count)], int), count > 0


def _mean_and_sd(variable: Variable, sums: Array, subjects: Array, noise: float) -> Iterator[Figure]:
    """Intervals are by the delta method. A group that the noise could hide may have any values in the range."""
    count, half_span = max(subjects[0], 1), (variable.high - variable.low) / 2
    mean, second = np.clip(sums / count, -1, 1)
    variance = min(max((second + 1) / 2 - mean**2, 0), 1 - mean**2)
    error = noise / subjects[1] if subjects[1] else math.inf
    errors = np.minimum(error * np.sqrt([1 + mean**2, 0.25 + 4 * mean**2 + (2 * mean**2 - second / 2) ** 2]), 2)
    means = variable.low + half_span * (1 + mean + _INTERVAL * errors[0])
    sds = half_span * np.sqrt(np.clip((variance + _INTERVAL * errors[1]) * count / max(count - 1, 1), 0, 1))
    # An SD from 3 to 30 gets one decimal, and so on.
    decimals = 1 - math.floor(math.log10(max(sds[2], 1e-4 * half_span) / 3))
    means, sds = np.clip(means.round(decimals), variable.low, variable.high), sds.round(decimals)
    yield f"{variable.name}_mean", means, subjects[0] > 0 and variable.low < means[0] < variable.high
    yield f"{variable.name}_sd", sds, subjects[0] > 0 and sds[0] > 0 and second < 1
