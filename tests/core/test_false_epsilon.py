"""The ways to a false epsilon, by their numbers in protocols/privacy.md. test_sensitivity.py has the first two."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from helpers import Puppeteer, refused, small_sites, small_study

from fedcbt_secure import Settings, Sites, simulate
from fedcbt_secure.core import randomness
from fedcbt_secure.core.accounting import Gaussian, epsilon_of
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.plan import CHARGED
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.errors import DataError, ProtocolError, SettingsError, StorageError
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes import hospital_process
from fedcbt_secure.nodes.observer import Observer
from fedcbt_secure.results.consent import privacy_account
from fedcbt_secure.secagg.party import Party
from fedcbt_secure.transport import messages

FIRST, FIRST_SUM, STEP = "hospital-1", "scaling/magnitude/0", "template/step-1/0"


def private_study(hospitals=3, **more):
    return small_study(hospitals, **{"epsilon": 2, "method": "dgn", "rounds": 3} | more)


def test_3_every_message_of_a_dp_study_is_accounted_or_holds_no_data():
    local = private_study()
    local.run()
    kinds = {kind.__name__: set(kind.__struct_fields__) - {"study"} for kind in messages.FromHospital.__args__}
    assert kinds == {
        "Hello": {"offer", "position"},
        "Check": set(),
        "Receipt": {"signature"},
        "Refusal": {"code", "reason"},
        "Answer": {"number", "stage", "body"},
    }
    slots = {
        f"{analysis}/{name}/{step}": release.kind
        for (analysis, name), release in local.study.releases.items()
        for step in range(release.steps)
    }
    account, ledger = privacy_account(local.study), local.hospitals[FIRST].ledger
    sent = [entry["purpose"] for entry in ledger.verified_log() if entry["purpose"] not in ("hello", "keys", "follow")]
    assert sorted(sent) == sorted(slot for slot, kind in slots.items() if kind != "own sum")
    charged = sum(kind in CHARGED for kind in slots.values())
    assert ledger.studies()[0].charged == charged == sum(each.steps for each in account.releases)
    history = [Gaussian(each.noise_multiplier, each.sample_rate, each.steps) for each in account.releases]
    assert 0.98 * 2 <= epsilon_of(history, 1e-5) == account.epsilon <= 2 < account.epsilon_if_all_peers_collude
    assert sum(each.share for each in account.releases) == pytest.approx(1)


@pytest.mark.parametrize("epsilon", [None, 2])
def test_3_the_fingerprint_covers_every_release_and_its_share_but_no_wording(epsilon):
    study = private_study(epsilon=epsilon).study
    first, *others = study.plan

    def with_release(**changes):
        releases = (msgspec.structs.replace(first.releases[0], **changes), *first.releases[1:])
        return msgspec.structs.replace(study, plan=(msgspec.structs.replace(first, releases=releases), *others)).digest

    changes = {"steps": 9, "weight": 0.5, "values": 10**6, "kind": "own sum", "sample_rate": 0.5, "is_round": True}
    assert study.digest not in {with_release(**{name: value}) for name, value in changes.items()}
    assert study.digest == with_release(what="other words", seconds=1.0)
    assert study.digest == msgspec.structs.replace(study, address="elsewhere:1").digest


def test_4_nothing_that_is_not_linear_in_the_noise_is_allowed():
    with pytest.raises(SettingsError, match="one noised gradient"):
        Settings(epsilon=1, epochs=2)


@pytest.mark.parametrize(
    ("hospitals", "colluders", "cohort", "honest"), [(3, 1, 3, 2), (3, 2, 3, 1), (6, 0, 6, 6), (7, 1, 3, 2)]
)
def test_4_5_the_noise_in_an_opened_sum_is_as_stated(hospitals, colluders, cohort, honest):
    names = [f"hospital-{number + 1}" for number in range(hospitals)]
    cohorts = [names[:cohort], names[cohort:]] if cohort < hospitals else None
    sites, chosen = small_sites(hospitals, regions=128), Settings(epsilon=2, method="direct", colluders=colluders)
    asker = Puppeteer(LocalStudy(sites, chosen, cohorts=cohorts)).until(STEP)
    noise = asker.ask() - sum(each.gate.sum_of_rows(each.course.step) for each in asker.hospitals.values())
    stated = asker.study.budget.noise("template", "step-1") * (hospitals / honest) ** 0.5
    assert noise.std() == pytest.approx(stated, rel=0.04) and abs(noise.mean()) < 0.06 * stated
    assert asker.study.noise_in("template", "step-1", hospitals) == pytest.approx(stated)


def test_5_double_mask_shares_the_noise_among_its_threshold():
    study = private_study(7, protocol="double-mask").study
    assert (study.threshold, study.honest_in_a_sum) == (5, 4)
    with pytest.raises(SettingsError, match="colluders"):
        private_study(colluders=3)
    with pytest.raises(SettingsError, match="needs DP"):
        Settings(protocol="double-mask")


def test_5_an_own_sum_has_the_full_noise_and_is_the_same_after_a_restart(monkeypatch):
    deviations, with_noise = [], randomness.with_noise

    def watched(values, deviation):
        deviations.extend([deviation] * (len(values) == 1))
        return with_noise(values, deviation)

    asker = Puppeteer(private_study(method="direct", rounds=None)).until("scaling")
    full = asker.study.budget.noise("scaling", "units")
    monkeypatch.setattr(randomness, "with_noise", watched)
    asker.until("scaling/mean/1")
    assert asker.study.honest_in_a_sum == 2 and deviations == [full] * 3
    before = asker.hospitals[FIRST].gate.own.sums["scaling/units/0"]
    asker.restart(FIRST)
    asker.ask()
    assert asker.hospitals[FIRST].gate.own.sums["scaling/units/0"] == before and len(deviations) == 3


def test_6_no_seed_reaches_the_noise_or_the_sample():
    def seeded(work):
        torch.manual_seed(0)
        np.random.seed(0)
        return work()

    assert not np.allclose(*(seeded(lambda: simulate(small_sites(), epsilon=2, seed=1).template) for _ in range(2)))
    asker = Puppeteer(LocalStudy(small_sites(subjects=60), Settings(epsilon=2, method="dgn", rounds=1)))
    asker.until("training/round/0").tell(FIRST)
    hospital = asker.hospitals[FIRST]
    assert not np.allclose(*(seeded(lambda: hospital.gate.sum_of_rows(hospital.course.step)) for _ in range(2)))


@pytest.mark.parametrize("seconds_on_keys", [0, 1.9, 7])
def test_7_work_on_subjects_is_padded_and_nothing_else_uses_up_the_interval(monkeypatch, seconds_on_keys):
    asker, clock = Puppeteer(private_study(reply_interval=2)).until(FIRST_SUM), SimpleNamespace(now=0.0)
    hospital = asker.hospitals[FIRST]

    def wait(seconds):
        clock.now += seconds

    def taking(seconds, work):
        return lambda *arguments: (wait(seconds), work(*arguments))[1]

    monkeypatch.setattr(hospital_process, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=wait))
    monkeypatch.setattr(Party, "accept", taking(seconds_on_keys, Party.accept))
    hospital.gate.padding = lambda interval: hospital_process.padded(interval, Observer())
    hospital.gate.sum_of_rows = taking(0.7, hospital.gate.sum_of_rows)
    assert asker.send(FIRST, asker.request(FIRST)) and clock.now == pytest.approx(seconds_on_keys + 2)


def test_8_asking_again_and_again_gets_one_draw_of_noise_and_then_refusals():
    asker = Puppeteer(private_study()).until("training/round/0")
    np.testing.assert_array_equal(asker.ask(), asker.ask())
    hospital = asker.hospitals[FIRST]
    first = hospital.course.step
    asker.until("training/round/2").ask()
    for step, code in ((0, "budget-spent"), (3, "unplanned")):
        # The transcript forbids these already, so they are put to the gate's own guards.
        with refused(code):
            hospital.gate.answer(replace(first, step=step))
        with refused("wrong-step"):
            asker.send(FIRST, msgspec.structs.replace(asker.request(FIRST), label=f"training/round/{step}"))


def test_8_a_hospital_that_dies_between_ledger_and_send_has_counted(tmp_path, monkeypatch):
    asker = Puppeteer(private_study()).until("describe/people/0")
    asker.restart(FIRST, Ledger(tmp_path / "ledger"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("fedcbt_secure.core.verifier.Verifier.tagged", lambda *_: exit())
        asker.send(FIRST, asker.request(FIRST))
    ledger = Ledger(tmp_path / "ledger")
    assert [(each.epsilon, each.charged) for each in ledger.studies()] == [(2, 1)]
    drawn = ledger.earlier_answer(asker.study.digest, asker.asked.label)
    asker.restart(FIRST, ledger)
    asker.ask()
    assert ledger.studies()[0].charged == 1 and ledger.earlier_answer(asker.study.digest, asker.asked.label) == drawn


def test_8_nothing_is_sent_if_the_ledger_cannot_be_written(tmp_path):
    asker, ledger = Puppeteer(LocalStudy(small_sites(regions=60), Settings(epsilon=2))), Ledger(tmp_path / "ledger")
    asker.restart(FIRST, ledger)
    asker.until(STEP)
    ledger._run("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="disk is full"):
        asker.send(FIRST, asker.request(FIRST))


def test_8_double_mask_never_opens_the_same_answers_twice():
    asker = Puppeteer(private_study(5, protocol="double-mask")).until("training/round/0")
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
        return LocalStudy(sites, Settings(epsilon=1, method="direct")).study.budget.noise("template", "step-1")

    alone = noise(PopulationKey("a", "lh"))
    assert noise(PopulationKey("a", "lh"), PopulationKey("b", "lh")) == pytest.approx(alone)
    assert noise(PopulationKey("a", "lh"), PopulationKey("a", "rh")) == pytest.approx(alone * 2**0.5)
    assert noise("named", "but with the same subjects") == pytest.approx(alone * 2**0.5)


@pytest.mark.parametrize(("rounds", "epsilon", "sample_rate"), [(1, 1, 0.05), (2, 30, 0.5)])
def test_few_steps_leave_no_budget_unspent(rounds, epsilon, sample_rate):
    study = private_study(rounds=rounds, epsilon=epsilon, sample_rate=sample_rate).study
    assert 0.95 * epsilon < study.budget.epsilon() <= epsilon
