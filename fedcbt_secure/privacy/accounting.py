"""From noise to epsilon, through Opacus's accountants."""

import math
import warnings
from collections.abc import Iterable
from typing import NamedTuple

from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.accountants.analysis.gdp import eps_from_mu

_RDP_ORDERS = [1.02, 1.05, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 6, 8, 16, 32, 64]


class Gaussian(NamedTuple):
    """`steps` Gaussian releases of sensitivity 1, each over a Poisson sample."""

    noise: float
    sample_rate: float
    steps: int


def epsilon_of(history: Iterable[Gaussian], delta: float) -> float:
    """An upper bound on the epsilon of all these releases together, for adding or removing one subject."""
    history = list(history)
    sampled = [entry for entry in history if entry.sample_rate < 1]
    # Unsampled Gaussians compose exactly into one (Dong, Roth & Su 2022, corollary 3.3).
    mu = math.sqrt(sum(entry.steps / entry.noise**2 for entry in history if entry.sample_rate == 1))
    strength = math.sqrt(mu**2 + sum(_approximate_mu_squared(entry) for entry in sampled))
    if strength == 0:
        return 0.0
    if not sampled and 1e-3 < mu < 20:
        return eps_from_mu(mu=mu, delta=delta)
    # PRV's grid grows with epsilon. Where privacy is gone anyway, the looser RDP bound will do.
    accountant = PRVAccountant() if strength < 6 else RDPAccountant()
    accountant.history = [*sampled, Gaussian(1 / mu, 1.0, 1)] if mu else sampled
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # both warn about log(0) at rate 1, and about their range of orders
        if strength < 6:
            return float(accountant.get_epsilon(delta, eps_error=strength / 50))
        return float(accountant.get_epsilon(delta, alphas=_RDP_ORDERS))


def _approximate_mu_squared(entry: Gaussian) -> float:
    """The central-limit estimate of Bu et al. 2020. It only picks tolerances; no bound rests on it."""
    return entry.sample_rate**2 * entry.steps * math.expm1(min(entry.noise**-2, 100))
