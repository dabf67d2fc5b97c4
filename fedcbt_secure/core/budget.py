"""Dividing one epsilon among a study's releases, and calibrating the noise of each."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

# Calibration starts this close under the exact Gaussian's strength. The accountant for samples is a little loose.
_START_UNSAMPLED, _START_SAMPLED = 0.9999, 0.992
# Epsilon grows a little faster than the strength, so each correction is damped, and errs on the safe side.
_DAMPING, _MARGIN = 0.7, 0.998
_CLOSE_ENOUGH, _RISES = 0.98, (1.32, 1.16, 1.08, 1.04, 1.02, 1.01)


class Allotment(NamedTuple):
    """A release's `steps`, which share `weight`: a part of mu squared."""

    analysis: str
    release: str
    steps: int
    weight: float
    sample_rate: float


@dataclass(frozen=True)
class Budget:
    """For each allotment: its share of the whole, and the noise on a sum of sensitivity 1 at each of its steps."""

    allotments: tuple[Allotment, ...]
    shares: tuple[float, ...]
    noises: tuple[float, ...]
    delta: float

    def noise(self, analysis: str, release: str) -> float:
        return self._noise_of[analysis, release]

    def epsilon(self, noise_factor: float = 1.0) -> float:
        """Epsilon for all releases, if only this fraction of their noise is unknown to the attacker."""
        return _epsilon(self, noise_factor)

    @cached_property
    def _noise_of(self) -> dict[tuple[str, str], float]:
        return {each[:2]: noise for each, noise in zip(self.allotments, self.noises, strict=True)}


@cache
def _epsilon(budget: Budget, noise_factor: float) -> float:
    from .accounting import Gaussian, epsilon_of  # slow to import, and reading a study needs none of it

    history = [
        Gaussian(noise * noise_factor, each.sample_rate, each.steps)
        for each, noise in zip(budget.allotments, budget.noises, strict=True)
    ]
    return epsilon_of(history, budget.delta)


@cache
def calibrate(plan: tuple[Allotment, ...], *, epsilon: float, delta: float) -> Budget:
    """The budget whose accounted epsilon is just under `epsilon`. It depends on public settings alone."""
    shares = tuple(each.weight / math.fsum(each.weight for each in plan) for each in plan)

    def budget_at(mu: float) -> Budget:
        noises = []
        for each, share in zip(plan, shares, strict=True):
            a_step = mu**2 * share / each.steps
            precision = a_step if each.sample_rate == 1 else math.log1p(a_step / each.sample_rate**2)
            noises.append(precision**-0.5)
        return Budget(plan, shares, tuple(noises), delta)

    is_sampled = any(each.sample_rate < 1 for each in plan)
    mu = gaussian_mu(epsilon, delta) * (_START_SAMPLED if is_sampled else _START_UNSAMPLED)
    while (spent := budget_at(mu).epsilon()) > epsilon:
        mu *= _MARGIN * (epsilon / spent) ** _DAMPING
    # With few sampled steps or a large epsilon, the first guess can be well under.
    for rise in _RISES if spent < _CLOSE_ENOUGH * epsilon else ():
        if budget_at(mu * rise).epsilon() <= epsilon:
            mu *= rise
    return budget_at(mu)


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The sensitivity over noise at which one Gaussian release has this guarantee (Balle & Wang 2018)."""
    from scipy.optimize import brentq
    from scipy.special import log_ndtr, ndtr

    def excess(mu: float) -> float:
        return ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta

    return brentq(excess, 1e-5, 100)
