"""What a checkpoint of format 1 or 2 holds, as named arrays."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..core.entries import Proposed, Summed
from ..data.subjects import to_matrix
from ..errors import FedCBTError
from ..nodes.coordinator.checkpoint import Kind, damaged, format_of, header_of, records
from ..secagg.dealing import Dealt
from ..secagg.masks import digest

Array = np.ndarray

# The bounds of format 2's exact sums. A narrow one has two values a word, and a precise one two words a value.
_BOUNDS = {"headcount": 1e5, "sides": 1, "magnitude": 256, "direct": 2**14}
_NARROW_BOUNDS = {"train": 1 + 2**-10, "validate": 1 + 2**-10, "common-edges": 64}
_PRECISE = ("contrast", "pooled-fit", "participants")


class _Inherited(msgspec.Struct, array_like=True, tag="inherited"):
    """A checkpoint of format 1 inside one of format 2."""

    checkpoint: bytes


@dataclass
class EarlierCheckpoint:
    """Format 1 holds the coordinator's state and no checksum. Format 2 holds every sum, in a chain with a `head`."""

    format: int
    study: bytes
    arrays: dict[str, Array] = field(default_factory=dict)
    delivered: list[str] = field(default_factory=list)
    head: bytes = b""


def read_earlier_checkpoint(path: Path) -> EarlierCheckpoint:
    try:
        return _first(path.read_bytes()) if format_of(path) == 1 else _second(path)
    except (msgspec.DecodeError, ValueError, TypeError, KeyError, RecursionError):
        raise damaged(path) from None


def _first(content: bytes) -> EarlierCheckpoint:
    state = msgspec.msgpack.decode(content, type=dict[str, Any])
    study, delivered = msgspec.convert((state["study"], state.get("delivered", [])), tuple[bytes, list[str]])
    return EarlierCheckpoint(1, study, dict(_arrays_in(state, "state")), delivered)


def _arrays_in(value: object, name: str) -> Iterator[tuple[str, Array]]:
    match value:
        case ["<f8" | "<f4" | "<i8" | "|b1" as dtype, list(shape), bytes(content)]:
            array = np.frombuffer(content, dtype).reshape(shape)
            with suppress(FedCBTError):
                array = to_matrix(array) if name.endswith(("/direct", "/template")) else array
            yield name, array
        case int() | float():
            yield name, np.array(value)
        case dict() | list():
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _arrays_in(each, f"{name}/{key}")


def _second(path: Path) -> EarlierCheckpoint:
    entries: list[bytes] = []
    with path.open("rb") as file:
        header = file.read(len(header_of(bytes(32), 2)))
        found = EarlierCheckpoint(2, header[-32:])
        for kind, content, _ in records(file, header_of(found.study, 2), path):
            if kind == Kind.ENTRY:
                entries.append(content)
            elif kind == Kind.SIGNED:
                found.delivered.append(content.decode())
            elif kind == Kind.TAKEN_BACK:
                del entries[int.from_bytes(content) :]
    found.head, hospitals, is_exact = digest("transcript", found.study), 0, False
    for number, content in enumerate(entries):
        found.head = digest("transcript", found.head, content)
        match msgspec.msgpack.decode(content, type=Dealt | Summed | Proposed | _Inherited):
            case Dealt(boxes=boxes):
                hospitals = len(boxes)
            case Summed(sums):
                for each in sums:
                    name = each.label.split("/")[1]
                    is_exact |= name == "headcount"  # which every exact study took first
                    values = _exact(each.words, name, hospitals) if is_exact else _words(each.words, 16) / 2**20
                    found.arrays[f"{number}/sum/{each.label}"] = values
            case Proposed(name, values):
                found.arrays[f"{number}/proposal/{name}"] = np.frombuffer(values, "<f8")
            case _Inherited(checkpoint):
                found.arrays |= _first(checkpoint).arrays
    return found


def _exact(content: bytes, name: str, hospitals: int) -> Array:
    """A narrow sum of an odd length ends with one zero too many."""
    if name in _NARROW_BOUNDS:
        words = _words(content, 4)
        low = words << 32 >> 32
        return np.concatenate([low, (words - low) >> 32]) * _step(_NARROW_BOUNDS[name] * hospitals, 32)
    values = _words(content, 16) * _step(_BOUNDS.get(name, 2**30 if name in _PRECISE else 2**24) * hospitals, 56)
    return np.array([1, 2.0**-46]) @ values.reshape(2, -1) if name in _PRECISE else values


def _words(content: bytes, tags: int) -> Array:
    return np.frombuffer(content, "<i8")[:-tags]


def _step(largest: float, bits: int) -> float:
    return 2.0 ** (np.frexp(largest * (1 + 2**-16))[1] + 1 - bits)
