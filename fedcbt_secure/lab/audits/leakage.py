"""Recovering one hospital's update from the transcript, under different schedules.

The score is the cosine between an estimate and the truth, after the mean update of all hospitals
is taken from both: what is particular to a hospital is what must stay hidden.
"""

from collections.abc import Sequence

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...core.study import Cohort
from ...learning.scores import cosine
from ...nodes.coordinator.driver import Schedule
from ...statistics.update import Update
from ..intervals import Record
from ..local_study import LocalStudy
from ..sites import Sites
from .transcript import Transcript

SCHEDULES = {
    "no-masks": "every update is sent in the clear",
    "paper": "masks, but one hospital a round, as with the paper's c = 1/3 of three hospitals",
    "random-subsets": "masks, with a new random third of the hospitals in each round",
    "single-dropouts": "masks over everyone, but one hospital sometimes drops out (its score is shown)",
    "cohorts": "masks over whole cohorts: the default",
}
_DRIFT_COMPONENTS = 24
# More than the default, as a coordinator could ask for: the more rounds, the better they can be solved.
_ROUNDS = 240


def recover_updates(sites: Sites, settings: Settings, schedule: str, cohorts: Sequence[Cohort] | None) -> Record:
    """Run a study under this schedule, and attack the second half of its rounds."""
    names = list(sites.holdings)
    # The truth is recomputed from the requests, which only a recipe without local state allows.
    settings = settings.changed(epsilon=None, recipe="default", method="dgn", early_stopping=False, protocol="pairwise")
    settings = settings.changed(rounds=settings.rounds or _ROUNDS)
    if schedule == "cohorts":
        # Asking for one cohort at a time shows the coordinator the most that the rule allows.
        local = LocalStudy(sites, settings.changed(fraction=0.001), cohorts=cohorts, least_subjects=FEWEST_SUBJECTS)
    else:
        protocol = "plain" if schedule == "no-masks" else "pairwise"
        singles = [[name] for name in names]
        local = LocalStudy(
            sites,
            settings.changed(protocol=protocol),
            cohorts=singles,
            least_subjects=FEWEST_SUBJECTS,
            unprotected=True,
        )
    transcript = Transcript(local.study)
    local.run(schedule=_schedule(schedule, settings.seed), tap=transcript)
    rounds = transcript.of("train")
    rounds = rounds[len(rounds) // 2 :]

    holdings = [local.hospitals[name].held for name in names]
    updates = np.array([[each.question.exact(held) for held in holdings] for each in rounds], np.float32)
    common = updates.mean(axis=1)
    particular = updates - common[:, None]
    present = np.array([[name in each.answers for name in names] for each in rounds])
    means = np.array([each.total for each in rounds]) / present.sum(axis=1, keepdims=True)
    models = np.array([question.weights for question, _ in transcript.sums(Update)[-len(rounds) :]])
    solved = _least_squares(present, means, models)

    def scores_of(place: int) -> tuple[float, float, float]:
        seen = np.flatnonzero(present[:, place])
        truth = particular[seen, place]
        alone = np.array([rounds[index].taken_at_face_value(names[place]) for index in seen]).reshape(truth.shape)
        in_round = max(_mean_cosine(estimates - common[seen], truth) for estimates in (alone, means[seen]))
        cohort = [names.index(name) for each in local.study.cohorts if names[place] in each for name in each]
        of_cohort = particular[:, cohort].mean(axis=1)
        steady = particular[:, place].mean(axis=0)
        allowed = max(_mean_cosine(of_cohort[seen], truth), _mean_cosine(of_cohort.mean(axis=0)[None], steady[None]))
        return in_round, _mean_cosine(solved[None, place], steady[None]), allowed

    targets = [0] if schedule == "single-dropouts" else range(len(names))
    direct, least_squares, allowed = np.mean([scores_of(place) for place in targets], axis=0).tolist()
    return {
        "schedule": schedule,
        "recovered": max(direct, least_squares),
        "direct": direct,
        "least_squares": least_squares,
        "cohort_mean_gives": allowed if schedule == "cohorts" else None,
        "meaning": SCHEDULES[schedule],
    }


def _schedule(name: str, seed: int) -> Schedule | None:
    def choose(ready: list[Cohort], current_round: int) -> list[Cohort]:
        random = np.random.default_rng([seed, current_round])
        if name in ("no-masks", "single-dropouts"):
            return ready[int(name == "single-dropouts" and random.random() < 0.4) :]
        size = 1 if name == "paper" else max(2, len(ready) // 3)
        return [ready[place] for place in sorted(random.permutation(len(ready))[:size])]

    return None if name == "cohorts" else choose


def _least_squares(present: np.ndarray, means: np.ndarray, models: np.ndarray) -> np.ndarray:
    """Each hospital's steady, particular update [hospitals, size].

    Updates also follow the global model as it moves. The coordinator knows that model, so its main
    directions of change go into the fit and are then discarded.
    """
    drift = np.linalg.svd(models - models.mean(axis=0), full_matrices=False)[0][
        :, : min(_DRIFT_COMPONENTS, len(models) // 5)
    ]
    design = np.column_stack([present / present.sum(axis=1, keepdims=True), drift])
    estimates = np.linalg.lstsq(design, means, rcond=1e-6)[0][: present.shape[1]]
    if (always := present.all(axis=0)).any():
        # Hospitals that were never apart cannot be told apart.
        estimates[always] = estimates[always].mean(axis=0)
    return estimates - estimates.mean(axis=0)


def _mean_cosine(estimates: np.ndarray, truths: np.ndarray) -> float:
    """An estimate that is nothing but rounding error counts as no estimate."""
    pairs = zip(estimates, truths, strict=True)
    return float(
        np.sum([cosine(guess, truth) * (np.linalg.norm(guess) > 1e-5) for guess, truth in pairs]) / max(1, len(truths))
    )
