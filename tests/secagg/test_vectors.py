"""The frozen vectors in protocols/, against the product and against a second reading of the specification."""

import hashlib
import hmac
import json
import math
import struct
from fractions import Fraction
from unittest import mock

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from helpers import ROOT

from fedcbt_secure.learning.seeded import seeded_uniform
from fedcbt_secure.secagg import FixedPoint, Party, Sum, masks, protocol_named
from fedcbt_secure.secagg.dealing import Dealt
from fedcbt_secure.secagg.local import drive
from fedcbt_secure.secagg.tags import Layout, TagKey


def load(name):
    return json.loads((ROOT / "protocols" / "vectors" / f"{name}.json").read_text())


def kem_key(given, name):
    return MLKEM768PrivateKey.from_seed_bytes(bytes.fromhex(given["hospitals"][name]["kem_seed"]))


def kem_secret(given, sender, recipient):
    return kem_key(given, recipient).decapsulate(bytes.fromhex(given["hospitals"][sender]["ciphertexts"][recipient]))


def digest(label, *fields):
    return hashlib.sha256(b"".join(struct.pack(">I", len(f)) + f for f in (b"fedcbt/1/" + label, *fields))).digest()


def kdf(secret, label, context):
    return hmac.digest(hmac.digest(context, secret, "sha256"), b"fedcbt/1/" + label + b"\x01", "sha256")


def ctr(key, nonce, size):
    return Cipher(algorithms.AES(key), modes.CTR(nonce + struct.pack(">I", 2))).encryptor().update(bytes(size))


def prg(key, layout):
    return struct.unpack(layout, ctr(key, bytes(12), struct.calcsize(layout)))


def pair_mask(secret, context, layout):
    size, chunks = struct.calcsize(layout), []
    for number in range(math.ceil(size / 2**17)):
        label = digest(b"pairwise/chunk", context, struct.pack(">I", number))
        blocks = Cipher(algorithms.AES(kdf(secret, b"pairwise/nonce", b"")), modes.ECB()).encryptor().update(label)
        nonce = bytes(blocks[place] ^ blocks[16 + place] for place in range(12))
        chunks.append(ctr(kdf(secret, b"pairwise/mask", b""), nonce, 2**17))
    return struct.unpack(layout, b"".join(chunks)[:size])


def replay(protocol_name, given):
    """What the product sends when its randomness is the vector's."""
    protocol, study, hospitals = protocol_named(protocol_name), bytes.fromhex(given["study"]), given["hospitals"]
    keys = {
        name: Ed25519PrivateKey.from_private_bytes(bytes.fromhex(each["identity"])) for name, each in hospitals.items()
    }
    identities = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    parties = {}
    for name, each in hospitals.items():
        with mock.patch("os.urandom", side_effect=[bytes.fromhex(each["fresh_key"]), bytes.fromhex(each["kem_seed"])]):
            parties[name] = Party(name, keys[name], identities, study)
    offers = [party.offer for party in parties.values()]
    capsules = []
    for sender, party in parties.items():
        # Encapsulation draws its own randomness, so the vector gives the ciphertexts.
        made = [
            (kem_secret(given, sender, name), bytes.fromhex(each))
            for name, each in hospitals[sender]["ciphertexts"].items()
        ]
        with mock.patch("fedcbt_secure.secagg.party.encapsulate", side_effect=made):
            capsules += party.meet(offers)
    for capsule in capsules:
        parties[capsule.recipient].accept([capsule])
    encoding = FixedPoint.fitting(given["bound"], len(parties), given["bits"])
    task = Sum.of(
        study, given["number"], offers, bytes.fromhex(given["question"]), given["length"], encoding, given["threshold"]
    )
    running, stages = {}, []
    draws = {name: iter(map(bytes.fromhex, each.get("random", []))) for name, each in hospitals.items()}

    def answer(stage, name, message):
        with (
            mock.patch("os.urandom", lambda _: next(draws[name])),
            mock.patch("fedcbt_secure.secagg.shamir.random_secret", lambda: next(draws[name])),
        ):
            if stage:
                return running[name].send(message)
            running[name] = protocol.start(task, parties[name], lambda: np.array(hospitals[name]["values"]))
            return next(running[name])

    def exchange(stage, sent):
        answers = {
            name: answer(stage, name, message)
            for name, message in sent.items()
            if stage < hospitals[name].get("leaves_at", 9)
        }
        stages.append(
            {
                side: {name: each.hex() for name, each in table.items()}
                for side, table in (("sent", sent), ("answers", answers))
            }
        )
        return answers

    total = drive(protocol, task, exchange).total.tolist()
    signed = {offer.name: {"key": offer.key.hex(), "signature": offer.signature.hex()} for offer in offers}
    return {
        "offers": signed,
        "capsule_signatures": [capsule.signature.hex() for capsule in capsules],
        "context": task.context.hex(),
        "fraction_bits": encoding.fraction_bits,
        "stages": stages,
        "total": total,
    }


@pytest.mark.parametrize("protocol", ["pairwise", "double-mask"])
def test_the_product_matches_the_vectors(protocol):
    for vector in load(protocol)["vectors"]:
        assert replay(protocol, vector["given"]) == vector["expected"]


def test_the_pairwise_specification_alone_gives_the_vectors():
    for vector in load("pairwise")["vectors"]:
        given, expected = vector["given"], vector["expected"]
        names, study, bits = list(given["hospitals"]), bytes.fromhex(given["study"]), given["bits"]
        fresh = {
            name: X25519PrivateKey.from_private_bytes(bytes.fromhex(given["hospitals"][name]["fresh_key"]))
            for name in names
        }
        fields = [field for name in names for field in (name.encode(), fresh[name].public_key().public_bytes_raw())]
        described = {
            name: (
                name.encode(),
                Ed25519PrivateKey.from_private_bytes(bytes.fromhex(each["identity"])).public_key().public_bytes_raw(),
                fresh[name].public_key().public_bytes_raw(),
                kem_key(given, name).public_key().public_bytes_raw(),
            )
            for name, each in given["hospitals"].items()
        }
        context = digest(b"sum", study, struct.pack(">Q", given["number"]), bytes.fromhex(given["question"]), *fields)
        fraction_bits = max(
            f for f in range(-99, 99) if given["bound"] * len(names) * (1 + 2**-16) * 2**f < 2 ** (bits - 1)
        )
        layout = f"<{given['length'] + 4}{'I' if bits == 32 else 'Q'}"
        for place, name in enumerate(names):
            identity = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(given["hospitals"][name]["identity"]))
            assert (
                identity.sign(digest(b"offer", study, name.encode(), *described[name][2:])).hex()
                == expected["offers"][name]["signature"]
            )
            words = [round(value * 2**fraction_bits) for value in given["hospitals"][name]["values"]] + [0] * 4
            for peer in set(names) - {name}:
                first, second = sorted((name, peer), key=names.index)
                label = digest(b"pair", study, *described[first], *described[second])
                capsule = digest(b"capsule", label, bytes.fromhex(given["hospitals"][first]["ciphertexts"][second]))
                both = kem_secret(given, first, second) + fresh[name].exchange(fresh[peer].public_key())
                mask_words = pair_mask(kdf(both, b"pair", capsule), context, layout)
                sign = 1 if place < names.index(peer) else -1
                words = [word + sign * mask for word, mask in zip(words, mask_words, strict=True)]
            assert (
                struct.pack(layout, *(word % 2**bits for word in words)).hex() == expected["stages"][0]["answers"][name]
            )


@pytest.mark.parametrize("has_vector_aes", [False, True])
def test_long_masks_follow_the_specification_on_both_kinds_of_processor(has_vector_aes, monkeypatch):
    monkeypatch.setattr(masks, "_HAS_VECTOR_AES", has_vector_aes)
    secret, context, count = bytes(range(32)), bytes(range(32, 64)), 70_001
    pair = masks.PairStream(secret)
    for each in (context, context[:-1] + b"!", context):
        sent = masks.pair_masked_bytes(np.zeros(count, "<u4"), each, [pair], earlier=0)
        assert struct.unpack(f"<{count}I", sent) == pair_mask(secret, each, f"<{count}I")
    assert masks.stream(secret, 2**15).tobytes() == b"".join(ctr(secret, c.to_bytes(12), 2**17) for c in range(2))


def tagged_words(vector):
    """What the product puts under a hospital's masks."""
    layout, key = Layout(len(vector["values"]), vector["fine"]), TagKey(bytes.fromhex(vector["key"]))
    with mock.patch("os.urandom", return_value=bytes.fromhex(vector["random"])):
        integers = layout.integers_of(np.array(vector["values"]))
    return layout.pack(integers, key.tags(integers, bytes.fromhex(vector["context"]), vector["place"])).tobytes().hex()


@pytest.mark.parametrize("vector", load("verification")["tags"])
def test_tags_match_the_vectors_and_the_specification_alone(vector):
    key, values, count = bytes.fromhex(vector["key"]), vector["values"], 16
    x = [round(value * 2**20) for value in values]
    if vector["fine"]:
        moved = [byte >> 1 for byte in struct.unpack(f"{len(values)}b", bytes.fromhex(vector["random"]))]
        wholes = [round(value) - each for value, each in zip(values, moved, strict=True)]
        x = wholes + [round((Fraction(value) - whole) * 2**40) for value, whole in zip(values, wholes, strict=True)]
    r = prg(kdf(key, b"tag/coefficients", b""), f"<{len(x) + count - 1}Q")
    pads = prg(kdf(key, b"tag/pads", bytes.fromhex(vector["context"])), f"<{(vector['place'] + 1) * count}Q")[-count:]
    tags = [sum(r[i + k] * value for i, value in enumerate(x)) + pads[k] for k in range(count)]
    packed = struct.pack(f"<{len(x) + count}Q", *(word % 2**64 for word in (*x, *tags)))
    assert packed.hex() == vector["words"] == tagged_words(vector)


def test_the_dealt_key_and_the_seeded_stream_match_the_vectors():
    vector = load("verification")["dealt"]
    dealt, study = msgspec.msgpack.decode(bytes.fromhex(vector["entry"]), type=Dealt), bytes.fromhex(vector["study"])
    dealt.verify(study, {name: bytes.fromhex(key) for name, key in vector["identities"].items()})
    for place, secret in enumerate(vector["card_secrets"]):
        assert dealt.open(study, place, bytes.fromhex(secret))._secret.hex() == vector["key"]
    assert dealt.commitment == digest(b"tag/commitment", study, bytes.fromhex(vector["key"]))
    words = struct.unpack("<3Q", hashlib.shake_256(b"fedcbt/2/schedule" + struct.pack(">QQ", 7, 1)).digest(24))
    assert [(word >> 11) / 2**53 for word in words] == load("verification")["schedule_of_seed_7_in_round_1"]
    assert seeded_uniform(3, "schedule", 7, 1).tolist() == load("verification")["schedule_of_seed_7_in_round_1"]
