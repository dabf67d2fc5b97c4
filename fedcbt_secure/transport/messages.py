"""Typed, versioned messages: one version byte, then one MessagePack array."""

from typing import Annotated

import msgspec

from ..core.entries import Code, Count, parse
from ..core.study import Study
from ..core.transcript import layout_of
from ..errors import ProtocolError
from ..secagg import Capsule, Offer

VERSION = 3
# A hospital that is far behind gets the transcript in parts of at most this size, or of one entry.
MOST_ENTRIES, MOST_ENTRY_BYTES = 32, 2**20

Digest = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Reason = Annotated[str, msgspec.Meta(max_length=500)]


class News(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """The transcript's entries from position `first` on."""

    first: Count
    entries: Annotated[tuple[bytes, ...], msgspec.Meta(max_length=MOST_ENTRIES)]

    @property
    def end(self) -> int:
        return self.first + len(self.entries)


class _Message(msgspec.Struct, array_like=True, tag=str.lower, frozen=True, forbid_unknown_fields=True):
    """Every message names its study."""

    study: Digest


class Hello(_Message, frozen=True):
    """A hospital, on every new connection. It has followed the transcript up to `position`."""

    offer: Offer
    position: Count


class Check(_Message, frozen=True):
    """A hospital that only tests the connection."""


class Answer(_Message, frozen=True):
    """The reply to one stage of the message of this number."""

    number: Count
    stage: Count
    body: bytes


class Refusal(_Message, frozen=True):
    """A hospital names the rule for which it stops."""

    code: Code
    reason: Reason


class Receipt(_Message, frozen=True):
    """A hospital has stored the result, and signs the transcript's final hash."""

    signature: Annotated[bytes, msgspec.Meta(max_length=64)]


class Received(_Message, frozen=True):
    """The coordinator has a hospital's receipt, so the hospital may leave."""


class Ping(_Message, frozen=True):
    """The coordinator greets a hospital, or finds out whether it is still connected. It needs no answer."""


class Deal(_Message, frozen=True):
    """Asks one hospital to draw the tag key."""

    number: Count


class Confirm(_Message, frozen=True):
    """Asks a hospital whether its box of a dealt key opens, before that key enters the transcript."""

    number: Count
    dealt: bytes


class Meet(_Message, frozen=True):
    """Asks a hospital for a capsule to each of these later peers."""

    number: Count
    offers: tuple[Offer, ...]


class Follow(_Message, frozen=True):
    """A part of the transcript, for a hospital that is far behind."""

    number: Count
    news: News


class Request(_Message, frozen=True):
    """The start of a sum. It only names the query: the hospital derives it from the transcript.

    `places` has a byte for each participant. `offers` and `capsules` are those that this hospital may lack.
    """

    number: Count
    news: News
    head: Digest
    label: Code
    places: bytes
    offers: tuple[Offer, ...] = ()
    capsules: tuple[Capsule, ...] = ()


class Step(_Message, frozen=True):
    """A later stage of a sum."""

    number: Count
    stage: Count
    body: bytes


class Finish(_Message, frozen=True):
    """The end of the transcript, from which the hospital computes the result."""

    news: News
    head: Digest


class Stop(_Message, frozen=True):
    """The coordinator turns a hospital away, or ends the study."""

    code: Code
    reason: Reason


FromHospital = Hello | Check | Answer | Refusal | Receipt
FromCoordinator = Ping | Received | Deal | Confirm | Meet | Follow | Request | Step | Finish | Stop

_FROM_HOSPITAL = msgspec.msgpack.Decoder(FromHospital)
_FROM_COORDINATOR = msgspec.msgpack.Decoder(FromCoordinator)


def largest_message(study: Study) -> int:
    """A bound, in bytes, on any honest message of this study. No proposal is longer than twice the longest sum."""
    words = max(layout_of(study, release, release.values).words for release in study.releases.values())
    return 16 * words + MOST_ENTRY_BYTES + 4096 * len(study.names) + 2**16


def encode(message: FromHospital | FromCoordinator) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(message)


def decode_from_hospital(frame: bytes) -> FromHospital:
    return parse(_FROM_HOSPITAL, _after_version(frame, "hospital"))


def decode_from_coordinator(frame: bytes) -> FromCoordinator:
    return parse(_FROM_COORDINATOR, _after_version(frame, "coordinator"))


def _after_version(frame: bytes, sender: str) -> memoryview:
    if frame[:1] != bytes([VERSION]):
        spoken = f"version {frame[0]}" if frame else "no version"
        raise ProtocolError(
            "wrong-version",
            f"The {sender} speaks {spoken} of the protocol, and this release version {VERSION}. "
            "Run the same release everywhere.",
        )
    return memoryview(frame)[1:]
