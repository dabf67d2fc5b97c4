"""The coordinator, among hospitals that vanish, stall, restart or talk nonsense."""

import contextlib
import shutil

import numpy as np
import pytest
from helpers import small_study
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from unreliable import FIRST, Faulty, Notes, answering, run

from fedcbt_secure.analyses.plan import analyses_of
from fedcbt_secure.core.course import Course
from fedcbt_secure.core.gate import Gate
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.errors import ProtocolError, SettingsError, StorageError, StudyStopped
from fedcbt_secure.lab.local_study import LocalLink
from fedcbt_secure.nodes import hospital
from fedcbt_secure.nodes.coordinator.attendance import Patience
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.coordinator.driver import Coordinator
from fedcbt_secure.results.records import result_of
from fedcbt_secure.secagg import Offer, dealing
from fedcbt_secure.secagg.party import offer_statement
from fedcbt_secure.transport import messages

SECOND_COHORT = ("hospital-4", "hospital-5", "hospital-6")


def slots(study):
    return sum(each.steps for each in study.budget.allotments)


def template_of(local):
    return result_of(local.study, local.run()).template


def trainers(learned):
    return [len(each.trained) for each in learned.record.history]


def from_round(number, spoil):
    """A fault that spoils the first hospital's answers from this round on."""

    def fault(link, count, reply):
        link.is_spoilt = getattr(link, "is_spoilt", False) or answering(link, f"training/round/{number}")
        return spoil(link, reply) if link.is_spoilt else reply

    return fault


def without_the_first_cohort(local, fault, **more):
    """The study stalls after training, and the lead then drops that cohort."""
    checkpoint, notes = Checkpoint(local.study), Notes()
    with pytest.raises(StudyStopped, match=rf"without {FIRST}.*--drop"):
        run(local, fault, checkpoint=checkpoint, notes=notes, **more)
    del local.hospitals[FIRST]
    return run(local, checkpoint=checkpoint, patience=Patience(5, 20, drop=(FIRST,)))[0], notes.text


def test_a_slow_hospital_costs_its_cohort_one_round_and_rejoins():
    def late(link, count, reply):
        if answering(link, "training/round/2"):
            link.held = reply
            return None
        return reply

    class Delaying(Faulty):
        held = None

        def send(self, name, frame):
            if self.held and self.now() > 5:
                self._inbox.append((FIRST, self.held))
                self.held = None
            return super().send(name, frame)

    learned, _ = run(small_study(6, rounds=6, method="dgn"), late, Delaying)
    assert trainers(learned) == [6, 6, 3, 6, 6, 6]
    assert learned.record.history[2].trained == (3, 4, 5) and len(learned.record.template_from) == 6


def test_a_stream_of_stale_answers_does_not_put_off_the_deadline():
    class Chattering(Faulty):
        def receive(self, timeout):
            stale = messages.Answer(self.local.study.digest, 1, 0, b"")
            assert self.now() < 1000
            return super().receive(timeout) or ("hospital-4", messages.encode(stale))

    local, silent = small_study(6, rounds=3, method="dgn"), from_round(1, lambda link, reply: None)
    assert trainers(without_the_first_cohort(local, silent, link=Chattering)[0]) == [6, 3, 3]


def test_with_no_whole_cohort_the_study_waits_and_says_for_whom():
    with pytest.raises(StudyStopped, match=r"without hospital-1.*resume"):
        run(small_study(rounds=3), lambda link, count, reply: reply if count < 4 else None)


def test_a_study_does_not_start_without_everyone_unless_told_to():
    local = small_study(6, rounds=1)
    del local.hospitals[FIRST]
    with pytest.raises(StudyStopped, match="hospital-1"):
        Coordinator(local.study, LocalLink(local.hospitals), patience=Patience(1, 2)).learn()
    outcome = Coordinator(local.study, LocalLink(local.hospitals), patience=Patience(1, 2, start_with_any=True)).learn()
    summary = result_of(local.study, outcome).only.record
    assert summary.template_from == summary.direct_from == SECOND_COHORT
    assert any("hospital-1, hospital-2, hospital-3 was dropped" in each for each in summary.cautions)


def test_a_dropout_outside_training_is_waited_for_and_changes_nothing():
    class Returning(Faulty):
        def receive(self, timeout):
            if self.fault and self.now() > 15:
                self.fault = None
                return FIRST, self.restart()
            return super().receive(timeout)

    local = small_study(6, method="direct")
    learned, _ = run(local, lambda link, count, reply: None if answering(link, "template/step/1") else reply, Returning)
    assert np.array_equal(learned.template, template_of(small_study(6, method="direct")))
    log = local.hospitals["hospital-4"].ledger.verified_log()
    assert {len(each["participants"]) for each in log if "/" in each["purpose"]} == {6}


@pytest.mark.parametrize("label", ["scores/training/0", "template/step/1"])
def test_dropping_a_cohort_abandons_the_running_analysis_or_names_the_successor(label):
    def vanish(link, count, reply):
        return None if answering(link, label) else reply

    local = small_study(6, method="direct")
    if label.startswith("template"):
        with pytest.raises(SettingsError, match="study new --from"):
            without_the_first_cohort(local, vanish)
        return
    record = without_the_first_cohort(local, vanish)[0].record
    assert (record.template_from, record.training_fd) == (local.study.names, {})
    assert any("'scores' has no result" in each for each in record.cautions)


@pytest.mark.parametrize("epsilon", [None, 8])
def test_without_dp_no_smaller_set_goes_on_under_the_guards_of_a_larger(epsilon):
    def vanish(link, count, reply):
        return None if answering(link, "view-means/mean/0") else reply

    local = small_study(6, method="direct", epsilon=epsilon)
    course = Course(local.study, analyses_of(local.study))
    course.outcome.hospitals["size"] = local.study.names
    with contextlib.nullcontext() if epsilon else pytest.raises(ProtocolError, match="guards were passed"):
        course.begin(SECOND_COHORT)
    if not epsilon:
        with pytest.raises(SettingsError, match="guards were passed with them"):
            without_the_first_cohort(local, vanish)


def test_a_dealer_cannot_shut_a_cohort_out(monkeypatch):
    def deal(study, dealer, sign, cards):
        dealt = dealing.deal(study, dealer, sign, cards)
        boxes = (*dealt.boxes[:4], bytes(80), dealt.boxes[5]) if dealer == FIRST else dealt.boxes
        return replace(dealt, boxes=boxes, signature=sign(dealing._statement(study, dealt.commitment, boxes)))

    monkeypatch.setattr(hospital, "deal", deal)
    learned, notes = run(small_study(6, method="direct"))
    assert len(learned.record.template_from) == 6 and "key that hospital-1 dealt does not open" in notes


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_restarts_do_not_change_the_template(recipe):
    chosen = {"rounds": 40, "recipe": recipe, "method": "dgn", "early_stopping": False}
    learned, notes = run(small_study(**chosen), lambda link, count, reply: link.restart() if count % 9 == 0 else reply)
    np.testing.assert_array_equal(learned.template, template_of(small_study(**chosen)))
    assert "left out" not in notes


@pytest.mark.parametrize("protocol", ["pairwise", "double-mask"])
def test_a_dp_study_survives_restarts_within_its_budget(protocol):
    local = small_study(epsilon=2, rounds=3, method="dgn", protocol=protocol)
    learned, _ = run(local, lambda link, count, reply: link.restart() if count in (2, 4, 8, 12, 26) else reply)
    assert learned.record.rounds_run == 3
    assert all(each.ledger.studies()[0].charged == slots(local.study) for each in local.hospitals.values())


def test_a_dp_study_survives_a_coordinator_that_dies_before_each_checkpoint(tmp_path):
    local, deaths = small_study(epsilon=2, rounds=3, method="dgn"), set()

    class Dying(Checkpoint):
        def append(self, entry):
            if len(self) not in deaths:
                deaths.add(len(self))
                raise SystemExit
            super().append(entry)

    outcome = None
    while outcome is None:
        with contextlib.suppress(SystemExit), Dying(local.study, tmp_path / "checkpoint") as checkpoint:
            outcome = Coordinator(local.study, LocalLink(local.hospitals), checkpoint=checkpoint).learn()
    assert len(deaths) >= slots(local.study) and result_of(local.study, outcome).only.record.rounds_run == 3
    assert local.hospitals[FIRST].ledger.studies()[0].charged == slots(local.study)


def test_double_mask_trains_on_without_a_single_hospital():
    class Returning(Faulty):
        def receive(self, timeout):
            if self.fault and self.coordinator.course.outcome.results.get("training"):
                self.fault = None
                return FIRST, self.restart()
            return super().receive(timeout)

    local = small_study(6, epsilon=2, rounds=3, method="dgn", protocol="double-mask")
    learned, _ = run(local, from_round(0, lambda link, reply: None), Returning)
    assert trainers(learned) == [5, 5, 5] and len(learned.record.template_from) == 6


def test_double_mask_waits_for_shares_that_it_cannot_do_without():
    """One hospital is slow early in a sum, and another in its last stage, which cannot be asked again."""

    class Slow(Faulty):
        def __init__(self, local, fault):
            super().__init__(local, fault)
            self.slow, self.held = {(FIRST, 1), ("hospital-2", 4)}, []

        def deliver(self, addressed):
            reply = super().deliver(addressed)
            moment = addressed[0], reply and getattr(messages.decode_from_hospital(reply), "stage", None)
            if moment not in self.slow:
                return reply
            self.slow.remove(moment)
            self.held.append((self.now() + 6, (addressed[0], reply)))
            return None

        def receive(self, timeout):
            if self.held and self.now() > self.held[0][0]:
                return self.held.pop(0)[1]
            return super().receive(timeout)

    learned, _ = run(small_study(5, epsilon=2, method="direct", protocol="double-mask"), link=Slow)
    assert len(learned.record.template_from) == 5


def answer_with(reply, **changes):
    return messages.encode(replace(messages.decode_from_hospital(reply), **changes))


def greeting(link, key=None, kem_key=None, signature=None):
    own = messages.decode_from_hospital(link.local.hospitals[FIRST].hello())
    keys = key or own.offer.key, kem_key or own.offer.kem_key
    signature = signature or link.local.keys[FIRST].signing.sign(offer_statement(own.study, FIRST, *keys))
    return messages.encode(replace(own, offer=Offer(FIRST, *keys, signature)))


BAD_MESSAGES = [
    ("malformed", lambda link, reply: reply[:-3]),
    ("wrong-version", lambda link, reply: b"\x01" + reply[1:]),
    ("other-study", lambda link, reply: answer_with(reply, study=bytes(32))),
    ("bad-answer", lambda link, reply: answer_with(reply, body=b"short")),
    ("noise", lambda link, reply: reply[:-1] + bytes([reply[-1] ^ 1])),
    ("impostor", lambda link, reply: link.local.hospitals["hospital-4"].hello()),
    ("bad-signature", lambda link, reply: greeting(link, signature=bytes(64))),
    ("weak-key", lambda link, reply: greeting(link, key=bytes(32))),
    ("weak-key", lambda link, reply: greeting(link, kem_key=b"\xff" * 1184)),
    ("copied-key", lambda link, reply: greeting(link, key=link.local.hospitals["hospital-4"]._party.offer.key)),
]


@pytest.mark.parametrize(("code", "spoil"), BAD_MESSAGES)
def test_a_bad_hospital_is_named_and_the_other_cohort_finishes(code, spoil):
    learned, notes = without_the_first_cohort(small_study(6, rounds=4, method="dgn"), from_round(1, spoil))
    assert f"[{code}]" in notes and "hospital-1 is left out" in notes
    assert learned.record.template_from == SECOND_COHORT


@pytest.mark.parametrize(("when", "code"), [(1, "bad-capsule"), (2, "bad-signature")])
def test_a_bad_capsule_or_dealt_key_is_not_passed_on(when, code):
    def spoil(link, count, reply):
        return reply[:-1] + bytes([reply[-1] ^ 1]) if count == when else reply

    learned, notes = without_the_first_cohort(small_study(6, method="direct"), spoil)
    assert f"[{code}]" in notes and learned.record.template_from == SECOND_COHORT


@settings(max_examples=12)
@given(st.integers(1, 12), st.integers(0, 90), st.binary(min_size=1, max_size=4))
def test_no_damaged_envelope_crashes_the_coordinator(when, place, patch):
    def damage(link, count, reply):
        spot = place % (len(reply) - len(messages.decode_from_hospital(reply).body) - len(patch))
        return reply[:spot] + patch + reply[spot + len(patch) :] if count == when else reply

    try:
        assert np.isfinite(run(small_study(method="direct"), damage)[0].template).all()
    except StudyStopped as stop:
        assert f"without {FIRST}" in str(stop)


@pytest.mark.parametrize("question", ["scaling/magnitude/0", "template/step/1", "view-means/mean/0"])
def test_a_damaged_value_is_caught_by_its_tag_and_the_sum_is_taken_again(question):
    def damage(link, count, reply):
        body = messages.decode_from_hospital(reply).body
        return answer_with(reply, body=bytes([body[0] ^ 1]) + body[1:]) if answering(link, question) else reply

    local = small_study(rounds=2)
    checkpoint = Checkpoint(local.study)
    with pytest.raises(StudyStopped, match=r"false-sum.*again"):
        run(local, damage, checkpoint=checkpoint)
    for name, each in local.hospitals.items():
        local.hospitals[name] = local.new_hospital(name, each.ledger)
    learned, _ = run(local, checkpoint=checkpoint)
    np.testing.assert_array_equal(learned.template, template_of(small_study(rounds=2)))


def test_a_value_out_of_range_ends_the_study_without_telling_it(monkeypatch):
    monkeypatch.setattr(
        Gate, "sum_of_rows", lambda gate, asked: np.full(asked.shape, 9.8765e14 * (gate.own.place == 0)).ravel()
    )
    with pytest.raises(StudyStopped, match=r"hospital-1 refused.*out-of-range.*will not help") as caught:
        run(small_study(6, rounds=2))
    assert "8765" not in str(caught.value) and not caught.value.may_pass


@pytest.fixture
def finished(tmp_path):
    """A study, its result, and copies of its checkpoint and ledgers after each entry."""
    local, copies, ledgers = small_study(6, rounds=4, fraction=0.5, method="dgn"), [], []

    def copy_of(ledger):
        copy = Ledger(None)
        ledger._file._db.backup(copy._file._db)
        return copy

    class Copied(Checkpoint):
        def append(self, entry):
            super().append(entry)
            copies.append(shutil.copy(tmp_path / "checkpoint", tmp_path / str(len(copies))))
            ledgers.append({name: copy_of(each.ledger) for name, each in local.hospitals.items()})

    with Copied(local.study, tmp_path / "checkpoint") as checkpoint:
        return local, run(local, checkpoint=checkpoint)[0], copies, ledgers


def test_resuming_from_any_checkpoint_gives_the_same_result(finished):
    local, expected, copies, ledgers = finished
    for number, path in list(enumerate(copies))[::2]:
        # A crash may also have left the start of the next record, or zeros in its place.
        following = copies[min(number + 1, len(copies) - 1)].read_bytes()[path.stat().st_size :]
        path.write_bytes(path.read_bytes() + (following[: 5 * number][:-1] if number % 3 else bytes(50)))
        # Each hospital's ledger must be that of the same moment.
        local.hospitals = {name: local.new_hospital(name, ledger) for name, ledger in ledgers[number].items()}
        with Checkpoint(local.study, path) as checkpoint:
            checkpoint.starts += 1
            learned, _ = run(local, checkpoint=checkpoint)
        assert (
            np.array_equal(learned.template, expected.template)
            and learned.record.training_fd == expected.record.training_fd
        )


def test_a_flipped_bit_anywhere_in_a_checkpoint_is_refused_and_the_file_is_kept(finished):
    local, _, (*_, path), _ = finished
    whole = path.read_bytes()
    with pytest.raises(StorageError, match="another study"):
        Checkpoint(small_study().study, path)
    for place in (*range(130), *range(130, len(whole), 997), len(whole) - 1):
        damaged = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        path.write_bytes(damaged)
        with pytest.raises(StorageError, match=r"damaged|format|earlier release"):
            Checkpoint(local.study, path)
        assert path.read_bytes() == damaged


def test_a_checkpoint_whose_folder_is_deleted_is_written_again(tmp_path):
    def delete(link, count, reply):
        if answering(link, "template/step/1"):
            shutil.rmtree(tmp_path / "out")
        return reply

    local = small_study(method="direct")
    with Checkpoint(local.study, tmp_path / "out" / "checkpoint") as checkpoint:
        learned, _ = run(local, delete, checkpoint=checkpoint)
    with Checkpoint(local.study, tmp_path / "out" / "checkpoint") as checkpoint:
        course = Coordinator(local.study, LocalLink({}), checkpoint=checkpoint).course
    assert course.step is None and np.array_equal(result_of(local.study, course.outcome).template, learned.template)


def test_a_coordinator_that_lost_its_checkpoint_is_refused():
    local = small_study(method="direct")
    local.run()
    with pytest.raises(StudyStopped, match=r"rewound-step.*will not help") as stop:
        run(local)
    assert not stop.value.may_pass and "Nothing is lost" not in str(stop.value)
