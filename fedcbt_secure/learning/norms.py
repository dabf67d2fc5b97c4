"""Norms: after a power transform, a measure is normal, with a mean and a spread that follow from a person's terms."""

from typing import NamedTuple, Self

import numpy as np

from .regression import block_means, ratio

Array = np.ndarray

# A scanner's variance is the study's, as surely as if so many controls had shown it; and one measure's is its view's.
_VIEW_PRIOR_DF, _MEASURE_PRIOR_DF = 8, 40
# A control further out than this many deviations counts as if it were there.
_FARTHEST = 6.0
# A spread stays within this factor of that of the study's average person, also where the study saw few.
_WIDEST = np.log(4)


class Transform(NamedTuple):
    """Yeo and Johnson's (2000), of values over `unit`, scaled so that it changes little near `centre`. All are [F].

    A `power` of 1 changes nothing, and 0 is nearly the logarithm. From 0 to 2 it maps all numbers onto all numbers.
    """

    centre: Array
    unit: Array
    power: Array

    @classmethod
    def identity(cls, centre: Array, spread: Array) -> Self:
        """For values with residuals of this spread. Those that cross zero get a unit that makes no kink there."""
        return cls(centre, spread * (0.1 + np.exp(-((centre / spread) ** 2))), np.ones_like(centre))

    def without(self, skewness: Array, spread: Array) -> Self:
        """A step that takes this skewness out of its residuals. A robust estimate understates a strong one."""
        step = skewness * (1 + skewness**2) * (self.unit + np.hypot(self.centre, spread / 2)) / (3 * spread)
        return self._replace(power=np.clip(self.power - step, 1e-3, 2 - 1e-3))

    def __call__(self, values: Array) -> Array:
        return self.centre + (self._powered(values) - self._powered(self.centre)) * self._gain

    def inverse(self, transformed: Array) -> Array:
        powered = (transformed - self.centre) / self._gain + self._powered(self.centre)
        power = self._power_at(powered)
        return np.copysign(np.expm1(np.minimum(np.log1p(np.abs(powered) * power) / power, 200)), powered) * self.unit

    @property
    def _gain(self) -> Array:
        return self.unit * (1 + np.abs(self.centre) / self.unit) ** (1 - self._power_at(self.centre))

    def _power_at(self, values: Array) -> Array:
        return np.where(values < 0, 2 - self.power, self.power)

    def _powered(self, values: Array) -> Array:
        power = self._power_at(values)
        return np.copysign(np.expm1(power * np.log1p(np.abs(values) / self.unit)) / power, values)


class Curves(NamedTuple):
    """Of transformed values at the average scanner, for terms [n, P] that are zero for the study's average person.

    `mean` and `log_spread` are [1 + P, F], with the intercept first. `between` [F] is the variance between scanners.
    A measure that has no norm is NaN.
    """

    transform: Transform
    mean: Array
    log_spread: Array
    between: Array

    def means(self, terms: Array) -> Array:
        return self.mean[0] + terms @ self.mean[1:]

    def spreads(self, terms: Array) -> Array:
        return spreads_at(terms, self.log_spread)

    def take(self, measures: Array) -> "Curves":
        transform = Transform(*(each[measures] for each in self.transform))
        return Curves(transform, *(each[..., measures] for each in self[1:]))


class Offsets(NamedTuple):
    """One scanner's `shift` of the mean, that shift's `variance`, and its `scale` of the spread. All are [F]."""

    shift: Array
    variance: Array
    scale: Array

    @classmethod
    def of(cls, curves: Curves, terms: Array, values: Array, blocks: Array) -> Self:
        """From any number of its controls [n, F]. The fewer they are, the more it is like any of the study's."""
        spreads, usual = curves.spreads(terms), np.exp(2 * curves.log_spread[0])
        standard = (curves.transform(values) - curves.means(terms)) / spreads
        is_present = np.isfinite(standard)
        weights, counts = np.where(is_present, 1 / spreads, 0), is_present.sum(axis=0)
        precision, means = (weights**2).sum(axis=0), np.zeros(len(blocks))
        for reach in (np.inf, _FARTHEST, _FARTHEST):
            residuals = np.clip(np.nan_to_num(standard - means / spreads), -reach, reach)
            means = means + (step := ratio((residuals * weights).sum(axis=0), precision))
        squares, df = ((residuals - step * weights) ** 2).sum(axis=0), np.maximum(counts - 1, 0)
        level = (block_means(squares, blocks) + _VIEW_PRIOR_DF) / (block_means(df, blocks) + _VIEW_PRIOR_DF)
        variance = (squares + _MEASURE_PRIOR_DF * level) / (df + _MEASURE_PRIOR_DF)
        # A scanner that is further off than the study's were is believed, if all of a view's measures say so.
        excess = block_means(np.nan_to_num((means**2 - ratio(variance, precision)) / usual), blocks)
        prior = np.maximum(curves.between, excess * usual)
        unknown = variance / (variance + prior * precision)
        return cls((1 - unknown) * means, unknown * prior, np.sqrt(variance * (1 + 2 / (df + _MEASURE_PRIOR_DF))))

    @classmethod
    def unknown(cls, curves: Curves) -> Self:
        return cls(np.zeros_like(curves.between), curves.between, np.ones_like(curves.between))

    def take(self, measures: Array) -> "Offsets":
        return Offsets(*(each[measures] for each in self))

    def predictive(self, curves: Curves, terms: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation [n, F] of a new person's transformed values at this scanner."""
        return curves.means(terms) + self.shift, np.sqrt((curves.spreads(terms) * self.scale) ** 2 + self.variance)


def shrunk_together(slopes: Array, noise: Array, blocks: Array) -> Array:
    """Slopes [P, F] with independent `noise` [F], drawn towards their block's mean (Efron and Morris 1972).

    They move most in those directions in which the block's measures differ no more than noise would make them.
    """
    parts, starts = [], np.flatnonzero(np.diff(blocks)) + 1
    for own, variances in zip(np.split(slopes, starts, axis=1), np.split(noise**2, starts), strict=True):
        weights = 1 / variances / (1 / variances).sum()
        gaps = own - (own @ weights)[:, None]
        sizes, directions = np.linalg.eigh(gaps * weights @ gaps.T)
        signal = np.maximum(sizes - variances @ weights, 0)[:, None]
        moves = directions @ (directions.T @ gaps * variances / (signal + variances))
        parts.append(own - moves if len(weights) > 2 * len(own) else own)
    return np.hstack(parts)


def spreads_at(terms: Array, log_spread: Array) -> Array:
    return np.exp(log_spread[0] + np.clip(terms @ log_spread[1:], -_WIDEST, _WIDEST))
