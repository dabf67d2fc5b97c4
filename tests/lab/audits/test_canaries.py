"""The lower bound on epsilon is valid, nearly tight, and catches a broken gate."""

import numpy as np
import pytest
from helpers import small_sites

from fedcbt_secure import Settings, audit
from fedcbt_secure.core import gate, mechanism, randomness
from fedcbt_secure.core.budget import gaussian_mu
from fedcbt_secure.lab.audits import canaries


@pytest.fixture(autouse=True)
def seeded_here(monkeypatch):
    """The real sampler on seeded bits, in this process, where a test can break the mechanism."""
    random = np.random.default_rng(0)
    monkeypatch.setattr(randomness, "_random_words", lambda count: random.integers(0, 2**64, count, np.uint64))
    monkeypatch.setenv("FEDCBT_THREADS", "1")


def bound(monkeypatch, count=None, **settings):
    monkeypatch.setattr(canaries, "CANARIES", count or canaries.CANARIES)
    (record,) = audit(small_sites(), Settings(epsilon=4, **settings), parts=["epsilon"]).results["epsilon"]
    assert record["confidence"] == 0.95
    return record["empirical_epsilon"]


def test_canaries_show_at_least_2_8_of_an_epsilon_of_4(monkeypatch):
    assert 2.8 <= bound(monkeypatch) <= 4


def test_noise_that_is_a_third_too_small_is_caught(monkeypatch):
    with_noise = randomness.with_noise
    monkeypatch.setattr(randomness, "with_noise", lambda values, size: with_noise(values, size * 2 / 3))
    assert bound(monkeypatch, 2**16) > 4


def test_rows_that_are_not_clipped_are_caught(monkeypatch):
    monkeypatch.setattr(gate, "clipped_sum", mechanism.plain_sum)
    assert bound(monkeypatch, 2**14) > 4


def test_rounds_that_take_everyone_and_not_a_sample_are_caught(monkeypatch):
    monkeypatch.setattr(randomness, "poisson_sample", lambda count, rate: np.arange(count))
    assert bound(monkeypatch, 2**17, method="dgn", rounds=2, sample_rate=0.3) > 4


@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_the_bound_holds_against_the_best_attack_on_a_true_gaussian(epsilon):
    random, mu, count = np.random.default_rng(1), gaussian_mu(epsilon, 1e-5), 4000
    guesses, bounds = canaries.guesses_for(count, mu), []
    for _ in range(60):
        towards_truth = random.normal(mu / 2, 1, count)
        correct = int((towards_truth[np.argsort(-np.abs(towards_truth))[:guesses]] > 0).sum())
        bounds.append(canaries.lower_bound(count, guesses, correct, 1e-5))
    assert np.mean(np.array(bounds) > epsilon) <= 0.05 and np.median(bounds) > 0
    assert canaries.lower_bound(count, guesses, guesses // 2, 1e-5) == 0
