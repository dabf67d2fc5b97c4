"""The guard on size, without DP: the subjects of the smallest sum must hold more unknowns than the results do."""

import math

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, Total
from ..core.study import Cohort, Study
from ..data.lines import holds_regional_measures
from ..errors import ProtocolError

# The template's earlier steps weigh the subjects otherwise than its last, so each says more of them. From ABIDE's
# honest steps, the audit rebuilds half of a study that counts none, one subject if it counts four, and nobody at seven.
_EARLIER_STEPS = 7


class Size(Analysis):
    """Its result says whether the study is large enough. Only a rehearsal goes on if it is not.

    Each group and each view must hold its part of the unknowns. It is a guard against accidents, and no proof.
    """

    name = "size"
    is_essential = True

    @property
    def is_wanted(self) -> bool:
        return not self.study.settings.is_private

    def releases(self) -> list[Release]:
        study = self.study
        what = "how many measurements its subjects have in each group and view"
        return [Release(name="unknowns", what=what, values=len(study.groups) * len(study.cohorts) * len(study.views))]

    def run(self, context: Context) -> Run[bool]:
        study, sets = self.study, smallest_sums(self.study, context.hospitals)

        def rows(batch: Batch) -> Array:
            unknowns = np.zeros((len(batch), len(sets), len(study.views)))
            own_set = next(place for place, names in enumerate(sets) if study.names[batch.own.place] in names)
            for panel in range(len(study.panels)):
                subjects = batch.subjects(panel)
                present = np.isfinite(subjects.values).sum(axis=2)
                # Matrices that were made from regional measures hold no more than those did.
                is_made = not subjects.morphological and holds_regional_measures(subjects)
                unknowns[:, own_set] += np.minimum(present, len(subjects.regions)) if is_made else present
            return unknowns.reshape(len(batch), -1)

        total = yield Total(
            release="unknowns", length=len(sets) * len(study.views), rows=rows, by_group=True, subjects="training"
        )
        unknowns = total.values.reshape(len(study.groups), len(sets), -1)
        are_held = _are_held(study, sets)
        is_large_enough = bool((unknowns > _numbers_each(study, are_held.sum(axis=1, keepdims=True)))[are_held].all())
        if not (is_large_enough or context.is_rehearsal):
            raise ProtocolError("too-few-subjects", too_small(study))
        return is_large_enough


def smallest_sums(study: Study, hospitals: tuple[str, ...]) -> list[Cohort]:
    """A round of training may be over a single cohort. Any other sum is over everyone."""
    has_rounds = any(release.is_round for release in study.releases.values())
    return [cohort for cohort in study.cohorts if cohort[0] in hospitals] if has_rounds else [hospitals]


def least_subjects(study: Study) -> int:
    """In each group of the smallest sum, if subjects have regional measures."""
    numbers = _numbers_each(study, np.array(len(smallest_sums(study, study.names))))
    return math.floor(numbers / sum(len(panel.regions) for panel in study.panels)) + 1


def too_small(study: Study) -> str:
    is_by_cohort = len(smallest_sums(study, study.names)) > 1
    return (
        f"Without DP, this study needs {least_subjects(study)} subjects in each group"
        f"{' of each cohort' if is_by_cohort else ''}, or its results could be solved for them. Write a study with "
        f"--epsilon, {'larger cohorts, ' if is_by_cohort else ''}a coarser atlas, or fewer results on edges "
        "(--no-view-means, --contrast-on regions)."
    )


def _numbers_each(study: Study, sets: Array) -> Array:
    """For a group's view in one of so many `sets`. The template's steps are over all of those together."""
    results = sum(planned.numbers for planned in study.plan)
    steps = _EARLIER_STEPS * sum(population.edge_count for population in study.populations)
    return np.maximum(results, (results + steps) / np.maximum(sets, 1)) / (len(study.groups) * len(study.views))


def _are_held(study: Study, sets: list[Cohort]) -> Array:
    """[groups, sets, views]."""
    holders = ((study.coverage.holders(each, names) for names in sets) for each in study.panels[0].populations)
    return np.array([[study.coverage.view_counts(names) > 0 for names in of_group] for of_group in holders])
