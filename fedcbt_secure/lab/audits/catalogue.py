"""The rows of `leakage.csv`: each attack without DP, with it, and with the defence off that stops it."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

from ...arguments import class_named
from ...core.settings import Settings
from ...errors import SettingsError
from ..intervals import Record
from ..runner import Run, Runner
from . import rebuilding, schedules, subtraction
from .attack import Attack, Score, Target
from .copied_key import CopiedKey
from .lies import ForgedSums, Steering

ATTACKS: dict[str, type[Attack]] = {
    kind.name: kind
    for kind in (
        schedules.NoMasks,
        schedules.PaperSchedule,
        schedules.RandomSubsets,
        schedules.SingleDropouts,
        schedules.Cohorts,
        CopiedKey,
        subtraction.SubtractedHospital,
        subtraction.Subtraction,
        subtraction.LoneSubject,
        ForgedSums,
        Steering,
        rebuilding.AtBoundary,
        rebuilding.BelowBoundary,
        rebuilding.GradientMatching,
        rebuilding.FromResults,
    )
}
# A hospital counts as exposed at this likeness.
_EXPOSED = 0.8


def attack_named(given: str | type) -> type[Attack]:
    """One of the audit's own by its name, or a researcher's: the class, or `module:Class`."""
    found = (ATTACKS.get(given) or class_named(given, "attack", ATTACKS)) if isinstance(given, str) else given
    if not (isinstance(found, type) and issubclass(found, Attack)):
        raise SettingsError(f"{given} is not a subclass of fedcbt_secure.lab.audits.Attack.")
    if inspect.isabstract(found) or not isinstance(getattr(found, "name", None), str):
        raise SettingsError(f"{given} needs a name, and the method run.")
    return found


def measure_leakage(attacks: Sequence[type[Attack]], exact: Target, private: Settings, runner: Runner) -> list[Record]:
    """A researcher's attack may have been edited since the last run, so it runs here and is never kept."""
    trials = []
    for kind in attacks:
        trials.append((kind, exact))
        trials += [(kind, replace(exact, settings=private))] if kind.meets_noise else []
        trials += [(kind, replace(exact, off=kind.defence))] if kind.defence else []
    kept = iter(runner.map("leakage", [Run(mount, each) for each in trials if each[0] in ATTACKS.values()]))
    return [record for each in trials if (record := next(kept) if each[0] in ATTACKS.values() else mount(*each))]


def mount(kind: type[Attack], target: Target) -> Record | None:
    """`applies` says whether the row is about the product, with every defence on."""
    if (score := kind().run(target)) is None:
        return None
    if not (isinstance(score, Score) and -1.001 <= score.recovered <= 1.001):
        raise SettingsError(f"The attack '{kind.name}' must return a Score whose `recovered` is at most 1, or None.")
    epsilon = target.settings.epsilon
    return {
        "schedule": kind.name + "-dp" * bool(epsilon) + "-undefended" * bool(target.off),
        **{name: None if value is None else float(value) for name, value in score._asdict().items()},
        "succeeded": bool(score.recovered > (0 if kind.on == "subjects" else _EXPOSED)),
        "meaning": f"{kind.who} {kind.how or 'runs ' + kind.name}" + f", without {target.off}" * bool(target.off),
        "attack": kind.name,
        "on": kind.on,
        "epsilon": epsilon,
        "applies": not (kind.is_baseline or target.off),
        "mend": kind.mend,
    }
