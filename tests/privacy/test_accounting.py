import numpy as np
import pytest
from scipy import stats

from fedcbt_secure.privacy.accounting import Gaussian, epsilon_of
from fedcbt_secure.privacy.budget import calibrate
from fedcbt_secure.privacy.mechanism import GaussianSum
from fedcbt_secure.privacy.randomness import standard_normal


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
    budget = calibrate(epsilon=epsilon, delta=1e-6, training_steps=steps, sample_rate=rate, repeats=2)
    assert 0.97 * epsilon <= budget.epsilon() <= epsilon


def test_the_noise_is_gaussian():
    assert stats.kstest(standard_normal(100_000), "norm").pvalue > 1e-9


def test_rows_are_clipped_across_batches_and_an_empty_sample_is_noise():
    batches = [np.array([[30.0, 40], [0.1, 0]]), np.array([[np.nan, 1], [np.inf, 1], [0, -0.2]])]
    np.testing.assert_allclose(GaussianSum(2, noise_multiplier=0).release(batches), [0.7, 0.6], atol=1e-6)
    assert GaussianSum(20_000, noise_multiplier=3).release([]).std() == pytest.approx(3, rel=0.04)
