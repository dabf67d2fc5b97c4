"""One hospital's exact effects beside the study's, for its own page. Nothing here leaves the hospital."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..analyses.features import Features
from ..analyses.least_squares import Sums
from ..analyses.linear import Fitted, Tested
from ..core.batches import Batch
from ..core.course import Outcome
from ..results.contrasts import own_effects

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class OwnContrast:
    """`rows` are the contrast's in contrast.csv, with `own_effect`, `own_se`, `own_d` and `own_subjects`.

    `agreement` is the t-value, at this hospital, of the other hospitals' whole pattern of effects.
    """

    name: str
    rows: pd.DataFrame
    agreement: float


def own_contrasts(outcome: Outcome, subjects: Sequence[Batch], table: pd.DataFrame | None) -> Iterator[OwnContrast]:
    """Those of the study's `table` that this hospital can estimate alone."""
    if table is None:
        return
    own = own_effects(outcome, subjects)[["own_effect", "own_se", "own_subjects"]]
    table = pd.concat([table, own], axis=1).assign(own_d=own["own_effect"] * table["d"] / table["effect"])
    for fitted in outcome.results["linear"]:
        for tested in fitted.tests:
            rows = table[table["contrast"] == tested.contrast.name]
            if rows["own_d"].notna().any():
                # Edges follow from regions, and would only drown them.
                is_used = rows["own_d"].notna() & (rows["kind"] == rows["kind"][rows["own_d"].notna()].iloc[0])
                own_d = rows["own_d"].where(is_used).to_numpy()
                agreement = _agreement(fitted, tested, subjects, rows["d"].to_numpy(), own_d)
                yield OwnContrast(tested.contrast.name, rows, agreement)


def _agreement(fitted: Fitted, tested: Tested, subjects: Sequence[Batch], d: Array, own_d: Array) -> float:
    """Each subject gets one score along the others' pattern, so that correlated measures count as they should."""
    fit, matrix = fitted.fit, tested.contrast.matrix
    centres = np.ma.masked_invalid(np.concatenate(list(map(fit.features.values, subjects)))).mean(axis=0).filled(0)

    def sums_of(pattern: Array) -> Sums:
        def scores(batch: Batch) -> Array:
            return np.nan_to_num(fit.features.values(batch) - centres) @ pattern[:, None]

        return replace(fit.design.regression, features=Features("", scores, np.zeros(1, int))).exact_sums(subjects)

    def precision(sums: Sums) -> float:
        return 1 / max((matrix @ sums.inverse[0][..., 0] @ matrix.T).item(), 1e-300)

    share = min(precision(sums_of(np.zeros(len(d)))) / precision(fit.sums), 0.9)
    pattern = np.nan_to_num((d - share * own_d) / np.sqrt(np.maximum(fit.variances, 1e-300)))
    estimate = sums_of(pattern).estimate(matrix)
    return float(np.nan_to_num(estimate.effects[0, 0] / estimate.se[0]))
