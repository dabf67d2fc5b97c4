"""`double-mask`: a sum that opens although some hospitals vanish (Bonawitz et al. 2017, figure 4).

Every message after the request is a table of fixed-size records, each behind the two-byte number
(from 1) of the participant that it is about, in rising order.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ..errors import Dropout, ProtocolError
from . import shamir
from .masks import agree, apply_masks, derive_key, digest, masked_bytes
from .party import Party, copied_key, new_exchange_key, point_of, verify
from .protocol import Collecting, Contributing, Opened, PeerFault, Protocol, Sum

_SIGNATURE = 64
_SEAL_KEY, _MASK_KEY, _COMMITMENT = slice(0, 32), slice(32, 64), slice(64, 96)
_ADVERT = 96 + _SIGNATURE
_SEALED = 2 * shamir.SIZE + 16

Table = dict[int, bytes]


@dataclass(frozen=True)
class Graph:
    """Who masks with whom. A participant's neighbourhood is itself and its neighbours, in rising order."""

    neighbourhoods: Mapping[int, Sequence[int]]
    shares_needed: int
    answers_needed: int


class DoubleMask(Protocol):
    """Each hospital adds a mask of its own to the pairs', and shares the keys of both among its peers."""

    name = "double-mask"
    round_trips = 5
    survives_dropouts = True
    signs_survivors: ClassVar[bool] = True

    def graph(self, task: Sum) -> Graph:
        everyone = range(1, len(task.participants) + 1)
        return Graph(dict.fromkeys(everyone, everyone), task.threshold, task.threshold)

    def contribute(self, task: Sum, party: Party, words: Callable[[], np.ndarray]) -> Contributing:
        me, graph = task.participants.index(party.name) + 1, self.graph(task)

        # Stage 0: advertise keys that serve this sum alone.
        seal_key, mask_secret, self_seed = new_exchange_key(), shamir.random_secret(), shamir.random_secret()
        mask_key = X25519PrivateKey.from_private_bytes(mask_secret)
        keys = _public(seal_key) + _public(mask_key) + _commitment(task, self_seed)
        own_advert = keys + party.sign(_advert_statement(task, me, keys))

        adverts = _from_coordinator(graph, (yield own_advert), _ADVERT, graph.neighbourhoods[me], me)

        # Stage 1: share both secrets among those who advertised.
        if adverts[me] != own_advert:
            raise ProtocolError("stale-key", "The coordinator passed on a false key for this hospital.")
        for peer, advert in adverts.items():
            if peer != me:
                statement = _advert_statement(task, peer, advert[:-_SIGNATURE])
                verify(party.identities, task.participants[peer - 1], advert[-_SIGNATURE:], statement)
        if len({point_of(each[key]) for each in adverts.values() for key in (_SEAL_KEY, _MASK_KEY)}) < 2 * len(adverts):
            raise copied_key()
        seals = {peer: AESGCM(_seal_key(task, party, seal_key, adverts, me, peer)) for peer in adverts}
        points = list(adverts)
        key_shares = shamir.split(mask_secret, points, graph.shares_needed)
        seed_shares = shamir.split(self_seed, points, graph.shares_needed)
        outgoing = {
            peer: seals[peer].encrypt(_nonce(me, peer), key_share + seed_share, None)
            for peer, key_share, seed_share in zip(points, key_shares, seed_shares, strict=True)
        }

        incoming = _from_coordinator(graph, (yield pack(outgoing)), _SEALED, adverts, me)

        # Stage 2: mask the vector against those who shared.
        try:
            shares = {peer: seals[peer].decrypt(_nonce(peer, me), box, None) for peer, box in incoming.items()}
        except InvalidTag:
            raise ProtocolError("bad-share", "A sealed share was altered, or was meant for another.") from None
        pair_masks = [(_pair_key(task, mask_key, adverts, me, peer), me < peer) for peer in shares if peer != me]
        masks = [(_self_key(task, self_seed), True), *pair_masks]

        survivors = _from_coordinator(graph, (yield masked_bytes(words(), masks)), 0, shares, me)

        # Stage 3: sign the list of those whose vectors arrived.
        if self.signs_survivors:
            statement = digest("double-mask/survivors", task.context, pack(survivors))
            signatures = _from_coordinator(graph, (yield party.sign(statement)), _SIGNATURE, survivors, me)
            # Signatures from a threshold prove that no second list gathers one too.
            for peer in list(signatures)[: graph.shares_needed]:
                verify(party.identities, task.participants[peer - 1], signatures[peer], statement)

        # Stage 4: release shares.
        # One kind of share for each peer: both kinds together would strip that peer's vector bare.
        yield pack(
            {peer: both[shamir.SIZE :] if peer in survivors else both[: shamir.SIZE] for peer, both in shares.items()}
        )

    def collect(self, task: Sum) -> Collecting:
        graph = self.graph(task)

        def to_neighbourhoods(table: Table) -> dict[str, bytes]:
            return {
                task.participants[peer - 1]: pack({each: table[each] for each in _neighbourhood(graph, peer, table)})
                for peer in table
            }

        adverts = _from_hospitals(task, graph, (yield dict.fromkeys(task.participants, b"")), _ADVERT)
        sealed = _tables(task, graph, (yield to_neighbourhoods(adverts)), _SEALED, adverts)
        vectors = yield {
            task.participants[peer - 1]: pack(
                {sender: sealed[sender][peer] for sender in _neighbourhood(graph, peer, sealed)}
            )
            for peer in sealed
        }
        survivors = dict.fromkeys(_from_hospitals(task, graph, vectors), b"")
        total = task.add_up(vectors)
        answers = yield to_neighbourhoods(survivors)
        if self.signs_survivors:
            answers = yield to_neighbourhoods(_from_hospitals(task, graph, answers, _SIGNATURE))
        released = _tables(task, graph, answers, shamir.SIZE, sealed)

        weights_of = cache(shamir.lagrange_weights)
        masks = []
        for peer in sealed:
            helpers = tuple(_neighbourhood(graph, peer, released)[: graph.shares_needed])
            _require_present(len(helpers), graph.shares_needed)
            secret = shamir.combine([released[helper][peer] for helper in helpers], weights_of(helpers))
            if peer in survivors:
                genuine = _commitment(task, secret) == adverts[peer][_COMMITMENT]
                masks.append((_self_key(task, secret), False))
            else:
                mask_key = X25519PrivateKey.from_private_bytes(secret)
                genuine = _public(mask_key) == adverts[peer][_MASK_KEY]
                others = _neighbourhood(graph, peer, survivors)
                masks += [(_pair_key(task, mask_key, adverts, peer, other), peer < other) for other in others]
            if not genuine:
                raise ProtocolError("bad-share", "The released shares do not give the secret that was promised.")
        apply_masks(total, masks)
        return Opened(task.encoding.decode(total), tuple(task.participants[peer - 1] for peer in survivors))


def pack(table: Table) -> bytes:
    return b"".join(peer.to_bytes(2) + table[peer] for peer in sorted(table))


def unpack(message: bytes, size: int) -> Table:
    starts = range(0, len(message), size + 2)
    peers = [int.from_bytes(message[start : start + 2]) for start in starts]
    if len(message) % (size + 2) or peers != sorted(set(peers)):
        raise ProtocolError("malformed", "A table of records is cut short, out of order, or repeats a hospital.")
    return {peer: message[start + 2 : start + 2 + size] for peer, start in zip(peers, starts, strict=True)}


def _neighbourhood(graph: Graph, peer: int, present: Mapping[int, object]) -> list[int]:
    return [each for each in graph.neighbourhoods[peer] if each in present]


def _from_coordinator(graph: Graph, message: bytes, size: int, previous: Iterable[int], me: int) -> Table:
    table = unpack(message, size)
    if me not in table or not table.keys() <= set(previous):
        raise ProtocolError("bad-list", "A list leaves out this hospital, or names one that had dropped out.")
    _require_present(len(table), graph.shares_needed)
    return table


def _from_hospitals(task: Sum, graph: Graph, answers: Mapping[str, bytes], size: int | None = None) -> Table:
    _require_present(len(answers), graph.answers_needed)
    for name, answer in answers.items():
        if size is not None and len(answer) != size:
            raise PeerFault(name, "Its answer has the wrong length.")
    return {place + 1: answers[name] for place, name in enumerate(task.participants) if name in answers}


def _tables(
    task: Sum, graph: Graph, answers: Mapping[str, bytes], size: int, about: Mapping[int, object]
) -> dict[int, Table]:
    tables = {}
    for peer, answer in _from_hospitals(task, graph, answers).items():
        try:
            tables[peer] = unpack(answer, size)
        except ProtocolError:
            tables[peer] = {}
        if list(tables[peer]) != _neighbourhood(graph, peer, about):
            raise PeerFault(task.participants[peer - 1], "Its shares are not one for each hospital.")
    return tables


def _require_present(present: int, needed: int) -> None:
    if present < needed:
        raise Dropout("below-threshold", f"Only {present} hospitals are left, and the sum needs {needed} to open.")


def _public(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def _nonce(sender: int, recipient: int) -> bytes:
    return sender.to_bytes(6) + recipient.to_bytes(6)


def _advert_statement(task: Sum, peer: int, keys: bytes) -> bytes:
    return digest("double-mask/advert", task.context, peer.to_bytes(2), keys)


def _commitment(task: Sum, seed: bytes) -> bytes:
    return digest("double-mask/commitment", task.context, seed)


def _self_key(task: Sum, seed: bytes) -> bytes:
    return derive_key(seed, "double-mask/self", task.context)


def _pair_label(task: Sum, adverts: Table, *pair: int) -> bytes:
    """Names the pair, so that a copied key gives another secret."""
    fields = (peer.to_bytes(2) + adverts[peer][:-_SIGNATURE] for peer in sorted(pair))
    return digest("double-mask/pair", task.context, *fields)


def _seal_key(task: Sum, party: Party, own_key: X25519PrivateKey, adverts: Table, me: int, peer: int) -> bytes:
    # The hybrid pair secret keeps unreleased shares safe from whoever breaks X25519 later.
    hybrid = own_key.private_bytes_raw() if peer == me else party.secret_with(task.participants[peer - 1])
    secret = agree(own_key, adverts[peer][_SEAL_KEY]) + hybrid
    return derive_key(secret, "double-mask/seal", _pair_label(task, adverts, me, peer))


def _pair_key(task: Sum, own_key: X25519PrivateKey, adverts: Table, owner: int, peer: int) -> bytes:
    secret = agree(own_key, adverts[peer][_MASK_KEY])
    return derive_key(secret, "double-mask/mask", _pair_label(task, adverts, owner, peer))
