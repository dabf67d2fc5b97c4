"""One hospital's subjects beside the study's results. Nothing here leaves the hospital."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..core.course import Outcome
from ..data.covariates import numbers_in
from ..data.dataset import only
from ..data.subjects import Subjects
from ..learning.median import subject_pulls
from ..learning.regression import features_of
from ..learning.scaled import Scaled
from ..learning.scores import frobenius_distances
from ..results.answers import participants
from ..results.contrasts import effects_of
from ..statistics import Holding
from ..statistics.own_regression import holds, own_regression
from ..statistics.panels import Contrast, Panel, contrasts_of, panels_of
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


def own_fit(held: Holding, outcome: Outcome, mirrored: Subjects | None = None) -> OwnFit:
    """`mirrored` is the hemisphere that the study leaves out, if the hospital has it, in the study's order."""
    study, populations, medians, warnings = held.study, [], {}, []
    # Some views alone are far from a template of all, so such a hospital's offset would say nothing of mistakes.
    divisors, has_all_views = outcome.scaling.divisors[held.views], len(held.views) == len(study.views)
    totals = {each.population: each for each in participants(study, outcome)}
    for index, (population, subjects) in enumerate(zip(study.populations, held.everyone, strict=True)):
        if not len(subjects):
            continue
        learned, data = outcome.populations[index], Scaled(subjects, divisors)
        template_error = outcome.template_error(learned) or 0
        median, offset = _own_template(learned.direct.template, data, template_error)
        # A template is drawn towards each hospital that is in it.
        offset *= 1 + (held.name in learned.contributors) / max(1, len(learned.contributors) - 1)
        medians[index] = median
        total = totals.get(population.name)
        record: Record = {
            "population": population.name,
            "subjects_here": len(subjects),
            "in_the_study": total and total.subjects,
            "FD_here": float(frobenius_distances(learned.template, data).mean()),
            "FD_in_the_study": learned.distances.get("dgn" if learned.uses_network else "direct"),
            "offset": offset if has_all_views else None,
        }
        if mirrored and has_all_views and len(own := only(mirrored, set(subjects.ids))) > 1:
            other, _ = _own_template(learned.direct.template, Scaled(own, divisors), 0)
            here, there = np.linalg.norm([median, other] - learned.direct.template, axis=1)
            warnings += [_SWAPPED] if there < _CLEARLY_NEARER * here else []
        if offset > _FAR_OFFSET and template_error < _USABLE_ERROR and has_all_views:
            warnings.append(
                f"In {population.name}, this hospital's subjects are unusually far from the template. Check the "
                "hemisphere and the names of regions. A different scanner or pipeline can also be the cause."
            )
        for name, cells in subjects.covariates.items():
            here, there = float(numbers_in(cells).mean()), total and total.summaries.get(f"{name}_mean")
            if there and np.isfinite(here):
                record |= {f"{name}_here": here, f"{name}_in_the_study": there}
                if name in study.settings.contrasts and not 1 / _OTHER_UNITS < here / there < _OTHER_UNITS:
                    warnings.append(f"The mean of {name} is far from the study's. Check that its units are the same.")
        populations.append(record)
    effects = [
        found
        for contrast in contrasts_of(study)
        for panel in panels_of(study)
        if (found := _own_effects(held, outcome, panel, contrast))
    ]
    opposed = [
        f"In the contrast {each.title}, this hospital's effects run against the other hospitals' (t = "
        f"{each.agreement:.1f}). Check whether its codes are swapped, in --group NAME=CODE or in the table."
        for each in effects
        if each.agreement < _OPPOSED
    ]
    warnings = [*_swapped_hemispheres(held, outcome, medians), *opposed, *warnings]
    return OwnFit(held.name, list(dict.fromkeys(warnings)), populations, effects)


def _own_template(template: Array, data: Scaled, template_error: float) -> tuple[Array, float]:
    """One step towards this hospital's median, and how far that is beyond chance, over its subjects' spread."""
    total, squares, count = np.zeros(len(template) + 1), 0.0, len(data)
    for pulls in data.map(lambda edges: subject_pulls(template, edges).astype(np.float64)):
        total, squares = total + pulls.sum(axis=0), squares + float((pulls[:, :-1] ** 2).mean(axis=1).sum())
    mean, closeness = total[:-1] / count, total[-1] / count
    spread = max((squares - count * np.mean(mean**2)) / (count - 1), 1e-12)
    beyond_chance = np.mean(mean**2) - spread / count - (template_error * closeness) ** 2
    return template + mean / closeness, float(np.sqrt(max(beyond_chance, 0) / spread))


def _swapped_hemispheres(held: Holding, outcome: Outcome, medians: dict[int, Array]) -> Iterator[str]:
    """A scanner moves both hemispheres alike, so their difference is the same everywhere."""
    for (one, left), (other, right) in combinations(enumerate(held.study.populations), 2):
        are_mirrored = (left.group, left.regions) == (
            right.group,
            right.regions,
        ) and left.hemisphere != right.hemisphere
        if are_mirrored and one in medians and len(held.views) == len(held.study.views):
            own = medians[one] - medians[other]
            studied = outcome.populations[one].direct.template - outcome.populations[other].direct.template
            if own @ studied < -0.3 * np.linalg.norm(own) * np.linalg.norm(studied):
                yield _SWAPPED


def _own_effects(held: Holding, outcome: Outcome, panel: Panel, contrast: Contrast) -> OwnEffects | None:
    parts, regression = own_regression(held, panel, contrast)
    usable = [
        each for each in effects_of(outcome, panel, contrast) if holds(parts, each.kind) and each.view in held.views
    ]
    if regression is None or not usable:
        return None
    own, others, scores = [], [], np.zeros(len(regression.contrast))
    for effects in (each for each in usable if each.kind == usable[0].kind):
        of_edges, view = effects.kind == "edge", held.views.tolist().index(effects.view)
        effect = regression.fit_view(parts, view, of_edges=of_edges)[0]
        share = min(regression.weight / effects.weight, 0.9)
        own.append(np.nan_to_num(effect / effects.spread))
        others.append(np.nan_to_num((effects.effect - share * effect) / (1 - share) / effects.spread))
        pattern, start = np.nan_to_num(others[-1] / effects.spread), 0
        for features in features_of(parts, view, of_edges=of_edges):
            scores += pattern[start : start + len(features)] @ features
            start += len(features)
    slope, variance = regression.fit(scores[None])[:, 0]
    agreement = float(slope / np.sqrt(variance / regression.weight)) if variance > 0 else 0.0
    return OwnEffects(panel.title_of(contrast.name), np.concatenate(own), np.concatenate(others), agreement)
