"""What an honest study without DP gives away: the smallest that the size guard allows is solved for its subjects.

The guard's rule is a matter of sizes, so the study keeps to few regions, for time, and to one view: the easiest case.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...analyses.size import least_subjects
from ...data.names import PopulationKey
from ...data.subjects import Subjects, to_edges
from ...results.records import result_of
from ..sites import Sites
from .attack import USE_DP, Attack, Score, Target
from .inversion import Misfit, MomentsMisfit, StepsMisfit, WeiszfeldStep, is_step, people_like, solve
from .victims import SMALLEST_HOSPITAL, TRAINED_REGIONS, Victims
from .watching import Opened, Watched

Array = np.ndarray

_FEWEST_REGIONS = 6
_ROUNDS_MATCHED, _MADE_UP = 16, 200


def smallest(target: Target, sites_of: Callable[[Victims], Sites] = lambda each: each.sites, **asked: Any) -> Victims:
    """Hospitals too small for the guard at this atlas keep to as many regions as it allows them."""
    victims = target.victims(2**16, TRAINED_REGIONS)
    most, regions = len(victims.members[0]), len(victims.members[0].regions)
    while True:
        study = target.study(sites_of(target.victims(most, regions)), **asked | {"epsilon": None}).study
        each = -(-least_subjects(study) // 3) * len(study.groups) if victims.members[0].morphological else 0
        if each <= most or regions <= _FEWEST_REGIONS:
            return target.victims(max(each, SMALLEST_HOSPITAL * len(study.groups)), regions)
        regions = max(_FEWEST_REGIONS, min(regions - 1, regions * most // each))


class AtBoundary(Attack):
    """Each step of the template weighs the subjects a little differently."""

    name, mend = "template-at-boundary", USE_DP
    how = "solves the template's steps, in the smallest study allowed"
    effort = 1

    def victims(self, target: Target) -> Victims:
        return smallest(target, method="direct", view_means=False)

    def run(self, target: Target) -> Score:
        victims = self.victims(target)
        local = target.study(victims.sites, method="direct", view_means=False)
        return _solved(victims, local, [_of_steps(local, list(local.sums()))], effort=self.effort)


class BelowBoundary(AtBoundary):
    """It shows what the size guard is for."""

    name, is_baseline, meets_noise = "template-below-boundary", True, False
    how = "solves the template's steps, in a study of 12 subjects, which hospitals refuse"
    effort = 3

    def victims(self, target: Target) -> Victims:
        return target.victims(4, TRAINED_REGIONS)


class GradientMatching(Attack):
    """The attacker is told who is in each round's sample. Without masks, it matches one hospital's own answers."""

    name, mend, defence = "gradient-matching", USE_DP, "masks"
    how = "matches the DGN's rounds and the template's steps, in the smallest study allowed"

    def run(self, target: Target) -> Score:
        from .matching import Round, RoundsMisfit  # numba is slow to import

        asked: dict[str, Any] = {"method": "dgn", "view_means": False, "early_stopping": False}
        victims = target.victims(regions=TRAINED_REGIONS) if target.off else smallest(target, **asked)
        local = target.study(victims.sites, **asked)
        names, sums = local.study.names[: 1 if target.off else None], list(local.sums())
        if target.off:
            sums = [
                Opened(each.asked, local.at_face_value(each.asked, each.sent[names[0]]), names, {}) for each in sums
            ]
        rounds = []
        for each in [each for each in sums if each.asked.release.is_round][: 2 * _ROUNDS_MATCHED : 2]:
            ((learner, weights),) = each.asked.query.at[0]
            sample = np.concatenate([local.sample_of(name, each.asked) for name in names])
            rounds.append(Round(weights, each.values[: learner.size] / each.asked.release.sample_rate, sample))
        made_up = people_like(_usual(victims, local), _MADE_UP).edges()[:, 0]
        misfits: list[Misfit] = [_of_steps(local, sums), RoundsMisfit(learner.network, rounds, made_up)]
        return _solved(victims, local, misfits, hospitals=len(names), effort=1 / 8)


class FromResults(Attack):
    """It reads only the published files: each group's mean network, and a contrast's effects and errors."""

    name, who, mend = "results-at-boundary", "Anyone with the results", USE_DP
    how = "solves the means and the contrast, in the smallest study allowed"

    def run(self, target: Target) -> Score:
        asked: dict[str, Any] = {"method": "direct", "view_means": True, "contrasts": ["a-b"], "contrast_on": "edges"}
        victims = smallest(target, _in_two_groups, **asked)
        local = target.study(_in_two_groups(victims), **asked)
        outcome = local.run_unmasked()
        result, divisor = result_of(local.study, outcome), outcome.results["scaling"].divisors[0]
        assert result.contrast is not None
        count = len(victims.members[0])
        site, is_first = np.repeat(np.eye(3), count, axis=0), np.tile(np.arange(count) % 2 == 0, 3)
        term = is_first - is_first[:count].mean()
        weights = np.array([is_first / is_first.sum(), ~is_first / (~is_first).sum(), term / (term @ term)])
        means = [*(to_edges(result[group].view_means[0]) for group in "ab"), result.contrast["effect"]]  # type: ignore[index]
        squares = result.contrast["se"].to_numpy() ** 2 * (term @ term) * (len(term) - 4)
        misfit = MomentsMisfit(weights, np.array(means) / divisor, np.column_stack([site, term]), squares / divisor**2)
        return Score(*victims.judge(solve([misfit], victims.usual(divisor), len(term))))


def _in_two_groups(victims: Victims) -> Sites:
    halves = {PopulationKey("a"): slice(0, None, 2), PopulationKey("b"): slice(1, None, 2)}
    return Sites.of([{key: part.take(half) for key, half in halves.items()} for part in victims.members])


def _of_steps(local: Watched, sums: list[Opened]) -> Misfit:
    steps = [WeiszfeldStep.of(each, local.results["scaling"]) for each in sums if is_step(each.asked)]
    return StepsMisfit(steps, len(local.study.panels[0].regions), doubt=1e-5)


def _usual(victims: Victims, local: Watched) -> Subjects:
    return victims.usual(local.results["scaling"].divisors[0])


def _solved(victims: Victims, local: Watched, misfits: list[Misfit], hospitals: int = 3, effort: float = 1) -> Score:
    """More `effort` is longer searches, and as many more: which subjects one finds hangs on its last bits."""
    count, usual = sum(map(len, victims.members[:hospitals])), _usual(victims, local)
    guesses = np.concatenate([solve(misfits, usual, count, effort, seed) for seed in range(math.ceil(effort))])
    return Score(*victims.judge(guesses, slice(count)))
