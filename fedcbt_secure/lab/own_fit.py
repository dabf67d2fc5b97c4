"""One hospital's subjects beside the study's results. Nothing here leaves the hospital."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from ..analyses.scores import templates_of
from ..core.course import Outcome
from ..data.atlases import known_region
from ..data.subjects import Subjects, only
from ..learning.median import pulls_on
from ..learning.scaled import Scaled
from ..learning.scores import correlation, frobenius_distances
from ..nodes.hospital import Hospital
from ..results.noise import template_error
from ..results.training import method_of
from .intervals import Record
from .own_effects import OwnContrast, own_contrasts

Array = np.ndarray
Mirror = Callable[[], Subjects | None]

# In most people the first two regions are larger on the left, and the others on the right. The mean logarithm of that
# ratio of areas is -1.06 to -0.87 on the left at ABIDE's sites and -1.50 to -1.27 on the right, for Desikan and DKT.
_LEFTWARD, _RIGHTWARD = ("rostralanteriorcingulate", "transversetemporal"), ("parsorbitalis", "inferiorparietal")
_USUAL_RATIOS = {"lh": (-1.15, -0.75), "rh": (-1.65, -1.21)}
# A ratio of distances, and two correlations. ABIDE's correct sites pass none of them.
_CLEARLY_NEARER, _OPPOSITE, _UNLIKE = 0.77, -0.3, 0.5
# In standard errors. A hospital that has no effect at all passes this once in 160 studies.
_OPPOSED = -2.5
_USABLE_ERROR = 0.1  # a noisier DP template is far from every hospital
_SWAPPED = "This hospital's hemispheres seem to be swapped: {}. Check which files or columns are the left."


@dataclass(frozen=True, eq=False)
class OwnFit:
    """`left_out` counts the people whom the reader left out."""

    hospital: str
    warnings: list[str]
    populations: list[Record]
    left_out: int
    contrasts: list[OwnContrast]


@dataclass(frozen=True, eq=False)
class _Typical:
    """One population's template here and at the other hospitals. `offset` is their gap over the subjects' spread."""

    subjects: Subjects
    data: Scaled
    own: Array
    others: Array
    offset: float

    @property
    def is_unlike(self) -> bool:
        return self.offset > 0.7 and correlation(self.own, self.others) < _UNLIKE


def own_fit(
    hospital: Hospital, outcome: Outcome, table: pd.DataFrame | None, mirrored: Mirror = lambda: None
) -> OwnFit:
    """`table` is contrast.csv. `mirrored` reads the hemisphere that the study leaves out, if the hospital has it."""
    study, results, records, typical = hospital.study, outcome.results, [], {}
    for group in hospital.groups:
        for panel, subjects in zip(study.panels, group.panels, strict=True):
            if not len(subjects):
                continue
            index, networks = panel.populations[group.index], results["scaling"]
            median, method = results["template"][index], method_of(study, outcome, index)
            data, error = Scaled(subjects, networks.divisors[group.views]), template_error(median, networks) or 0
            # Some views alone are far from a template of all, so such a hospital's offset would show no mistake.
            if len(group.views) == len(study.views) and len(subjects) > 3 and error < _USABLE_ERROR:
                typical[index] = _typical(subjects, data, median.template, networks.subjects[group.index], error)
            distances = frobenius_distances(templates_of(results, index)[method], data)
            records.append(
                {
                    "population": study.populations[index].name,
                    "subjects_here": len(subjects),
                    "FD_here": float(np.nanmean(distances)),
                    "FD_in_the_study": results.get("scores", {}).get("training", {}).get(index, {}).get(method),
                    "offset": round(typical[index].offset, 2) if index in typical else None,
                }
            )
    warnings = list(_swapped_hemispheres(hospital, typical, mirrored))[:1]
    if far := [study.populations[index].name for index, each in typical.items() if each.is_unlike]:
        warnings.append(f"In {far[0]}, this hospital is far from the others. Check the names of regions and views.")
    contrasts = list(own_contrasts(outcome, hospital.gate.subjects, table))
    warnings += [
        f"In the contrast {each.name}, this hospital's effects run against the other hospitals' (t = "
        f"{each.agreement:.1f}). Check whether its codes are swapped, in --group, --code or the table."
        for each in contrasts
        if each.agreement < _OPPOSED
    ]
    return OwnFit(hospital.name, warnings, records, hospital.left_out, contrasts)


def _typical(subjects: Subjects, data: Scaled, template: Array, everyone: float, error: float) -> _Typical:
    """By one Weiszfeld step from the study's template, which lies between this hospital's and the others'."""
    total, squares, count = np.zeros(len(template) + 1), 0.0, len(data)
    for pulls in data.map(lambda edges: pulls_on(template, edges).astype(np.float64)):
        total, squares = total + pulls.sum(axis=0), squares + float((pulls[:, :-1] ** 2).mean(axis=1).sum())
    step, closeness = total[:-1] / total[-1], total[-1] / count
    variance = max((squares / closeness**2 - count * np.mean(step**2)) / (count - 1), 1e-12)
    elsewhere = max(everyone - count, count / 9)
    own, others = template + step, template - step * count / elsewhere
    by_chance = variance * (1 / count + 1 / elsewhere) + (error * (1 + count / elsewhere)) ** 2
    return _Typical(subjects, data, own, others, (max(_misfit(own, others) - by_chance, 0) / variance) ** 0.5)


def _misfit(own: Array, others: Array) -> float:
    """The mean square gap, apart from the shift and scale by which scanners and ages differ."""
    return float(own.var() * (1 - correlation(own, others) ** 2))


def _swapped_hemispheres(hospital: Hospital, typical: dict[int, _Typical], mirrored: Mirror) -> Iterator[str]:
    """Anatomy decides where it can, since a comparison would blame the wrong hospitals if the largest one erred."""
    populations = hospital.study.populations
    sides = [
        (panel.hemisphere, side)
        for place, panel in enumerate(hospital.study.panels)
        if panel.hemisphere in _USUAL_RATIOS and (side := _side_by_anatomy([g.panels[place] for g in hospital.groups]))
    ]
    if sides:
        yield from (
            _SWAPPED.format(f"its {said} has the areas of a typical {seen}") for said, seen in sides if said != seen
        )
        return
    for (one, left), (other, right) in combinations(typical.items(), 2):
        first, second = populations[one], populations[other]
        # A scanner moves both hemispheres alike, so their difference is the same everywhere.
        is_pair = (first.group, first.regions) == (second.group, second.regions)
        if is_pair and correlation(left.own - right.own, left.others - right.others) < _OPPOSITE:
            yield _SWAPPED.format("left and right differ in the opposite way to the other hospitals'")
    other_side = mirrored()
    for each in typical.values():
        if other_side and len(same := only(other_side, set(each.subjects.ids))) > 3:
            mirror = _typical(same, Scaled(same, each.data.divisors[0]), each.own, np.inf, 0).own
            if _misfit(mirror, each.others) < _CLEARLY_NEARER**2 * _misfit(each.own, each.others):
                yield _SWAPPED.format("the other one is nearer to the other hospitals' template")


def _side_by_anatomy(parts: list[Subjects]) -> str:
    """Empty without the areas of those regions, or if they are typical of neither side."""
    first, names = parts[0], list(map(known_region, parts[0].regions))
    if not (first.morphological and "area" in first.views and {*_LEFTWARD, *_RIGHTWARD} <= set(names)):
        return ""
    areas = np.concatenate([each.values[:, first.views.index("area")] for each in parts])
    logarithms = np.ma.log(areas[:, [names.index(name) for name in (*_LEFTWARD, *_RIGHTWARD)]])
    ratio = np.ma.median(logarithms[:, :2].mean(axis=1) - logarithms[:, 2:].mean(axis=1))
    return next((side for side, (low, high) in _USUAL_RATIOS.items() if low < ratio < high), "")
