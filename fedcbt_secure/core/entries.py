"""The entries of a study's transcript. Each is hashed as it was sent, so no party's own floats are ever hashed."""

from typing import Annotated, TypeVar

import msgspec

from ..errors import ProtocolError
from ..secagg.dealing import Dealt

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Code = Annotated[str, msgspec.Meta(max_length=120)]
Parsed = TypeVar("Parsed")


class _Record(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A MessagePack array."""


class Begun(_Record, frozen=True, tag="begun"):
    """An analysis starts, over the hospitals at these places: a byte for each, in the study's order."""

    analysis: Code
    places: bytes


class Abandoned(_Record, frozen=True, tag="abandoned"):
    """An analysis ends without a result, since the lead has dropped one of its cohorts."""

    analysis: Code


class Part(_Record, frozen=True):
    """One attempt at a sum that opened: its number, and its hospitals' places."""

    number: Count
    places: bytes


class OpenedSum(_Record, frozen=True):
    """The words, tags included, of all the parts together. Only a round has several parts."""

    label: Code
    parts: Annotated[tuple[Part, ...], msgspec.Meta(min_length=1, max_length=255)]
    words: bytes


class Summed(_Record, frozen=True, tag="summed"):
    """A query's sum and, in a round, perhaps that of the idle hospitals."""

    sums: Annotated[tuple[OpenedSum, ...], msgspec.Meta(min_length=1, max_length=2)]


class Proposed(_Record, frozen=True, tag="proposed"):
    """The coordinator's float64 values for a proposal."""

    name: Code
    values: bytes


Entry = Dealt | Begun | Abandoned | Summed | Proposed

_DECODER = msgspec.msgpack.Decoder(Entry)

encode_entry = msgspec.msgpack.encode


def decode_entry(content: bytes) -> Entry:
    return parse(_DECODER, content)


def parse(decoder: msgspec.msgpack.Decoder[Parsed], content: bytes | memoryview) -> Parsed:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        # The decoder's own text could quote the message, so it is left out.
        raise ProtocolError("malformed", "A message does not have the form that the protocol gives it.") from None
