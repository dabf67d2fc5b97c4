"""A predictor's scores on the holdout, from the sums that a study opened."""

import math
from collections.abc import Iterator

import numpy as np

from ..analyses.held_out import HeldOut
from ..analyses.standardising import Target
from .summary import Calibration

# Fewer subjects give no score, and no point of a calibration curve, which would be about single people.
LEAST_SCORED = 10
BOUNDS = {"": "", "_at_least": "at least ", "_at_most": "at most "}


def scores_of(held_out: HeldOut, target: Target) -> tuple[dict[str, float], float]:
    """The scores by name, and the standard error that DP noise gives the first.

    One that the noise pushed out of its range is given by a bound, such as `auc_at_least`.
    """
    if held_out.sums["subjects"] < max(LEAST_SCORED - 0.5, 2 * held_out.noise["subjects"]):
        return {}, 0.0
    scores, error = _of_categories(held_out) if target.levels else _of_numbers(held_out, target)
    return {name: round(float(score), 4) for name, score in scores.items()}, round(float(error), 4)


def calibration_of(held_out: HeldOut, target: Target) -> Iterator[Calibration]:
    """Neighbouring bins are merged, until each holds a fifth of the subjects and enough of them."""
    edges = held_out.edges
    middles = np.convolve(np.pad(edges, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
    chances = 1 / (1 + np.exp(-middles))
    for level, (others, cases) in zip(
        target.levels[::-1], np.maximum(held_out.histograms.round(4), 0)[::-1], strict=False
    ):
        sums, left = np.zeros(3), others.sum() + cases.sum()
        least = max(LEAST_SCORED, left / 5, 3 * held_out.noise["subjects"])
        for count, chance, found in zip(others + cases, chances, cases, strict=True):
            sums, left = sums + np.array([count, count * chance, found]), left - count
            if sums[0] >= least and not 1e-6 < left < least / 2 + LEAST_SCORED / 2:
                yield Calibration(level, round(sums[0]), *(round(float(each / sums[0]), 3) for each in sums[1:]))
                sums = np.zeros(3)


def _of_numbers(held_out: HeldOut, target: Target) -> tuple[dict[str, float], float]:
    """The calibration slope is that of observed on predicted values. It is 1, and the bias 0, for honest ones."""
    mean = {name: total / held_out.sums["subjects"] for name, total in held_out.sums.items()}
    noises = {name: each / held_out.sums["subjects"] for name, each in held_out.noise.items()}
    noise, bias = noises["squared_error"], mean["predicted"] - mean["observed"]
    error = max(mean["squared_error"], 0)
    of_observed, of_predicted = (mean[f"{name}_squared"] - mean[name] ** 2 for name in ("observed", "predicted"))
    scores, score_error = {}, 0.0
    if of_observed > max(1e-6, 2 * noise):
        score_error = np.hypot(noise, error / of_observed * noises["observed_squared"]) / of_observed
        scores = _within("r_squared", 1 - mean["squared_error"] / of_observed, score_error, -math.inf, 1)
    for name, square in _within("root_mean_square_error", mean["squared_error"], noise, 0, math.inf).items():
        scores[name] = target.scale * square**0.5
    absolute, its_noise = (target.scale * each["absolute_error"] for each in (mean, noises))
    scores |= _within("mean_absolute_error", absolute, its_noise, 0, math.inf) | {"bias": target.scale * bias}
    if of_predicted > max(1e-6, 6 * noise):
        scores["calibration_slope"] = (of_observed + of_predicted - error + bias**2) / 2 / of_predicted
    return scores, score_error


def _of_categories(held_out: HeldOut) -> tuple[dict[str, float], float]:
    """With several levels, the AUC is the mean of each one's against the rest. Ties within a bin count as a half."""
    errors, areas = [], []
    for others, cases in held_out.histograms:
        if min(others.sum(), cases.sum()) > max(0.5, 2 * held_out.bin_noise * len(cases) ** 0.5):
            below, above = (np.cumsum(each) - each / 2 for each in (others / others.sum(), cases[::-1] / cases.sum()))
            areas.append(area := below @ cases / cases.sum())
            slopes = np.concatenate([(below - area) / cases.sum(), (above - area) / others.sum()])
            errors.append(held_out.bin_noise * np.linalg.norm(slopes))
    error, subjects = np.linalg.norm(errors) / max(1, len(errors)), held_out.sums["subjects"]
    scores = _within("auc", np.mean(areas), error, 0, 1) if areas else {}
    rate = held_out.sums["wrong"] / subjects
    rate_error = np.hypot(held_out.noise["wrong"], rate * held_out.noise["subjects"]) / subjects
    return scores | _within("error_rate", rate, rate_error, 0, 1), error


def _within(name: str, score: float, error: float, low: float, high: float) -> dict[str, float]:
    """The score or, if noise put it outside this range, the far end of a 95% interval around the range's end."""
    if low <= score <= high or not error:
        return {name: min(max(score, low), high)}
    if score < low:
        return {f"{name}_at_most": min(low + 1.96 * error, high)}
    return {f"{name}_at_least": max(high - 1.96 * error, low)}
