"""Under DP, how much a model's numbers vary within hospitals, beside what its noised X'X says.

A number, or a difference such as that of the years of scan and birth, that varies far less would be adjusted for in
name only. Its range may be too wide, or its hospitals so far apart that the noise of their means passes for variation.
"""

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Array, Context, Outer, OwnSum, Run, Total, TotalOfOwnSums
from ..learning.regression import clipped, whitening
from .factors import Level
from .least_squares import Design, Regression

_SURE = 1.5
_BEARABLE_NOISE, _WIDEST_CUT = 0.1, 3
_WITH_LEVELS = 0.2  # a squared canonical correlation of numbers and levels
_NO_VARIANCE = 1e-9
_NAMED = 0.3  # of the largest part in a direction


def variation_releases(regression: Regression, weight: float) -> list[Release]:
    """`weight` is for each number."""
    name, count = regression.name, len(_first_columns(regression))
    what, most, weight = "how much its numeric covariates vary within hospitals", 2 * count, weight * count
    return [
        Release(name=f"{name}: variation", what=what, values=most**2, weight=0.4 * weight),
        Release(name=f"{name}: own shifts", kind="own sum", what=what, values=most, weight=0.6 * weight),
        Release(name=f"{name}: shifts", kind="total of own sums", what=what, values=most**2 + 1),
    ] * bool(count)


def least_seen(design: Design, context: Context) -> Run[tuple[float, list[str]]]:
    """A low estimate of the least share of X'X's variance that any direction shows, and the numbers in that one."""
    if not (numbers := _first_columns(design.regression)):
        return 1.0, []
    name, columns, covariance = design.regression.name, list(numbers.values()), design.gram / design.subjects
    watched = _watched(covariance, columns, design.regression.formula.is_of_levels)
    sizes, axes = np.linalg.eigh(watched.T @ covariance @ watched)
    sizes, axes = sizes[sizes > _NO_VARIANCE], axes[:, sizes > _NO_VARIANCE]
    # Turned back from the axes, whose signs differ between machines.
    directions, count = watched @ (axes / sizes**0.5) @ axes.T, len(axes)
    # The wider the cut, the more is seen of a rare dose.
    of_shifts = context.noise(f"{name}: own shifts") ** 2 * len(context.hospitals) ** 1.5 / design.subjects
    noise = len(sizes) * (context.noise(f"{name}: variation") + 5 * of_shifts) / design.subjects
    radius = float(np.clip((_BEARABLE_NOISE / noise) ** 0.5, 1, _WIDEST_CUT)) * len(sizes) ** 0.5

    def rows(batch: Batch) -> Array:
        return clipped(design.centred(batch)[1] @ directions, radius)

    squares = yield Total(
        release=f"{name}: variation", length=count**2, rows=lambda batch: Outer(*[rows(batch)] * 2), in_batches=True
    )
    kept = yield OwnSum(release=f"{name}: own shifts", length=count, rows=rows, in_batches=True)

    def between(own: Own) -> Array:
        subjects = design.own_counts(own)[0]
        return np.append((np.outer(own[kept], own[kept]) - kept.noise**2 * np.eye(count)) / subjects, subjects)

    total = yield TotalOfOwnSums(release=f"{name}: shifts", length=count**2 + 1, values=between)
    shifts, along = np.linalg.eigh(total.values[:-1].reshape(count, count))
    # Small hospitals overstate their noised counts, and are then the least sure of their means.
    shifts = np.maximum(shifts, 0) * max(total.values[-1] / design.subjects, 1) ** 1.5
    within = axes.T @ (squares.values.reshape(count, count) - along * shifts @ along.T) @ axes
    seen, mixes = np.linalg.eigh((within + within.T) / 2)
    parts = np.abs(directions @ axes @ mixes[:, 0] * np.diag(covariance) ** 0.5)[columns]
    share = float(seen[0] - _SURE * squares.noise) * radius**2 / design.subjects
    return share, [number for number, part in zip(numbers, parts, strict=True) if part >= _NAMED * parts.max()]


def _watched(covariance: Array, columns: list[int], is_of_levels: Array) -> Array:
    """[p, k] that gives the whitened numbers, and the levels' fit of them where it is close."""
    white = np.eye(len(covariance))[:, columns] @ whitening(covariance[columns][:, columns], _NO_VARIANCE)
    fitted = np.zeros_like(white)
    fitted[is_of_levels] = np.linalg.pinv(covariance[is_of_levels][:, is_of_levels]) @ covariance[is_of_levels] @ white
    explained, mixes = np.linalg.eigh(fitted.T @ covariance @ fitted)
    close = mixes[:, explained > _WITH_LEVELS]
    # Not the residual alone: a fit to noise would lend the levels' variance to a number that has none.
    return np.hstack([white, fitted @ close @ close.T]) if close.size else white


def _first_columns(regression: Regression) -> dict[str, int]:
    """Of each number, and of each expression in several, such as I(scan - born)."""
    formula, first = regression.formula, dict[str, int]()
    for place, (factor, *others) in enumerate(formula.terms):
        if not (others or isinstance(factor, Level)):
            first.setdefault(factor.name if factor.uses[1:] else factor.uses[0], formula.columns(place)[0])
    return first
