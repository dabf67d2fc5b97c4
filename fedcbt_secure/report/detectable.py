"""A planned study's power, so that its lead can choose epsilon before spending it."""

from collections.abc import Iterator
from statistics import NormalDist

from ..analyses.linear import release_of
from ..analyses.models import Contrast, Model, models_of
from ..analyses.score_step import expected_noise
from ..core.study import Study
from ..learning.estimates import LEVEL

# Cohen's d: a small effect of a diagnosis on the cortex, and a clear one. They are in this share of the measures.
EFFECTS, _AFFECTED = (0.22, 0.4), 0.2
# What sites and covariates usually leave of a contrast's variance.
_WITHIN = 0.95


def power(study: Study, subjects: float, effect: float = EFFECTS[0], *, noised: bool = True) -> dict[str, float]:
    """For each contrast, the share of true effects that would pass the false discovery rate.

    `subjects` is the total over all hospitals, in groups of equal size. A fifth of the measures have a Cohen's d of
    `effect`; for a slope, that is the change over two standard deviations. `noised=False` leaves DP out.

    >>> power(study, 1000)  # doctest: +SKIP
    {'asd-control': 0.76}
    """
    return {
        contrast.name: _power(effect / _error(study, model, contrast, subjects, noised), len(contrast.matrix))
        for model in models_of(study)
        for contrast in model.contrasts
    }


def forecast(study: Study, subjects: float) -> Iterator[str]:
    """A sentence for each contrast, for the consent sheet."""
    small, clear = (power(study, subjects, effect) for effect in EFFECTS)
    for name, exact in power(study, subjects, noised=False).items():
        against = f" ({exact:.0%} without DP)" if study.settings.is_private else ""
        mend = "add subjects" + ", raise epsilon, or test fewer measures and contrasts" * study.settings.is_private
        yield (
            f"With {subjects:,.0f} subjects, the contrast {name} has about {small[name]:.0%} power{against} to find a "
            f"Cohen's d of {EFFECTS[0]} in a fifth of its measures, at a false discovery rate of {LEVEL:.0%}, and "
            f"{clear[name]:.0%} for a d of {EFFECTS[1]}." + f" To find more, {mend}." * (clear[name] < 0.5)
        )


def _error(study: Study, model: Model, contrast: Contrast, subjects: float, noised: bool) -> float:
    """Of Cohen's d, in the view that the fewest hospitals can test."""
    able = [name for name in study.names if study.coverage.can_test(name, contrast.groups)]
    views = [block.view for block in model.measures.blocks if block.view >= 0]
    subjects *= min(study.coverage.view_counts(able)[views], default=len(able)) / len(study.names)
    for condition in model.subset.conditions:
        whole = model.formula.variables[condition.name]
        subjects *= len(condition.levels) / len(whole.levels) if whole.levels else 0.5
    compared = max(subjects * (2 / len(study.groups) if contrast.groups and not model.subset.conditions else 1), 1e-9)
    variance = 4 / (_WITHIN * compared)
    if noised and study.settings.is_private:
        noise = expected_noise(study, release_of(model, contrast), sum(model.measures.sizes), len(contrast.matrix))
        variance *= 1 + noise / compared
    return variance**0.5


def _power(errors: float, df: int) -> float:
    """Benjamini and Hochberg's threshold is the level times the share that passes, which is found by iterating."""
    normal, threshold, found = NormalDist(), LEVEL, 0.0
    for _ in range(50):
        critical = -normal.inv_cdf(max(threshold / 2, 1e-12))
        found = normal.cdf(errors - critical - 0.7 * (df**0.5 - 1))  # a joint test needs more
        threshold = LEVEL * (_AFFECTED * found + (1 - _AFFECTED) * threshold)
    return found
