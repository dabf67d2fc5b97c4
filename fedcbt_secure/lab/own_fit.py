"""One hospital's subjects beside the study's results. Nothing here leaves the hospital."""

from dataclasses import dataclass

import numpy as np

from ..data.subjects import Subjects
from ..learning.scaled import Scaled
from ..learning.scores import frobenius_distances
from ..nodes.hospital import Hospital
from .intervals import Record

Array = np.ndarray

# On ABIDE, 16 of 20 sites are nearer than this. With the wrong hemisphere, most are farther.
_FAR_OFFSET, _CLEARLY_NEARER = 0.6, 0.85
_SWAPPED = "This hospital's hemispheres seem to be swapped: the other one is nearer to the study's template."
# In standard errors. A hospital that has no effect at all passes this once in 160 studies.
_OPPOSED = -2.5
_OTHER_UNITS = 4
_USABLE_ERROR = 0.1  # a noisier DP template is far from every hospital


@dataclass(frozen=True, eq=False)
class OwnEffects:
    """Cohen's d [F] here and at the other hospitals. `agreement` is the t-value here of the others' whole pattern."""

    title: str
    own: Array
    others: Array
    agreement: float


@dataclass(frozen=True, eq=False)
class OwnFit:
    hospital: str
    warnings: list[str]
    populations: list[Record]
    effects: list[OwnEffects]


def own_fit(hospital: Hospital, mirrored: Subjects | None = None) -> OwnFit:
    """`mirrored` is the hemisphere that the study leaves out, if the hospital has it, in the study's order."""
    assert hospital.outcome
    study, results, populations = hospital.study, hospital.outcome.results, []
    for group, batch in zip(hospital.groups, hospital.gate.subjects, strict=True):
        for panel, subjects in zip(study.panels, group.panels, strict=True):
            if len(subjects):
                index = panel.populations[batch.group]
                data = Scaled(subjects, results["scaling"].divisors[group.views])
                distance = np.nanmean(frobenius_distances(results["template"][index].template, data))
                populations.append({"population": study.populations[index].name, "FD_here": float(distance)})
    return OwnFit(hospital.name, [], populations, [])
