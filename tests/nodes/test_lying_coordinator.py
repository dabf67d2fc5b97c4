"""Each lie of a coordinator ends in a named refusal, or in noise."""

import contextlib
from functools import cache

import msgspec
import numpy as np
import pytest
from helpers import Puppeteer, refused, small_study
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fedcbt_secure.core.entries import Abandoned, Begun, Part, Proposed, Summed, decode_entry, encode_entry
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.study import Study
from fedcbt_secure.errors import DataError, FedCBTError, ProtocolError, StorageError
from fedcbt_secure.results.records import result_of
from fedcbt_secure.secagg import dealing
from fedcbt_secure.secagg.masks import digest
from fedcbt_secure.secagg.party import encapsulate, new_exchange_key, offer_statement
from fedcbt_secure.transport import messages
from fedcbt_secure.transport.messages import Finish, Follow, News

FIRST, SECOND, THIRD, FOURTH = (f"hospital-{number}" for number in range(1, 5))


@pytest.fixture
def liar():
    """Two cohorts, about to take the second round of training."""
    return Puppeteer(small_study(6, rounds=4, method="dgn")).until("training/round/1")


def shifted(liar, opened, place, error):
    layout = liar.transcript.layout(liar.asked)
    integers, tags = layout.unpack(np.frombuffer(opened.words, "<u8"))
    integers = integers.copy()
    integers[[place]] += error
    return replace(opened, words=layout.pack(integers, tags).tobytes())


def test_honest_hospitals_all_compute_the_coordinators_result(liar):
    expected = result_of(liar.study, liar.until(None).course.outcome)
    for name in liar.names:
        own = result_of(liar.study, liar.finish(name))
        assert np.array_equal(own.template, expected.template) and own.summary == expected.summary


# False sums


@pytest.mark.parametrize("question", ["scaling/magnitude/0", "training/round/0"])
@pytest.mark.parametrize("error", [1, -1, 2**31, -(2**31), 2**54, -(2**63)])
def test_a_sum_that_is_off_is_refused(question, error):
    liar = Puppeteer(small_study(rounds=1, method="dgn")).until(question)
    opened = liar.open()
    for place in (0, -1):
        false = shifted(liar, opened, place, error)
        with refused("false-sum"):
            liar.tell(FIRST, Summed((false,)))
    liar.tell(FIRST, Summed((opened,)))


def test_an_idle_hospital_checks_the_sums_of_others(liar):
    opened = liar.open(liar.names[:3])
    with refused("false-sum"):
        liar.tell(FOURTH, Summed((shifted(liar, opened, 5, 1),)))
    liar.tell(FOURTH, Summed((opened,)))


def test_a_replayed_sum_is_refused(liar):
    (earlier,) = decode_entry(liar.entries[-1]).sums
    with refused("false-sum"):
        liar.tell(FIRST, Summed((replace(earlier, label=liar.asked.label),)))


def test_two_attempts_at_one_sum_cannot_be_combined(liar):
    first, second = liar.open(), liar.open()
    words = [np.frombuffer(each.words, "<u8") for each in (first, second)]
    for parts in (first.parts, second.parts):
        with refused("false-sum"):
            liar.tell(FIRST, Summed((replace(first, parts=parts, words=(2 * words[1] - words[0]).tobytes()),)))
    with refused("bad-participants"):
        doubled = replace(first, parts=first.parts + second.parts, words=(words[0] + words[1]).tobytes())
        liar.tell(FIRST, Summed((doubled,)))


@pytest.mark.parametrize(
    ("summed", "listed", "code"),
    [
        (range(6), range(3), "false-sum"),
        (range(3), range(6), "false-sum"),
        (range(3), range(3, 6), "false-sum"),
        (range(6), range(5), "split-cohort"),
        (range(6), [0, 1, 2, 9], "bad-participants"),
    ],
)
def test_a_wrong_list_of_contributors_is_refused(liar, summed, listed, code):
    opened = liar.open([liar.names[place] for place in summed])
    with refused(code):
        liar.tell(FIRST, Summed((replace(opened, parts=(Part(liar.number, bytes(listed)),)),)))


# Steps out of order


def test_a_skipped_step_is_refused(liar):
    request = liar.request(FIRST)
    for label in ("training/round/2", "scores/training/0", "subjects/all/0", ""):
        with refused("wrong-step"):
            liar.send(FIRST, replace(request, label=label))
    with refused("skipped-step"):
        liar.send(FIRST, replace(request, news=News(request.news.end + 1, ())))
    with refused("wrong-step"):
        liar.tell(FIRST, Summed((replace(liar.open(), label="training/round/2"),)))


def test_a_repeated_step_is_refused(liar):
    for label in ("training/round/0", "template/step/0", "size/unknowns/0"):
        with refused("wrong-step"):
            liar.send(FIRST, replace(liar.request(FIRST), label=label))
    for entry in liar.entries:
        with refused("wrong-step"):
            liar.tell(FIRST, decode_entry(entry))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rewound_step_is_refused(liar, restarts):
    earlier = liar.request(FIRST, number=2**40)
    liar.take_step()
    liar.ask()
    if restarts:
        liar.restart(FIRST)
        earlier = replace(liar.request(FIRST, number=2**40), head=earlier.head, label=earlier.label)
        earlier = replace(earlier, news=replace(earlier.news, entries=earlier.news.entries[:-1]))
    with refused("rewound-step"):
        liar.send(FIRST, earlier)


def fork(liar):
    """Two true sums of one step. The coordinator goes on from the first, and shows the first hospital the second."""
    taken, other = liar.open(), liar.open(liar.names[:3])
    head = digest("transcript", liar.transcript.head, encode_entry(Summed((other,))))
    liar.tell(FIRST, Summed((other,)))
    liar.record(Summed((taken,)))
    return head


def test_a_fork_between_hospitals_is_refused_or_ends_in_noise(liar):
    own_head = fork(liar)
    with refused("forked"):
        liar.ask()
    requests = {name: liar.request(name, number=2**40) for name in liar.names}
    requests[FIRST] = replace(requests[FIRST], head=own_head)
    task = liar.task(number=2**40)
    with refused("noise"):
        task.encoding.decode(task.add_up({name: liar.send(name, each) for name, each in requests.items()}))
    liar.number = 2**40
    with refused("false-sum"):
        liar.tell(FIRST, Summed((liar.open(liar.names[3:]),)))


def test_a_restart_does_not_let_a_hospital_onto_another_branch(liar):
    own_head = fork(liar)
    liar.send(FIRST, replace(liar.request(FIRST), head=own_head))
    liar.record(Summed((liar.open(liar.names[3:]),)))
    liar.restart(FIRST)
    for _ in range(2):
        with refused("forked"):
            liar.ask()


def test_two_processes_on_one_ledger_cannot_each_take_a_branch(liar):
    idle = liar.local.new_hospital(FIRST, liar.hospitals[FIRST].ledger)
    liar.ask()
    liar.hospitals[FIRST] = idle
    liar._greet(FIRST)
    liar._introduce()
    with pytest.raises(StorageError, match="Another process"):
        liar.ask()


# False results


def test_a_study_cannot_be_ended_early_or_with_a_false_last_sum(liar):
    with refused("false-result"):
        liar.finish(FIRST)
    false = Summed((shifted(liar, liar.until("scores/training/0").open(), 0, 2**20),))
    with refused("false-sum"):
        liar.send(FIRST, Finish(liar.study.digest, liar.news(FIRST, false), liar.transcript.head))
    assert liar.hospitals[FIRST].outcome is None


def test_the_coordinator_cannot_decide_a_choice_of_method():
    liar = Puppeteer(small_study(rounds=1)).until("is-distance-like")
    for value in (1 - liar.course.step.make(), [0.5], [np.nan], [1, 1]):
        with refused("false-result"):
            liar.tell(FIRST, Proposed("is-distance-like", np.array(value, "<f8").tobytes()))


def test_a_dp_template_must_agree_with_the_checked_sums():
    liar = Puppeteer(small_study(epsilon=50, method="direct")).until("denoised")
    honest = liar.course.step.make()
    for false in (honest * 1.3, honest[::-1], honest + 0.5 * (np.arange(len(honest)) == 3)):
        with refused("false-result"):
            liar.tell(FIRST, Proposed("denoised", np.array(false, "<f8").tobytes()))
    liar.tell(FIRST, Proposed("denoised", np.array(honest, "<f8").tobytes()))


# Keys


def deal_to(local, name, dealt):
    local.hospitals[name].handle(messages.encode(Follow(local.study.digest, 0, News(0, (encode_entry(dealt),)))))


def test_a_substituted_shared_key_is_refused():
    local = small_study()
    study, cards = local.study, [each.transport_key for each in local.study.hospitals]
    with refused("bad-signature"):
        deal_to(local, SECOND, dealing.deal(study.digest, FIRST, local.coordinator_key.signing.sign, cards))
    sign = local.keys[FIRST].signing.sign
    one, other = (dealing.deal(study.digest, FIRST, sign, cards) for _ in range(2))
    mixed = (one.boxes[0], *other.boxes[1:])
    with refused("bad-signature"):
        deal_to(local, SECOND, replace(one, boxes=mixed))
    with refused("bad-shared-key"):
        deal_to(
            local,
            SECOND,
            replace(one, boxes=mixed, signature=sign(dealing._statement(study.digest, one.commitment, mixed))),
        )
    deal_to(local, SECOND, one)


def test_a_second_shared_key_is_refused_even_after_a_restart(liar):
    with refused("rewound-step"):
        liar.send(FIRST, messages.Deal(liar.study.digest, 0))
    for name in liar.names:
        liar.hospitals[name] = liar.local.new_hospital(name, liar.hospitals[name].ledger)
    with refused("rewound-step"):
        Puppeteer(liar.local).until("size/unknowns/0").ask()


def test_a_substituted_or_withheld_ciphertext_is_refused():
    liar = Puppeteer(small_study()).until("size/unknowns/0")
    request = liar.request(THIRD)
    first, second = request.capsules
    for false in (
        replace(first, ciphertext=encapsulate(liar.offers[THIRD].kem_key)[1]),
        replace(first, ciphertext=second.ciphertext, signature=second.signature),
        liar.capsules[FIRST, SECOND],
    ):
        with refused("bad-capsule"):
            liar.send(THIRD, replace(request, capsules=(false, second)))
    with refused("missing-key"):
        liar.send(THIRD, replace(request, capsules=(second,)))


@pytest.mark.parametrize("settings", [{}, {"epsilon": 4}, {"epsilon": 4, "protocol": "double-mask"}])
@pytest.mark.parametrize("top_bit", [0, 0x80])
def test_a_copied_key_is_refused(settings, top_bit):
    liar = Puppeteer(small_study(method="direct", **settings))
    liar.take_step()
    key = liar.offers[FIRST].key[:31] + bytes([liar.offers[FIRST].key[31] ^ top_bit])
    signature = liar.local.keys[THIRD].signing.sign(
        offer_statement(liar.study.digest, THIRD, key, liar.offers[THIRD].kem_key)
    )
    liar.offers[THIRD] = replace(liar.offers[THIRD], key=key, signature=signature)
    with refused("copied-key"):
        liar.send(SECOND, liar.request(SECOND))


def test_a_substituted_fresh_key_is_refused(liar):
    false = replace(liar.offers[SECOND], key=new_exchange_key().public_key().public_bytes_raw())
    for offer in (false, replace(liar.offers[SECOND], kem_key=liar.offers[THIRD].kem_key)):
        with refused("bad-signature"):
            liar.send(FIRST, replace(liar.request(FIRST), offers=(offer,)))


def test_a_fresh_key_signed_for_another_study_is_refused(liar):
    liar.local.study = replace(liar.study, id="another")
    offer = messages.decode_from_hospital(liar.local.new_hospital(SECOND, Ledger(None)).hello()).offer
    with refused("bad-signature"):
        liar.send(FIRST, replace(liar.request(FIRST), offers=(offer,)))


def test_a_replayed_fresh_key_ends_in_a_refusal_or_in_noise(liar):
    old, cohort = liar.offers[SECOND], liar.names[:3]
    liar.restart(SECOND)
    requests = {name: liar.request(name, cohort, 2**40) for name in cohort}
    with refused("stale-key"):
        liar.send(SECOND, replace(requests[SECOND], offers=(old,)))
    requests[FIRST] = replace(requests[FIRST], offers=(old,))
    task = liar.task(cohort, 2**40)
    with refused("noise"):
        task.encoding.decode(task.add_up({name: liar.send(name, each) for name, each in requests.items()}))


# The cohort rule, and sum numbers


@pytest.mark.parametrize("count", [1, 2, 4, 5])
def test_a_split_cohort_is_refused(liar, count):
    with refused("split-cohort"):
        liar.ask(names=liar.names[:count])


@pytest.mark.parametrize("places", [[0, 0, 0], [0, 1, 2, 2], [2, 1, 0], [3, 4, 5], [0, 1, 2, 6]])
def test_repeated_reordered_or_foreign_participants_are_refused(liar, places):
    with refused("bad-participants"):
        liar.send(FIRST, replace(liar.request(FIRST), places=bytes(places)))


def test_a_sum_number_is_answered_once_and_an_identical_request_identically(liar):
    request = liar.request(FIRST, number=500)
    assert liar.send(FIRST, request) == liar.send(FIRST, request)
    for number in (500, 499):
        with refused("reused-sum"):
            liar.send(FIRST, liar.request(FIRST, liar.names[:3], number))


def test_sum_numbers_and_masks_do_not_come_back_after_a_restart(liar):
    answers = []
    for number in (501, 502):
        liar.restart(FIRST)
        answers.append(liar.send(FIRST, liar.request(FIRST, number=number)))
    assert answers[0][:16] != answers[1][:16]
    liar.restart(FIRST)
    with refused("reused-sum"):
        liar.send(FIRST, liar.request(FIRST, number=502))


def test_a_false_dropout_in_a_round_gains_no_more_than_a_cohorts_sum(liar):
    task = liar.task(number=500)
    answers = {name: liar.send(name, liar.request(name, number=500)) for name in liar.names}
    liar.number = 500
    for without in ([FIRST], liar.names[:3]):
        with refused("noise"):
            task.encoding.decode(task.add_up({name: each for name, each in answers.items() if name not in without}))
    with refused("split-cohort"):
        liar.ask(names=liar.names[1:])
    np.testing.assert_allclose(liar.ask() - liar.ask(liar.names[3:]), liar.ask(liar.names[:3]), atol=1e-7)


def test_more_sums_than_the_study_allows_are_refused():
    liar = Puppeteer(small_study(method="direct")).until("size/unknowns/0")
    liar.briefed.update(name for name in liar.names if liar.send(name, liar.request(name)))
    for _ in range(liar.study.most_sums - 1):
        liar.send(FIRST, liar.request(FIRST))
    with refused("too-many-sums"):
        liar.send(FIRST, liar.request(FIRST))


def test_unopened_sums_and_restarts_do_not_change_the_papers_optimiser():
    straight, crooked = (Puppeteer(small_study(recipe="paper", rounds=5)).until("training/round/2") for _ in range(2))
    crooked.ask()
    crooked.take_step()
    crooked.restart(FIRST)
    np.testing.assert_array_equal(crooked.ask(), straight.until("training/round/3").ask())


# One set of hospitals for each analysis


@pytest.mark.parametrize("settings", [{}, {"epsilon": 4}, {"epsilon": 4, "protocol": "double-mask"}])
def test_no_sum_outside_training_is_taken_over_other_hospitals(settings):
    names = [f"hospital-{number + 1}" for number in range(9)]
    liar = Puppeteer(small_study(9, [names[:6], names[6:]], method="direct", **settings)).until("scaling/mean/0")
    with refused("bad-participants"):
        liar.ask(names[:6])
    opened = liar.open()
    with refused("bad-participants"):
        liar.tell(FIRST, Summed((replace(opened, parts=(Part(liar.number, bytes(range(6))),)),)))
    with refused("wrong-step"):
        liar.tell(FIRST, Begun("scaling", bytes(range(6))))


def test_an_abandoned_analysis_is_not_begun_again_and_a_dropped_cohort_stays_out():
    liar = Puppeteer(small_study(6, method="direct")).until("template/step/1")
    with refused("wrong-step"):
        liar.tell(FIRST, Abandoned("template"))
    liar.until("scores/training/0").ask()
    liar.record(Abandoned("scores"))
    with refused("wrong-step"):
        liar.tell(FIRST, Begun("scores", bytes(range(3))))
    late = Puppeteer(small_study(6, method="direct"))
    late.names = late.names[:3]
    with refused("bad-participants"):
        late.until("template").tell(FIRST, Begun("template", bytes(range(6))))


@pytest.mark.parametrize("settings", [{}, {"epsilon": 4}])
def test_a_hospital_that_comes_back_without_its_newest_ledger_is_refused(settings):
    liar = Puppeteer(small_study(method="direct", **settings)).until("scaling/mean/0")
    liar.restart(FIRST, Ledger(None))
    with refused("lost-ledger"):
        liar.ask()


# Anything else


def test_another_studys_message_is_refused(liar):
    with refused("other-study"):
        liar.send(FIRST, replace(liar.request(FIRST), study=bytes(32)))


def test_malformed_and_wrong_version_messages_are_refused(liar):
    frame = messages.encode(liar.request(FIRST))
    for damaged, code in ((frame[:-1], "malformed"), (frame + b"\0", "malformed"), (b"", "wrong-version")):
        with refused(code):
            liar.hospitals[FIRST].handle(damaged)
    with pytest.raises(ProtocolError, match=r"coordinator speaks version 1 .* version 3.*\[wrong-version\]"):
        liar.hospitals[FIRST].handle(b"\x01" + frame[1:])
    with refused("out-of-turn"):
        liar.send(FIRST, messages.Step(liar.study.digest, 1, 1, b""))


def test_a_local_error_leaves_the_hospital_without_its_words(liar):
    assert b"sub-42" not in liar.hospitals[FIRST].refusal(DataError("NaN in sub-42"))


def test_a_real_hospital_never_speaks_plain_or_joins_a_small_cohort():
    local = small_study()
    local.rehearsal = None
    for change, words in (
        ({"settings": local.study.settings.changed(protocol="plain")}, "plain"),
        ({"cohorts": ((FIRST,), (SECOND, THIRD))}, "three"),
    ):
        local.study = Study(**msgspec.structs.asdict(local.hospitals[FIRST].study) | change)
        with pytest.raises(FedCBTError, match=words):
            local.new_hospital(FIRST, Ledger(None))


@cache
def finished(is_private):
    return Puppeteer(small_study(rounds=2, method="dgn", epsilon=4 if is_private else None)).until(None)


@given(st.booleans(), st.integers(0, 99), st.integers(0, 10**6), st.integers(1, 255))
def test_no_damaged_transcript_gives_a_result_or_a_foreign_error(is_private, entry, place, flip):
    liar = finished(is_private)
    entries = [bytearray(each) for each in liar.entries]
    damaged = entries[entry % len(entries)]
    damaged[place % (60 if place % 2 else len(damaged)) % len(damaged)] ^= flip
    hospital = liar.local.new_hospital(FIRST, liar.hospitals[FIRST].ledger)
    with contextlib.suppress(ProtocolError):
        for position, content in enumerate(entries):
            hospital.handle(messages.encode(Follow(liar.study.digest, 0, News(position, (bytes(content),)))))
        hospital.handle(messages.encode(Finish(liar.study.digest, News(len(entries), ()), liar.transcript.head)))
    assert hospital.outcome is None
