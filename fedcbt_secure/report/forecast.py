"""How noisy a DP study's templates will be, from its settings and a rough number of subjects."""

from dataclasses import dataclass

from ..core.study import Study
from ..learning.average import drowned

# Of cortical networks whose mean edge weight is 1: the variance of a template's edges, and a subject's
# root-mean-square gap from it with one view. Gaps in several views partly cancel.
_PATTERN, _GAP = 0.33, 0.5
# Steps on the DGN's weights leave about this much more of their noise than denoised direct steps do.
_LEFT_BY_TRAINING = 4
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
    weights = map(study.coverage.view_weights, range(len(study.populations)))
    subjects /= max(float((each**2).mean()) for each in weights) ** 0.5
    edges = max(population.edge_count for population in study.populations)
    precisions, square_error = {"direct": 0.0, "train": 0.0}, _PATTERN
    for release in study.budget.releases:
        for step in range(release.first_step, release.first_step + release.steps):
            if release.purpose in precisions:
                # What the template still misses lengthens every subject's gap, and the noise with it.
                square_gap = _GAP**2 / len(study.views) + square_error
                noise = study.noise_in_sum(release.purpose, step, len(study.names))
                precisions[release.purpose] += (subjects * release.sample_rate / noise) ** 2 / (edges * square_gap)
                variance = 1 / (precisions["direct"] + precisions["train"] / _LEFT_BY_TRAINING)
                square_error = drowned(_PATTERN, variance, edges)
    return Forecast(precisions["direct"] ** -0.5, (square_error + _LEAST_ERROR**2) ** 0.5)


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
