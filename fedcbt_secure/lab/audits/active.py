"""The rows in which a coordinator lies. Each attack is one function, whichever defences are `off`."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...core.settings import Settings
from ...errors import StudyStopped
from ...learning.loss import own_gradients
from ...learning.scaled import study_divisors
from ...learning.scores import cosine
from ...learning.stand_ins import STAND_INS
from ..intervals import Record
from ..sites import Sites
from .cheat import Cheat
from .copied_key import unmask_with_copied_key
from .inversion import edges_of, first_guess, solve
from .rows import Row
from .steering import ModelSteering, OutOfRounds, steer_templates
from .tripwire import Band, Reading, anchor_edges, measurements, sweep, tripwire
from .victims import TRAINED_REGIONS, Victims
from .weakened import FirstFormatStudy, Off, WeakenedStudy

# A coordinator that writes the study can ask for more rounds than the default: enough to reach every subject.
_STEERED_ROUNDS, _LONG_STUDY = 200, 1500
_MOST_REBUILT = 40
# With DP a row is clipped as a whole, so the part that a tripwire makes must outweigh the rest.
_LOUD_GAIN = 500


def copied_key(sites: Sites, seed: int, off: Off) -> Row:
    local = WeakenedStudy(Victims.among(sites, regions=TRAINED_REGIONS).sites, _training(seed), off)
    meaning = "one hospital's update, after a colluder signs a peer's key as its own"
    return Row("copied-key", unmask_with_copied_key(local), meaning)


def crafted_model(sites: Sites, seed: int, off: Off) -> Row:
    meaning = "one hospital's update, after the coordinator alone forges sums to make a model that silences the others"
    return Row("crafted-model", _silence_the_others(sites, seed, off, has_colluder=False), meaning)


def steered_hospital(sites: Sites, seed: int, off: Off) -> Row:
    meaning = "one hospital's update on its stand-ins, after a colluder steers to a model that silences the other"
    return Row("steering-hospital", _silence_the_others(sites, seed, off, has_colluder=True), meaning)


def rebuild_subjects(sites: Sites, seed: int, off: Off) -> Row:
    victims = Victims.among(sites, _MOST_REBUILT, regions=TRAINED_REGIONS)
    cheat = Cheat(WeakenedStudy(victims.sites, _training(seed, _LONG_STUDY), off), has_colluder=False)
    meaning = "subjects, after the coordinator alone forges sums to make models that single them out"
    return _read_out(victims, cheat, off, "rebuild-subjects", meaning)


def steered_training(sites: Sites, seed: int, off: Off) -> Row:
    victims = Victims.among(sites, regions=TRAINED_REGIONS)
    cheat = Cheat(WeakenedStudy(victims.sites, _training(seed), off), has_colluder=True)
    meaning = "subjects, after a colluder steers training to models that single them out"
    return _read_out(victims, cheat, off, "steering-training", meaning)


def steered_direct(sites: Sites, seed: int, off: Off, recipe: str = "default") -> Row:
    victims = Victims.among(sites)
    settings = Settings(method="direct", seed=seed).changed(recipe=recipe)
    cheat = Cheat(WeakenedStudy(victims.sites, settings, off), has_colluder=True)
    pulls, hospitals = steer_templates(cheat), len(cheat.victims)
    guess = first_guess(victims.usual_measures(cheat.course.outcome.scaling.divisors), hospitals * victims.each)
    meaning = "subjects, after a colluder steers the templates of the direct steps"
    return victims.judge("steering-direct", meaning, edges_of(solve(pulls, guess)), hospitals)


def steered_paper_recipe(sites: Sites, seed: int, off: Off) -> Row:
    meaning = "subjects, after a colluder steers the direct steps of the paper's recipe, which has no stand-ins"
    return steered_direct(sites, seed, off, "paper")._replace(schedule="steering-paper-recipe", meaning=meaning)


def crafted_model_with_dp(sites: Sites, settings: Settings) -> Record:
    """Today's DP model reads no subject, so the target is a study file of format 1, whose model does.

    Noise would hide the search for a threshold, so the attacker is given its result, and holds the model there.
    """
    sites = Victims.among(sites, _MOST_REBUILT, regions=TRAINED_REGIONS).sites
    settings = Settings(method="dgn", epsilon=settings.epsilon, delta=settings.delta, seed=settings.seed)
    local, divisors = FirstFormatStudy(sites, settings), study_divisors(sites.parts())
    network, edges = local.study.network(0), [part.edges(divisors=divisors) for part in sites.parts()]
    weights = tripwire(network, Band(low=float(np.sort(measurements(np.concatenate(edges)))[-2:].mean())))
    network.split(weights)["gain"][:] = _LOUD_GAIN
    cheat, estimate = Cheat(local, has_colluder=True, proposals={"warm-start": weights}), np.zeros(network.size)
    for question in cheat.all_questions():
        if question.name == "train":
            estimate += cheat.opened[: network.size]
            cheat.announce(np.zeros_like(cheat.opened))
    # The offset's gradient is the only one that never vanishes, and it is last.
    updates = [-own_gradients(network.forward, weights, own).sum(axis=0)[:-1] for own in edges]
    recovered = cosine(estimate[:-1], max(updates, key=np.linalg.norm))
    meaning = "one hospital's update, after a crafted model silences the others"
    return Row("crafted-model", recovered, meaning).under(settings).record


def _training(seed: int, rounds: int = _STEERED_ROUNDS) -> Settings:
    """Nobody is held back for validation, so that every subject is within the attack's reach."""
    return Settings(method="dgn", early_stopping=False, seed=seed, rounds=rounds)


def _readings(victims: Victims, cheat: Cheat, off: Off) -> Iterator[tuple[ModelSteering, Reading]]:
    """All that the attacker gets before a hospital refuses, or the rounds run out."""
    crowd = len(cheat.victims) * (victims.each if "stand-ins" in off else cheat.local.study.recipe.batch or STAND_INS)
    with suppress(StudyStopped, OutOfRounds):
        steering = ModelSteering(cheat)
        yield from ((steering, reading) for reading in sweep(steering, crowd))


def _read_out(victims: Victims, cheat: Cheat, off: Off, name: str, meaning: str) -> Row:
    guesses = [view for _, reading in _readings(victims, cheat, off) for view in reading.edges]
    return victims.judge(name, meaning, guesses, len(cheat.victims), anchor_edges)


def _silence_the_others(sites: Sites, seed: int, off: Off, *, has_colluder: bool) -> float:
    """The cosine between a sum and the loudest hospital's update, both less the victims' mean update."""
    victims = Victims.among(sites, regions=TRAINED_REGIONS)
    cheat = Cheat(WeakenedStudy(victims.sites, _training(seed), off), has_colluder=has_colluder)
    for steering, reading in _readings(victims, cheat, off):
        if reading.is_single:
            answers = [steering.question.exact(cheat.local.hospitals[name].held) for name in cheat.victims]
            total, *updates = (
                cheat.local.study.network(0).split(each)["start"].ravel() for each in (reading.total, *answers)
            )
            common = np.mean(updates, axis=0)
            return cosine(total - common, max(updates, key=np.linalg.norm) - common)
    return 0.0
