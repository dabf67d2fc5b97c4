"""From noise to epsilon, in bounded time and memory.

Opacus brings in torch, so it is imported only for releases over a sample.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, log_ndtr, logsumexp, ndtr

# Calibrated noise follows from each constant here, and an unfinished study must go on with the same noise.
_RDP_ORDERS = [1.02, 1.05, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 6, 8, 16, 32, 64]
# Past these values of mu privacy is gone anyway, and the looser RDP bound will do.
_LARGEST_EXACT_MU, _LARGEST_SAMPLED_MU = 20, 6
_LARGEST_GRID = 4_000_000
_LEAST_GRID_REACH = 3


class Gaussian(NamedTuple):
    """`steps` Gaussian releases of sensitivity 1, each over a Poisson sample."""

    noise: float
    sample_rate: float
    steps: int


def epsilon_of(history: Iterable[Gaussian], delta: float) -> float:
    """An upper bound on the epsilon of all these releases together, for adding or removing one subject."""
    history = [entry for entry in history if entry.steps]
    sampled = [entry for entry in history if entry.sample_rate < 1]
    # Unsampled Gaussians compose exactly into one (Dong, Roth & Su 2022, corollary 3.3).
    mu = math.sqrt(sum(entry.steps / entry.noise**2 for entry in history if entry.sample_rate == 1))
    strength = math.sqrt(mu**2 + sum(_approximate_mu_squared(entry) for entry in sampled))
    if strength == 0:
        return 0.0
    if not sampled and mu < _LARGEST_EXACT_MU:
        return _exact_epsilon(mu, delta)
    if strength >= _LARGEST_SAMPLED_MU:
        return _rdp_epsilon(sampled, mu, delta)
    on_grid = _prv_epsilon([*sampled, Gaussian(1 / mu, 1.0, 1)] if mu else sampled, delta, strength / 50)
    # Each step's rounding error ends up in the grid's tail, where it can hide part of a small delta.
    if on_grid is not None and sum(entry.steps for entry in sampled) * 2.0**-52 < delta / 100:
        return on_grid
    # The tangent needs a Gaussian part, and counting one that was not released only raises the bound.
    return max(on_grid or 0.0, _tangent_epsilon(sampled, max(mu, strength / 10, 1e-3), delta))


def _approximate_mu_squared(entry: Gaussian) -> float:
    """The central-limit estimate of Bu et al. 2020. It only picks methods and tolerances; no bound rests on it."""
    return entry.sample_rate**2 * entry.steps * math.expm1(min(entry.noise**-2, 100))


def _gaussian_profile(epsilon: float, mu: float) -> tuple[float, float]:
    """Delta of one Gaussian release (Balle & Wang 2018, theorem 8), and how fast it falls with epsilon."""
    fall = math.exp(epsilon + log_ndtr(-epsilon / mu - mu / 2))
    return ndtr(-epsilon / mu + mu / 2) - fall, fall


def _exact_epsilon(mu: float, delta: float) -> float:
    if _gaussian_profile(0, mu)[0] <= delta:
        return 0.0
    return brentq(lambda epsilon: _gaussian_profile(epsilon, mu)[0] - delta, 0, 500)


def _rdp_epsilon(sampled: Sequence[Gaussian], mu: float, delta: float) -> float:
    """Renyi divergences add up, and convert by Balle et al. 2020, theorem 21."""
    orders = np.array(_RDP_ORDERS)
    divergences = orders * mu**2 / 2
    for noise, rate, steps in sampled:
        from opacus.accountants.analysis.rdp import compute_rdp

        divergences += compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=_RDP_ORDERS)
    return float(np.nanmin(divergences - np.log(delta * orders) / (orders - 1) + np.log1p(-1 / orders)))


def _prv_epsilon(history: Sequence[Gaussian], delta: float, epsilon_error: float) -> float | None:
    """The upper bound of Opacus's PRV accountant (Gopi et al. 2021), unless its grid is too large or too coarse.

    The accountant's own `get_epsilon` cannot be told a size, and refuses small deltas on some platforms only.
    """
    counts, delta_error = [entry.steps for entry in history], delta / 1000
    mesh = epsilon_error / np.sqrt(sum(counts) * np.log(12 / delta_error) / 2)
    if 2 * _LEAST_GRID_REACH / mesh > _LARGEST_GRID:
        return None
    from opacus.accountants.analysis import prv

    losses = [prv.PoissonSubsampledGaussianPRV(entry.sample_rate, entry.noise) for entry in history]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about log(0) at rate 1, and about the range of orders
        reach = prv.compute_safe_domain_size(losses, counts, eps_error=epsilon_error, delta_error=delta_error)
        if not 2 * reach / mesh <= _LARGEST_GRID:
            return None
        try:
            grid = prv.Domain.create_aligned(-reach, reach, mesh)
            truncated = [prv.TruncatedPrivacyRandomVariable(loss, grid.t_min, grid.t_max) for loss in losses]
            total = prv.compose_heterogeneous([prv.discretize(loss, grid) for loss in truncated], counts)
        except RuntimeError:
            return None
        epsilon = _epsilon_on_grid(total.domain.ts, total.pmf, delta - delta_error)
    return max(0.0, epsilon + epsilon_error) if math.isfinite(epsilon) else None


def _epsilon_on_grid(losses: np.ndarray, chances: np.ndarray, delta: float) -> float:
    """Solve delta = the mean of max(0, 1 - exp(epsilon - loss)), for rising `losses`. NaN if that fails."""
    above = np.cumsum(chances[::-1])[::-1]
    discounted = np.cumsum((chances * np.exp(-losses))[::-1])[::-1]
    first = np.searchsorted(np.exp(losses) * discounted - above, -delta)
    return float(np.log((above[first] - delta) / discounted[first])) if 0 < first < len(losses) else math.nan


def _tangent_epsilon(sampled: Sequence[Gaussian], mu: float, delta: float) -> float:
    """A bound with no grid, which is tight when the unsampled part `mu` is most of the loss.

    With S the sampled releases' loss and D the unsampled part's profile, delta is the mean of D(epsilon - S).
    log D is concave, so it lies under its tangent at any x, of slope -t. Hence
    delta <= D(x) * exp(-t * (epsilon - x)) * mean(exp(t * S)). Every x gives a bound; the least is kept.
    """
    bounds = []
    for x in mu**2 / 2 + mu * np.linspace(-20, 10, 301):
        profile, fall = _gaussian_profile(x, mu)
        if (slope := fall / profile) > 1e-6:
            moment = sum(entry.steps * _log_moment(entry, slope) for entry in sampled)
            bounds.append(x + (math.log(profile / delta) + moment) / slope)
    return max(0.0, float(min(bounds)))


def _log_moment(entry: Gaussian, power: float) -> float:
    """At least log mean(exp(power * loss)) for one step. That is convex, so chords between whole powers bound it."""
    whole, part = divmod(power, 1)
    return (1 - part) * _whole_log_moment(entry, int(whole)) + part * _whole_log_moment(entry, int(whole) + 1)


def _whole_log_moment(entry: Gaussian, power: int) -> float:
    """Mironov, Talwar & Zhang 2019, section 3.3, for adding and for removing. The terms' excess over 1 is summed."""
    if power == 0:
        return 0.0
    order = power + 1
    hits = np.arange(2, order + 1)
    log_ways = gammaln(order + 1) - gammaln(hits + 1) - gammaln(order - hits + 1)
    log_chances = log_ways + hits * math.log(entry.sample_rate) + (order - hits) * math.log1p(-entry.sample_rate)
    exponents = hits * (hits - 1) / (2 * entry.noise**2)
    return float(np.logaddexp(0, logsumexp(log_chances + exponents + np.log(-np.expm1(-exponents)))))
