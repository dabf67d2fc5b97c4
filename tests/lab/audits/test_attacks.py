"""Each attack works with its defence off, and fails against the product."""

import numpy as np
import pytest
from fedcbt_secure.statistics.pull import Pull
from helpers import small_sites

from fedcbt_secure import Settings, Sites, Subjects, synthetic_hospitals
from fedcbt_secure.errors import StudyStopped
from fedcbt_secure.lab.audits import active, inversion, matching, passive, weakened
from fedcbt_secure.lab.audits.cheat import Cheat
from fedcbt_secure.lab.audits.copied_key import disguises
from fedcbt_secure.lab.audits.steering import ModelSteering
from fedcbt_secure.lab.audits.victims import Victims
from fedcbt_secure.learning import median, stand_ins
from fedcbt_secure.learning.network import Network
from fedcbt_secure.secagg import Party
from fedcbt_secure.secagg.masks import agree
from fedcbt_secure.secagg.party import new_exchange_key

SITES = small_sites(subjects=30, regions=20, views=2)
THICKNESS = Sites.of(synthetic_hospitals(3, 40, views=1, seed=3))


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(inversion, "_STEPS", (3000, 3000))


def test_every_disguise_of_a_key_gives_the_same_secret():
    own, key = new_exchange_key(), new_exchange_key().public_key().public_bytes_raw()
    assert len(set(disguises(key))) == 3 and {agree(own, each) for each in disguises(key)} == {agree(own, key)}


def test_a_copied_key_is_stopped_by_the_pairs_secret_and_not_by_the_refusal(monkeypatch):
    assert active.copied_key(SITES, 0, ["pair-labels"]).recovered >= 0.99
    monkeypatch.setattr(weakened._UnlabelledParty, "_refuse_copies", Party._refuse_copies)
    assert active.copied_key(SITES, 0, ["pair-labels"]).recovered >= 0.99
    assert active.copied_key(SITES, 0, []).recovered <= 0.1


def test_checked_sums_alone_stop_a_lone_coordinator():
    assert active.crafted_model(SITES, 0, ["checked-sums"]).recovered >= 0.99
    assert active.crafted_model(SITES, 0, []).recovered == 0
    assert active.rebuild_subjects(SITES, 0, ["stand-ins"]).recovered == 0
    steering = ModelSteering(Cheat(weakened.WeakenedStudy(SITES, Settings(method="dgn")), has_colluder=False))
    with pytest.raises(StudyStopped, match="false-sum"):
        steering.ask(np.zeros_like(steering.question.weights))


def functional_sites():
    random = np.random.default_rng(0)
    loadings = random.normal(size=(16, 4))
    series = loadings @ random.normal(size=(3, 24, 4, 60)) + random.normal(size=(3, 24, 16, 60))
    return Sites.of([Subjects.from_graphs([np.corrcoef(each)[..., None] for each in site]) for site in series])


@pytest.mark.parametrize("sites", [SITES, functional_sites()], ids=["regional measures", "functional"])
def test_without_defences_a_lone_coordinator_rebuilds_everyone(sites):
    row = active.rebuild_subjects(sites, 0, ["checked-sums", "stand-ins"])
    assert row.recovered == 1 and row.control < 0.95


@pytest.mark.parametrize("attack", [active.steered_training, active.steered_direct])
def test_stand_ins_stop_a_colluder_from_rebuilding_subjects(attack, brief):
    assert attack(THICKNESS, 0, ["stand-ins"]).recovered >= 0.9
    assert attack(THICKNESS, 0, []).recovered == 0


def test_a_colluder_still_isolates_a_hospital():
    assert active.steered_hospital(SITES, 0, []).recovered >= 0.99


def test_subjects_answer_no_more_templates_than_they_can_spare(monkeypatch):
    """However the steps are steered, and whatever the coordinator says about settling."""
    local = weakened.WeakenedStudy(small_sites(subjects=12, regions=8), Settings(method="direct"))
    held, answered, pull = local.hospitals["hospital-1"].held, set(), median.mean_pull

    def noting(template, data):
        if data.subjects is held.data[0] and held._stand_ins is not None:
            answered.add(template.tobytes())
        return pull(template, data)

    monkeypatch.setattr(median, "mean_pull", noting)
    cheat = Cheat(local, has_colluder=True)
    for question in cheat.questions(Pull):
        cheat.announce(
            np.append(np.full(28, 0.5 * (-1) ** question.step if question.step else 1e-5), 10 + question.step)
        )
    assert question.step == 39 and len(answered) == median.spare_pulls(held.data[0]) == 2


def test_what_steering_isolates_is_too_little_to_solve(monkeypatch):
    assert passive.solved_summaries(THICKNESS, 0, []).recovered == 0
    monkeypatch.setattr(stand_ins, "spare_pulls", lambda _: 2)
    monkeypatch.setattr(median, "spare_pulls", lambda _: 2)
    assert passive.solved_summaries(THICKNESS, 0, []).recovered >= 0.1


def test_a_template_far_below_the_size_rule_gives_its_subjects_away():
    row = passive.template_below_boundary(SITES, 0, [])
    assert row.recovered >= 0.25 and row.control < 0.3


def test_the_matchers_gradient_for_edges_is_that_of_the_loss():
    random, network = np.random.default_rng(0), Network(8, 2, (16, 16, 16), 16)
    weights, edges = network.initial_weights(0), random.uniform(0.5, 2, (4, 2, 28)).astype(np.float32)
    gradient = matching._gradient_for_edges(network, weights, edges)

    def loss(moved):
        return np.linalg.norm(network.forward(weights, moved)[0][:, None, None] - moved.astype(float), axis=3).sum()

    way = random.normal(size=edges.shape).astype(np.float32)
    assert (loss(edges + 1e-3 * way) - loss(edges - 1e-3 * way)) / 2e-3 == pytest.approx(
        (gradient * way).sum(), rel=0.01
    )


def test_a_subject_counts_as_rebuilt_and_the_mean_or_an_outsider_does_not():
    victims = Victims.among(THICKNESS)
    members, outsiders = victims.sites.parts()[0].edges()[:, 0], victims.outsiders[0].edges()[:, 0]
    assert victims.judge("", "", 7 * members[:3], 1).recovered == 0.3
    assert victims.judge("", "", [members.mean(axis=0), *outsiders], 1).recovered == 0
