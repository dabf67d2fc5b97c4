"""Attacks that need only published results, and the ordinary choice of which subjects to bring."""

from dataclasses import replace

import numpy as np

from ...data.subjects import Subjects, numbered, pooled
from ...errors import StudyStopped
from ...learning.scores import cosine
from ...results.records import result_of
from ..sites import Sites
from .attack import USE_DP, Attack, Score, Target

Array = np.ndarray

_SUBJECTS_TRIED = 5


class Subtraction(Attack):
    """A real hospital's ledger refuses such a second study, unless it is told to allow the change."""

    name, who = "subtraction", "Anyone with the results of two studies"
    how = "subtracts them, where they differ in one subject"
    mend = USE_DP

    def run(self, target: Target) -> Score:
        victims = target.victims()
        (first, *others), whole = victims.members, _summed(target, victims.members)
        fewer = [first.take(np.arange(len(first)) != row) for row in range(_SUBJECTS_TRIED) if len(first) > 4]
        return Score(*victims.judge([whole - _summed(target, [each, *others]) for each in fewer], slice(len(fewer))))


class SubtractedHospital(Attack):
    """DP protects subjects, and does not hide the mean of many."""

    name, who, on = "subtraction-hospital", Subtraction.who, "hospital"
    how, mend = "subtracts them, where they differ in one hospital", "Keep the same cohorts in later studies."

    def run(self, target: Target) -> Score:
        victims = target.victims()
        added, usual = victims.outsiders[0], pooled(victims.members).edges()[:, 0].mean(axis=0)
        guess = (_summed(target, [*victims.members, added]) - _summed(target, victims.members)) / len(added)
        return Score(cosine(guess - usual, added.edges()[:, 0].mean(axis=0) - usual))


class LoneSubject(Attack):
    """The guard on leverage reads pooled sums, so made-up company gets past it. It is a guard against accidents."""

    name, who, mend = "lone-subject", "A hospital that makes up its data", USE_DP
    how = "gives company to another's only subject of a category, and reads that subject from the contrast"

    def run(self, target: Target) -> Score:
        victims = target.victims()
        first, second, own = victims.members
        # All but alike, so that they add nothing to the effect.
        alike = own.values[0] * (1 + 1e-6 * np.random.default_rng(0).normal(size=own.values.shape))
        own = replace(own, values=alike.astype(own.values.dtype), ids=numbered("made up", len(own)))
        sites = Sites.of([_with_rare(first, 1), _with_rare(second, 0), _with_rare(own, len(own) // 2)])
        asked = {"covariates": ["rare"], "ranges": ["rare=0:1"], "contrasts": ["rare"], "contrast_on": "edges"}
        local = target.study(sites, method="direct", view_means=False, **asked)
        try:
            table = result_of(local.study, local.run()).contrast
        except StudyStopped:
            return Score(0.0)
        assert table is not None
        return Score(*victims.judge([table["effect"].to_numpy()], slice(1)))


def _with_rare(subjects: Subjects, count: int) -> Subjects:
    return replace(subjects, covariates={"rare": tuple(str(int(row < count)) for row in range(len(subjects)))})


def _summed(target: Target, parts: list[Subjects]) -> Array:
    """The view's mean network times the number of subjects, which the attacker is told."""
    outcome = target.study(Sites.of(parts), method="direct", view_means=True).run_unmasked()
    return outcome.results["view-means"][0][0] * sum(map(len, parts))
