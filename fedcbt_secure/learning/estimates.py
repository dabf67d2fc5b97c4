"""Estimated contrasts of many features: their tests, and which of them pass the false discovery rate."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .regression import Array, inverse, ratio

LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Estimate:
    """`effects` [q, F] and their `covariance` [q, q, F]. NaN marks a feature about which there is no information."""

    effects: Array
    covariance: Array
    df_resid: Array

    @classmethod
    def where(cls, is_known: Array, effects: Array, covariance: Array, df_resid: Array) -> "Estimate":
        return cls(np.where(is_known, effects, np.nan), np.where(is_known, covariance, np.nan), df_resid)

    @property
    def se(self) -> Array:
        """Of the first row."""
        return np.sqrt(self.covariance[0, 0])

    @cached_property
    def statistic(self) -> Array:
        """Wald's F, which for one row is t squared."""
        if len(self.effects) == 1:
            return self.effects[0] ** 2 / self.covariance[0, 0]
        size = np.nan_to_num(np.trace(self.covariance))
        inverted = inverse(ratio(np.nan_to_num(self.covariance), size))[0]
        return (
            np.einsum("af,abf,bf->f", self.effects, inverted, self.effects)
            / np.where(size, size, np.nan)
            / len(self.effects)
        )

    def p(self, which: Array | slice = slice(None)) -> Array:
        from scipy.special import fdtrc  # slow to import

        return fdtrc(len(self.effects), np.minimum(self.df_resid[which], 1e7), self.statistic[which])

    def findings(self, families: Iterable[slice]) -> Array:
        """[F]: whether each passes the false discovery rate of its family."""
        from scipy.special import chdtri

        # p-values are slow, and one above the level cannot pass.
        may_pass = self.statistic > chdtri(len(self.effects), LEVEL) / len(self.effects) * (len(self.effects) < 3)
        p = np.where(np.isnan(self.statistic), np.nan, 1.0)
        p[may_pass] = self.p(may_pass)
        return false_discovery_rates(p, families) < LEVEL


def false_discovery_rates(p: Array, families: Iterable[slice]) -> Array:
    """Benjamini and Hochberg's q within each family. NaN marks what was not tested."""
    q = np.full(len(p), np.nan)
    for family in families:  # SciPy has this too, in a module that takes each hospital a second to import
        falling = np.argsort(-p[family])[: np.isfinite(p[family]).sum()]
        q[family][falling] = np.minimum.accumulate(p[family][falling] * len(falling) / np.arange(len(falling), 0, -1))
    return q
