"""Running the audits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pandas as pd

from ...arguments import Between, checked
from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import QUESTIONS, RANGES, Method, Settings
from ...core.study import MAX_HOSPITALS
from ...errors import DataError, SettingsError
from ...nodes.observer import Observer
from ...secagg.protocol import LEAST_PARTIES
from ...text import suggestion
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Runner
from ..sites import Hospitals, Sites
from .canaries import estimate_epsilon
from .catalogue import measure_leakage
from .holders import recover_holdings
from .membership import infer_membership
from .releases import epsilon_of_contrast, infer_from_releases
from .tradeoff import sweep

PARTS = ("leakage", "membership", "epsilon", "tradeoff")
DEFAULT_EPSILON = 4.0
_LEAST_SUBJECTS = 8  # half of them must still make a hospital


@dataclass
class Audit:
    """`results` has a list of records for each part that was run. `private` are the settings of its DP runs."""

    planned: Settings
    private: Settings
    hospitals: int
    results: dict[str, list[Record]] = field(default_factory=dict)

    def to_frames(self) -> dict[str, pd.DataFrame]:
        return {part: pd.DataFrame(rows).drop(columns="roc", errors="ignore") for part, rows in self.results.items()}

    def _repr_html_(self) -> str:
        return "".join(f"<h4>{part}</h4>{table.to_html(index=False)}" for part, table in self.to_frames().items())


class _SweepOptions(TypedDict, total=False):
    epsilons: Sequence[Annotated[float, Between(*RANGES["epsilon"][1:])]]
    methods: Sequence[Method]
    hospital_counts: Sequence[Annotated[int, Between(LEAST_PARTIES, MAX_HOSPITALS)]]
    repeats: Annotated[int, Between(1, 100)]


@checked(data=["hospitals"], keywords=_SweepOptions)
def audit(
    hospitals: Hospitals,
    settings: Settings | None = None,
    *,
    parts: Sequence[str] = PARTS,
    cohorts: Sequence[Sequence[str]] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    observer: Observer | None = None,
    **sweep_options: Any,
) -> Audit:
    """Attack a planned study, with and without DP. The attacks use its first population.

    Where hospitals differ in views or groups, it makes only the attacks on cohorts.

    `sweep_options` are `epsilons`, `methods`, `hospital_counts` and `repeats`, for the trade-off.
    """
    for part in set(parts) - set(PARTS):
        raise SettingsError(f"There is no audit '{part}'. {suggestion(part, PARTS)}")
    if not all(map(len, (parts, sweep_options.get("epsilons", [1]), sweep_options.get("methods", [1])))):
        raise SettingsError("parts, epsilons and methods need at least one item each. Leave them out for the defaults.")
    sites, planned = Sites.of(hospitals), Settings.given(settings, {})
    if planned.harmonise:
        raise SettingsError("The audit does not attack harmonising. Audit the subjects that --save-harmonised writes.")
    if "leakage" not in parts:
        sites.require_same("any audit but leakage")
    if min(filter(None, map(len, sites.parts())), default=0) < _LEAST_SUBJECTS:
        raise DataError(f"An audit needs at least {_LEAST_SUBJECTS} subjects at each hospital. Use fewer hospitals.")
    LocalStudy(sites, planned, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS)
    # What a transcript opens to does not depend on how the masks are made. Templates and contrasts are attacked
    # in studies of their own, where each has more of the budget than in the planned one.
    pairwise = planned.templates_only().changed(protocol="pairwise")
    exact = pairwise.changed(epsilon=None, rounds=None) if planned.is_private else pairwise
    private = (
        pairwise
        if planned.is_private
        else pairwise.changed(epsilon=DEFAULT_EPSILON, recipe="default", epochs=1, rounds=None)
    )
    found, one = Audit(planned, private, len(sites.holdings)), sites.first_population()
    with Runner(out, scheduler=scheduler, observer=observer) as runner:
        runner.claim(overwrite, sites, planned, cohorts, list(parts), sweep_options)
        if sites.differ:
            found.results["leakage"] = recover_holdings(sites, exact, cohorts)
            return found
        if "leakage" in parts:
            found.results["leakage"] = measure_leakage(one, exact, private, cohorts, runner)
        if "membership" in parts:
            found.results["membership"] = [
                record
                for each in (exact, private)
                for attack in (infer_membership, infer_from_releases)
                for record in attack(one, each, runner)
            ]
        if "epsilon" in parts:
            found.results["epsilon"] = [
                estimate(one, private, runner) for estimate in (estimate_epsilon, epsilon_of_contrast)
            ]
        if "tradeoff" in parts:
            asked = {name: getattr(planned, name) for name in QUESTIONS}
            found.results["tradeoff"] = sweep(sites, private.changed(rounds=None, **asked), runner, **sweep_options)
    return found
