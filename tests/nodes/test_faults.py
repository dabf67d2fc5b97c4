"""The coordinator, among hospitals that vanish, stall, restart or talk nonsense."""

import contextlib
import shutil

import numpy as np
import pytest
from fedcbt_secure.phases.course import Course
from fedcbt_secure.statistics.pull import Pull
from helpers import small_study
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from unreliable import FIRST, Faulty, answering, run

from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.errors import ProtocolError, StorageError, StudyStopped
from fedcbt_secure.lab.local_study import LocalLink
from fedcbt_secure.nodes.coordinator.attendance import Patience
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.coordinator.driver import Coordinator
from fedcbt_secure.results.records import result_of
from fedcbt_secure.secagg import Offer
from fedcbt_secure.secagg.party import offer_statement
from fedcbt_secure.transport import messages

SECOND_COHORT = ("hospital-4", "hospital-5", "hospital-6")


def slots(study):
    return sum(release.steps for release in study.budget.releases)


def test_a_slow_hospital_costs_its_cohort_one_round_and_rejoins():
    def late(link, count, reply):
        if answering(link, "train", 2):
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
    assert learned.training.trained.sum(axis=1).tolist() == [6, 6, 3, 6, 6, 6]
    assert not learned.training.trained[2, :3].any() and len(learned.contributors) == 6


def test_a_stream_of_stale_answers_does_not_put_off_the_deadline():
    class Chattering(Faulty):
        def receive(self, timeout):
            stale = messages.Answer(self.local.study.digest, 1, 0, b"")
            assert self.now() < 1000
            return super().receive(timeout) or ("hospital-4", messages.encode(stale))

    assert len(run(small_study(6, method="direct"), lambda link, count, reply: None, Chattering)[0].contributors) == 3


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
    assert any("does not include hospital-1, hospital-2, hospital-3" in each for each in summary.cautions)


@pytest.mark.parametrize(
    ("method", "back_at"), [("direct", "score"), ("dgn", "train"), ("auto", "train"), ("dgn", "score")]
)
def test_steps_are_taken_again_for_a_cohort_that_is_back_in_time(method, back_at):
    class Late(Faulty):
        def __init__(self, local, fault):
            super().__init__(local, fault)
            self.hello = self._inbox.popleft()

        def receive(self, timeout):
            if self.hello and (step := self.coordinator.course.step) and step.question.name == back_at:
                self._inbox.append(self.hello)
                self.hello = None
            return super().receive(timeout)

    (expected,) = small_study(6, method="direct").run().populations
    local = small_study(6, rounds=40, method=method)
    learned, _ = run(local, link=Late, patience=Patience(5, 20, start_with_any=True))
    assert learned.direct.contributors == learned.contributors == learned.scored_by == local.study.names
    # The units are those of the cohort that came first.
    assert np.corrcoef(learned.direct.template, expected.direct.template)[0, 1] > 0.9999


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_restarts_do_not_change_the_template(recipe):
    chosen = {"rounds": 40, "recipe": recipe, "method": "dgn", "early_stopping": False}
    (expected,) = small_study(**chosen).run().populations
    learned, notes = run(small_study(**chosen), lambda link, count, reply: link.restart() if count % 9 == 0 else reply)
    np.testing.assert_array_equal(learned.template, expected.template)
    assert "left out" not in notes


@pytest.mark.parametrize("protocol", ["pairwise", "double-mask"])
def test_a_dp_study_survives_restarts_within_its_budget(protocol):
    local = small_study(epsilon=2, rounds=3, method="dgn", protocol=protocol)
    learned, _ = run(local, lambda link, count, reply: link.restart() if count in (2, 4, 8, 12, 26) else reply)
    assert learned.training.rounds == 3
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
    assert len(deaths) > slots(local.study) and outcome.populations[0].training.rounds == 3
    assert local.hospitals[FIRST].ledger.studies()[0].charged == slots(local.study)


def test_double_mask_goes_on_without_a_single_hospital():
    learned, _ = run(
        small_study(6, epsilon=2, rounds=2, method="dgn", protocol="double-mask"),
        lambda link, count, reply: reply if count < 8 else None,
    )
    assert len(learned.contributors) == 5 and learned.training.trained.sum() == 10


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
    assert len(learned.contributors) == 5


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
    learned, notes = run(
        small_study(6, rounds=3), lambda link, count, reply: reply if count < 5 else spoil(link, reply)
    )
    assert f"[{code}]" in notes and "hospital-1 is left out" in notes
    assert learned.contributors == SECOND_COHORT


@pytest.mark.parametrize(("when", "code"), [(1, "bad-capsule"), (2, "bad-signature")])
def test_a_bad_capsule_or_dealt_key_is_not_passed_on(when, code):
    def spoil(link, count, reply):
        return reply[:-1] + bytes([reply[-1] ^ 1]) if count == when else reply

    learned, notes = run(small_study(6, method="direct"), spoil)
    assert f"[{code}]" in notes and learned.contributors == SECOND_COHORT


@settings(max_examples=25)
@given(st.integers(1, 12), st.integers(0, 90), st.binary(min_size=1, max_size=4))
def test_no_damaged_envelope_stops_the_coordinator(when, place, patch):
    def damage(link, count, reply):
        spot = place % (len(reply) - len(messages.decode_from_hospital(reply).body) - len(patch))
        return reply[:spot] + patch + reply[spot + len(patch) :] if count == when else reply

    learned, _ = run(small_study(6, method="direct"), damage)
    assert np.isfinite(learned.template).all() and len(learned.contributors) >= 3


@pytest.mark.parametrize("question", ["magnitude", "last direct step", "score"])
def test_a_damaged_value_is_caught_by_its_tag_and_the_sum_is_taken_again(question):
    def damage(link, count, reply):
        body = messages.decode_from_hospital(reply).body
        is_last_step = bool(getattr(link.local.hospitals[FIRST].computed, "anchors", ()))
        is_due = is_last_step if question == "last direct step" else answering(link, question, 0)
        return answer_with(reply, body=bytes([body[0] ^ 1]) + body[1:]) if is_due else reply

    local = small_study(rounds=2)
    checkpoint = Checkpoint(local.study)
    with pytest.raises(StudyStopped, match=r"false-sum.*again"):
        run(local, damage, checkpoint=checkpoint)
    for name, each in local.hospitals.items():
        local.hospitals[name] = local.new_hospital(name, each.ledger)
    learned, _ = run(local, checkpoint=checkpoint)
    np.testing.assert_array_equal(learned.template, small_study(rounds=2).run().populations[0].template)


def test_a_value_out_of_range_ends_the_study_without_telling_it(monkeypatch):
    monkeypatch.setattr(Pull, "exact", lambda self, held: np.full(self.layout.length, 98765.0 * (held.name == FIRST)))
    with pytest.raises(StudyStopped, match=r"hospital-1 ended the study.*out-of-range") as caught:
        run(small_study(6, rounds=2))
    assert "98765" not in str(caught.value)


@pytest.fixture
def finished(tmp_path):
    """A study, its result, and a copy of its checkpoint after each entry."""
    local, copies = small_study(6, rounds=4, fraction=0.5, method="dgn"), []

    class Copied(Checkpoint):
        def append(self, entry):
            super().append(entry)
            copies.append(shutil.copy(tmp_path / "checkpoint", tmp_path / str(len(copies))))

    with Copied(local.study, tmp_path / "checkpoint") as checkpoint:
        return local, run(local, checkpoint=checkpoint)[0], copies


def test_resuming_from_every_checkpoint_gives_the_same_result(finished):
    local, expected, copies = finished
    for number, path in enumerate(copies):
        # A crash may also have left the start of the next record, or zeros in its place.
        following = copies[min(number + 1, len(copies) - 1)].read_bytes()[path.stat().st_size :]
        path.write_bytes(path.read_bytes() + (following[: 5 * number][:-1] if number % 3 else bytes(50)))
        local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
        with Checkpoint(local.study, path) as checkpoint:
            checkpoint.starts += 1
            learned, _ = run(local, checkpoint=checkpoint)
        assert np.array_equal(learned.template, expected.template) and learned.distances == expected.distances


def test_a_flipped_bit_anywhere_in_a_checkpoint_is_refused_and_the_file_is_kept(finished):
    local, _, (*_, path) = finished
    whole = path.read_bytes()
    with pytest.raises(StorageError, match="another study"):
        Checkpoint(small_study().study, path)
    for place in (*range(130), *range(130, len(whole), 997), len(whole) - 1):
        damaged = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        path.write_bytes(damaged)
        with pytest.raises(StorageError, match=r"damaged|format"):
            Checkpoint(local.study, path)
        assert path.read_bytes() == damaged


def test_a_checkpoint_whose_folder_is_deleted_is_written_again(tmp_path):
    def delete(link, count, reply):
        if answering(link, "direct", 1):
            shutil.rmtree(tmp_path / "out")
        return reply

    local = small_study(method="direct")
    with Checkpoint(local.study, tmp_path / "out" / "checkpoint") as checkpoint:
        learned, _ = run(local, delete, checkpoint=checkpoint)
    with Checkpoint(local.study, tmp_path / "out" / "checkpoint") as checkpoint:
        course = Course(local.study, entries=checkpoint)
    assert course.step is None and np.array_equal(course.outcome.populations[0].template, learned.template)


def test_a_coordinator_that_lost_its_checkpoint_is_refused():
    local = small_study(method="direct")
    local.run()
    with pytest.raises((StudyStopped, ProtocolError), match="rewound-step"):
        local.run()
