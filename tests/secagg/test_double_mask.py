"""Dropouts at every stage, and each way in which a coordinator could try for both kinds of share."""

import contextlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from fedcbt_secure.errors import ProtocolError
from fedcbt_secure.secagg import FixedPoint, LocalGroup, double_mask, shamir
from fedcbt_secure.secagg.double_mask import pack, unpack
from fedcbt_secure.secagg.local import drive
from fedcbt_secure.secagg.masks import apply_masks, digest
from fedcbt_secure.secagg.protocol import least_threshold

VECTORS = np.random.default_rng(0).uniform(-1, 1, (7, 5))


class Paused:
    """An honest sum of seven, stopped just before the messages of one stage go out."""

    def __init__(self, stage):
        self.group = LocalGroup(7, "double-mask")
        self.task = self.group.new_sum(5, FixedPoint.fitting(1, 7))
        self.exchange, self.collecting = (
            self.group.hospitals(self.task, VECTORS),
            self.group.protocol.collect(self.task),
        )
        self.messages, self.history = next(self.collecting), []
        for earlier in range(stage):
            self.history.append(self.exchange(earlier, self.messages))
            self.messages = self.collecting.send(self.history[-1])


def listing(*numbers):
    return pack(dict.fromkeys(numbers, b""))


@given(st.dictionaries(st.sampled_from("0123456"), st.integers(0, 4), max_size=2))
def test_the_sum_holds_exactly_those_who_sent_a_vector(leaving):
    opened = LocalGroup(7, "double-mask").sum(VECTORS, bound=1, leaving=leaving)
    expected = [number for number in range(7) if leaving.get(str(number), 5) > 2]
    assert list(map(int, opened.contributors)) == expected
    np.testing.assert_allclose(opened.total, VECTORS[expected].sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("stage", range(5))
def test_below_the_threshold_it_fails_loudly(stage):
    with refused("below-threshold"):
        LocalGroup(7, "double-mask").sum(VECTORS, bound=1, leaving=dict.fromkeys("012", stage))


@given(st.integers(3, 300), st.integers(0, 300))
def test_no_two_thresholds_fit_among_the_hospitals(parties, colluders):
    assert 2 * least_threshold(parties, colluders) > parties + colluders


def test_a_false_dropout_yields_the_mask_key_but_never_the_self_seed():
    paused = Paused(3)
    others = "123456"
    signatures = paused.exchange(3, dict.fromkeys(others, listing(2, 3, 4, 5, 6, 7)))
    released = paused.exchange(4, dict.fromkeys(others, pack({int(name) + 1: signatures[name] for name in others})))
    shares = [unpack(released[name], shamir.SIZE)[1] for name in others]
    secret = shamir.combine(shares, shamir.lagrange_weights([2, 3, 4, 5, 6, 7]))
    assert digest("double-mask/commitment", paused.task.context, secret) != paused.history[0]["0"][64:96]
    with pytest.raises(StopIteration):
        paused.exchange(5, {"1": listing(1, 2, 3, 4, 5, 6, 7)})


def test_telling_two_groups_different_survivors_gets_no_share_from_either():
    paused = Paused(3)
    lists = dict.fromkeys("012", listing(1, 2, 3, 4, 5, 6, 7)) | dict.fromkeys("3456", listing(2, 3, 4, 5, 6, 7))
    signed = {int(name) + 1: signature for name, signature in paused.exchange(3, lists).items()}
    with refused("below-threshold"):
        paused.exchange(4, {"3": pack({number: signed[number] for number in (4, 5, 6, 7)})})
    with refused("bad-signature"):
        paused.exchange(4, {"4": pack({number: signed[number] for number in (3, 4, 5, 6, 7)})})
    with refused("bad-signature"):
        paused.exchange(4, {"0": pack(signed)})


def unmasked_by_two_colluders(tolerated, monkeypatch):
    """Of eight, 2 and 3 collude. Hospital 1 masks with as few as it accepts, and the rest are told that those left."""
    drawn, draw = [], shamir.random_secret
    monkeypatch.setattr(shamir, "random_secret", lambda: drawn.append(draw()) or drawn[-1])
    group = LocalGroup(8, "double-mask", colluders=tolerated)
    task, everyone = group.new_sum(5, FixedPoint.fitting(1, 8)), range(1, 9)
    ask = {number: group.hospital(task, str(number - 1), VECTORS[0].copy) for number in everyone}
    adverts = {number: ask[number](0, b"") for number in everyone}
    colluders_keys = {2: drawn[2], 3: drawn[4]}
    boxes = {number: unpack(ask[number](1, pack(adverts)), 80) for number in everyone}
    partners = range(2, task.threshold + 1)
    masked = np.frombuffer(ask[1](2, pack({sender: boxes[sender][1] for sender in (1, *partners)})), "<u4").copy()
    signers = [number for number in everyone[1:] if number in colluders_keys or number not in partners]
    for number in signers:
        ask[number](2, pack({sender: boxes[sender][number] for sender in everyone}))
    signatures = {number: ask[number](3, listing(1, *signers)) for number in signers}
    released = [unpack(ask[number](4, pack(signatures)), 32) for number in signers]
    weights = shamir.lagrange_weights(signers)
    secrets = {number: shamir.combine([each[number] for each in released], weights) for number in everyone}
    keys = {peer: X25519PrivateKey.from_private_bytes((secrets | colluders_keys)[peer]) for peer in partners}
    pair_keys = [double_mask._pair_key(task, key, adverts, peer, 1) for peer, key in keys.items()]
    apply_masks(masked, [(key, False) for key in (double_mask._self_key(task, secrets[1]), *pair_keys)])
    return task.encoding.decode(masked)


def test_more_colluders_than_the_study_tolerates_unmask_a_hospital(monkeypatch):
    np.testing.assert_allclose(unmasked_by_two_colluders(1, monkeypatch), VECTORS[0], atol=1e-6)


def test_the_same_attack_fails_within_the_tolerated_colluders(monkeypatch):
    with refused("below-threshold"):
        unmasked_by_two_colluders(2, monkeypatch)


def test_one_signature_cannot_be_counted_five_times():
    paused = Paused(4)
    record = (1).to_bytes(2) + paused.history[3]["0"]
    with refused("malformed"):
        paused.exchange(4, {"0": record * 5})


def test_signatures_from_an_earlier_sum_are_worthless():
    paused = Paused(4)
    task = paused.group.new_sum(5, paused.task.encoding)
    hospitals = paused.group.hospitals(task, VECTORS)
    with refused("bad-signature"):
        drive(
            paused.group.protocol, task, lambda stage, sent: hospitals(stage, paused.messages if stage == 4 else sent)
        )


@pytest.mark.parametrize(
    ("survivors", "code"),
    [((1, 2, 3), "below-threshold"), ((2, 3, 4, 5, 6), "bad-list"), ((1, 2, 3, 4, 9), "bad-list")],
)
def test_a_list_of_survivors_must_be_large_and_plausible(survivors, code):
    with refused(code):
        Paused(3).exchange(3, {"0": listing(*survivors)})


def test_a_hospital_that_shared_no_keys_cannot_come_back_as_a_survivor():
    paused = Paused(2)
    boxes = unpack(paused.messages["0"], 80)
    del boxes[7]
    paused.exchange(2, {"0": pack(boxes)})
    with refused("bad-list"):
        paused.exchange(3, {"0": listing(1, 2, 3, 4, 5, 6, 7)})


def test_substituted_keys_and_reflected_shares_are_refused():
    paused = Paused(1)
    adverts = unpack(paused.messages["0"], 160)
    with refused("bad-signature"):
        paused.exchange(1, {"0": pack(adverts | {2: adverts[3][:96] + adverts[2][96:]})})
    with refused("stale-key"):
        paused.exchange(1, {"1": pack(adverts | {2: adverts[3]})})
    paused = Paused(2)
    with refused("bad-share"):
        paused.exchange(2, {"0": paused.history[1]["0"]})


def test_a_false_released_share_is_noticed():
    paused = Paused(4)
    released = paused.exchange(4, paused.messages)
    released["0"] = pack(unpack(released["0"], 32) | {3: bytes(32)})
    with refused("bad-share"):
        paused.collecting.send(released)


@given(st.integers(1, 4), st.integers(0, 2000), st.integers(0, 40), st.binary(max_size=40), st.booleans())
def test_damaged_messages_raise_only_protocol_errors(stage, start, length, patch, to_hospital):
    def damaged(message):
        place = start % len(message)
        return message[:place] + patch + message[place + length :]

    paused = Paused(stage)
    with contextlib.suppress(ProtocolError, StopIteration):
        if to_hospital:
            assert isinstance(paused.exchange(stage, {"0": damaged(paused.messages["0"])})["0"], bytes)
        else:
            answers = paused.exchange(stage, paused.messages)
            assert isinstance(paused.collecting.send(answers | {"0": damaged(answers["0"])}), dict)
