"""A predictor's scores on the holdout, from the sums that a study opened."""

from collections.abc import Iterator

import numpy as np

from ..analyses.held_out import HeldOut
from ..analyses.standardising import Target
from .summary import Calibration

# Fewer subjects give no score, and no point of a calibration curve, which would be about single people.
LEAST_SCORED = 10


def scores_of(held_out: HeldOut, target: Target) -> tuple[dict[str, float], float]:
    """The scores by name, and the standard error that DP noise gives the first."""
    if held_out.sums["subjects"] < max(LEAST_SCORED - 0.5, 2 * held_out.noise["subjects"]):
        return {}, 0.0
    scores, error = _of_categories(held_out) if target.levels else _of_numbers(held_out, target)
    return {name: round(float(score), 4) for name, score in scores.items()}, round(float(error), 4)


def calibration_of(held_out: HeldOut, target: Target) -> Iterator[Calibration]:
    """Neighbouring bins are merged, until each holds a fifth of the subjects and enough of them."""
    edges = held_out.edges
    middles = np.convolve(np.pad(edges, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
    chances = 1 / (1 + np.exp(-middles))
    for level, (others, cases) in zip(target.levels[::-1], _counts(held_out)[::-1], strict=False):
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
    noise = held_out.noise["squared_error"] / held_out.sums["subjects"]
    error, bias = max(mean["squared_error"], 0), mean["predicted"] - mean["observed"]
    of_observed, of_predicted = (mean[f"{name}_squared"] - mean[name] ** 2 for name in ("observed", "predicted"))
    scores = {"r_squared": 1 - error / of_observed} if of_observed > max(1e-6, 2 * noise) else {}
    scores |= {
        "root_mean_square_error": target.scale * error**0.5,
        "mean_absolute_error": target.scale * max(mean["absolute_error"], 0),
        "bias": target.scale * bias,
    }
    if of_predicted > max(1e-6, 6 * noise):
        scores["calibration_slope"] = (of_observed + of_predicted - error + bias**2) / 2 / of_predicted
    of_variance = error / max(of_observed, 1e-6) * held_out.noise["observed_squared"] / held_out.sums["subjects"]
    return scores, np.hypot(noise, of_variance) / of_observed if "r_squared" in scores else 0.0


def _of_categories(held_out: HeldOut) -> tuple[dict[str, float], float]:
    """With several levels, the AUC is the mean of each one's against the rest. Ties within a bin count as a half."""
    scores, errors, areas = {}, [], []
    for others, cases in held_out.histograms:
        if min(others.sum(), cases.sum()) > max(0.5, 2 * held_out.bin_noise * len(cases) ** 0.5):
            below, above = (np.cumsum(each) - each / 2 for each in (others / others.sum(), cases[::-1] / cases.sum()))
            areas.append(area := below @ cases / cases.sum())
            slopes = np.concatenate([(below - area) / cases.sum(), (above - area) / others.sum()])
            errors.append(held_out.bin_noise * np.linalg.norm(slopes))
    if areas:
        scores["auc"] = np.clip(np.mean(areas), 0, 1)
    scores["error_rate"] = np.clip(held_out.sums["wrong"] / held_out.sums["subjects"], 0, 1)
    return scores, np.linalg.norm(errors) / max(1, len(errors))


def _counts(held_out: HeldOut) -> np.ndarray:
    return np.maximum(held_out.histograms.round(4), 0)
