"""How well a predictor does on the holdout, from sums: moments for a number, and histograms for a category."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Array, Run, Total
from ..core.study import Study
from ..learning.predictors import probabilities
from .standardising import Target

# What each subject's value is multiplied by. Under DP, a subject then counts less if its error is over about 1.6
# standard deviations of the target, or the target over 2.3 from its mean.
_OF_NUMBERS = {
    "subjects": 0.25,
    "squared_error": 0.3,
    "absolute_error": 0.15,
    "observed": 0.1,
    "observed_squared": 0.15,
    "predicted": 0.08,
    "predicted_squared": 0.08,
}
_OF_CATEGORIES = {"subjects": 0.3, "wrong": 0.4}
_HISTOGRAM_WEIGHT = 0.86
_NOISED_BINS, _EXACT_BINS = 8, 48


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`sums` over the holdout, in the target's standard units, and the `noise` of each.

    `histograms` [levels, 2, bins] count subjects by their predicted log odds of a level: those who do not have it, and
    those who do. Two levels share one. `edges` are the log odds between the bins.
    """

    sums: dict[str, float]
    noise: dict[str, float]
    histograms: Array
    edges: Array
    bin_noise: float


def release(study: Study, target: Target, weight: float, seconds: float) -> Release:
    length = len(_gains(target)) + len(_scored_levels(target)) * 2 * (len(_edges(study)) + 1)
    what = "how well the predictor does on its holdout"
    return Release(name="holdout", what=what, values=length, weight=weight, seconds=seconds)


def held_out(study: Study, target: Target, outputs_of: Callable[[Batch], Array], values_a_subject: int) -> Run[HeldOut]:
    gains, levels, edges = _gains(target), _scored_levels(target), _edges(study)
    weights, bins = np.array(list(gains.values())), np.arange(len(edges) + 1)
    histogram_weight = _HISTOGRAM_WEIGHT / max(1, len(levels)) ** 0.5

    def rows(batch: Batch) -> Array:
        outputs, observed, ones = outputs_of(batch).astype(np.float64), target.of(batch), np.ones(len(batch))
        if target.levels:
            chances = probabilities(outputs)[:, levels]
            in_bin = np.searchsorted(edges, np.log(chances) - np.log1p(-chances))[..., None] == bins
            has_level = (observed[:, None] == levels)[..., None] == [False, True]
            counts = (has_level[..., None] & in_bin[:, :, None]).reshape(len(batch), -1)
            parts = [np.column_stack([ones, outputs.argmax(axis=1) != observed]) * weights, counts * histogram_weight]
        else:
            predicted = np.clip(outputs[:, 0], -100, 100)
            error = np.abs(predicted - observed)
            parts = [np.column_stack([ones, error**2, error, observed, observed**2, predicted, predicted**2]) * weights]
        return np.where(np.isfinite(outputs).all(axis=1, keepdims=True), np.hstack(parts), 0)

    total = yield Total(
        release="holdout",
        length=len(gains) + len(levels) * 2 * len(bins),
        rows=rows,
        subjects="holdout",
        in_batches=True,
        values_a_subject=values_a_subject,
    )
    return HeldOut(
        dict(zip(gains, (total.values[: len(gains)] / weights).tolist(), strict=True)),
        {name: total.noise / gain for name, gain in gains.items()},
        total.values[len(gains) :].reshape(len(levels), 2, len(bins)) / histogram_weight,
        edges,
        total.noise / histogram_weight,
    )


def _gains(target: Target) -> dict[str, float]:
    return _OF_CATEGORIES if target.levels else _OF_NUMBERS


def _scored_levels(target: Target) -> list[int]:
    return [1] if len(target.levels) == 2 else list(range(len(target.levels)))


def _edges(study: Study) -> Array:
    """Closest together at even odds, where a weak predictor puts everyone."""
    if study.settings.is_private:
        return 0.4 * np.sinh(np.linspace(-2.5, 2.5, _NOISED_BINS - 1))
    return 0.2 * np.sinh(np.linspace(-4.5, 4.5, _EXACT_BINS - 1))
