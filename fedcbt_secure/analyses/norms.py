"""Norms: each measure's mean and spread, as smooth functions of age and the other covariates.

A first fit shows how skewed each measure is. The second is on transformed values, and gives the mean. The spread then
follows in steps of Fisher scoring. A hospital's own offsets are no query: see `results.norms`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Outer, Run, Total, TotalOfOwnSums
from ..core.study import Study
from ..core.variables import Variable
from ..data.subjects import Subjects
from ..errors import SettingsError
from ..learning.norms import Curves, Transform, shrunk_together, spreads_at
from ..learning.regression import ratio, shrunk
from .factors import Scales, scale_of
from .features import Features
from .formula import Formula, Training, group_named, quoted
from .least_squares import Fit, Regression

_SPLINE_DF, _SPREAD_STEPS, _AGE_BINS = 4, 2, 24
_WEIGHTS = {"sizes": 0.5, "first fit": 0.6, "skewness": 0.3, "fit": 1.5, "spread": 0.6, "ages": 0.1}
# All fits share the first one's design, and the curves hang on the last one's products.
_GAINS = {"first fit: terms": 4, "first fit: design": 4, "fit: products": 6}
# Of a normal value: the mean of |z|, and the deviation of |z| over that.
_MEAN_SIZE, _SIZE_DEVIATION = 0.7979, 0.7555
_FARTHEST = 7.0
# Of `_lopsidedness` of a normal value: its deviation, and its slope in the skewness.
_LOPSIDED_DEVIATION, _LOPSIDED_SLOPE = 0.578, 0.204
# About this share of a residual's variance is not common to all of its view's measures.
_UNSHARED = 0.7
_LEAST_VARIANCE, _LEAST_SHARE, _LEAST_BETWEEN = 1e-12, 0.15, 0.01


@dataclass(frozen=True, eq=False)
class Model:
    """Which measures get norms, on which terms, and from whom."""

    study: Study
    scales: Scales

    @cached_property
    def age(self) -> Variable:
        for variable in self.study.variables.values():
            if variable.name.casefold() == "age" and not variable.levels:
                return variable
        raise SettingsError("Norms need a numeric covariate named age. Add it, as in --covariate age=COLUMN.")

    @cached_property
    def formula(self) -> Formula:
        others = [quoted(name) for name in self.study.variables if name != self.age.name]
        default = " + ".join([f"spline({self.age.name}, {_SPLINE_DF})", *others])
        return Formula.parse(self.study.settings.norms_formula or default, self.study.variables).scaled(self.scales)

    @cached_property
    def included(self) -> Training:
        return Training(group_named(self.study, self.study.settings.norms_group))

    @property
    def has_edges(self) -> bool:
        return self.study.settings.norms_on == "edges"

    @cached_property
    def blocks(self) -> Array:
        study = self.study
        regions = [len(panel.regions) for panel in study.panels]
        return blocks_of(regions, len(study.views), len(study.settings.outcomes), self.has_edges)

    def values(self, batch: Batch) -> Array:
        return measures_of(list(map(batch.subjects, range(len(self.study.panels)))), batch.outcomes, self.has_edges)

    def transformed(self, transform: Transform, batch: Batch) -> Array:
        return transform(self.values(batch))


def measures_of(panels: Sequence[Subjects], outcomes: Array, has_edges: bool) -> Array:
    """[n, F]: each panel's regions by view, the outcomes, and each panel's edges by view."""
    regions = (
        each.values if each.morphological else np.full((len(each), len(each.views), len(each.regions)), np.nan)
        for each in panels
    )
    parts = [*regions, outcomes[:, None], *(each.edges() for each in panels if has_edges)]
    return np.hstack([each.reshape(len(each), each.shape[1] * each.shape[2]) for each in parts])


def blocks_of(regions: Sequence[int], views: int, outcomes: int, has_edges: bool) -> Array:
    """[F], in the same order: measures of one block share a unit."""
    edges = [count * (count - 1) // 2 for count in regions if has_edges]
    sizes = np.array([*np.repeat(regions, views), *[1] * outcomes, *np.repeat(edges, views)])
    return np.arange(len(sizes)).repeat(sizes)


@dataclass(frozen=True, eq=False)
class Learnt:
    """`typical` [P] are the terms of the average person among the `subjects`, and `ages` those that the study saw."""

    model: Model
    curves: Curves
    typical: Array
    subjects: float
    ages: tuple[float, float]


class Norms(Analysis):
    """Its result is a `Learnt`."""

    name = "norms"

    @property
    def is_wanted(self) -> bool:
        return self.study.settings.norms

    @property
    def numbers(self) -> int:
        model = Model(self.study, {})
        groups = 1 if model.included.group is None else len(self.study.groups)  # the guard spreads them over all groups
        return len(model.blocks) * (2 * model.formula.width + 6) * groups

    @property
    def needs_measures(self) -> bool:
        return not Model(self.study, {}).has_edges

    def releases(self) -> list[Release]:
        study, first = self.study, _regression(Model(self.study, {}))
        fits, count, seconds = self._first_fits, len(first.features), 3 * first.features.seconds

        def total(name: str, what: str, values: int, steps: int = 1) -> Release:
            return Release(name=name, what=what, values=values, steps=steps, weight=_WEIGHTS[name], seconds=seconds)

        def of_fit(name: str) -> list[Release]:
            regression, weight = replace(first, name=name), _WEIGHTS.get(name, 0)
            of_design = [] if name == first.name else regression.design_releases(study, weight)
            own = (each for each in regression.releases(study, weight) if each not in of_design)
            return [msgspec.structs.replace(each, weight=each.weight * _GAINS.get(each.name, 1)) for each in own]

        offsets = "the mean and variance of its offsets from the norms"
        return [
            total("ages", "a histogram of the ages behind the norms", _AGE_BINS),
            *first.features.releases(study, _WEIGHTS["sizes"]),
            *(each for name in fits for each in of_fit(name)),
            total("skewness", "how skewed each measure is", count, len(fits)),
            *of_fit("fit"),
            Release(name="scanners", kind="total of own sums", what=offsets, values=3 * count, steps=2),
            total("spread", "how each measure's spread changes", count * (first.width + 1), _SPREAD_STEPS),
        ]

    @property
    def _first_fits(self) -> list[str]:
        """A second one finishes a strong skew's transform, but would cost too much of a budget."""
        return ["first fit"] if self.study.settings.is_private else ["first fit", "second fit"]

    def run(self, context: Context) -> Run[Learnt]:
        model = Model(self.study, context.results["design"])
        ages, regression = (yield from _ages_seen(model)), _regression(model)
        features = yield from regression.features.standardised(context)
        design, transform = None, None
        for name in self._first_fits:
            fit = yield from replace(regression, name=name, features=features).fit(context, design)
            design, transform = fit.design, (yield from _transform(fit, transform))
            features = replace(features, values=partial(model.transformed, transform))
        assert transform
        fit = yield from replace(regression, name="fit", features=features).fit(context, design)
        centre, between = yield from _average_scanner(fit)
        log_spread, sums = (yield from _log_spread(fit)), fit.sums
        log_spread[0] += np.log(features.spreads)
        has_norm = (sums.variances > _LEAST_VARIANCE) & (sums.df_resid > regression.width)
        has_norm &= np.greater(features.shares, _LEAST_SHARE)
        mean = np.where(has_norm, np.vstack([centre, _slopes(fit)]), np.nan)
        return Learnt(model, Curves(transform, mean, log_spread, between), fit.design.means, fit.design.subjects, ages)


def _regression(model: Model) -> Regression:
    features = Features("measures", model.values, model.blocks)
    return Regression("first fit", features, model.formula, model.included)


def _ages_seen(model: Model) -> Run[tuple[float, float]]:
    """From the first bin that clearly holds someone to the last, so that nobody's age is published."""
    age, (centre, spread) = model.age, scale_of(model.age, model.scales)
    ends = np.linspace(max(age.low, centre - 8 * spread), min(age.high, centre + 8 * spread), _AGE_BINS + 1)

    def rows(batch: Batch) -> Array:
        bins = np.searchsorted(ends[1:-1], batch.variables[age.name])
        return (bins[:, None] == np.arange(_AGE_BINS)) * model.included(batch)[:, None] * 1.0

    total = yield Total(release="ages", length=_AGE_BINS, rows=rows, in_batches=True)
    held = np.flatnonzero(total.values >= min(0.5 + 3 * total.noise, total.values.max()))
    return float(ends[held[0]]), float(ends[held[-1] + 1])


def _deviations(fit: Fit) -> Array:
    return np.sqrt(np.maximum(fit.sums.variances, _LEAST_VARIANCE))


def _average_scanner(fit: Fit) -> Run[tuple[Array, Array]]:
    """The average person's mean [F] over all scanners, and its variance between them. In the measures' own units."""
    design, sums, features = fit.design, fit.sums, fit.features

    def moments(own: Own) -> Array:
        counts = fit.own_sums(own).subjects if fit.own_sums else design.own_counts(own)
        offsets = np.clip(fit.own_offsets(own)[0] + design.means @ sums.coefficients, -1e4, 1e4)
        return counts * offsets ** np.arange(3)[:, None]

    total = yield TotalOfOwnSums(release="scanners", length=3 * len(features), values=moments)
    counts, *rest = total.values.reshape(3, -1)
    means, squares = ratio(np.array(rest), counts)
    between = np.maximum(squares - means**2 - ratio(sums.intercepts, counts) * sums.variances, 0)
    between += _LEAST_BETWEEN * _deviations(fit) ** 2
    return features.centres + means * features.spreads, between * np.square(features.spreads)


def _transform(fit: Fit, earlier: Transform | None) -> Run[Transform]:
    features, deviations = fit.features, _deviations(fit)
    # An outcome has no neighbours to borrow from, so it gets more of a row than a region does.
    gains = np.bincount(features.blocks)[features.blocks] ** -0.25
    radius = 1.5 * _LOPSIDED_DEVIATION * (gains @ gains + 4) ** 0.5 / gains

    def rows(batch: Batch) -> Array:
        return _lopsidedness(np.nan_to_num(fit.residuals(batch) / deviations)) / radius

    total = yield Total(release="skewness", length=len(features), rows=rows, in_batches=True)
    subjects = np.maximum(fit.sums.subjects, 1)
    noise = np.hypot(total.noise * radius / subjects, _LOPSIDED_DEVIATION / subjects**0.5)
    skewness = shrunk(total.values * radius / subjects, noise, features.blocks) / _LOPSIDED_SLOPE
    spread = deviations * features.spreads
    earlier = earlier or Transform.identity((yield from _average_scanner(fit))[0], spread)
    return earlier.without(skewness, spread)


def _lopsidedness(z: Array) -> Array:
    """Bounded, so that a few failed scans do not set a measure's shape. Its mean does not move with a small shift."""
    z = np.clip(z, -2.5, 2.5)
    return z * (np.abs(z) - 1.545)


def _slopes(fit: Fit) -> Array:
    """[P, F]. A curve keeps the wiggles that more than chance would give it, so it is smoother than least squares."""
    whitening, deviations = fit.design.whitening, _deviations(fit)
    white = np.linalg.solve(whitening, fit.sums.coefficients) / deviations
    noise = np.sqrt(_UNSHARED / np.maximum(fit.sums.subjects, 1))
    return whitening @ shrunk_together(white, noise, fit.features.blocks) * deviations * fit.features.spreads


def _log_spread(fit: Fit) -> Run[Array]:
    """[1 + P, F], standardised. A measure's slopes are drawn towards its view's as far as chance explains them."""
    design, features = fit.design, fit.features
    width, subjects = design.regression.width, np.maximum(fit.sums.subjects, 1)
    radius = 1.5 * _SIZE_DEVIATION * (len(features) * (width + 1)) ** 0.5
    level, white = np.log(_deviations(fit)), np.zeros((width, len(features)))
    for _ in range(_SPREAD_STEPS):
        log_spread = np.vstack([level, design.whitening @ white])

        def rows(batch: Batch, log_spread: Array = log_spread) -> Outer:
            sites, centred = design.centred(batch)
            z = fit.residuals(batch) / spreads_at(design.regression.rows(batch)[1] - design.means, log_spread)
            sizes = np.nan_to_num(np.minimum(np.abs(z), _FARTHEST) / _MEAN_SIZE - 1)
            return Outer(np.hstack([sites, design.damped(centred)]) / radius, sizes)

        total = yield Total(release="spread", length=len(features) * (width + 1), rows=rows, in_batches=True)
        steps, noise = total.values.reshape(width + 1, -1) * radius / subjects, total.noise * radius / subjects
        level = level + np.log1p(np.clip(shrunk(steps[0], noise, features.blocks), -0.9, 3))
        noise = np.hypot(noise, _SIZE_DEVIATION / subjects**0.5)
        white = shrunk_together(white + steps[1:], noise, features.blocks)
    return np.vstack([level, design.whitening @ white])
