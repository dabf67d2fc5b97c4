"""A lower bound on epsilon, from canaries in the real gate (Mahloujifar, Melis & Chaudhuri 2025).

A canary is a subject whose row, in every release of the plan, is far too long and points where no other's does. It is
put in on the toss of a coin. Guessing the coins better than Gaussian noise of some strength allows rules that strength
out. Studies have separate canaries, so together they are one mechanism, and their guesses are pooled.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from ...core.accounting import Gaussian, epsilon_of
from ...core.batches import Batch, Group, Own
from ...core.budget import gaussian_mu
from ...core.course import Asked
from ...core.gate import Gate
from ...core.ledger import Ledger
from ...core.plan import CHARGED
from ...core.policy import FEWEST_SUBJECTS, LEAST_CELL
from ...core.queries import Outer, OwnSum, Total
from ...core.settings import Settings
from ...core.study import Cohort, Study
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Run, Runner
from ..sites import Sites

Array = np.ndarray

CONFIDENCE = 0.95
CANARIES = 2**19
# A study holds the square of this many. Rounds go through Opacus, which forms every row, so they get fewer.
_SIDE, _SIDE_IN_ROUNDS, _FEWER_IN_ROUNDS = 64, 32, 8
_TOO_LONG = 10.0
_STRONGEST = 19.0
# The bound is best and steadiest if the attacker guesses so boldly that a true claim makes it err about this often.
_ERRORS = 60


def estimate_epsilon(sites: Sites, study: Study, runner: Runner) -> Record:
    """For all releases together, against an attacker who is handed the own sums and the colluders' noise."""
    settings = study.settings
    assert settings.epsilon
    has_rounds = any(release.is_round for release in study.releases.values())
    side, canaries = (_SIDE_IN_ROUNDS, CANARIES // _FEWER_IN_ROUNDS) if has_rounds else (_SIDE, CANARIES)
    runs = [Run(_plant, (sites, settings, study.cohorts, side, part, canaries // 4)) for part in range(4)]
    coins, ratios = np.concatenate(runner.map("canaries", runs), axis=1)
    guesses = guesses_for(len(coins), gaussian_mu(settings.epsilon, settings.delta))
    surest = np.argsort(-np.abs(ratios))[:guesses]
    correct = int(np.sum((ratios[surest] > 0) == coins[surest]))
    return {
        "release": "all",
        "claimed_epsilon": settings.epsilon,
        "empirical_epsilon": lower_bound(len(coins), guesses, correct, settings.delta),
        "most_it_could_show": lower_bound(len(coins), guesses, guesses, settings.delta),
        "confidence": CONFIDENCE,
        "canaries": len(coins),
        "guesses": guesses,
        "correct": correct,
    }


def guesses_for(canaries: int, mu: float) -> int:
    """It is fixed before the coins are tossed, so that no choice among trials inflates the bound."""
    normal = NormalDist()
    return min(canaries, round(canaries * normal.cdf(mu + normal.inv_cdf(_ERRORS / canaries))) + _ERRORS)


def lower_bound(canaries: int, guesses: int, correct: int, delta: float) -> float:
    """The epsilon, at this delta, of the weakest Gaussian guarantee that so many correct guesses rule out."""
    low, high = 0.0, _STRONGEST
    for _ in range(18):
        mu = (low + high) / 2
        low, high = (mu, high) if _is_ruled_out(mu, canaries, guesses, correct) else (low, mu)
    return epsilon_of([Gaussian(1 / low, 1, 1)], delta) if low else 0.0


def _is_ruled_out(mu: float, canaries: int, guesses: int, correct: int) -> bool:
    """The paper's algorithm 3. If such a score were likely, so many lower ones would be that chances passed 1."""
    normal, chance = NormalDist(), (1 - CONFIDENCE) / canaries
    right, wrong = chance * correct, chance * (guesses - correct)
    for fewer in reversed(range(correct)):
        least_wrong = normal.cdf(normal.inv_cdf(right) - mu)
        if least_wrong <= wrong:
            break
        right, wrong = right + fewer / (guesses - fewer) * (least_wrong - wrong), least_wrong
        if right + wrong > guesses / canaries:
            return True
    return False


def _plant(sites: Sites, settings: Settings, cohorts: Sequence[Cohort], side: int, part: int, canaries: int) -> Array:
    """[2, canaries]: each one's coin, and the log of the likelihood ratio for its being in."""
    study = LocalStudy(sites, settings, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS).study
    random = np.random.default_rng([settings.seed, part])
    # Only the room in each release changes. Its noise is the real budget's.
    wider = [
        replace(each, releases=tuple(replace(one, values=side**2) for one in each.releases)) for each in study.plan
    ]
    study = replace(study, plan=tuple(wider))
    tosses = random.random((-(-canaries // side**2), side**2)) < 0.5
    return np.array([tosses.ravel(), np.concatenate([_ratios(study, coins, side) for coins in tosses])])


def _ratios(study: Study, coins: Array, side: int) -> Array:
    """One study. Its canaries are at the first of the fewest honest hospitals that a sum can have."""
    places = np.flatnonzero(coins)
    held = [places, *[places[:0]] * (study.honest_in_a_sum - 1)]
    gates = [Gate(study, [_canaries(each)], Own(place, LEAST_CELL), Ledger(None)) for place, each in enumerate(held)]
    ratios = np.zeros(side**2)
    for asked in _queries(study, side):
        if isinstance(asked.query, OwnSum):
            gates[0].take_own(asked)
            seen = gates[0].own.sums[asked.label]
        else:
            seen = np.sum([gate.answer(asked) for gate in gates], axis=0)
        rate, noise = asked.release.sample_rate, study.budget.noise(asked.analysis, asked.release.name)
        if_sampled = (seen - 0.5) / noise**2
        ratios += if_sampled if rate == 1 else np.logaddexp(np.log1p(-rate), np.log(rate) + if_sampled)
    return ratios


def _canaries(places: Array) -> Group:
    """They have no brains. Each one's number stands where its scanner's would."""
    return Group(0, (), places, (), places, ("",) * len(places), places, places < 0, {}, places, places)


def _queries(study: Study, side: int) -> Iterator[Asked]:
    def rows(batch: Batch) -> Outer:
        left, right = np.divmod(batch.scanners, side)
        return Outer(_TOO_LONG * np.eye(side)[left], np.eye(side)[right])

    for (analysis, name), release in study.releases.items():
        if release.kind in CHARGED:
            kind = OwnSum if release.kind == "own sum" else Total
            query = kind(release=name, length=side**2, rows=rows, in_batches=True, values_a_subject=2 * side)
            yield from (Asked(analysis, query, release, step, (side**2,)) for step in range(release.steps))
