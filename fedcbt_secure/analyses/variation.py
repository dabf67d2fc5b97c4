"""Under DP, how much a model's numbers vary within hospitals, beside what its noised X'X says.

One that varies far less would be adjusted for in name only. Its range may be too wide, or its hospitals so far apart
that the noise of their means passes for variation.
"""

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Array, Context, OwnSum, Run, Total, TotalOfOwnSums
from .factors import Level
from .least_squares import Design, Regression

_SURE = 1.5
_BEARABLE_NOISE, _WIDEST_CUT = 0.1, 3


def variation_releases(regression: Regression, weight: float) -> list[Release]:
    name, count = regression.name, len(_first_columns(regression))
    what = "how much each numeric covariate varies within hospitals"
    return [
        Release(name=f"{name}: variation", what=what, values=count, weight=0.4 * weight),
        Release(name=f"{name}: own shifts", kind="own sum", what=what, values=count, weight=0.6 * weight),
        Release(name=f"{name}: shifts", kind="total of own sums", what=what, values=count + 1),
    ] * bool(count)


def seen_shares(design: Design, context: Context) -> Run[dict[str, float]]:
    """For each number, a low estimate of its variance within hospitals, over what X'X says."""
    if not (numbers := _first_columns(design.regression)):
        return {}
    name, count, spreads = design.regression.name, len(numbers), np.sqrt(np.diag(design.gram) / design.subjects)
    # The wider the cut, the more is seen of a rare dose.
    of_shifts = count * context.noise(f"{name}: own shifts") ** 2 * len(context.hospitals) ** 1.5 / design.subjects
    noise = (context.noise(f"{name}: variation") * count**0.5 + 5 * of_shifts) / design.subjects
    cut = float(np.clip((_BEARABLE_NOISE / noise) ** 0.5, 1, _WIDEST_CUT))

    def rows(batch: Batch) -> Array:
        return np.clip(design.centred(batch)[1] / spreads / cut, -1, 1)[:, list(numbers.values())] / count**0.5

    squares = yield Total(
        release=f"{name}: variation", length=count, rows=lambda batch: rows(batch) ** 2 * count**0.5, in_batches=True
    )
    kept = yield OwnSum(release=f"{name}: own shifts", length=count, rows=rows, in_batches=True)

    def between(own: Own) -> Array:
        subjects = design.own_counts(own)[0]
        return np.append(count * (own[kept] ** 2 - kept.noise**2) / subjects, subjects)

    total = yield TotalOfOwnSums(release=f"{name}: shifts", length=count + 1, values=between)
    # Small hospitals overstate their noised counts, and are then the least sure of their means.
    shifts = np.maximum(total.values[:-1], 0) * max(total.values[-1] / design.subjects, 1) ** 1.5
    within = count**0.5 * (squares.values - _SURE * squares.noise) - shifts
    return dict(zip(numbers, (within * cut**2 / design.subjects).tolist(), strict=True))


def _first_columns(regression: Regression) -> dict[str, int]:
    """Of each number, and of each expression in several, such as I(scan - born)."""
    formula, first = regression.formula, dict[str, int]()
    for place, (factor, *others) in enumerate(formula.terms):
        if not (others or isinstance(factor, Level)):
            first.setdefault(factor.name if factor.uses[1:] else factor.uses[0], formula.columns(place)[0])
    return first
