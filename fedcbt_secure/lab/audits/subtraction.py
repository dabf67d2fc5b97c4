"""What only DP stops: two studies that differ in one subject, or in one hospital, are subtracted."""

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...learning.median import all_pulls
from ...learning.scaled import Scaled
from ...learning.scores import cosine
from ..intervals import Record
from ..local_study import LocalStudy
from ..sites import Sites
from .cheat import Cheat
from .rows import Row

Array = np.ndarray

_SUBJECTS_TRIED = 5


def subtract_studies(sites: Sites, settings: Settings) -> list[Record]:
    """A colluder makes the second study ask the first one's questions, by announcing the first one's sums."""
    parts, edges = sites.parts(), sites.populations[0].edge_count
    settings = settings.changed(method="direct", fraction=None)

    def cheat_on(chosen: Sites) -> Cheat:
        cohorts = [list(chosen.holdings)]
        return Cheat(LocalStudy(chosen, settings, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS), has_colluder=True)

    first = cheat_on(sites)
    whole = {question.label: first.opened for question in first.all_questions()}
    outcome = first.course.outcome
    pulls = [
        all_pulls(outcome.populations[0].direct.template, Scaled(part, outcome.scaling.divisors)) for part in parts
    ]

    def missing_from(fewer: Sites) -> Array:
        second, gaps, precisions = cheat_on(fewer), [], []
        for question in second.all_questions():
            if question.name == "direct":
                gaps.append((whole[question.label] - second.opened)[:edges])
                precisions.append(question.release.noise**-2 if settings.is_private else 0)
            second.announce(whole[question.label] * len(fewer.holdings) / len(parts))
        # Without DP, the last step is the one that the subjects themselves answer.
        return np.average(gaps, axis=0, weights=precisions) if settings.is_private else gaps[-1]

    cosines = []
    for row in range(min(_SUBJECTS_TRIED, len(parts[0]))):
        without = sites.with_parts([parts[0].take(np.delete(np.arange(len(parts[0])), row)), *parts[1:]])
        cosines.append(cosine(missing_from(without), pulls[0][row] - pulls[0].mean(axis=0)))
    found = [Row("subtraction", float(np.mean(cosines)), "one subject, from two studies that differ in that subject")]
    if len(parts) > 2 + max(1, settings.colluders - 1):
        recovered = cosine(missing_from(sites.with_parts(parts[:-1])), pulls[-1].mean(axis=0))
        meaning = "one hospital's mean, from two studies that differ in that hospital"
        found.append(Row("subtraction-hospital", recovered, meaning))
    return [row.under(settings).record for row in found]
