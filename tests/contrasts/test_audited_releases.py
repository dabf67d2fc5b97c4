"""The audit's attacks on contrasts and views' means."""

import pytest
from helpers import small_sites

from fedcbt_secure import Settings
from fedcbt_secure.core import mechanism
from fedcbt_secure.lab.audits.releases import epsilon_of_contrast, infer_from_releases
from fedcbt_secure.lab.runner import Runner


@pytest.fixture
def here(monkeypatch):
    """Runs in this process, where a test can weaken the product."""
    monkeypatch.setenv("FEDCBT_THREADS", "1")
    with Runner(None) as runner:
        yield runner


def test_membership_shows_in_exact_releases_and_is_bounded_with_dp(here):
    sites = small_sites(subjects=32, regions=30)
    exact = infer_from_releases(sites, Settings(), here, studies=4)
    assert [record["target"] for record in exact] == ["contrast", "view-means"]
    assert all(record["auc"] > 0.95 for record in exact)
    private = infer_from_releases(sites, Settings(epsilon=1), here, studies=4)
    assert len(private) == 2 and all(record["auc"] < 0.75 for record in private)


def test_canaries_in_a_contrast_pass_epsilon_only_if_its_noise_is_taken_away(here, monkeypatch):
    sites, settings = small_sites(regions=20), Settings(epsilon=1)
    assert epsilon_of_contrast(sites, settings, here, studies=4)["empirical_epsilon"] <= 1
    monkeypatch.setattr(mechanism, "with_noise", lambda total, deviation: total)
    assert epsilon_of_contrast(sites, settings, here, studies=4)["empirical_epsilon"] > 1.5
