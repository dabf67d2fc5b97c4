"""`check_protocol` on the built-in protocols, and on those that a researcher might get wrong."""

import os
import secrets

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from helpers import refused

from fedcbt_secure.errors import ProtocolError
from fedcbt_secure.secagg import DoubleMask, Opened, Pairwise, Plain, SparseMask, check_protocol, double_mask
from fedcbt_secure.secagg.masks import agree, apply_masks, derive_key, digest, masked_bytes, stream
from fedcbt_secure.secagg.party import new_exchange_key, point_of, verify


@pytest.mark.parametrize("protocol", [Plain, Pairwise, DoubleMask, SparseMask])
def test_built_in_protocols_conform(protocol):
    check_protocol(protocol())


def test_conformance_catches_a_protocol_that_hides_nothing():
    class Boastful(Plain):
        hides_inputs = True

    with refused("nonconforming"):
        check_protocol(Boastful())


class OwnKeys(Pairwise):
    """A researcher's protocol that sends a new key for each sum, with such defences as it is given."""

    round_trips = 2

    def __init__(self, *, signs=False, identify=None, names_pair=False):
        self.signs, self.identify, self.names_pair = signs, identify, names_pair

    def contribute(self, task, party, words):
        me, own = task.participants.index(party.name), new_exchange_key()
        public = own.public_key().public_bytes_raw()
        listed = yield public + party.sign(digest("own", task.context, public))
        adverts = [(listed[at : at + 32], listed[at + 32 : at + 96]) for at in range(0, len(listed), 96)]
        if self.identify and len({self.identify(key) for key, _ in adverts}) < len(adverts):
            raise ProtocolError("copied-key", "Two keys are the same.")
        masked = words()
        for peer, (key, signature) in enumerate(adverts):
            if self.signs:
                verify(party.identities, task.participants[peer], signature, digest("own", task.context, key))
            if peer != me:
                pair = bytes(sorted([me, peer])) if self.names_pair else b""
                apply_masks(masked, [(derive_key(agree(own, key), "own", task.context + pair), me < peer)])
        yield masked.tobytes()

    def collect(self, task):
        adverts = yield dict.fromkeys(task.participants, b"")
        if len(adverts) < len(task.participants):
            raise ProtocolError("dropout", "A participant did not answer.")
        opening = super().collect(task)
        next(opening)
        try:
            opening.send((yield dict.fromkeys(adverts, b"".join(adverts.values()))))
        except StopIteration as finished:
            return finished.value


@pytest.mark.parametrize("defences", [{}, {"signs": True}, {"identify": bytes}], ids=["none", "signed", "top bit"])
def test_conformance_catches_masks_that_a_copied_key_cancels(defences):
    with pytest.raises(ProtocolError, match="copies another's key"):
        check_protocol(OwnKeys(**defences))


@pytest.mark.parametrize("defences", [{"names_pair": True}, {"identify": point_of}])
def test_conformance_accepts_a_protocol_that_withstands_these_copies(defences):
    check_protocol(OwnKeys(**defences))


class Masking(Plain):
    """Each pair's mask is `mask(task, secret, public, count)`, where `public` names the pair and the sum."""

    hides_inputs = True

    def __init__(self, mask, colluders=1):
        self.mask, self.tolerated_colluders = mask, lambda _: colluders

    def contribute(self, task, party, words):
        masked = words()
        for peer in set(task.participants) - {party.name}:
            pair = sorted((party.name, peer))
            public = digest("pair", task.context, *(party.offer_of(name).key for name in pair))
            secret = party.secret_with(peer)
            mask = self.mask(task, secret, public, len(masked), abs(int(peer) - int(party.name))).astype(masked.dtype)
            masked += mask if party.name < peer else -mask
        yield masked.tobytes()


def sound(task, secret, public, count, distance):
    return stream(digest("mask", secret, public), count)


def public_only(task, secret, public, count, distance):
    return stream(public, count)


def secret_in_the_second_half(*given):
    half = given[3] // 2
    return np.concatenate([public_only(*given)[:half], sound(*given)[half:]])


def secret_in_the_low_bits(*given):
    return public_only(*given) + sound(*given) % 2**24


def secret_with_neighbours(*given):
    return sound(*given) if given[4] in (1, 6) else public_only(*given)


def secret_with_one_partner(*given):
    return sound(*given) if given[4] == 3 else public_only(*given)


def the_same_in_every_sum(task, secret, public, count, distance):
    return stream(secret, count)


def old_under_something_new(*given):
    return the_same_in_every_sum(*given) + public_only(*given)


def the_same_in_every_fourth_sum(task, secret, public, count, distance):
    return stream(digest("mask", secret, bytes([task.number % 4])), count)


def the_same_in_every_chunk(*given):
    return np.resize(sound(*given)[: 2**15], given[3])


@pytest.mark.parametrize(
    ("mask", "colluders", "words"),
    [
        (public_only, 1, "from the coordinator, who"),
        (secret_in_the_second_half, 1, "from the coordinator, who"),
        (secret_in_the_low_bits, 1, "from the coordinator, who"),
        (secret_with_one_partner, 1, "with 1 of 6 peers"),
        (secret_with_neighbours, 2, "with 2 of 6 peers"),
        (the_same_in_every_sum, 1, "new masks"),
        (old_under_something_new, 1, "new secret masks"),
        (the_same_in_every_fourth_sum, 1, "new masks"),
        (the_same_in_every_chunk, 1, "new masks"),
    ],
)
def test_masks_that_are_known_or_reused_fail(mask, colluders, words):
    with pytest.raises(ProtocolError, match=words):
        check_protocol(Masking(mask, colluders))


@pytest.mark.parametrize(("mask", "colluders"), [(sound, 5), (secret_with_neighbours, 1)])
def test_masks_that_keep_their_claim_pass(mask, colluders):
    check_protocol(Masking(mask, colluders))


class Announcing(Plain):
    """Each party announces 32 bytes, and a pair's mask comes from both announcements and the coordinator's addition."""

    hides_inputs, round_trips = True, 2

    def __init__(self, announce, add=bytes):
        self.announce, self.add = announce, add

    def contribute(self, task, party, words):
        me, own = int(party.name), self.announce()
        listed = yield own
        keys = [own if peer == me else listed[32 * peer : 32 * peer + 32] for peer in range(len(task.participants))]
        pairs = [
            (digest("", listed[-32:], *sorted((own, key))), me < peer) for peer, key in enumerate(keys) if peer != me
        ]
        yield masked_bytes(words(), pairs)

    def collect(self, task):
        announced = yield dict.fromkeys(task.participants, b"")
        answers = yield dict.fromkeys(announced, b"".join(announced.values()) + self.add(32))
        if len(answers) < len(task.participants):
            raise ProtocolError("dropout", "A participant did not answer.")
        return Opened(task.encoding.decode(task.add_up(answers)), task.participants)


@pytest.mark.parametrize("add", [bytes, lambda count: os.urandom(count)], ids=["alone", "with a challenge"])
@pytest.mark.parametrize(
    "announce",
    [lambda: os.urandom(32), secrets.token_bytes, lambda: X25519PrivateKey.generate().public_key().public_bytes_raw()],
    ids=["urandom", "secrets", "public key"],
)
def test_masks_from_what_the_coordinator_carried_fail(announce, add):
    with pytest.raises(ProtocolError, match="from the coordinator, who"):
        check_protocol(Announcing(announce, add))


def test_public_masks_fail_although_the_secrets_guard_something_else(monkeypatch):
    monkeypatch.setattr(double_mask, "_self_key", lambda task, _: task.context)
    monkeypatch.setattr(
        double_mask, "_pair_key", lambda task, _, __, *pair: digest("", task.context, bytes(sorted(pair)))
    )
    with pytest.raises(ProtocolError, match="from public values"):
        check_protocol(DoubleMask())


def test_a_mask_whose_seed_travels_with_it_fails():
    class SelfMasked(Plain):
        hides_inputs = True

        def contribute(self, task, party, words):
            seed = os.urandom(32)
            yield seed + masked_bytes(words(), [(seed, True)])

        def collect(self, task):
            answers = yield dict.fromkeys(task.participants, b"")
            if len(answers) < len(task.participants):
                raise ProtocolError("dropout", "A participant did not answer.")
            total = task.add_up({name: answer[32:] for name, answer in answers.items()})
            apply_masks(total, [(answer[:32], False) for answer in answers.values()])
            return Opened(task.encoding.decode(total), task.participants)

    draw = os.urandom
    with pytest.raises(ProtocolError, match="from the coordinator, who"):
        check_protocol(SelfMasked())
    assert os.urandom is draw
