import importlib
import itertools
import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pytest

from fedcbt_secure.core import accounting
from fedcbt_secure.core.accounting import Gaussian, epsilon_of
from fedcbt_secure.core.budget import Allotment, calibrate


def plan(training_steps, sample_rate):
    direct = (Allotment("scaling", "mean", 1, 0.06, 1), Allotment("template", "step", 2, 0.94, 1))
    training = (Allotment("training", "round", training_steps, 0.10, sample_rate or 1),)
    return direct + training if training_steps else direct


# Reference values from Google's PLD accountant, at delta 1e-5.
@pytest.mark.parametrize(
    ("noise", "rate", "steps", "epsilon"),
    [
        (2, 1, 100, 33.104),
        (6, 1, 100, 8.004),
        (37.3, 1, 100, 1.0),
        (307, 1, 100, 0.1),
        (1, 0.1, 500, 16.562),
        (8, 0.1, 500, 1.061),
    ],
)
def test_epsilons_match_an_independent_accountant(noise, rate, steps, epsilon):
    assert epsilon_of([Gaussian(noise, rate, steps)], 1e-5) == pytest.approx(epsilon, rel=0.02)


@pytest.mark.parametrize(("epsilon", "steps", "rate"), [(0.1, 0, 1), (1, 20, 0.5), (8, 200, 0.05), (50, 5, 1)])
def test_calibration_spends_nearly_all_of_the_budget_and_never_more(epsilon, steps, rate):
    budget = calibrate(plan(steps, rate), epsilon=epsilon, delta=1e-6)
    assert 0.97 * epsilon <= budget.epsilon() <= epsilon


# Epsilons as release 0.1.0 gave them, one for each method. Calibrated noise follows from these.
@pytest.mark.parametrize(
    ("history", "delta", "epsilon"),
    [
        ([(9, 1, 3)], 1e-05, 0.6956338472),
        ([(0.1, 1, 9)], 1e-10, 652.4258873965),
        ([(4, 1, 1), (20, 0.5, 20)], 1e-05, 1.0301844772),
        ([(20, 1, 1), (200, 0.5, 100)], 1e-10, 0.3157709803),
        ([(0.1, 1, 1), (0.8, 0.1, 200)], 1e-06, 105.382487861),
    ],
)
def test_epsilon_is_the_same_where_longdouble_is_a_double(history, delta, epsilon, monkeypatch):
    importlib.import_module("opacus")
    monkeypatch.setattr(np, "longdouble", np.float64)
    # At a small delta, the rounding of the Fourier transform shows.
    assert epsilon_of([Gaussian(*entry) for entry in history], delta) == pytest.approx(epsilon, rel=1e-5)


@pytest.mark.parametrize(
    ("epsilon", "delta", "rate"), list(itertools.product([0.05, 1000], [1e-10, 0.01], [0.01, 0.9]))
)
def test_the_longest_studies_calibrate_in_little_memory(epsilon, delta, rate):
    importlib.import_module("opacus")
    tracemalloc.start()
    try:
        budget = calibrate(plan(100_000, rate), epsilon=epsilon, delta=delta)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert 0.97 * epsilon <= budget.epsilon() <= epsilon


@pytest.mark.parametrize(("plain", "noise", "rate"), [(12, 160, 0.5), (4, 6, 0.1), (1, 1.2, 0.02), (0.25, 12, 0.99)])
@pytest.mark.parametrize("delta", [1e-8, 0.01])
def test_the_bound_with_no_grid_lies_just_above_the_true_epsilon(plain, noise, rate, delta, monkeypatch):
    from opacus.accountants import PRVAccountant

    history, error = [Gaussian(noise, rate, 50), Gaussian(plain, 1, 1)], 0.005 / plain
    monkeypatch.setattr(accounting, "_LARGEST_GRID", 0)
    oracle = PRVAccountant()
    oracle.history = history
    with warnings.catch_warnings(action="ignore"):
        estimate = oracle.get_epsilon(delta, eps_error=error, delta_error=delta / 1e4) - error
    assert estimate <= epsilon_of(history, delta) <= 1.03 * estimate


def test_rounding_on_the_grid_cannot_hide_part_of_a_small_delta(monkeypatch):
    """Over 400,000 steps Opacus's bound falls 0.3% below the truth, which is here that of one Gaussian."""
    monkeypatch.setattr(accounting, "_prv_epsilon", lambda history, delta, _: 0.997 * truth)
    truth = epsilon_of([Gaussian(500 / 0.3, 1, 400_000), Gaussian(0.85, 1, 1)], 1e-10)
    assert truth <= epsilon_of([Gaussian(500, 0.3, 400_000), Gaussian(0.85, 1, 1)], 1e-10) <= 1.005 * truth


def test_noise_that_drowns_everything_costs_no_epsilon():
    assert epsilon_of([Gaussian(500, 1, 1)], 0.01) == epsilon_of([], 0.01) == 0
    assert 0 <= epsilon_of([Gaussian(1e6, 0.5, 10)], 1e-5) < 0.01


def test_releases_without_a_sample_need_no_torch():
    program = """
import sys
from fedcbt_secure.core.budget import Allotment, calibrate
for epsilon in (0.05, 4, 1000):
    calibrate((Allotment("training", "round", 20, 1, 1),), epsilon=epsilon, delta=1e-5).epsilon(0.5)
assert not {"torch", "opacus"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
