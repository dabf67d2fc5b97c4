"""ComBat (Johnson et al. 2007), split as by Chen et al. 2022 into a pooled fit and each scanner's own part."""

from typing import NamedTuple, Self

import numpy as np

from .regression import ratio

Array = np.ndarray

_LEAST_OWN_VARIANCE = 1e-12
# The authors' stopping rule, signs and all, so that values equal those of their packages.
_SETTLED, _MOST_PASSES = 1e-4, 1000


class Pooled(NamedTuple):
    """What all scanners share: `intercept` [F], `slopes` [P, F], and the residual standard deviation `spread` [F].

    A feature whose spread is zero is left as it is.
    """

    intercept: Array
    slopes: Array
    spread: Array

    def standard(self, terms: Array, values: Array) -> Array:
        """[n, F]: residuals from the average scanner, in spreads. NaN where a cell is missing or has no spread."""
        return (values - self.intercept - terms @ self.slopes) / np.where(self.spread > 0, self.spread, np.nan)


class Effects(NamedTuple):
    """Each scanner's `shift` and `scale` [scanners, F], in pooled spreads. They never leave the hospital."""

    shift: Array
    scale: Array

    @classmethod
    def of(cls, moments: Array, views: int) -> Self:
        """From the counts, sums and squares [scanners, 3, F] of standard residuals. Each view has its own priors."""
        parts = np.array([[_shrunk(*view) for view in np.split(own, views, axis=1)] for own in moments])
        return cls(parts[:, :, 0].reshape(len(moments), -1), np.sqrt(parts[:, :, 1]).reshape(len(moments), -1))

    def removed(self, pooled: Pooled, scanners: Array, terms: Array, values: Array) -> Array:
        standard = pooled.standard(terms, values)
        change = (standard - self.shift[scanners]) / self.scale[scanners] - standard
        return values + np.nan_to_num(change) * pooled.spread


def _shrunk(counts: Array, sums: Array, squares: Array) -> tuple[Array, Array]:
    """Empirical Bayes over a view's features, with a normal prior on shifts and an inverse gamma on variances.

    A feature that under two subjects have does not shape the priors, and one that nobody has gets their means.
    """
    means, is_known = ratio(sums, counts), counts > 1
    squares = np.maximum(squares - sums * means, 0)
    variances = ratio(squares, counts - 1)
    variances[variances < _LEAST_OWN_VARIANCE] = 1
    if is_known.sum() < 2:
        return means * is_known, variances
    (centre, width), (usual, unevenness) = (
        (each[is_known].mean(), each[is_known].var(ddof=1)) for each in (means, variances)
    )
    shift, variance = means, variances
    for _ in range(_MOST_PASSES):
        new_shift = (width * counts * means + variance * centre) / (width * counts + variance)
        residual = squares + counts * (means - new_shift) ** 2
        # The posterior mean, with both sides times `unevenness`, which may be zero.
        new_variance = (unevenness * (residual / 2 + usual) + usual**3) / (unevenness * (counts / 2 + 1) + usual**2)
        moved = np.divide(np.abs(new_shift - shift), shift, out=np.zeros_like(shift), where=shift != 0)
        is_settled = np.maximum(moved, np.abs(new_variance - variance) / variance)[is_known].max() <= _SETTLED
        shift, variance = new_shift, new_variance
        if is_settled:
            break
    return shift, variance
