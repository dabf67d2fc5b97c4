"""What a DP study's template is worth, and whether the study says so truly."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from held_out import excess_percent, split
from helpers import Puppeteer, refused, small_sites
from networks import functional, tractography

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.core import randomness
from fedcbt_secure.core.entries import Proposed
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.average import Average
from fedcbt_secure.learning.denoise import denoise, is_within_noise
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.scaled import Scaled, study_divisors
from fedcbt_secure.learning.scores import correlation
from fedcbt_secure.report.forecast import expected_noise, forecast
from fedcbt_secure.results.noise import is_noise, template_error

NETWORKS = {
    "cortical": lambda: pooled(synthetic_hospitals(3, 140, regions=24, views=3)),
    "sparse": lambda: tractography(420, 40, density=0.05, tail=3, variation=0.5),
    "dense": lambda: tractography(420, 80, density=0.3, tail=1.5, variation=0.3),
    "steady": lambda: tractography(420, 50, density=0.1, tail=2, variation=0.1, missed=0),
    "functional": lambda: functional(420, 40),
}


@pytest.fixture(autouse=True)
def repeatable_noise(monkeypatch):
    monkeypatch.setenv("FEDCBT_THREADS", "1")
    monkeypatch.setattr(randomness, "os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


@cache
def subjects_of(kind):
    return NETWORKS[kind]()


@cache
def hospitals_and_truth(kind):
    hospitals, _ = split(subjects_of(kind), 100, 0)
    return hospitals, geometric_median(Scaled(pooled(hospitals), study_divisors(hospitals)))


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("kind", NETWORKS)
def test_at_epsilon_4_every_kind_of_network_is_within_two_percent(kind):
    assert excess_percent(subjects_of(kind), 100, 0, epsilon=4) < 2


@pytest.mark.parametrize("kind", ["sparse", "steady"])
def test_the_strongest_edges_keep_their_weight_and_absent_ones_stay_absent(kind):
    hospitals, truth = hospitals_and_truth(kind)
    template, strongest = to_edges(simulate(hospitals, epsilon=4).template), np.argsort(truth)[-3:]
    np.testing.assert_allclose(template[strongest], truth[strongest], rtol=0.12)
    assert np.abs(template[truth < 1e-3]).mean() < 0.15


@pytest.mark.parametrize("kind", ["cortical", "functional"])
@pytest.mark.parametrize("epsilon", [0.1, 0.5, 2, 8])
def test_the_reported_noise_is_the_true_one(kind, epsilon):
    hospitals, truth = hospitals_and_truth(kind)
    ratios = []
    for _ in range(3):
        outcome = LocalStudy(Sites.of(hospitals), Settings(epsilon=epsilon)).run()
        (median,) = outcome.results["template"]
        after, before = rms(median.template - truth), rms(median.average.edges - truth)
        ratios.append(
            [template_error(median, outcome.results["scaling"]) / after, median.average.variance**0.5 / before]
        )
        likeness = correlation(median.template, truth)
        assert likeness < 0.92 if is_noise(median) else likeness > 0.65
    assert np.abs(np.log(np.median(ratios, axis=0))).max() < np.log(1.5)


@pytest.mark.parametrize("method", ["auto", "dgn"])
@pytest.mark.parametrize("regions", [12, 34])
@pytest.mark.slow
def test_a_template_that_is_noise_says_so_first(method, regions):
    settings = Settings(epsilon=0.05, method=method, rounds=4 if method == "dgn" else None)
    for _ in range(3):
        result = simulate(synthetic_hospitals(3, 10, regions=regions, views=1), settings).only
        assert np.isfinite(result.template).all() and result.summary["privacy"]["is_noise"]
        assert "mostly DP noise" in result.summary["cautions"][0] and "mostly DP noise" in repr(result)


def test_a_large_budget_gives_nearly_the_exact_template_and_divisors_and_no_caution():
    sites = small_sites(subjects=60)
    exact = simulate(sites, method="direct").only
    private = simulate(sites, method="direct", epsilon=500).only
    np.testing.assert_allclose(private.divisors, exact.divisors, rtol=0.03)
    assert rms(private.template - exact.template) < 0.05 * rms(exact.template) and not private.record.cautions


def test_the_forecast_shares_a_total_among_the_groups_and_comes_true():
    groups = [synthetic_hospitals(3, 50, regions=30, views=3, group=group) for group in (0, 1)]
    keys = (PopulationKey("patients", "lh"), PopulationKey("controls", "lh"))
    local = LocalStudy(
        Sites.of([dict(zip(keys, pair, strict=True)) for pair in zip(*groups, strict=True)]), Settings(epsilon=2)
    )
    said, outcome = expected_noise(local.study, 300), local.run()
    before, after = (int(number) / 100 for number in re.findall(r"(\d+)%", said))
    assert "150 in each group" in said and "noise:" not in said and forecast(local.study, 5).is_noise
    for median in outcome.results["template"]:
        assert 1 / 1.4 < before / median.average.variance**0.5 < 1.4 and 1 / 1.5 < after / median.error < 1.5


@pytest.mark.parametrize("kind", ["cortical", "dense", "functional"])
def test_denoising_removes_most_of_the_noise_and_spares_a_clean_template(kind):
    truth = hospitals_and_truth(kind)[1]
    noisy = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    average = Average.of(noisy, np.full(len(truth), 0.4))
    template, kept = denoise(average)
    assert rms(template - truth) < 0.66 * 0.4 and is_within_noise(template, average)
    assert kept**0.5 == pytest.approx(rms(template - truth), rel=0.25)
    np.testing.assert_allclose(denoise(Average.of(truth, np.full(len(truth), 1e-6)))[0], truth, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "lie"),
    [
        ("denoised", lambda values: values + 20 * np.eye(len(values))[3]),
        ("denoised", lambda values: np.append(values[-2::-1], values[-1])),
        ("denoised", lambda values: np.append(values[:-1], -1)),
    ],
)
def test_hospitals_refuse_a_proposal_that_the_sums_do_not_bear_out(name, lie):
    asker = Puppeteer(LocalStudy(small_sites(subjects=60), Settings(epsilon=50, method="dgn", rounds=2))).until(name)
    honest = asker.course.step.make()
    with refused("false-result"):
        asker.tell("hospital-1", Proposed(name, lie(honest).tobytes()))
    asker.tell("hospital-2", Proposed(name, honest.tobytes()))


def test_auto_spends_nothing_on_training_and_dgn_most_of_the_budget():
    def share(method):
        budget = LocalStudy(small_sites(), Settings(epsilon=1, method=method)).study.budget
        shares = zip(budget.allotments, budget.shares, strict=True)
        return sum(share for each, share in shares if each.analysis in ("training", "drawing"))

    assert share("auto") == 0 and share("dgn") > 0.5


def test_a_dgn_that_cannot_draw_the_networks_says_so():
    cautions = simulate(hospitals_and_truth("functional")[0], epsilon=8, method="dgn", rounds=3).summary["cautions"]
    assert "prefer direct.npy" in cautions[0]
