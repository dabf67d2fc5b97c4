"""Running the audits of a planned study."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pandas as pd

from ...arguments import Between, checked
from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import HARMONISING, RANGES, Method, Settings
from ...core.study import MAX_HOSPITALS, Study
from ...errors import DataError, SettingsError
from ...learning.own_model import is_own
from ...nodes.observer import Observer
from ...secagg.protocol import LEAST_PARTIES
from ...text import suggestion
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Runner
from ..sites import Hospitals, Sites
from .attack import Target
from .canaries import estimate_epsilon
from .catalogue import ATTACKS, attack_named, measure_leakage
from .membership import infer_membership
from .tradeoff import sweep

PARTS = ("leakage", "membership", "epsilon", "tradeoff")
# A study that is planned without DP is compared with this one, which the manual leads to first.
DEFAULT_EPSILON = 8.0
_LEAST_SUBJECTS = 2 * FEWEST_SUBJECTS  # half of them must still make a hospital


@dataclass
class Audit:
    """`results` has a list of records for each part that was run. `private` are the settings of its DP runs.

    `subjects` counts each hospital's people. The audit `is_whole` if it made all of its own attacks.
    """

    study: Study
    private: Settings
    subjects: dict[str, int]
    is_whole: bool
    results: dict[str, list[Record]] = field(default_factory=dict)

    @property
    def planned(self) -> Settings:
        return self.study.settings

    @property
    def hospitals(self) -> int:
        return len(self.subjects)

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
    attacks: Sequence[str | type] = (),
    cohorts: Sequence[Sequence[str]] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    observer: Observer | None = None,
    **sweep_options: Any,
) -> Audit:
    """Attack a planned study on this machine, with and without DP.

    Args:
        hospitals, settings, cohorts: the study, as for `simulate`.
        parts: any of 'leakage', 'membership', 'epsilon' and 'tradeoff'.
        attacks: only these, for 'leakage'. Each is a name, a subclass of `Attack`, or 'module:Class'.
        out: a folder in which finished runs are kept. `overwrite` replaces another experiment's.
        scheduler: the address of a Dask scheduler to run on.
        observer: hears notes and progress.
        sweep_options: `epsilons`, `methods`, `hospital_counts` and `repeats`, for 'tradeoff'.

    Example: `audit(synthetic_hospitals(3), Settings(epsilon=4), parts=["epsilon"]).to_frames()`
    """
    for part in set(parts) - set(PARTS):
        raise SettingsError(f"There is no audit '{part}'. {suggestion(part, PARTS)}")
    if not all(map(len, (parts, sweep_options.get("epsilons", [1]), sweep_options.get("methods", [1])))):
        raise SettingsError("parts, epsilons and methods need at least one item each. Leave them out for the defaults.")
    if attacks and "leakage" not in parts:
        raise SettingsError("--attack (attacks) has no effect without the part 'leakage'. Add it.")
    chosen = list(dict.fromkeys(map(attack_named, attacks or ATTACKS)))
    as_given = Sites.of(hospitals), Settings.given(settings, {})
    sites, given = as_given[0].as_groups(), as_given[1]
    given = given.changed(covariates=given.covariates or sites.covariates, outcomes=given.outcomes or sites.outcomes)
    local = LocalStudy(sites, given, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS)
    subjects = {name: sum(map(len, each.gate.subjects)) for name, each in local.hospitals.items()}
    if min(subjects.values()) < _LEAST_SUBJECTS:
        raise DataError(f"An audit needs at least {_LEAST_SUBJECTS} subjects at each hospital. Use fewer hospitals.")
    if list(parts) == ["tradeoff"]:
        sites.require_same("the trade-off")

    planned = local.study.settings
    exact = planned.changed(epsilon=None, protocol="pairwise")
    private = planned if planned.is_private else _with_dp(planned)
    is_whole = {"leakage", "membership"} <= set(parts) and set(ATTACKS.values()) <= set(chosen)
    found = Audit(local.study, private, subjects, is_whole)
    with Runner(out, scheduler=scheduler, observer=observer, has_workers=not is_own(planned.model)) as runner:
        runner.claim(overwrite, *as_given, cohorts, list(parts), sweep_options)
        if "leakage" in parts:
            bare = Settings(seed=planned.seed)
            noised = bare.changed(epsilon=private.epsilon, delta=private.delta, colluders=min(2, private.colluders))
            found.results["leakage"] = measure_leakage(chosen, Target(sites, bare, local.study.cohorts), noised, runner)
        if "membership" in parts:
            runs = (infer_membership(sites, each, cohorts, runner) for each in (exact, private))
            found.results["membership"] = [record for records in runs for record in records]
        if "epsilon" in parts:
            study = LocalStudy(sites, private, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS).study
            found.results["epsilon"] = [estimate_epsilon(sites, study, runner)]
        if "tradeoff" in parts and not sites.differ:
            found.results["tradeoff"] = sweep(sites, private, runner, **sweep_options)
    return found


def _with_dp(planned: Settings) -> Settings:
    """The nearest study that DP allows."""
    unharmonised = {name: getattr(Settings(), name) for name in HARMONISING}
    return planned.changed(epsilon=DEFAULT_EPSILON, epochs=1, **unharmonised)
