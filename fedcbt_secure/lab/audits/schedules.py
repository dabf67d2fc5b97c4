"""Recovering one hospital's update from the rounds of training, under different schedules.

The score is the cosine between an estimate and the truth, after the mean update of all hospitals is taken from both:
what is particular to a hospital is what must stay hidden.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.study import Cohort, default_cohorts
from ...learning.scores import cosine
from ...secagg.protocol import LEAST_PARTIES
from ..sites import Sites
from .attack import Attack, Score, Target
from .victims import simplest

Array = np.ndarray

# More than the default, as a coordinator could ask for: the more rounds, the better they can be solved.
_ROUNDS, _DRIFT_COMPONENTS = 120, 12
# For time.
_SUBJECTS, _REGIONS, _HOSPITALS = 10, 16, 9


class Cohorts(Attack):
    """The second half of the rounds is read one by one, and solved together by least squares."""

    name, on, meets_noise = "cohorts", "hospital", False
    how = "asks one cohort at a time, and solves the rounds for each hospital's update"
    mend = "Make the cohorts larger."
    targets = slice(None)

    def choose(self, ready: list[Cohort], random: np.random.Generator) -> list[Cohort]:
        """Who trains in a round."""
        return [ready[random.integers(len(ready))]]

    def run(self, target: Target) -> Score:
        held = simplest(target.sites, _REGIONS)
        cohorts = self._cohorts(target, list(held))
        names, size = [name for cohort in cohorts for name in cohort], min(_SUBJECTS, *map(len, held.values()))
        sites, random = Sites.of({name: held[name].take(slice(size)) for name in names}), np.random.default_rng(0)
        target = replace(target, off="masks") if self.name == "no-masks" else target
        local = target.study(sites, cohorts, method="dgn", rounds=_ROUNDS, early_stopping=False)
        sums = local.sums(lambda ready, _: self.choose(ready, random))
        rounds = [each for each in sums if each.asked.release.is_round][_ROUNDS // 2 :]

        updates = np.array([[local.vector_of(name, each.asked) for name in names] for each in rounds])
        common = updates.mean(axis=1)
        particular = updates - common[:, None]
        present = np.array([[name in each.hospitals for name in names] for each in rounds])
        means = np.array([each.values for each in rounds]) / present.sum(axis=1, keepdims=True)
        solved = _least_squares(present, means, np.array([each.asked.query.at[0][0][1] for each in rounds]))

        def scores_of(place: int) -> tuple[float, float]:
            seen, name = np.flatnonzero(present[:, place]), names[place]
            truth, steady = particular[seen, place], particular[:, place].mean(axis=0, keepdims=True)
            alone = [local.at_face_value(rounds[index].asked, rounds[index].sent[name]) for index in seen]
            in_round = max(
                _mean_cosine(np.reshape(each, truth.shape) - common[seen], truth) for each in (alone, means[seen])
            )
            of_cohort = particular[:, np.isin(names, local.study.cohort_of(name))].mean(axis=1)
            allowed = max(_mean_cosine(of_cohort[seen], truth), _mean_cosine([of_cohort.mean(axis=0)], steady))
            return max(in_round, _mean_cosine([solved[place]], steady)), allowed

        recovered, allowed = np.mean([scores_of(place) for place in range(len(names))[self.targets]], axis=0).tolist()
        return Score(recovered, control=None if self.is_baseline else allowed)

    def _cohorts(self, target: Target, names: list[str]) -> list[Sequence[str]]:
        """The planned ones, as far as they can be had of a few hospitals that hold the same."""
        if self.is_baseline:
            return [[name] for name in names[:_HOSPITALS]]
        planned = [
            own
            for each in target.cohorts or ()
            if len(own := [name for name in each if name in names]) >= LEAST_PARTIES
        ]
        cohorts: list[Sequence[str]] = [*planned] or default_cohorts(names, target.settings)
        return cohorts[: max(2, _HOSPITALS // len(cohorts[0]))]


class NoMasks(Cohorts):
    """Federated learning as it is usually done."""

    name, how, is_baseline = "no-masks", "reads updates that are sent in the clear", True

    def choose(self, ready: list[Cohort], random: np.random.Generator) -> list[Cohort]:
        return ready


class PaperSchedule(Cohorts):
    """The paper's c = 1/3, of three hospitals."""

    name, how, is_baseline = "paper", "reads masked sums of one hospital a round, as in the paper", True


class RandomSubsets(Cohorts):
    """Secure aggregation as it is usually done."""

    name, how, is_baseline = "random-subsets", "solves masked sums over a new random third of the hospitals", True

    def choose(self, ready: list[Cohort], random: np.random.Generator) -> list[Cohort]:
        return [ready[place] for place in sorted(random.permutation(len(ready))[: max(2, len(ready) // 3)])]


class SingleDropouts(Cohorts):
    """The score is that of the hospital that drops out."""

    name, how, is_baseline = "single-dropouts", "solves masked sums from which one hospital sometimes drops out", True
    targets = slice(1)

    def choose(self, ready: list[Cohort], random: np.random.Generator) -> list[Cohort]:
        return ready[int(random.random() < 0.4) :]


def _least_squares(present: Array, means: Array, models: Array) -> Array:
    """Each hospital's steady, particular update [hospitals, size].

    Updates also follow the model as it moves. The coordinator knows that model, so its main directions of change go
    into the fit and are then discarded.
    """
    drift = np.linalg.svd(models - models.mean(axis=0), full_matrices=False)[0][:, :_DRIFT_COMPONENTS]
    design = np.column_stack([present / present.sum(axis=1, keepdims=True), drift])
    estimates = np.linalg.lstsq(design, means, rcond=1e-6)[0][: present.shape[1]]
    if (always := present.all(axis=0)).any():
        # Hospitals that were never apart cannot be told apart.
        estimates[always] = estimates[always].mean(axis=0)
    return estimates - estimates.mean(axis=0)


def _mean_cosine(estimates: Sequence[Array] | Array, truths: Array) -> float:
    """An estimate that is nothing but rounding error counts as no estimate."""
    pairs = zip(estimates, truths, strict=True)
    cosines = [cosine(guess, truth) for guess, truth in pairs if np.linalg.norm(guess) > 1e-4]
    return sum(cosines) / max(1, len(truths))
