"""What a DP study's template is worth, and whether the study says so truly."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from fedcbt_secure.phases.entries import Proposed, Summed
from held_out import excess_of, excess_percent, split
from helpers import Puppeteer, refused, small_sites
from networks import functional, tractography
from private_studies import in_format

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.core import randomness
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.audits.tradeoff import from_data_free_start
from fedcbt_secure.lab.audits.transcript import Transcript
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.average import Average
from fedcbt_secure.learning.denoise import denoise, is_within_noise
from fedcbt_secure.learning.embedding import Embedding
from fedcbt_secure.learning.median import geometric_median
from fedcbt_secure.learning.scaled import Scaled, study_divisors
from fedcbt_secure.learning.scores import correlation
from fedcbt_secure.report.forecast import expected_noise, forecast
from fedcbt_secure.results.records import result_of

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
        (learned,) = outcome.populations
        after, before = rms(learned.template - truth), rms(learned.direct.average.edges - truth)
        ratios.append([outcome.template_error(learned) / after, learned.direct.edge_noise / before])
        likeness = correlation(learned.template, truth)
        assert likeness < 0.92 if learned.is_noise else likeness > 0.65
    assert np.abs(np.log(np.median(ratios, axis=0))).max() < np.log(1.5)


@pytest.mark.parametrize("method", ["auto", "dgn"])
@pytest.mark.parametrize("regions", [12, 34])
def test_a_template_that_is_noise_says_so_first(method, regions):
    settings = Settings(epsilon=0.05, method=method, rounds=4 if method == "dgn" else None)
    for _ in range(3):
        result = simulate(synthetic_hospitals(3, 10, regions=regions, views=1), settings).only
        assert np.isfinite(result.template).all() and result.summary["privacy"]["is_noise"]
        assert "mostly DP noise" in result.summary["cautions"][0] and "mostly DP noise" in repr(result)


@pytest.mark.parametrize("method", ["dgn", "direct"])
def test_format_1_says_so_too(method):
    local = LocalStudy(
        small_sites(regions=30), Settings(epsilon=0.05, method=method, rounds=3 if method == "dgn" else None)
    )
    (learned,) = in_format(local, 1).run().populations
    assert np.isfinite(learned.template).all() and learned.error > 0.3 and learned.is_noise


@pytest.mark.parametrize("version", [1, 2])
def test_a_large_budget_gives_nearly_the_exact_template_and_divisors_and_no_caution(version):
    sites = small_sites(subjects=60)
    exact = simulate(sites, method="direct").only
    private = in_format(LocalStudy(sites, Settings(method="direct", epsilon=500)), version).run()
    np.testing.assert_allclose(private.scaling.divisors, exact.divisors, rtol=0.03)
    (learned,), expected = private.populations, to_edges(exact.template)
    assert rms(learned.template - expected) < 0.05 * rms(expected) and not learned.is_noise


def test_the_forecast_shares_a_total_among_the_groups_and_comes_true():
    groups = [synthetic_hospitals(3, 50, regions=30, views=3, group=group) for group in (0, 1)]
    keys = (PopulationKey("patients", "lh"), PopulationKey("controls", "lh"))
    local = LocalStudy(
        Sites.of([dict(zip(keys, pair, strict=True)) for pair in zip(*groups, strict=True)]), Settings(epsilon=2)
    )
    said, outcome = expected_noise(local.study, 300), local.run()
    before, after = (int(number) / 100 for number in re.findall(r"(\d+)%", said))
    assert "150 in each group" in said and "noise:" not in said and forecast(local.study, 5).is_noise
    for learned in outcome.populations:
        assert 1 / 1.4 < before / learned.direct.edge_noise < 1.4 and 1 / 1.5 < after / learned.error < 1.5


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
        ("start", lambda values: 5 * values),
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
        releases = LocalStudy(small_sites(), Settings(epsilon=1, method=method)).study.budget.releases
        return sum(each.share for each in releases if each.purpose in ("train", "template"))

    assert share("auto") == 0 and share("dgn") > 0.5


def test_dp_sgd_more_than_halves_its_starts_excess_and_learns_from_no_start_at_all():
    hospitals, test = split(pooled(synthetic_hospitals(3, 140, regions=31, views=6)), 100, 0)
    local = LocalStudy(Sites.of(hospitals), Settings(epsilon=1, method="dgn"))
    transcript = Transcript(local.study)
    outcome = local.run(tap=transcript)
    (learned,), start = outcome.populations, transcript.of("train")[0].question.template
    before, after = excess_of([start, learned.template], hospitals, test, outcome.scaling.divisors)
    assert after < min(before / 2, 1.5) and not learned.drawing.falls_short
    edges = test.edges(slice(3), outcome.scaling.divisors)
    drawn, _ = local.study.network(0).forward(learned.training.weights, edges)
    np.testing.assert_allclose(drawn, np.tile(learned.template, (3, 1)), atol=1e-3)

    (cold,) = from_data_free_start(Sites.of(hospitals), Settings(epsilon=4, method="dgn"))
    flat, trained = excess_of([np.ones_like(cold), cold], hospitals, test, study_divisors(hospitals))
    assert trained < 1 < 10 < flat


def test_a_subjects_gradient_is_the_networks_own():
    network = LocalStudy(small_sites(), Settings()).study.network(0)
    random = np.random.default_rng(0)
    embedding, pull = Embedding(random.normal(size=(8, 5)), 0.2), random.normal(size=28).astype(np.float32)
    _, backward = network.forward(embedding.weights(network), small_sites().parts()[0].edges(slice(1)))
    parts = network.split(backward(pull[None])[0])
    np.testing.assert_allclose(parts["start"][:, :5], embedding.gradient(pull), atol=1e-5)
    assert parts["offset"][0] == pytest.approx(pull.sum(), abs=1e-5)


def test_a_dgn_that_cannot_draw_the_networks_says_so():
    cautions = simulate(hospitals_and_truth("functional")[0], epsilon=8, method="dgn", rounds=3).summary["cautions"]
    assert "prefer direct.npy" in cautions[0]


def test_a_cohort_that_missed_steps_is_named_and_does_not_shorten_the_others():
    sites, names = small_sites(6, 60), [f"hospital-{number + 1}" for number in range(6)]
    asker = Puppeteer(LocalStudy(sites, Settings(epsilon=8), cohorts=[names[:3], names[3:]])).until("direct", 1)
    for step in range(1, 8):
        asker.until("direct", step).record(Summed((asker.open(names[:3]),)))
    result = result_of(asker.study, asker.until(None).course.outcome).only
    assert "hospital-4, hospital-5, hospital-6, who took part in only 1 of its 8" in result.summary["cautions"][0]
    assert asker.course.outcome.populations[0].direct.ruler.subjects.mean == pytest.approx(180, rel=0.15)
