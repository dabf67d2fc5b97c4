"""The nine ways to a false epsilon, in the order of protocols/privacy.md, for study files of both formats."""

from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
import torch
from fedcbt_secure.hospital.answers import answer
from fedcbt_secure.statistics import Holding
from fedcbt_secure.statistics.base import STATISTICS
from fedcbt_secure.statistics.private.scale import UnitsVote
from helpers import Puppeteer, refused, small_sites, small_study
from hypothesis import given, settings
from hypothesis import strategies as st
from private_studies import before_noise, in_format, rows_of

from fedcbt_secure import Settings, Sites, simulate
from fedcbt_secure.core.accounting import Gaussian, epsilon_of
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.mechanism import CLIP_NORM
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.errors import DataError, ProtocolError, SettingsError, StorageError
from fedcbt_secure.hospital import process
from fedcbt_secure.lab.audits.transcript import Transcript
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes.observer import Observer
from fedcbt_secure.results.consent import privacy_account
from fedcbt_secure.transport import messages

FIRST = "hospital-1"
SHARED_STEPS = [("magnitude", 0), ("scale", 0), ("scale", 1), ("direct", 0), ("direct", 1), ("train", 1)]
STEPS = [(version, *step) for version in (1, 2) for step in SHARED_STEPS]
STEPS += [(1, "template", 0), (2, "scale", 2), (2, "vote", 2)]
both_formats = pytest.mark.parametrize("version", [1, 2])


def private_study(version=2, hospitals=3, **more):
    return in_format(small_study(hospitals, **{"epsilon": 2, "method": "dgn", "rounds": 3} | more), version)


@cache
def questions(version):
    local = private_study(version, epsilon=20)
    transcript = Transcript(local.study)
    local.run(tap=transcript)
    asked = {(each.question.name, each.question.step): each.question for each in transcript.of()}
    if version == 2:
        asked["vote", 2] = UnitsVote(study=local.study, step=2, scaling=asked["scale", 2].scaling)
    return asked


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("version", "name", "step"), STEPS)
@settings(max_examples=20)
@given(
    st.lists(st.floats() | st.floats(0, 5000), min_size=16, max_size=16),
    st.integers(0, 11),
    st.sampled_from([0.0, 0.05, 10.0]),
)
def test_1_2_7_one_subject_moves_no_release_by_more_than_its_sensitivity(version, name, step, measures, row, error):
    subjects, question = small_sites().parts()[0], questions(version)[name, step]
    if name != "magnitude":
        question = replace(question, scaling=replace(question.scaling, error=error))
    values = subjects.values.copy()
    values[row] = np.reshape(measures, (2, 8))
    with_it = before_noise(question, replace(subjects, values=values))
    without = before_noise(question, subjects.take(np.delete(np.arange(12), row)))
    assert np.linalg.norm(with_it - without) <= CLIP_NORM


@pytest.mark.parametrize("as_matrices", [False, True])
@pytest.mark.parametrize(("version", "name", "step"), STEPS)
def test_1_2_a_row_is_the_same_to_the_last_bit_whoever_is_beside_it(version, name, step, as_matrices):
    (subjects,), question = small_sites(1, 37).parts(), questions(version)[name, step]
    if as_matrices:
        subjects = replace(subjects, values=subjects.edges(), morphological=False)
    together = np.concatenate(rows_of(question, subjects))
    for chosen in ([5], [36, 5, 0], range(1, 37)):
        np.testing.assert_array_equal(np.concatenate(rows_of(question, subjects.take(chosen))), together[chosen])


@pytest.mark.parametrize(("version", "name"), [(1, "direct"), (1, "train"), (1, "template"), (2, "direct")])
def test_1_2_also_on_an_atlas_so_fine_that_batches_are_summed_in_another_order(version, name):
    sites = small_sites(regions=148, views=2)
    study, edges = in_format(LocalStudy(sites, Settings(epsilon=2, method="dgn", rounds=3)), version).study, 10_878
    model = {"weights": study.network(0).initial_weights(0)}
    sized = {"direct": {"template": np.ones(edges)}, "train": model, "template": model | {"centre": np.ones(edges)}}
    question, subjects = replace(questions(version)[name, 0], study=study, **sized[name]), sites.parts()[0]
    alone = [row for place in range(12) for row in rows_of(question, subjects.take([place]))]
    np.testing.assert_array_equal(np.concatenate(alone), np.concatenate(rows_of(question, subjects)))


@both_formats
def test_3_every_message_of_a_dp_study_is_accounted_or_holds_no_data(version):
    local = private_study(version)
    transcript = Transcript(local.study)
    local.run(tap=transcript)
    kinds = {kind.__name__: set(kind.__struct_fields__) - {"study"} for kind in messages.FromHospital.__args__}
    assert kinds == {
        "Hello": {"offer", "position"},
        "Check": set(),
        "Receipt": set(),
        "Refusal": {"code", "reason"},
        "Answer": {"number", "stage", "body"},
    }
    account = privacy_account(local.study)
    planned = [(each.purpose, each.first_step + step) for each in account.releases for step in range(each.steps)]
    assert [(each.question.name, each.question.step) for each in transcript.of()] == planned
    ledger = local.hospitals[FIRST].ledger
    sent = [entry["purpose"] for entry in ledger.verified_log() if entry["purpose"] not in ("hello", "keys", "follow")]
    assert sent == [purpose for purpose, _ in planned] and ledger.studies()[0].charged == len(planned)
    history = [Gaussian(each.noise_multiplier, each.sample_rate, each.steps) for each in account.releases]
    assert 0.98 * 2 <= epsilon_of(history, 1e-5) == account.epsilon <= 2 < account.epsilon_if_all_peers_collude
    assert sum(each.share for each in account.releases) == pytest.approx(1)


@both_formats
def test_3_losses_scores_and_exact_counts_are_never_released(version):
    asker = Puppeteer(private_study(version))
    exact_only = {kind.name for kind in STATISTICS} - {kind.name for kind in asker.study.statistics}
    assert exact_only >= {"validate", "score", "headcount", "sides"}
    for name in exact_only:
        with refused("bad-question"):
            asker.send(FIRST, msgspec.structs.replace(asker.request(FIRST), question=f"0/{name}/0"))


@pytest.mark.parametrize("more", [{"epochs": 2}, {"recipe": "paper"}])
def test_4_nothing_that_is_not_linear_in_the_noise_is_allowed(more):
    with pytest.raises(SettingsError, match="one noised gradient"):
        Settings(epsilon=1, **more)


@both_formats
@pytest.mark.parametrize(
    ("hospitals", "colluders", "cohort", "honest"), [(3, 1, 3, 2), (3, 2, 3, 1), (6, 0, 6, 6), (7, 1, 3, 2)]
)
def test_4_5_the_noise_in_an_opened_sum_is_as_stated(version, hospitals, colluders, cohort, honest):
    names = [f"hospital-{number + 1}" for number in range(hospitals)]
    cohorts = [names[:cohort], names[cohort:]] if cohort < hospitals else None
    sites, chosen = small_sites(hospitals, regions=128), Settings(epsilon=2, method="direct", colluders=colluders)
    asker = Puppeteer(in_format(LocalStudy(sites, chosen, cohorts=cohorts), version)).until("direct")
    noise = asker.ask() - sum(before_noise(asker.question, *each.data) for each in asker.hospitals.values())
    stated = asker.study.budget.noise("direct", 0) * (hospitals / honest) ** 0.5
    assert noise.std() == pytest.approx(stated, rel=0.04) and abs(noise.mean()) < 0.06 * stated
    assert asker.study.noise_in_sum("direct", 0, hospitals) == pytest.approx(stated)


def test_5_double_mask_shares_the_noise_among_its_threshold():
    study = private_study(2, 7, protocol="double-mask").study
    assert (study.threshold, study.honest_in_a_sum) == (5, 4)
    with pytest.raises(SettingsError, match="colluders"):
        private_study(colluders=3)
    with pytest.raises(SettingsError, match="needs DP"):
        Settings(protocol="double-mask")


def test_5_a_vote_rests_on_the_hospitals_own_full_noise(monkeypatch):
    vote, counts = questions(2)["vote", 2], []
    held = Holding(vote.study, FIRST, small_sites().parts()[:1])
    monkeypatch.setattr(UnitsVote, "vote", lambda _, name, count: (counts.append(count), (np.zeros(5), 0))[1])
    monkeypatch.setattr(Ledger, "charge", lambda *_: None)
    ledger = Ledger(None)
    for _ in range(600):
        answer(vote, held, ledger)
    assert vote.study.honest_in_a_sum == 2 and np.std(counts) == pytest.approx(vote.release.noise, rel=0.14)


def test_5_a_vote_over_both_hemispheres_costs_what_their_two_releases_would():
    parts = small_sites().parts()
    sites = Sites.of([{PopulationKey("", side): part for side in ("lh", "rh")} for part in parts])
    study = LocalStudy(sites, Settings(epsilon=1)).study
    vote = replace(questions(2)["vote", 2], study=study)
    moved = before_noise(vote, parts[0], parts[0]) - before_noise(vote, *[parts[0].take(slice(1, None))] * 2)
    assert moved[0] ** 2 == pytest.approx(study.budget.repeats) == 2


@both_formats
def test_6_no_seed_reaches_the_noise_or_the_sample(version):
    def seeded(work):
        torch.manual_seed(0)
        np.random.seed(0)
        return work()

    def template():
        return private_study(version, method="direct", rounds=None, seed=1).run().populations[0].template

    assert not np.allclose(seeded(template), seeded(template))
    question = questions(version)["train", 0]
    held = Holding(question.study, FIRST, small_sites(1, 200).parts())
    samples = [seeded(lambda: np.concatenate(list(question.rows(held)))) for _ in range(2)]
    assert all(55 < len(sample) < 145 for sample in samples) and samples[0].tobytes() != samples[1].tobytes()


@pytest.mark.parametrize("is_refused", [False, True])
def test_7_replies_and_refusals_are_padded_to_the_studys_interval(monkeypatch, is_refused):
    asker, clock, slept = Puppeteer(private_study(reply_interval=2)), iter([10.0, 12.7, 12.7]), []
    monkeypatch.setattr(process, "time", type("Clock", (), {"monotonic": lambda: next(clock), "sleep": slept.append}))
    hospital, frame = asker.hospitals[FIRST], messages.encode(asker.request(FIRST))
    if is_refused:
        hospital.ledger.charge(asker.study.digest, asker.question.label, b"")
        hospital.ledger.forget_answers(asker.study.digest)
        with refused("budget-spent"):
            process.padded_reply(hospital, frame, Observer())
    else:
        assert process.padded_reply(hospital, frame, Observer())
    assert slept == [pytest.approx(1.3)]


@both_formats
def test_8_asking_again_and_again_gets_one_draw_of_noise_and_then_refusals(version):
    asker = Puppeteer(private_study(version)).until("train")
    first = asker.question
    np.testing.assert_array_equal(asker.ask(), asker.ask())
    asker.until("train", 2).ask()
    hospital = asker.hospitals[FIRST]
    for step in (0, 3):
        # The transcript forbids these already, so they are put to the ledger's own guard.
        with refused("budget-spent"):
            answer(replace(first, step=step), hospital.held, hospital.ledger)
        with refused("wrong-step"):
            asker.send(FIRST, msgspec.structs.replace(asker.request(FIRST), question=f"0/train/{step}"))


def test_8_a_vote_and_the_step_that_it_replaces_are_one_slot():
    assert questions(2)["vote", 2].label == questions(2)["scale", 2].label


@both_formats
def test_8_a_hospital_that_dies_between_ledger_and_send_has_counted(version, tmp_path, monkeypatch):
    asker = Puppeteer(private_study(version))
    asker.restart(FIRST, Ledger(tmp_path / "ledger"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("fedcbt_secure.secagg.pairwise.masked_bytes", lambda *_: exit())
        asker.send(FIRST, asker.request(FIRST))
    ledger = Ledger(tmp_path / "ledger")
    assert [(each.epsilon, each.charged) for each in ledger.studies()] == [(2, 1)]
    drawn = ledger.earlier_answer(asker.study.digest, asker.question.label)
    asker.restart(FIRST, ledger)
    asker.ask()
    assert ledger.studies()[0].charged == 1 and ledger.earlier_answer(asker.study.digest, asker.question.label) == drawn


def test_8_nothing_is_sent_if_the_ledger_cannot_be_written(tmp_path):
    asker, ledger = Puppeteer(LocalStudy(small_sites(regions=60), Settings(epsilon=2))), Ledger(tmp_path / "ledger")
    asker.restart(FIRST, ledger)
    asker.until("direct")
    ledger._run("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="disk is full"):
        asker.send(FIRST, asker.request(FIRST))


@both_formats
def test_8_double_mask_never_opens_the_same_answers_twice(version):
    asker = Puppeteer(private_study(version, 5, protocol="double-mask"))
    asker.ask()
    with pytest.raises(ProtocolError, match="budget-spent"):
        asker.ask(asker.names[:4])


def test_9_one_person_at_two_hospitals_is_refused():
    parts = small_sites().parts()
    with pytest.raises(DataError, match="one hospital only"):
        simulate([parts[0], parts[0], parts[1]], epsilon=1)


def test_hemispheres_compose_and_groups_do_not():
    def noise(*keys):
        parts = [small_sites(group=int(getattr(key, "group", "") == "b")).parts() for key in keys]
        sites = Sites.of([dict(zip(keys, own, strict=True)) for own in zip(*parts, strict=True)])
        return LocalStudy(sites, Settings(epsilon=1, method="direct")).study.budget.noise("direct", 0)

    alone = noise(PopulationKey("a", "lh"))
    assert noise(PopulationKey("a", "lh"), PopulationKey("b", "lh")) == pytest.approx(alone)
    assert noise(PopulationKey("a", "lh"), PopulationKey("a", "rh")) == pytest.approx(alone * 2**0.5)
    assert noise("named", "but not known to be disjoint") == pytest.approx(alone * 2**0.5)


@pytest.mark.parametrize(("rounds", "epsilon", "sample_rate"), [(1, 1, 0.05), (2, 30, 0.5)])
def test_few_steps_leave_no_budget_unspent(rounds, epsilon, sample_rate):
    study = private_study(rounds=rounds, epsilon=epsilon, sample_rate=sample_rate).study
    assert 0.95 * epsilon < study.budget.epsilon() <= epsilon
