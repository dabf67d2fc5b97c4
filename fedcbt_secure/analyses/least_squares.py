"""Least squares with an intercept for each hospital and common terms, from site-centred X'X, X'Y and squares.

    features = Features("regions", values, blocks)
    regression = Regression("norms", features, formula)
    releases = [*features.releases(study, weight), *regression.releases(study, weight)]
    ...
    fit = yield from replace(regression, features=(yield from features.standardised(context))).fit(context)

Without noise the sums give the exact fit, and a missing cell costs that cell. With noise rows are clipped, so the fit
is reached in steps, each on the residuals of the last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Kind, Release
from ..core.queries import Array, Context, Outer, OwnSum, Rows, Run, Total, TotalOfOwnSums
from ..core.study import Study
from ..learning.estimates import Estimate
from ..learning.regression import block_means, clipped, inverse, near_identity, ratio, shrunk, whitening
from .features import Features
from .formula import Formula

Value = TypeVar("Value")

# Rows are clipped at about this many times their usual norm.
_HEADROOM = 1.3
_COUNT_WEIGHT = 0.4
_STEPS, _USUAL_SCATTER = 2, 0.3
_MOST_NOISE = 0.3  # in a whitened covariance
_LEAST_TYPICAL = 1e-4  # below the variance of the reference level among 32
_NO_VARIANCE = 1e-13  # of a standardised feature: what rounding leaves of a constant
_SCATTER = "how far hospitals' means differ"
# Under DP, each release's part of a regression's weight.
_WEIGHTS = {"terms": 0.16, "design": 0.16, "products": 0.26, "offsets": 0.25, "squares": 0.25}


@dataclass(frozen=True, eq=False)
class Sums:
    """Site-centred, of standardised features: X'X [p, p, K], X'Y [p, F], `squares` [F], and `subjects` [F].

    `which` [F] is each feature's X'X: 0 unless it has missing cells. `intercepts` [F] count the sites that have it.
    """

    gram: Array
    which: Array
    products: Array
    squares: Array
    subjects: Array
    intercepts: Array

    def __sub__(self, other: "Sums") -> "Sums":
        names = ("gram", "products", "squares", "subjects", "intercepts")
        return replace(self, **{name: getattr(self, name) - getattr(other, name) for name in names})

    @cached_property
    def inverse(self) -> tuple[Array, Array]:
        return inverse(self.gram)

    @cached_property
    def coefficients(self) -> Array:
        inverses, has_gaps = self.inverse[0], self.which > 0
        coefficients = inverses[..., 0] @ self.products
        coefficients[:, has_gaps] = np.einsum("abf,bf->af", inverses[..., 1:], self.products[:, has_gaps])
        return coefficients

    @cached_property
    def df_resid(self) -> Array:
        return self.subjects - self.intercepts - self.inverse[1][self.which]

    @cached_property
    def variances(self) -> Array:
        return ratio(np.maximum(self.squares - (self.coefficients * self.products).sum(axis=0), 0), self.df_resid)

    def estimate(self, matrix: Array) -> Estimate:
        """Of the contrast `matrix` [q, p]. It is unknown where other terms explain it, or the feature does not vary."""
        weights = np.tensordot(matrix, self.inverse[0], 1)
        is_estimable = np.abs(np.einsum("qak,abk->qbk", weights, self.gram) - matrix[..., None]).max(axis=(0, 1)) < 1e-4
        covariance = np.einsum("qak,ra->qrk", weights, matrix)[..., self.which] * self.variances
        is_known = is_estimable[self.which] & (self.variances > _NO_VARIANCE)
        return Estimate.where(is_known, matrix @ self.coefficients, covariance, self.df_resid)


@dataclass(frozen=True, eq=False)
class Design:
    """The terms' own sums at each site, and their site-centred X'X [p, p] over `subjects`.

    `means` [p] are over all hospitals. Rows times `whitening` have columns of variance 1. A hospital has its
    `own_counts` [sites] of subjects, with a standard error of `count_noise`, and its `own_means` [sites, p].
    Under DP, whitened rows were clipped to a square of `size`.
    """

    regression: "Regression"
    means: Array
    gram: Array
    whitening: Array
    subjects: float
    own_counts: Callable[[Own], Array]
    own_means: Callable[[Own], Array]
    count_noise: float = 0.0
    size: float = np.inf

    def centred(self, batch: Batch) -> tuple[Array, Array]:
        """Each subject's site [n, sites] and site-centred terms [n, p]. Both are zero for those left out."""
        sites, terms = self.regression.rows(batch)
        return sites, terms - sites @ self.own_means(batch.own)

    def damped(self, centred: Array) -> Array:
        """Whitened terms. Under DP a far subject weighs as little as in the clipped X'X, or steps would overshoot."""
        white = centred @ self.whitening
        return white / np.maximum((white**2).sum(axis=1, keepdims=True) / self.size, 1)


@dataclass(frozen=True, eq=False)
class Fit:
    """`sums` are of standardised features. Under DP they are estimates, with one X'X for all features.

    `own_offsets` gives a hospital's standardised intercepts [sites, F], and `own_sums` its part of exact `sums`. Under
    DP, `slope_error` and `offset_error` are the variances of a whitened term's coefficient and of an intercept, and
    `last_step` [1 + p, F] is the latest change in the overall level and in those coefficients.
    """

    design: Design
    sums: Sums
    own_offsets: Callable[[Own], Array]
    own_sums: Callable[[Own], Sums] | None = None
    slope_error: Array | float = 0.0
    last_step: Array = field(default_factory=lambda: np.zeros((0, 0)))
    offset_error: Array | float = 0.0

    @property
    def features(self) -> Features:
        return self.design.regression.features

    @property
    def coefficients(self) -> Array:
        """[p, F], in the features' own units."""
        return self.sums.coefficients * self.features.spreads

    @property
    def variances(self) -> Array:
        """[F]: the residual variance, in the features' own units."""
        return self.sums.variances * np.square(self.features.spreads)

    def intercepts(self, own: Own) -> Array:
        """[sites, F]: a subject's expected values are these plus its terms times the coefficients."""
        return self.features.centres + self.own_offsets(own) * self.features.spreads

    def residuals(self, batch: Batch) -> Array:
        """[n, F], standardised. NaN for a missing cell, and for a subject whom the model leaves out."""
        sites, terms = self.design.regression.rows(batch)
        values = self.features.standard(batch) - sites @ self.own_offsets(batch.own) - terms @ self.sums.coefficients
        values[~sites.any(axis=1)] = np.nan
        return values


@dataclass(frozen=True, eq=False)
class Regression:
    """`included` says who is in the model. `name` begins its releases' names.

    With several `sites`, each of a hospital's scanners up to that number has an intercept of its own.
    """

    name: str
    features: Features
    formula: Formula
    included: Callable[[Batch], Array] | None = None
    sites: int = 1

    @property
    def width(self) -> int:
        return self.formula.width

    def rows(self, batch: Batch) -> tuple[Array, Array]:
        """Each subject's site [n, sites] and terms [n, p]. Both are zero for those left out."""
        both = batch.cached(self, self._rows, self.sites + self.width)
        return both[:, : self.sites], both[:, self.sites :]

    def _rows(self, batch: Batch) -> Array:
        terms = self.formula.rows(batch)
        is_in = np.isfinite(terms).all(axis=1) & (self.included(batch) if self.included else True)
        sites = np.minimum(batch.scanners, self.sites - 1)[:, None] == np.arange(self.sites)
        return np.where(is_in[:, None], np.hstack([sites, terms]), 0)

    def design_releases(self, study: Study, weight: float = 0.0) -> list[Release]:
        width, is_private = self.width, study.settings.is_private
        what, looks = "the sums and products of the terms of a model", 1 + is_private
        return [
            self._release("terms", "own sum", "the means of a model's terms", self.sites * (width + 1), weight, looks),
            self._release("design", "total", what, width * (width + 1) + 1, weight, looks + _STEPS * is_private),
            *[self._release("terms' scatter", "total of own sums", _SCATTER, width + 1, steps=looks)] * is_private,
        ]

    def releases(self, study: Study, weight: float = 0.0) -> list[Release]:
        """`weight` is the whole regression's, under DP."""
        count, width, sites, pairs = len(self.features), self.width, self.sites, len(self._pairs[0])
        products, gaps = "each measure's products with the terms of a model", "the same sums over missing cells"
        if study.settings.is_private:
            own = [
                self._release("products", "total", products, count * (width + 1), weight, _STEPS),
                self._release("offsets", "own sum", "each measure's mean residual", sites * count, weight),
                self._release("scatter", "total of own sums", _SCATTER, 2 * count + 1, steps=2),
                self._release("squares", "total", "each measure's squared residuals", count, weight, _STEPS),
            ]
        else:
            own = [
                self._release("own products", "own sum", products, count * (2 * sites + width + 1)),
                self._release("counts", "total of own sums", "how many subjects have each measure", 2 * count),
                self._release("own gaps", "own sum", gaps, (count + 1) * (sites * width + pairs)),
                self._release("products", "total of own sums", products, count * (width + 1 + pairs)),
            ]
        return [*self.design_releases(study, weight), *own]

    def design(self, context: Context) -> Run[Design]:
        """It reads no brain measure. Under DP terms are whitened, first as if typical, so that noise hides none."""
        width, sites, noise = self.width, self.sites, context.noise(f"{self.name}: design")
        means, covariance = np.zeros(width), np.eye(width)
        if context.study.settings.is_private and len(typical := self.formula.typical) > 10 * width:
            means = typical.mean(axis=0)
            covariance = (typical - means).T @ (typical - means) / len(typical)
        design = Design(
            self,
            means,
            covariance,
            whitening(covariance, _LEAST_TYPICAL),
            0,
            lambda _: np.zeros(sites),
            lambda _: np.tile(means, (sites, 1)),
        )
        for _ in range(_STEPS * context.study.settings.is_private):
            design = yield from self._whitened(design, noise)
            design = replace(design, own_means=lambda _, means=design.means: np.tile(means, (sites, 1)))  # type: ignore[misc]
        # Where sites differ far more than their subjects do, only a second look finds their means well enough.
        for look in range(1 + context.study.settings.is_private):
            design = yield from self._whitened((yield from self._with_sites(design, is_again=look > 0)), noise)
        return design

    def fit(self, context: Context, design: Design | None = None) -> Run[Fit]:
        """`design` is that of an earlier fit with the same terms and subjects, whose sums are then not taken again."""
        design = replace(design, regression=self) if design else (yield from self.design(context))
        return (yield from self._in_steps(design) if design.count_noise else self._at_once(design))

    def exact_sums(self, subjects: Sequence[Batch]) -> Sums:
        """Of one hospital's own subjects, for its own eyes. The hospital is one site."""
        count, width = len(self.features), self.width + 1
        gram, products, squares = np.zeros((width, width, count)), np.zeros((width, count)), np.zeros(count)
        for batch in (part for group in subjects for part in group.split(count)):
            (sites, terms), values = self.rows(batch), self.features.standard(batch)
            columns, is_there = np.hstack([sites, terms]), np.isfinite(values) & sites.any(axis=1, keepdims=True)
            values = np.where(is_there, values, 0)
            gram += np.tensordot(columns[:, :, None] * columns[:, None], is_there, (0, 0))
            products, squares = products + columns.T @ values, squares + (values**2).sum(axis=0)
        present, of_terms, means = gram[0, 0], gram[0, 1:], ratio(products[0], gram[0, 0])
        gram = gram[1:, 1:] - of_terms[:, None] * ratio(of_terms, present)
        centred = products[1:] - of_terms * means, squares - products[0] * means
        return Sums(np.dstack([gram[..., 0], gram]), 1 + np.arange(count), *centred, present, 1.0 * (present > 0))

    def _with_sites(self, pooled: Design, *, is_again: bool) -> Run[Design]:
        radius, back = _HEADROOM * (self.width + 1) ** 0.5, np.linalg.inv(pooled.whitening)
        share = (1 - _COUNT_WEIGHT**2) ** 0.5

        def rows(batch: Batch) -> Outer:
            sites, centred = pooled.centred(batch)
            white = centred @ pooled.whitening / radius
            white = clipped(white, 1) if pooled.count_noise else white  # the gate would clip the count as well
            return Outer(sites, np.hstack([np.full((len(batch), 1), _COUNT_WEIGHT), share * white]))

        kept = yield self._query(OwnSum, "terms", self.sites * (self.width + 1), rows, reads_features=False)

        def counts(own: Own) -> Array:
            found = np.maximum(own[kept][:: self.width + 1], 2 * kept.noise) / _COUNT_WEIGHT
            return (found + pooled.own_counts(own)) / 2 if is_again else found

        def shifts(own: Own) -> tuple[Array, Array]:
            """Whitened means [sites, p], and their noise's variance."""
            gain = ratio(np.array(radius / share), counts(own)[:, None])
            return own[kept].reshape(self.sites, -1)[:, 1:] * gain, (kept.noise * gain) ** 2

        between = np.ones(self.width)
        if kept.noise:
            between = yield from self._scatter("terms' scatter", self.width, shifts)
            between = between.clip(0.03, 1)

        def means(own: Own) -> Array:
            values, noise = shifts(own)
            return pooled.own_means(own) + (values * between / (between + noise)) @ back

        count_noise = kept.noise / _COUNT_WEIGHT / (1 + is_again) ** 0.5
        return replace(pooled, own_counts=_kept(counts), own_means=_kept(means), count_noise=count_noise)

    def _whitened(self, design: Design, noise: float) -> Run[Design]:
        width, size = self.width, _HEADROOM * (self.width + 2)
        if noise:
            # Clipping a rare level would shrink its variance, and so put it farther out at each step.
            levels = (self.formula.typical - design.means) * self.formula.is_of_levels
            squares = ((levels @ design.whitening) ** 2).sum(axis=1)
            size = max(size, min(1.1 * np.quantile(np.append(squares, 0), 0.9), _MOST_NOISE * design.subjects / noise))

        def rows(batch: Batch) -> list[Array | Outer]:
            (sites, centred), terms = design.centred(batch), self.rows(batch)[1]
            everyone, white = sites.sum(axis=1, keepdims=True), centred @ design.whitening / size**0.5
            shifts = (terms - everyone * design.means) @ design.whitening / size
            return [Outer(white, white), shifts, _COUNT_WEIGHT * everyone]

        total = yield self._query(Total, "design", width * (width + 1) + 1, rows, reads_features=False)
        subjects = max(total.values[-1], 3 * total.noise, 1e-9) / _COUNT_WEIGHT
        # No mean of clipped rows is over 1. A forged one could magnify rounding until rows depend on their batch.
        sums = total.values.clip(-subjects, subjects) if total.noise else total.values
        gram, back = sums[: width**2].reshape(width, width) * size, np.linalg.inv(design.whitening)
        shift = sums[width**2 : -1] * size / subjects
        if total.noise:
            covariance = gram / subjects - np.outer(shift, shift) * (not design.subjects)
            step = np.linalg.inv(whitening(*near_identity(covariance, total.noise * size / subjects)))
            gram = subjects * step @ step
        gram, means = back @ gram @ back, design.means + shift @ back
        design = replace(design, means=means, gram=gram, whitening=whitening(gram / subjects, 1e-9), subjects=subjects)
        return replace(design, count_noise=design.count_noise or noise, size=size) if noise else design

    def _at_once(self, design: Design) -> Run[Fit]:
        count, width, sites, (first, second) = len(self.features), self.width, self.sites, self._pairs

        def rows(batch: Batch) -> list[Array | Outer]:
            (site, terms), values = design.centred(batch), self.features.standard(batch)
            is_missing = np.isnan(values)
            values[is_missing] = 0
            everyone = site.sum(axis=1, keepdims=True)
            return [Outer(site, is_missing), Outer(np.hstack([site, terms]), values), Outer(everyone, values**2)]

        kept = yield self._query(OwnSum, "own products", count * (2 * sites + width + 1), rows)

        def own_parts(own: Own) -> tuple[Array, ...]:
            missing, *rest = np.split(own[kept].reshape(-1, count), np.cumsum([sites, sites, width]))
            return np.round(design.own_counts(own))[:, None] - missing, *rest

        def counts(own: Own) -> Array:
            return np.stack([(present := own_parts(own)[0]).sum(axis=0), (present > 0).sum(axis=0)])

        subjects, intercepts = (yield self._of_own("counts", 2 * count, counts)).values.reshape(2, -1).round()
        has_gaps = subjects < round(design.subjects)
        which, gaps = np.cumsum(has_gaps) * has_gaps, int(has_gaps.sum())

        def gap_rows(batch: Batch) -> Outer:
            site, terms = design.centred(batch)
            by_site = (site[:, :, None] * terms[:, None]).reshape(len(batch), -1)
            is_missing = np.isnan(self.features.values(batch)[:, has_gaps]) if gaps else np.empty((len(batch), 0))
            everyone = np.ones((len(batch), 1))
            return Outer(np.hstack([by_site, terms[:, first] * terms[:, second]]), np.hstack([everyone, is_missing]))

        kept_gaps = yield self._query(OwnSum, "own gaps", (sites * width + len(first)) * (gaps + 1), gap_rows)

        @_kept
        def own_fit(own: Own) -> tuple[Sums, Array, Array]:
            """With the means of the features [sites, F], and of the terms [sites, p, K] where each is present."""
            present, sums, products, squares = own_parts(own)
            lost = own[kept_gaps].reshape(-1, gaps + 1)
            left = lost[:, :1] - lost * (np.arange(gaps + 1) > 0)
            of_terms, means = left[: sites * width].reshape(sites, width, gaps + 1), ratio(sums, present)
            term_means = ratio(of_terms, np.hstack([np.ones((sites, 1)), present[:, has_gaps]])[:, None])
            gram = self._symmetric(left[sites * width :]) - np.einsum("sak,sbk->abk", of_terms, term_means)
            products = products.copy()
            products[:, has_gaps] -= np.einsum("sak,sk->ak", of_terms[..., 1:], means[:, has_gaps])
            squares = squares[0] - (sums * means).sum(axis=0)
            return Sums(gram, which, products, squares, *counts(own)), means, term_means

        def centred_sums(own: Own) -> Array:
            sums = own_fit(own)[0]
            return np.concatenate([sums.products.ravel(), sums.squares, sums.gram[first, second, 1:].ravel()])

        total = yield self._of_own("products", count * (width + 1) + len(first) * gaps, centred_sums)
        products, squares, grams = np.split(total.values, [count * width, count * (width + 1)])
        gram = np.dstack([design.gram, self._symmetric(grams.reshape(len(first), gaps))])
        sums = Sums(gram, which, products.reshape(width, count), squares, subjects, intercepts)

        def own_offsets(own: Own) -> Array:
            _, means, term_means = own_fit(own)
            term_means = term_means[..., which] + design.own_means(own)[..., None]
            return means - np.einsum("saf,af->sf", term_means, sums.coefficients)

        return Fit(design, sums, _kept(own_offsets), lambda own: own_fit(own)[0])

    def _in_steps(self, design: Design) -> Run[Fit]:
        count, shares = len(self.features), self.features.shares * np.ones(len(self.features))
        nothing = np.zeros((self.width, count))
        sums = Sums(
            design.gram[..., None], np.zeros(count, int), nothing, nothing.sum(0), design.subjects * shares, shares
        )
        fit = yield from self._stepped(Fit(design, sums, lambda _: np.zeros((self.sites, count))), np.ones(count))
        fit = yield from self._with_offsets(fit)
        variances = yield from self._variances(fit, np.ones(count))
        fit = yield from self._stepped(fit, variances**0.5)
        variances = yield from self._variances(fit, variances)
        squares = variances * np.maximum(sums.df_resid, 0) + (fit.sums.coefficients * fit.sums.products).sum(axis=0)
        return replace(fit, sums=replace(fit.sums, squares=squares))

    def _stepped(self, fit: Fit, spreads: Array) -> Run[Fit]:
        """A step of Newton's method, from the products of whitened terms with residuals of these `spreads`."""
        design, count, width = fit.design, len(self.features), self.width
        radius = _HEADROOM * (count * (width + 1)) ** 0.5

        def rows(batch: Batch) -> Outer:
            sites, terms = design.centred(batch)
            left = np.hstack([sites.sum(axis=1, keepdims=True), design.damped(terms)])
            return Outer(left / radius, np.nan_to_num(fit.residuals(batch) / spreads))

        total = yield self._query(Total, "products", count * (width + 1), rows)
        gain = radius / fit.sums.subjects
        steps = total.values.reshape(-1, count) * gain
        steps = np.array([shrunk(each, total.noise * gain, self.features.blocks) for each in steps]) * spreads
        slopes = design.whitening @ steps[1:]

        def own_offsets(own: Own) -> Array:
            # Slopes within sites must move no site's mean, or one that hardly varies there would move it far.
            return fit.own_offsets(own) + steps[0] - design.own_means(own) @ slopes

        sums = replace(fit.sums, products=design.gram @ (fit.sums.coefficients + slopes))
        error = 0.7 * np.minimum(total.noise * gain, 1) ** 2 * spreads**2  # the step before knew something too
        return replace(fit, sums=sums, own_offsets=_kept(own_offsets), slope_error=error, last_step=steps)

    def _with_offsets(self, fit: Fit) -> Run[Fit]:
        """A site's mean residuals are noisy. Each block's level, and the rest, are shrunk as sites' scatter says."""
        design, count, blocks = fit.design, len(self.features), self.features.blocks
        radius, sizes = _HEADROOM * count**0.5, np.bincount(blocks)[blocks]

        def rows(batch: Batch) -> Outer:
            return Outer(self.rows(batch)[0], np.nan_to_num(fit.residuals(batch)) / radius)

        kept = yield self._query(OwnSum, "offsets", self.sites * count, rows)

        def own_means(own: Own) -> tuple[Array, Array]:
            """Levels and the rest [2, sites, F], and their noise's variances."""
            gain = radius / design.own_counts(own)[:, None] / self.features.shares * np.ones(count)
            means = own[kept].reshape(self.sites, count) * gain
            levels, noise = block_means(means, blocks), (kept.noise * gain) ** 2
            return np.stack([levels, means - levels]), np.stack([noise / sizes, noise * (1 - 1 / sizes)])

        between = yield from self._scatter("scatter", 2 * count, own_means)
        between = block_means(between.reshape(2, 1, count), blocks).clip(0.01, 4)

        def own_offsets(own: Own) -> Array:
            means, noise = own_means(own)
            return fit.own_offsets(own) + (means * between / (between + noise)).sum(axis=0)

        def errors(own: Own) -> Array:
            noise = own_means(own)[1]
            return np.append((between * noise / (between + noise)).sum(axis=(0, 1)), self.sites)

        total = yield self._of_own("scatter", count + 1, errors)
        error = total.values[:-1] / total.values[-1]
        return replace(fit, own_offsets=_kept(own_offsets), offset_error=error)

    def _scatter(self, release: str, length: int, own_means: Callable[[Own], tuple[Array, Array]]) -> Run[Array]:
        """The variance between sites of their means [..., sites, a], less their noise's.

        Sites count by their precision and not by their size, since a large one is always near the mean of all.
        """

        def values(own: Own) -> Array:
            means, noise = own_means(own)
            weights = (_USUAL_SCATTER + np.swapaxes(noise, -2, 0).reshape(self.sites, -1).mean(axis=1)[:, None]) ** -2
            return np.append((np.clip(means**2 - noise, -1e3, 1e3) * weights).sum(axis=-2), weights.sum())

        total = yield self._of_own(release, length + 1, values)
        return ratio(total.values[:-1], total.values[-1])

    def _variances(self, fit: Fit, guess: Array) -> Run[Array]:
        count = len(self.features)
        radius = 1.5 * _HEADROOM * (count + 4) ** 0.5

        def rows(batch: Batch) -> Array:
            return clipped(np.nan_to_num(np.minimum(fit.residuals(batch) ** 2 / guess, 16) - 1), radius)

        total = yield self._query(Total, "squares", count, rows)
        gain = radius / fit.sums.subjects
        noise = total.noise * gain
        return guess * np.maximum(
            1 + shrunk(total.values * gain, noise, self.features.blocks), np.minimum(2 * noise, 1) + 1e-3
        )

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.width)

    def _symmetric(self, upper: Array) -> Array:
        whole = np.empty((self.width, self.width, upper.shape[1]))
        whole[self._pairs] = whole[self._pairs[::-1]] = upper
        return whole

    def _release(self, name: str, kind: Kind, what: str, values: int, weight: float = 0.0, steps: int = 1) -> Release:
        return Release(
            name=f"{self.name}: {name}",
            kind=kind,
            what=what,
            values=values,
            steps=steps,
            weight=weight * _WEIGHTS.get(name, 0),
            seconds=self.features.seconds,
        )

    def _query(
        self, kind: type, release: str, length: int, rows: Callable[[Batch], Rows], reads_features: bool = True
    ) -> Any:
        each = len(self.features) * reads_features + self.width**2 + 1
        return kind(release=f"{self.name}: {release}", length=length, rows=rows, in_batches=True, values_a_subject=each)

    def _of_own(self, release: str, length: int, values: Callable[[Own], Array]) -> TotalOfOwnSums:
        return TotalOfOwnSums(release=f"{self.name}: {release}", length=length, values=values)


def _kept(compute: Callable[[Own], Value]) -> Callable[[Own], Value]:
    """Each hospital computes it once."""
    return lambda own: own.once(compute, lambda: compute(own))
