"""Typed, versioned messages: one version byte, then one MessagePack array."""

from typing import Annotated, TypeVar

import msgspec

from ..errors import ProtocolError
from ..secagg import Offer

VERSION = 1

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Digest = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
Code = Annotated[str, msgspec.Meta(max_length=40)]
Reason = Annotated[str, msgspec.Meta(max_length=500)]

Parsed = TypeVar("Parsed")


class _Message(msgspec.Struct, array_like=True, tag=str.lower, frozen=True, forbid_unknown_fields=True):
    study: Digest


class Hello(_Message, frozen=True):
    """A hospital, on every new connection."""

    offer: Offer


class Check(_Message, frozen=True):
    """A hospital that only tests the connection."""


class Answer(_Message, frozen=True):
    number: Count
    stage: Count
    body: bytes


class Refusal(_Message, frozen=True):
    code: Code
    reason: Reason


class Receipt(_Message, frozen=True):
    """A hospital has stored the result."""


class Ping(_Message, frozen=True):
    """The coordinator greets a hospital, or finds out whether it is still connected. It needs no answer."""


class Request(_Message, frozen=True):
    """The start of a sum."""

    number: Count
    offers: tuple[Offer, ...]
    question: bytes


class Step(_Message, frozen=True):
    """A later stage of a sum."""

    number: Count
    stage: Count
    body: bytes


class Result(_Message, frozen=True):
    outcome: bytes


class Stop(_Message, frozen=True):
    code: Code
    reason: Reason


FromHospital = Hello | Check | Answer | Refusal | Receipt
FromCoordinator = Ping | Request | Step | Result | Stop

_FROM_HOSPITAL = msgspec.msgpack.Decoder(FromHospital)
_FROM_COORDINATOR = msgspec.msgpack.Decoder(FromCoordinator)


def encode(message: FromHospital | FromCoordinator) -> bytes:
    return bytes([VERSION]) + msgspec.msgpack.encode(message)


def parse(decoder: msgspec.msgpack.Decoder[Parsed], content: bytes | memoryview) -> Parsed:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        # The decoder's own text could quote the message, so it is left out.
        raise ProtocolError("malformed", "A message does not have the form that the protocol gives it.") from None


def decode_from_hospital(frame: bytes) -> FromHospital:
    return parse(_FROM_HOSPITAL, _after_version(frame))


def decode_from_coordinator(frame: bytes) -> FromCoordinator:
    return parse(_FROM_COORDINATOR, _after_version(frame))


def _after_version(frame: bytes) -> memoryview:
    if frame[:1] != bytes([VERSION]):
        raise ProtocolError(
            "wrong-version",
            f"A message is not in version {VERSION} of the protocol. Run the same release everywhere.",
        )
    return memoryview(frame)[1:]
