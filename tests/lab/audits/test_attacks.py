"""Each attack works where its defence is off, and fails against the product, or against DP."""

import numpy as np
import pytest
from consortia import abide
from helpers import needs_real_data, small_sites

from fedcbt_secure import Settings, Sites, synthetic_hospitals
from fedcbt_secure.analyses import size
from fedcbt_secure.lab.audits import Target, inversion, matching, schedules, watching
from fedcbt_secure.lab.audits.catalogue import ATTACKS
from fedcbt_secure.lab.audits.copied_key import disguises
from fedcbt_secure.lab.audits.lies import steered
from fedcbt_secure.lab.audits.rebuilding import smallest
from fedcbt_secure.learning.network import Network
from fedcbt_secure.secagg import Party
from fedcbt_secure.secagg.masks import agree
from fedcbt_secure.secagg.party import new_exchange_key

THICKNESS = Sites.of(synthetic_hospitals(3, 44, regions=28, views=1, seed=3))


def recovered(name, off=None, sites=THICKNESS, **settings):
    return ATTACKS[name]().run(Target(sites, Settings(**settings), off=off)).recovered


def test_updates_are_recovered_except_from_cohorts(monkeypatch):
    monkeypatch.setattr(schedules, "_ROUNDS", 70)
    monkeypatch.setattr(schedules, "_DRIFT_COMPONENTS", 6)
    sites = small_sites(6, subjects=8, regions=8, views=1, site_effect=1)
    assert min(recovered(name, sites=sites) for name in ("no-masks", "paper")) >= 0.99
    assert min(recovered(name, sites=sites) for name in ("random-subsets", "single-dropouts")) >= 0.85
    score = ATTACKS["cohorts"]().run(Target(sites, Settings()))
    assert score.recovered == pytest.approx(score.control, abs=0.1) and score.recovered < 0.6


def test_a_copied_key_is_stopped_by_the_pairs_secret_and_not_by_the_refusal(monkeypatch):
    own, key = new_exchange_key(), new_exchange_key().public_key().public_bytes_raw()
    assert len(set(disguises(key))) == 3 and {agree(own, each) for each in disguises(key)} == {agree(own, key)}
    assert recovered("copied-key", "pair-labels") >= 0.99
    monkeypatch.setattr(watching._UnlabelledParty, "_refuse_copies", Party._refuse_copies)
    assert recovered("copied-key", "pair-labels") >= 0.99
    monkeypatch.setattr(Party, "_refuse_copies", lambda *_: None)
    assert recovered("copied-key") <= 0.2


def test_checked_sums_stop_a_lone_coordinator():
    assert recovered("rebuild-subjects", "checked-sums") >= 0.9
    assert recovered("rebuild-subjects") == 0


@pytest.mark.parametrize("name", ["steering-direct", "lone-subject", "subtraction"])
def test_what_rebuilds_subjects_without_dp_rebuilds_nobody_at_epsilon_8_or_50(name):
    assert recovered(name) >= 0.9
    assert recovered(name, epsilon=8) == recovered(name, epsilon=50) == 0


def test_without_dp_one_hospital_steers_the_template_onto_a_candidate_and_sees_whether_it_is_in():
    """With DP that candidate's row is clipped, so epsilon bounds this, though 50 hardly does."""
    target = Target(THICKNESS, Settings())
    victims, closeness = target.victims(), []
    for candidate in (victims.members[0], victims.outsiders[0]):
        local = target.study(victims.sites, method="direct", view_means=False)
        aim = candidate.edges(divisors=local.run_unmasked().results["scaling"].divisors)[0, 0]
        closeness.append(max(each.closeness for each in steered(local, local.study.names[-1], aim)))
    assert closeness[0] > 20 * closeness[1]


def test_the_templates_steps_rebuild_nobody_unless_the_study_is_too_small():
    assert recovered("template-at-boundary") == 0
    assert recovered("template-below-boundary") >= 0.3


@needs_real_data
def test_without_the_templates_earlier_steps_the_guard_would_allow_a_study_that_gives_subjects(monkeypatch):
    monkeypatch.setattr(size, "_EARLIER_STEPS", 0)
    assert recovered("template-at-boundary", sites=Sites.of(abide())) > 0.1


def test_the_smallest_study_is_allowed_and_one_subject_fewer_at_each_hospital_is_not():
    target, asked = Target(THICKNESS, Settings()), {"method": "dgn", "view_means": False, "rounds": 1}
    members = smallest(target, **asked).members
    for fewer in (0, 1):
        sites = Sites.of([part.take(slice(fewer, None)) for part in members])
        assert target.study(sites, **asked).run_unmasked().results["size"] == (not fewer)


def test_published_results_rebuild_nobody_unless_the_study_is_too_small(monkeypatch):
    assert recovered("results-at-boundary") == 0
    monkeypatch.setattr("fedcbt_secure.lab.audits.rebuilding.smallest", lambda target, *_, **__: target.victims(4))
    assert recovered("results-at-boundary") > 0


@pytest.mark.slow
def test_the_rounds_of_the_smallest_study_rebuild_nobody():
    sites = small_sites(subjects=30, regions=20, views=1)
    assert recovered("gradient-matching", sites=sites) == 0
    assert recovered("gradient-matching", "masks", sites=sites) > 0


def test_matching_rebuilds_a_subject_who_is_alone_in_the_rounds():
    victims, network = Target(THICKNESS, Settings()).victims(), Network(28, 1, (16, 16, 16), 16)
    usual, subject = victims.usual(0.4), victims.members[0].edges(divisors=np.array([0.4]))[:1, 0]
    weights = [network.initial_weights(seed) for seed in range(6)]
    rounds = [matching.Round(each, matching._gradients(network, each, subject)[0][0], [True]) for each in weights]
    misfit = matching.RoundsMisfit(network, rounds, inversion.people_like(usual, 100).edges()[:, 0])
    assert victims.judge(inversion.solve([misfit], usual, 1, 0.1), slice(1))[0] == 1
