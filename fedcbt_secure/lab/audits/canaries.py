"""An empirical lower bound on epsilon, from canaries (Steinke, Nasr & Jagielski 2023).

Each canary is a wild synthetic subject, put into a study on the toss of a coin. Guessing the coins
better than epsilon allows disproves epsilon. Studies have separate canaries, so together they are
still one epsilon-DP mechanism and their guesses can be pooled.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import binom

from ...core.settings import Settings
from ...data.subjects import Subjects, pooled
from ...learning.scaled import study_divisors
from ...statistics.private.scale import UnitsVote
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Run, Runner
from ..sites import Sites
from .evidence import Contributions, likelihood_ratios
from .transcript import Transcript

CONFIDENCE = 0.95
# One attack is the best there is at the stated noise, and one at a tenth of it.
CANARY_RIDGES = np.array([4, 0.04])
_REAL_SUBJECTS = 4
_MOST_CANARIES = 200
_GUESSED_SHARES = (0.02, 0.1, 0.4, 1.0)


def estimate_epsilon(sites: Sites, settings: Settings, runner: Runner, studies: int = 10) -> Record:
    runs = runner.map("canaries", [Run(_study, (sites, settings, number)) for number in range(studies)])
    return {"release": "template"} | bound_from(runs, settings)


def bound_from(runs: Sequence[dict[str, Any]], settings: Settings) -> Record:
    """From each study's coins, and the scores [attacks, canaries] that guess them."""
    included = np.concatenate([run["included"] for run in runs])
    trials = []
    for scores in np.concatenate([run["scores"] for run in runs], axis=1):
        ranked = included[np.argsort(scores)]
        for share in _GUESSED_SHARES:
            each_way = max(1, int(share * len(ranked) / 2))
            trials.append((2 * each_way, int(ranked[-each_way:].sum() + (~ranked[:each_way]).sum())))
    # The best of several ways to guess is reported, so they share the error rate.
    level = (1 - CONFIDENCE) / len(trials)
    bound, guesses, correct = max(
        (lower_bound(len(included), *trial, settings.delta, level), *trial) for trial in trials
    )
    return {
        "claimed_epsilon": settings.epsilon,
        "empirical_epsilon": bound,
        "most_it_could_show": lower_bound(len(included), len(included), len(included), settings.delta, level),
        "confidence": CONFIDENCE,
        "canaries": len(included),
        "guesses": guesses,
        "correct": correct,
    }


def lower_bound(canaries: int, guesses: int, correct: int, delta: float, level: float) -> float:
    """The largest epsilon under which so many correct guesses have probability below `level`."""

    def p_value(epsilon: float) -> float:
        chance, shortfalls = 1 / (1 + np.exp(-epsilon)), np.arange(1, correct + 1)
        slack = np.cumsum(binom.pmf(correct - shortfalls, guesses, chance)) / shortfalls
        return binom.sf(correct - 1, guesses, chance) + 2 * canaries * delta * slack.max(initial=0)

    low, high = 0.0, 20.0
    for _ in range(25):
        middle = (low + high) / 2
        low, high = (middle, high) if p_value(middle) < level else (low, middle)
    return low


def canaries_like(real: Sequence[Subjects], random: np.random.Generator) -> Subjects:
    count = int(np.clip(real[0].edge_count // 2, 2, _MOST_CANARIES))
    signs = random.choice([-1.0, 1.0], (count, 1, real[0].edge_count))
    values = (signs * study_divisors(list(real))[:, None]).astype(np.float32)
    ids = tuple(f"canary {number}" for number in range(count))
    return replace(real[0], values=values, morphological=False, ids=ids, covariates={})


def _study(sites: Sites, settings: Settings, number: int) -> dict[str, Any]:
    random = np.random.default_rng([settings.seed, number])
    real = [part.take(slice(_REAL_SUBJECTS)) for part in sites.parts()]
    canaries = canaries_like(real, random)
    count = len(canaries)
    included = random.random(count) < 0.5
    homes = np.arange(count) % len(real)
    parts = [pooled([part, canaries.take(included & (homes == place))]) for place, part in enumerate(real)]
    local = LocalStudy(sites.with_parts(parts), settings, least_subjects=_REAL_SUBJECTS)
    transcript = Transcript(local.study)
    local.run(tap=transcript)

    contributions = Contributions(local.study, pooled([canaries, *real]))
    expected = np.concatenate([np.full(count, 0.5), np.ones(_REAL_SUBJECTS * len(real))])
    # A vote on units is no sum of rows, and canaries in the study's units do not sway it.
    sums = [contributions.of(each) for each in transcript.of() if not isinstance(each.question, UnitsVote)]
    rows, total = (np.concatenate(each, axis=-1) for each in zip(*sums, strict=True))
    return {
        "included": included,
        "scores": likelihood_ratios(rows[:count], total - expected @ rows, CANARY_RIDGES),
    }
