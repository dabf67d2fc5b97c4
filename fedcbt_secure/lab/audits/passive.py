"""The rows in which what a study releases is solved for its subjects, in one view: the easiest case."""

import numpy as np

from ...core.settings import Settings
from ...data.subjects import pooled
from ...data.synthetic import synthetic_hospitals
from ...learning import median
from ...learning.scaled import Scaled, study_divisors
from ...learning.stand_ins import typical_networks
from ...learning.trainer import validation_count
from ...statistics.pull import Pull
from ...statistics.update import Update
from ..sites import Sites
from .inversion import Pulls, edges_of, first_guess, solve
from .matching import match_updates
from .rows import Row
from .steering import Probes
from .transcript import Transcript, read_unmasked
from .victims import SMALLEST_HOSPITAL, TRAINED_REGIONS, Victims
from .weakened import Off, WeakenedStudy

# A template, the pull on it, and each unknown network's share of that.
_Known = tuple[np.ndarray, np.ndarray, np.ndarray]

_MATCHING_STEPS = 3000  # for one hospital
# Far enough below the rule's boundary for the solution to take seconds.
_FEW_SUBJECTS, _MANY_REGIONS = 4, 300
_FAR = 1e3


def gradient_matching(sites: Sites, seed: int, off: Off) -> Row:
    """Without masks, it is the first hospital's own answers that are matched."""
    victims = Victims.among(sites, regions=TRAINED_REGIONS, views=1)
    local = WeakenedStudy(victims.sites, Settings(method="dgn", seed=seed), off)
    transcript, network = Transcript(local.study), local.study.network(0)
    usual = victims.usual_measures(local.run(tap=transcript).scaling.divisors)
    names = local.study.names[:1] if "masks" in off else local.study.names
    sums = [
        (each.question, read_unmasked(each.question, map(each.answers.__getitem__, names)))
        for each in transcript.of("direct", "train")
    ]
    templates, pulls = zip(*((q.template, total / len(names)) for q, total in sums if isinstance(q, Pull)), strict=True)
    rounds = [(question.weights, total[: network.size]) for question, total in sums if isinstance(question, Update)]
    training = victims.each - validation_count(victims.each)
    guesses = [
        solve(Pulls(np.array(templates), np.array(pulls)), first_guess(usual, len(names) * victims.each), rate=0.5),
        match_updates(network, rounds, usual, len(names), training, _MATCHING_STEPS // len(names)),
    ]
    meaning = "subjects, by matching the direct steps and the updates of an honest study"
    return victims.judge("gradient-matching", meaning, edges_of(np.concatenate(guesses)), len(names))


def solved_summaries(sites: Sites, seed: int, off: Off) -> Row:
    """The attacker is handed all that steering could ever isolate, and then solves it.

    That is each victim's typical network, the exact pulls that it can spare, and the mean network of them all.
    """
    victims = Victims.among(sites, views=1)
    parts = victims.sites.parts()[:-1]
    divisors, alone = study_divisors(parts), np.eye(len(parts)).repeat(victims.each, axis=1) / victims.each
    data, together = [Scaled(part, divisors) for part in parts], alone.mean(axis=0)
    known: list[_Known] = []
    for own, shares in zip(data, alone, strict=True):
        (typical,), (spread,) = typical_networks(own)
        known.append((typical, np.append(np.zeros_like(typical), 1 / (spread or 1)), shares))

    def pull_on(template: np.ndarray) -> np.ndarray:
        return np.mean([median.mean_pull(template, own) for own in data], axis=0)

    probes, template = Probes(), known[0][0]
    template = probes.after(template, pull_on(template))
    for _ in range(median.spare_pulls(parts[0])):
        template = probes.after(template, pull_on(template))
        known.append((template, pull_on(template), together))
    mean = pooled(parts).edges(divisors=divisors)[:, 0].mean(axis=0, dtype=np.float64)
    known.append(_plain_mean(mean, together))
    guess = first_guess(victims.usual_measures(divisors), len(together), seed=seed)
    guesses = edges_of(solve(_stacked(known), guess, _heat(guess), effort=2, doubt=0.1))
    meaning = "subjects, from all that steering can isolate of each hospital"
    return victims.judge("steering-summaries", meaning, guesses, len(parts))


def template_at_boundary(_: Sites, seed: int, off: Off) -> Row:
    """The size rule is subjects x views >= regions / 2. It is a matter of sizes, so the subjects are synthetic."""
    return _invert_template("template-at-boundary", SMALLEST_HOSPITAL, 2 * 3 * SMALLEST_HOSPITAL, seed, effort=3)


def template_below_boundary(_: Sites, seed: int, off: Off) -> Row:
    """Real hospitals would refuse this study."""
    return _invert_template("template-below-boundary", _FEW_SUBJECTS, _MANY_REGIONS, seed, effort=10)


def _invert_template(name: str, each: int, regions: int, seed: int, effort: float) -> Row:
    """The rule alone is on trial, so the template is the exact median, which stand-ins would blur."""
    victims = Victims.among(Sites.of(synthetic_hospitals(3, 4 * each, regions=regions, views=1, seed=seed)), each)
    outcome = WeakenedStudy(victims.sites, Settings(method="direct", seed=seed), ["stand-ins"]).run()
    guess = first_guess(victims.usual_measures(outcome.scaling.divisors), 3 * each, spread=0.3)
    # The median is a weighted mean, and a guess's own scale takes up its weight.
    known = _stacked([_plain_mean(outcome.populations[0].direct.template, np.full(len(guess), 1 / len(guess)))])
    guesses = edges_of(solve(known, guess, _heat(guess), effort))
    meaning = (
        f"{3 * each} synthetic subjects, from a template of {regions} regions; the size rule asks for {regions // 2}"
    )
    return victims.judge(name, meaning, guesses, 3)


def _heat(guess: np.ndarray) -> float:
    """A rate so high that it shakes the guesses out of false minima. A finer atlas bears more."""
    return (guess.shape[1] / 60) ** 0.5


def _plain_mean(mean: np.ndarray, shares: np.ndarray) -> _Known:
    """Seen from far away all subjects are equally close, so that their pull is their plain mean."""
    return mean + _FAR, np.append(np.full(len(mean), -_FAR), 1), shares * _FAR


def _stacked(known: list[_Known]) -> Pulls:
    return Pulls(*map(np.array, zip(*known, strict=True)))
