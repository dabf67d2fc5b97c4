"""The noise is the real Gaussian, rounded: for given random bits, the outcome is what exact arithmetic gives."""

import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from fedcbt_secure.core import randomness
from fedcbt_secure.core.randomness import GRID, with_noise

# Each deviation, and the cell that protocols/privacy.md gives it.
CELLS = {0.0005: GRID, 0.01: 2.0**-17, 3.0: 2.0**-9, 1e6: 512.0}


@pytest.fixture(autouse=True)
def long_numbers():
    with mpmath.workprec(700):
        yield


def released(monkeypatch, value, deviation, quantile):
    """The mechanism's output when its random bits spell out this quantile, and the spread is zero."""
    words = [int(quantile * 2**52) << 12, *(int(quantile * 2 ** (52 + 64 * more)) % 2**64 for more in range(1, 9))]
    settled = randomness._settled

    def with_further_bits(*case):
        with monkeypatch.context() as inner:
            inner.setattr(randomness, "_random_words", lambda _: np.array([words.pop(1)], np.uint64))
            return settled(*case)

    first_and_spread = iter([words[0], round(CELLS[deviation] / GRID) // 2])
    with monkeypatch.context() as patch:
        patch.setattr(randomness, "_settled", with_further_bits)
        patch.setattr(randomness, "_random_words", lambda _: np.array([next(first_and_spread)], np.uint64))
        return with_noise(np.array([value]), deviation)[0]


@pytest.mark.parametrize("deviation", CELLS)
@pytest.mark.parametrize("draw", [-20, -8.5, -6, -4.9, 0.001, 1, 4.99, 7, 12])
def test_each_cell_gets_exactly_its_share_however_far_out(monkeypatch, deviation, draw):
    cell, value = CELLS[deviation], 123456.789
    below = round((value + draw * deviation) / cell)
    edge = mpmath.ncdf(((mpmath.mpf(below) + 0.5) * cell - value) / deviation)
    hair = min(edge, 1 - edge) * 2.0**-70
    assert released(monkeypatch, value, deviation, edge - hair) == below * cell
    assert released(monkeypatch, value, deviation, edge + hair) == (below + 1) * cell


def test_floating_point_is_far_surer_than_it_is_trusted_to_be():
    tail = np.geomspace(stats.norm.cdf(-randomness._SURE_RANGE), 0.5, 300)
    quantiles = (np.floor(np.concatenate([tail, 1 - tail]) * 2**52) + 0.5) / 2**52
    for quantile, draw in zip(quantiles.tolist(), ndtri(quantiles).tolist(), strict=True):
        error, undrawn = (gap / mpmath.npdf(draw) for gap in (abs(mpmath.ncdf(draw) - quantile), 2.0**-53))
        assert error < 2.0**-48 and undrawn < randomness._DOUBT / 2


@pytest.mark.parametrize("deviation", [0.01, 3.0, 1e6])
def test_a_release_is_gaussian_and_lies_evenly_on_the_grid(deviation):
    noised = with_noise(np.full(50_000, 0.003), deviation)
    assert stats.kstest(noised, "norm", (0.003, deviation)).pvalue > 1e-9
    steps = noised / GRID
    assert np.array_equal(steps, np.rint(steps))
    assert stats.chisquare(np.bincount(steps.astype(np.int64) % 16, minlength=16)).pvalue > 1e-9


def test_standard_noise_is_gaussian():
    assert stats.kstest(with_noise(np.zeros(100_000), 1.0), "norm").pvalue > 1e-9
