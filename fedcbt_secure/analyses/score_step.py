"""Under DP, one more step of a fit for a single contrast, which takes most of the budget.

A subject's row is its weight in the contrast times its residuals. The weights are bounded, and are then made to sum to
zero at each hospital and against every other term, so that neither sites nor confounders enter the effect. Errors come
from the clipped rows themselves. protocols/contrasts.md has the formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.batches import Batch, Own
from ..core.plan import Release
from ..core.queries import Array, Context, Outer, OwnSum, Rows, Run, Total
from ..core.study import Study
from ..learning.estimates import Estimate
from ..learning.regression import block_means, clipped, ratio, shrunk, whitening
from .least_squares import Fit, Regression

_WEIGHTS = {"balance": 0.04, "centre": 0.11, "gaps": 0.015, "moments": 0.035, "effects": 0.8}
# Hospitals' own effects need about as much budget each as the pooled one, so they get much only where there is plenty.
_OWN_WEIGHTS, _PLENTY = (0.01, 0.5), 16
# About this share of a measure's variance is common to its whole block.
_COMMON = 0.3
# A damped residual's mean square; and, for forecasts, a site's leftover variance and a row's mean square.
_USUAL_SQUARE, _USUAL_LEFTOVER, _USUAL_FILL = 0.55, 0.2, 0.45
_MOST_STEPS, _LEFT_BY_A_STEP, _FADING = 5, 0.5, 80
_LARGEST = 10.0
# A number must show this share of the variance that X'X gives it, or nothing adjusts for it.
LEAST_SEEN = 0.1
_SURE, _FAR, _COUNT_WEIGHT, _USUAL_GAPS = 3.0, 6.0, 0.25, 0.25

# Gives each subject's weights [n, q] in a contrast, of norm at most 1.
Weights = Callable[[Batch], Array]


@dataclass(frozen=True, eq=False)
class Estimates:
    """Of standardised features: over all hospitals, at one, and without it. None where noise would drown the two."""

    pooled: Estimate
    own: Callable[[Own], Estimate] | None = None
    without: Callable[[Own], Estimate] | None = None


def score_releases(name: str, regression: Regression, rows: int, epsilon: float, weight: float) -> list[Release]:
    count, blocks = len(regression.features), regression.features.blocks[-1] + 1
    # With few measures or much budget, effects are sure, and the noise that is left is that of their errors.
    moments = float(np.clip(0.25 * epsilon / count, _WEIGHTS["moments"], 0.5))
    own = max(_OWN_WEIGHTS[1], epsilon / 100) if epsilon >= _PLENTY else _OWN_WEIGHTS[0]
    weights = _WEIGHTS | {"moments": moments, "own effects": own * (rows == 1)}
    steps = {"balance": _balancing_steps(regression.width - rows)}
    weights["balance"] *= steps["balance"]
    contents: dict[str, tuple[Any, str, int]] = {
        "balance": ("total", "how a contrast's weights go with the other terms", rows * regression.width),
        "centre": ("own sum", "the mean of a contrast's weights", rows + 1),
        "gaps": ("total", "how a contrast's weights go with missing cells", rows * count),
        "moments": ("total", "the size of a contrast's weights and residuals", 2 * rows**2 + int(blocks)),
        "effects": ("total", "each measure's products with a contrast", rows * count),
        "own effects": ("own sum", "each measure's products with a contrast", count + 1),
    }
    return [
        Release(
            name=f"{name}: {part}",
            kind=kind,
            what=what,
            values=values,
            steps=steps.get(part, 1),
            weight=weight * weights[part] / sum(weights.values()),
            seconds=regression.features.seconds,
        )
        for part, (kind, what, values) in contents.items()
        if weights[part]
    ]


def _balancing_steps(others: int) -> int:
    """The more other terms there are, the less is known of X'X, and the less one step achieves."""
    return min(1 + others // 3, _MOST_STEPS)


def expected_noise(study: Study, name: str, features: int, rows: int) -> float:
    """About how many subjects' sampling variance DP adds to the contrast whose releases begin with `name`."""
    hospitals = len(study.names)
    effects, centre = (study.noise_in("linear", f"{name}: {part}", hospitals) for part in ("effects", "centre"))
    return (effects**2 * rows * (_USUAL_SQUARE * features + 3) + _USUAL_LEFTOVER * hospitals * centre**2) / _USUAL_FILL


class ScoreStep:
    """For the contrast `matrix` [q, p] of a fit. `name` begins the names of its releases."""

    def __init__(self, name: str, fit: Fit, matrix: Array, context: Context) -> None:
        self._name, self._fit, self._matrix, self._hospitals = name, fit, matrix, len(context.hospitals)
        design, blocks = fit.design, fit.features.blocks
        directions = design.whitening @ design.whitening @ matrix.T
        # The tested columns, free of the others and of variance 1, are the terms times `_directions`.
        self._back = np.linalg.inv(whitening(matrix @ directions, 1e-12))
        self._directions = directions @ np.linalg.inv(self._back)
        self._sizes = np.bincount(blocks)[blocks]
        self._damping = (1 + _COMMON * (self._sizes - 1)) ** -0.25
        self._noise = context.noise(f"{name}: effects")
        # The less the noise matters, the less is clipped.
        drowning = self._noise**2 * len(blocks) * len(matrix) / design.subjects
        self._reach = float(np.clip(0.5 * drowning**-0.25, 0.75, 3))
        self._radius = (_USUAL_SQUARE * len(blocks) + 3 * self._reach**2) ** 0.5
        # A weight times its tested columns is at most this, so that the gate clips neither it nor the effect's scale.
        sizes = np.linalg.norm((design.regression.formula.typical - design.means) @ self._directions, axis=1)
        usual = np.quantile(np.append(sizes, 1), 0.98)
        self._largest = float(np.clip(1.2 * usual * min(1, usual / self._reach / len(matrix) ** 0.5), 1, _LARGEST))
        self._spreads = np.sqrt(np.maximum(fit.sums.variances, 1e-8))

    def run(self, seen: float) -> Run[Estimates]:
        """`seen` is the least share of its variance that any mix of the numbers has shown."""
        fit, q, count = self._fit, len(self._matrix), len(self._sizes)
        weights, leftover, site_noise = yield from self._weights(max(seen, LEAST_SEEN))

        def scores(batch: Batch) -> tuple[Array, Array, Array]:
            """The clipped weights [n, q], the standardised residuals [n, F], and those damped and over the radius."""
            residuals = np.nan_to_num(fit.residuals(batch)) / self._spreads
            damped = self._with_level(residuals, self._damping) / self._radius
            return weights(batch) / np.maximum(1, np.linalg.norm(damped, axis=1, keepdims=True)), residuals, damped

        def rows(batch: Batch) -> Outer:
            weighted, _, damped = scores(batch)
            return Outer(weighted, damped)

        slope, slope_noise, shape, variances = yield from self._moments(scores)
        total = yield self._query(Total, "effects", q * count, rows)
        sums, noise = self._undamped(total.values.reshape(q, count), total.noise)
        start, shares = self._matrix @ fit.sums.coefficients, fit.features.shares
        noise = noise + leftover * (shares / self._spreads) ** 2
        # Sites' leftover means are in the residuals, but cancel in the sum. Their estimate is rough, so half stays.
        variances = variances * (1 - np.minimum(0.5 * fit.offset_error / self._spreads**2, 0.25))
        least = np.linalg.svd(slope, compute_uv=False)[-1]
        is_known = least > _SURE * (slope_noise**2 + self._hospitals * site_noise**2) ** 0.5
        gain = self._back @ np.linalg.pinv(slope)

        def estimate(sums: Array, part: float, noise: Array) -> Estimate:
            """From the rows of this `part` of the subjects."""
            scale = self._spreads / shares / part
            covariance = (gain @ shape @ gain.T)[..., None] * part * variances + (gain @ gain.T)[..., None] * noise
            step = gain @ sums * scale
            # The slope is noised too, so a long step is less sure.
            covariance = covariance * scale**2 + step[:, None] * step * (slope_noise / least) ** 2
            return Estimate.where(is_known & (shares > 0.1), start + step, covariance, fit.sums.df_resid.clip(10))

        pooled = estimate(sums, 1, noise)
        if q > 1:
            return Estimates(pooled)

        def own_rows(batch: Batch) -> list[Array]:
            weighted, _, damped = scores(batch)
            part = np.clip(weighted * self._tested(batch) / self._largest, -1, 1)
            return [weighted * damped * (1 - _COUNT_WEIGHT**2) ** 0.5, _COUNT_WEIGHT * part]

        kept = yield self._query(OwnSum, "own effects", count + 1, own_rows)

        def own_parts(own: Own) -> tuple[Array, Array, float]:
            part = np.clip(own[kept][-1] * self._largest / _COUNT_WEIGHT / least, 1e-4, 0.95)
            return *self._own_sums(own[kept][None, :-1], kept.noise), part

        def at(own: Own) -> Estimate:
            own_sums, own_noise, part = own_parts(own)
            return estimate(own_sums, part, own_noise)

        def without(own: Own) -> Estimate:
            own_sums, own_noise, part = own_parts(own)
            return estimate(sums - own_sums, 1 - part, noise + own_noise)

        own_noise = self._own_sums(sums, kept.noise)[1]
        is_clear = is_known and own_noise.mean() < variances.mean() / self._hospitals
        return Estimates(pooled, at, without) if is_clear else Estimates(pooled)

    def _weights(self, seen: float) -> Run[tuple[Weights, Array, float]]:
        """The weights, the variance [F] that they let through of the first fit's errors, and a site's sum's noise."""
        fit, design, q, width = self._fit, self._fit.design, *self._matrix.shape
        radius = max(1.2 * (width + 1) ** 0.5, self._largest)

        def bounded(batch: Batch) -> Array:
            # Subjects very far out in some term fade, since no clipped sum could balance them.
            squares = ((design.centred(batch)[1] @ design.whitening) ** 2).sum(axis=1, keepdims=True)
            weights = clipped(tested := self._tested(batch), self._reach * q**0.5)
            products = (weights * tested).sum(axis=1, keepdims=True)
            return weights / np.maximum(1, np.maximum(squares / _FAR**2 / (width + 1), products / self._largest))

        weights: Weights = bounded
        for _ in range(_balancing_steps(width - q) - 1):
            weights, *_ = yield from self._balanced(weights, radius)
        weights, site_noise = yield from self._centred(weights)
        weights, imbalance, noise = yield from self._balanced(weights, radius)
        leftover = noise**2 * (width - q) * fit.slope_error + self._hospitals * site_noise**2 * fit.offset_error
        leftover = leftover + (yield from self._through_gaps(weights))
        # With X'X known only roughly, a step leaves a part of the error that it met, in the weights as in the fit.
        left = max(_LEFT_BY_A_STEP, (1 - seen) ** 2 / seen)
        return weights, leftover + ((left * imbalance @ fit.last_step[1:]) ** 2).mean(axis=0), site_noise

    def _through_gaps(self, weights: Weights) -> Run[Array]:
        """A variance [F] for measures that one group lacks more often: there, the others' weights are unbalanced."""
        fit, q, count = self._fit, len(self._matrix), len(self._sizes)
        radius = (1 + _USUAL_GAPS * count) ** 0.5

        def rows(batch: Batch) -> Outer:
            return Outer(weights(batch), np.isnan(fit.features.values(batch)) / radius)

        total = yield self._query(Total, "gaps", q * count, rows)
        squares = (total.values.reshape(q, count) ** 2).mean(axis=0) - (_SURE * total.noise) ** 2
        return np.maximum(squares, 0) * radius**2 * (fit.last_step**2).sum(axis=0)

    def _centred(self, weights: Weights) -> Run[tuple[Weights, float]]:
        """Weights that add up to nothing at each hospital, but for a noise of this size."""
        design, share = self._fit.design, (1 - _COUNT_WEIGHT**2) ** 0.5

        def rows(batch: Batch) -> list[Array]:
            return [share * weights(batch), _COUNT_WEIGHT * design.regression.rows(batch)[0]]

        kept = yield self._query(OwnSum, "centre", len(self._matrix) + 1, rows)
        count_noise = kept.noise / _COUNT_WEIGHT
        trust = design.count_noise**2 / (design.count_noise**2 + count_noise**2)

        def centred(batch: Batch) -> Array:
            sums, is_in = batch.own[kept], design.regression.rows(batch)[0]
            count = trust * sums[-1] / _COUNT_WEIGHT + (1 - trust) * design.own_counts(batch.own)[0]
            count = max(count, count_noise)
            centre, square = sums[:-1] / share / count, sums[:-1] @ sums[:-1] - 4 * len(self._matrix) * kept.noise**2
            # A hospital far off centre whose size is unsure would stay off it, and let its site's effect in. It fades.
            doubt = _FADING * max(square, 0) * trust**0.5 * count_noise / count**3
            # So does one whose subjects weigh less than the noise of its centre.
            fading = doubt**2 + (kept.noise**2 / count) ** 2
            return (weights(batch) - centre) * is_in / (1 + np.linalg.norm(centre) + fading)

        return centred, 0.85 * kept.noise / share

    def _balanced(self, weights: Weights, radius: float) -> Run[tuple[Weights, Array, float]]:
        """Weights less their regression on the other terms, the products [q, p] behind that, and their noise."""
        design, q, width = self._fit.design, *self._matrix.shape

        def rows(batch: Batch) -> Outer:
            return Outer(weights(batch), design.centred(batch)[1] @ design.whitening / radius)

        total = yield self._query(Total, "balance", q * width, rows)
        tested = np.linalg.solve(design.whitening, self._directions)
        imbalance = total.values.reshape(q, width) * radius @ (np.eye(width) - tested @ tested.T)

        def balanced(batch: Batch) -> Array:
            return clipped(weights(batch) - design.damped(design.centred(batch)[1]) @ imbalance.T / design.subjects, 1)

        return balanced, imbalance, total.noise * radius

    def _moments(self, scores: Callable[[Batch], tuple[Array, Array, Array]]) -> Run[tuple[Array, float, Array, Array]]:
        """The rows' slope in the effect [q, q], its noise, the weights' covariance [q, q], and rows' variances [F]."""
        blocks, q = self._fit.features.blocks, len(self._matrix)
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        fill = (_USUAL_SQUARE * len(blocks) + 1.7) / self._radius**2
        gains = 0.85 / self._largest, 0.3 * (q > 1), 0.38 * fill / len(starts) ** 0.5

        def rows(batch: Batch) -> Rows:
            weighted, residuals, damped = scores(batch)
            # Clipping a row shortens it in its own direction, which is one of all the features'.
            is_clipped = np.linalg.norm(damped, axis=1, keepdims=True) > 1
            response = 1 - is_clipped / len(blocks)
            # It is so more often along the blocks' levels, where the first fit's sampling error then stays.
            kept = 0.7 * is_clipped * _level_share(damped, blocks) * _level_share(residuals, blocks)
            squares = np.add.reduceat(residuals**2, starts, axis=1) / self._sizes[starts] * (1 + kept)
            return [
                Outer(weighted * response * gains[0], self._tested(batch)),
                Outer(weighted * gains[1], weighted),
                squares * (weighted**2).sum(axis=1, keepdims=True) * gains[2],
            ]

        total = yield self._query(Total, "moments", 2 * q**2 + len(starts), rows)
        slope, shape, squares = np.split(total.values, [q**2, 2 * q**2])
        shape = np.linalg.inv(whitening(shape.reshape(q, q), total.noise))
        shape = shape @ shape
        noise = total.noise / gains[2]
        squares = np.maximum(shrunk(squares / gains[2], noise, np.zeros(len(starts), int)), noise)
        shares = self._fit.features.shares * np.ones(len(blocks))
        variances = squares[blocks] * shares / block_means(shares, blocks)
        return slope.reshape(q, q) / gains[0], total.noise / gains[0], shape / np.trace(shape), variances

    def _tested(self, batch: Batch) -> Array:
        return self._fit.design.centred(batch)[1] @ self._directions

    def _with_level(self, values: Array, factor: Array) -> Array:
        return values + (factor - 1) * block_means(values, self._fit.features.blocks)

    def _undamped(self, sums: Array, noise: float) -> tuple[Array, Array]:
        """With the variance of their noise [F]."""
        variance = (noise * self._radius) ** 2 * (1 + (self._damping**-2 - 1) / self._sizes)
        return self._with_level(sums, 1 / self._damping) * self._radius, variance

    def _own_sums(self, sums: Array, noise: float) -> tuple[Array, Array]:
        gain = (1 - _COUNT_WEIGHT**2) ** -0.5
        return self._undamped(sums * gain, noise * gain)

    def _query(self, kind: type, release: str, length: int, rows: Callable[[Batch], Rows]) -> Any:
        name = f"{self._name}: {release}"
        return kind(release=name, length=length, rows=rows, in_batches=True, values_a_subject=len(self._sizes))


def _level_share(values: Array, blocks: Array) -> Array:
    """[n, 1]: the part of each row's square that is common to its blocks. A block of one has no such part."""
    levels = block_means(values, blocks) * (np.bincount(blocks)[blocks] > 1)
    return ratio((levels**2).sum(axis=1, keepdims=True), (values**2).sum(axis=1, keepdims=True))
