"""Post-processing of a template released under DP. It reads no data, so it costs no privacy.

No one denoiser suits cortical, functional and tractography networks alike. So each is tried, and they are blended
to minimise Stein's unbiased estimate of the error, which needs only the noisy edges and their noise.
"""

import numpy as np

from .average import Average
from .shrinkage import Array, shrink_edges, shrink_spectrum

_PROBE = 0.2
_DIMENSIONS = 4
# In units of the noise: the most that a template may differ from the noisy edges, in mean square and on one edge.
_MOST_MISFIT, _FARTHEST_EDGE = 1.1, 6.0


def denoise(average: Average) -> tuple[Array, float]:
    """A template, and the mean square of the noise that it kept."""
    from .embedding import Embedding, posterior  # numba is slow to import, and hospitals only check the result

    noisy, noise, variance = average.edges, average.noise, average.variance

    def shrunk(edges: Array) -> Array:
        return np.stack([edges, shrink_edges(edges, noise), shrink_spectrum(edges, variance**0.5)])

    # How much noise a denoiser keeps is seen by adding a little more (Ramani, Blu & Unser 2008).
    probe = noise * np.random.default_rng(0).choice([-1.0, 1.0], len(noisy))
    candidates = shrunk(noisy)
    kept = np.maximum((shrunk(noisy + _PROBE * probe) - candidates) @ probe / (_PROBE * len(noisy)), 0)
    embedded, doubt = posterior(noisy, variance**0.5, Embedding.near(candidates[-1], _DIMENSIONS))
    candidates, kept = np.vstack([candidates, embedded]), np.append(kept, doubt)

    misfits = candidates - noisy
    shares = _least_risk(misfits @ misfits.T / (len(noisy) * variance), kept / variance)
    return _within_noise(shares @ candidates, average), min(float(shares @ kept), variance)


def is_within_noise(template: Array, average: Average) -> bool:
    """True of whatever `denoise` gives, on any machine. Its result itself depends on the last bits of its input."""
    return bool(np.abs((_within_noise(template, average) - template) / average.noise).max() < 1e-3)


def _within_noise(template: Array, average: Average) -> Array:
    misfit = np.clip((template - average.edges) / average.noise, -_FARTHEST_EDGE, _FARTHEST_EDGE)
    return average.edges + average.noise * misfit / max(1, np.mean(misfit**2) / _MOST_MISFIT) ** 0.5


def _least_risk(products: Array, kept: Array) -> Array:
    """The shares, none negative and adding up to 1, with the least misfit plus twice the noise kept."""
    from scipy.optimize import minimize

    best = minimize(
        lambda shares: (shares @ products @ shares + 2 * shares @ kept, 2 * (products @ shares + kept)),
        np.eye(len(kept))[0],
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(kept),
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        options={"ftol": 1e-9},
    )
    return best.x / best.x.sum()
