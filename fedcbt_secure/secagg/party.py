"""A hospital's keys for one run: its long-term identity, and fresh keys that die with the process.

A pair's secret comes from X25519 and ML-KEM-768 together, so it holds while either does. Each side makes an
offer, and the one that is earlier in the study sends the other a capsule.
"""

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..arguments import checked
from ..errors import ProtocolError
from .masks import PairStream, agree, derive_key, digest


class Offer(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Fresh X25519 and ML-KEM public keys, signed by their owner together with the study's digest."""

    name: str
    key: bytes
    kem_key: bytes
    signature: bytes


class Capsule(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """An ML-KEM ciphertext, signed by its sender together with both offers."""

    sender: str
    recipient: str
    ciphertext: bytes
    signature: bytes


class Party:
    """One hospital's keys and pair secrets.

    `identities` maps each hospital to its Ed25519 public key, in the order of this party's own copy of the study.
    """

    @checked()
    def __init__(self, name: str, identity: Ed25519PrivateKey, identities: dict[str, bytes], study: bytes) -> None:
        self.name, self.identities, self.sign = name, identities, identity.sign
        self._study = study
        self._places = {each: place for place, each in enumerate(identities)}
        self._fresh_key, self._kem_key = new_exchange_key(), MLKEM768PrivateKey.from_seed_bytes(os.urandom(64))
        keys = self._fresh_key.public_key().public_bytes_raw(), self._kem_key.public_key().public_bytes_raw()
        self.offer = Offer(name, *keys, self.sign(offer_statement(study, name, *keys)))
        self._offers = {name: self.offer}
        self._owners = {point_of(self.offer.key): name, self.offer.kem_key: name}
        self._capsules: dict[str, Capsule] = {}
        self._pairs: dict[str, tuple[bytes, PairStream]] = {}
        self._last_sum = 0

    def meet(self, offers: Iterable[Offer]) -> list[Capsule]:
        """Check peers' offers. Returns a capsule for each later peer among them, which that peer must `accept`."""
        capsules = []
        for offer in offers:
            if self._offers.get(offer.name) != offer:
                self._learn(offer)
            if self._places[offer.name] > self._places[self.name]:
                capsules.append(self._capsules[offer.name])
        return capsules

    def accept(self, capsules: Iterable[Capsule]) -> None:
        """Open the capsules of earlier peers, whose offers this party has met."""
        for capsule in capsules:
            peer = self.offer_of(capsule.sender)
            if self._places[peer.name] >= self._places[self.name]:
                raise _bad_capsule()
            verify_capsule(capsule, peer, self.offer, self._study, self.identities)
            label = pair_label(self._study, self.identities, peer, self.offer)
            self._pair_with(label, peer, self._kem_key.decapsulate(capsule.ciphertext), capsule.ciphertext)

    def offer_of(self, name: str) -> Offer:
        if name not in self._offers:
            raise _missing_key()
        return self._offers[name]

    def secret_with(self, peer: str) -> bytes:
        """32 bytes that only this pair knows, and that no other pair can be made to share."""
        if peer not in self._pairs:
            raise _missing_key()
        return self._pairs[peer][0]

    def streams_with(self, peers: Iterable[str]) -> list[PairStream]:
        """The source of masks that this party shares with each of these peers."""
        try:
            return [self._pairs[peer][1] for peer in peers]
        except KeyError:
            raise _missing_key() from None

    def begin(self, number: int) -> None:
        """Use up a sum number. Numbers only rise, so no mask ever covers two vectors."""
        if number <= self._last_sum:
            raise ProtocolError("reused-sum", "The request's sum number is not above the last one answered.")
        self._last_sum = number

    def _learn(self, offer: Offer) -> None:
        if offer.name == self.name:
            raise ProtocolError("stale-key", "The request carries an old or false key for this hospital.")
        verify_offer(offer, self._study, self.identities)
        self._refuse_copies(offer)
        self._pairs.pop(offer.name, None)
        if self._places[offer.name] > self._places[self.name]:
            label = pair_label(self._study, self.identities, self.offer, offer)
            shared, ciphertext = encapsulate(offer.kem_key)
            self._pair_with(label, offer, shared, ciphertext)
            signature = self.sign(digest("capsule", label, ciphertext))
            self._capsules[offer.name] = Capsule(self.name, offer.name, ciphertext, signature)
        self._offers[offer.name] = offer

    def _refuse_copies(self, offer: Offer) -> None:
        """This only names the fault. What makes a copy harmless, however disguised, is the pair's label."""
        if any(self._owners.setdefault(key, offer.name) != offer.name for key in (point_of(offer.key), offer.kem_key)):
            raise copied_key()

    def _pair_with(self, label: bytes, peer: Offer, shared: bytes, ciphertext: bytes) -> None:
        secret = self._pair_secret(label, peer, shared, ciphertext)
        self._pairs[peer.name] = secret, PairStream(secret)

    def _pair_secret(self, label: bytes, peer: Offer, shared: bytes, ciphertext: bytes) -> bytes:
        return derive_key(shared + agree(self._fresh_key, peer.key), "pair", digest("capsule", label, ciphertext))


def new_exchange_key() -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(os.urandom(32))


def encapsulate(kem_key: bytes) -> tuple[bytes, bytes]:
    """A new secret, and the ciphertext that carries it to the key's owner."""
    try:
        return _kem_public_key(kem_key).encapsulate()
    except ValueError:
        raise ProtocolError("weak-key", "A peer's ML-KEM key is malformed.") from None


_kem_public_key = lru_cache(1024)(MLKEM768PublicKey.from_public_bytes)
_CIPHERTEXT_BYTES = 1088


def point_of(key: bytes) -> bytes:
    """An X25519 public key without its top bit, which the exchange ignores."""
    return key[:31] + bytes(byte & 0x7F for byte in key[31:])


def offer_statement(study: bytes, name: str, key: bytes, kem_key: bytes) -> bytes:
    return digest("offer", study, name.encode(), key, kem_key)


def pair_label(study: bytes, identities: Mapping[str, bytes], earlier: Offer, later: Offer) -> bytes:
    """Without the names, a peer who copies another's key would share that one's secret, and cancel its mask."""
    fields = [(each.name.encode(), identities[each.name], each.key, each.kem_key) for each in (earlier, later)]
    return digest("pair", study, *fields[0], *fields[1])


def verify(identities: Mapping[str, bytes], name: str, signature: bytes, statement: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(identities[name]).verify(signature, statement)
    except (InvalidSignature, KeyError, ValueError):
        raise ProtocolError("bad-signature", "A signature was not made by the hospital that it names.") from None


def verify_offer(offer: Offer, study: bytes, identities: Mapping[str, bytes]) -> None:
    verify(identities, offer.name, offer.signature, offer_statement(study, offer.name, offer.key, offer.kem_key))


def verify_capsule(
    capsule: Capsule, sender: Offer, recipient: Offer, study: bytes, identities: Mapping[str, bytes]
) -> None:
    if (capsule.sender, capsule.recipient, len(capsule.ciphertext)) != (sender.name, recipient.name, _CIPHERTEXT_BYTES):
        raise _bad_capsule()
    statement = digest("capsule", pair_label(study, identities, sender, recipient), capsule.ciphertext)
    try:
        verify(identities, sender.name, capsule.signature, statement)
    except ProtocolError:
        raise _bad_capsule() from None


def copied_key() -> ProtocolError:
    return ProtocolError("copied-key", "Two hospitals show the same fresh key, so one has copied the other's.")


def _bad_capsule() -> ProtocolError:
    return ProtocolError("bad-capsule", "An ML-KEM ciphertext was not made by its sender for this pair of keys.")


def _missing_key() -> ProtocolError:
    return ProtocolError("missing-key", "A peer's offer or ML-KEM ciphertext has not been passed on to this hospital.")
