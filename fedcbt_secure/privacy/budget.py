"""Dividing one epsilon among a study's releases, and calibrating the noise of each."""

import math
from dataclasses import dataclass
from functools import cache

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from .accounting import Gaussian, epsilon_of

# Shares of the budget, as fractions of mu squared, before they are normalised. Chosen on synthetic data.
_SCALING_SHARES = {("magnitude", 0): 0.06, ("scale", 0): 0.04, ("scale", 1): 0.10}
_DIRECT_SHARE, _TRAINING_SHARE, _TEMPLATE_SHARE = 0.80, 0.10, 0.03
SCALE_STEPS = 2
DIRECT_STEPS = 6


@dataclass(frozen=True)
class Release:
    """Steps `first_step` to `first_step + steps - 1` of one purpose, for each population."""

    purpose: str
    first_step: int
    steps: int
    sample_rate: float
    share: float
    noise: float


@dataclass(frozen=True)
class Budget:
    """`repeats` is the number of populations that one subject can be in."""

    releases: tuple[Release, ...]
    repeats: int
    delta: float

    def release(self, purpose: str, step: int) -> Release | None:
        for release in self.releases:
            if release.purpose == purpose and 0 <= step - release.first_step < release.steps:
                return release
        return None

    def noise(self, purpose: str, step: int) -> float:
        return next(each.noise for each in [self.release(purpose, step)] if each)

    def epsilon(self, noise_factor: float = 1.0) -> float:
        """Epsilon for all releases, if only this fraction of their noise is unknown to the attacker."""
        return _epsilon(self, noise_factor)


@cache
def _epsilon(budget: Budget, noise_factor: float) -> float:
    history = [
        Gaussian(release.noise * noise_factor, release.sample_rate, release.steps * budget.repeats)
        for release in budget.releases
    ]
    return epsilon_of(history, budget.delta)


@cache
def calibrate(*, epsilon: float, delta: float, training_steps: int, sample_rate: float, repeats: int) -> Budget:
    """The budget whose accounted epsilon is just under `epsilon`. It depends on public settings alone."""
    plan = [(purpose, step, 1, 1.0, share) for (purpose, step), share in _SCALING_SHARES.items()]
    # Later steps start nearer the median, so the same budget buys more there.
    ramp = DIRECT_STEPS * (DIRECT_STEPS + 1) / 2
    plan += [("direct", step, 1, 1.0, _DIRECT_SHARE * (step + 1) / ramp) for step in range(DIRECT_STEPS)]
    if training_steps:
        plan += [
            ("train", 0, training_steps, sample_rate, _TRAINING_SHARE),
            ("template", 0, 1, 1.0, _TEMPLATE_SHARE),
        ]
    whole = sum(entry[-1] for entry in plan)

    def budget_at(mu: float) -> Budget:
        releases = []
        for purpose, first, steps, rate, share in plan:
            each = mu**2 * share / whole / (steps * repeats)
            precision = each if rate == 1 else math.log1p(each / rate**2)
            releases.append(Release(purpose, first, steps, rate, share / whole, precision**-0.5))
        return Budget(tuple(releases), repeats, delta)

    mu = _gaussian_mu(epsilon, delta) * (0.992 if training_steps else 0.9999)
    while (spent := budget_at(mu).epsilon()) > epsilon:
        mu *= 0.998 * (epsilon / spent) ** 0.7
    return budget_at(mu)


def _gaussian_mu(epsilon: float, delta: float) -> float:
    """The sensitivity over noise at which one Gaussian release has this guarantee (Balle & Wang 2018)."""

    def excess(mu: float) -> float:
        return ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta

    return brentq(excess, 1e-5, 100)
