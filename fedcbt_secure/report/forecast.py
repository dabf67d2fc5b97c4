"""How noisy a DP study's templates will be, from its settings and a rough number of subjects."""

from dataclasses import dataclass

import numpy as np

from ..analyses.template import Template
from ..core.study import Study
from ..learning.average import drowned

# Of cortical networks whose mean edge weight is 1: the variance of a template's edges, and a subject's
# root-mean-square gap from it with one view. Gaps in several views partly cancel.
_PATTERN, _GAP = 0.33, 0.5
# What the divisors and the rows' one length leave, at any usual epsilon.
_LEAST_ERROR = 0.015
_CLOSE = 0.06


@dataclass(frozen=True)
class Forecast:
    """As `edge_noise` and `template_error` in a result, for the study's finest atlas."""

    edge_noise: float
    template_error: float

    @property
    def is_noise(self) -> bool:
        return self.template_error**2 > _PATTERN / 2


def forecast(study: Study, subjects: float) -> Forecast:
    """`subjects` are those of one population, at all hospitals."""
    # A view that few hospitals hold weighs more, and so does its noise.
    holders = [study.coverage.holders(population) for population in range(len(study.populations))]
    counts = [np.maximum(study.coverage.view_counts(names), 1) / len(names) for names in holders]
    subjects /= max(float(np.mean(each**-2.0)) for each in counts) ** 0.5
    edges = max(population.edge_count for population in study.populations)
    precision, square_error = 0.0, _PATTERN
    for analysis, release in study.releases:
        if analysis == Template.name and release.startswith("step"):
            # What the template still misses lengthens every subject's gap, and the noise with it.
            square_gap = _GAP**2 / len(study.views) + square_error
            precision += (subjects / study.noise_in(analysis, release, len(study.names))) ** 2 / (edges * square_gap)
            square_error = drowned(_PATTERN, 1 / precision, edges)
    return Forecast(precision**-0.5, (square_error + _LEAST_ERROR**2) ** 0.5)


def expected_noise(study: Study, subjects: int, *, is_total: bool = True) -> str:
    """A total is shared equally by the study's groups. Otherwise the subjects are one population's."""
    each = subjects / (len({population.group for population in study.populations}) if is_total else 1)
    expected = forecast(study, each)
    if expected.is_noise:
        verdict = "will be mostly noise: add subjects, raise epsilon or use fewer regions"
    elif expected.template_error > _CLOSE:
        verdict = "will keep its broad pattern, but not small group differences"
    else:
        verdict = "will be close to the exact one"
    in_groups = f" ({each:,.0f} in each group)" if each < subjects else ""
    return (
        f"With about {subjects:,} subjects{in_groups}, each edge gets noise of about {expected.edge_noise:.0%} of the "
        f"mean edge weight before denoising and {expected.template_error:.0%} after, so a cortical template {verdict}."
    )
