"""Where a published file differs from the one recomputed here, by more than another machine's last bits."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from ..text import shown

# Training runs in 32 bits. An array's values near zero are held to a share of its largest.
_RELATIVE, _OF_THE_LARGEST, _TINY = 1e-5, 1e-6, 1e-12
_LONGEST_NUMBER = 32
# These do not follow from the transcript. Checksums are checked against the files themselves.
_NOT_DERIVED = ("checksum", "checksums", "versions")


class Difference(NamedTuple):
    """`phrase` says it in words. `found` and `due` are the two values at a `place`, such as 'privacy.epsilon'."""

    phrase: str
    place: str = ""
    found: object = None
    due: object = None


def differences(published: Path, recomputed: Path) -> list[Difference]:
    """A kind of file that is not known here must have the very same bytes."""
    found, due = published.read_bytes(), recomputed.read_bytes()
    if found == due:
        return []
    if published.suffix not in _READERS:
        return [Difference("its bytes are not those that follow from the transcript")]
    try:
        content = _READERS[published.suffix](found)
    except Exception:  # each library raises kinds of its own
        return [Difference("it cannot be read")]
    expected = _READERS[published.suffix](due)
    if published.suffix == ".csv":  # lines are matched by number, and take the names of those that are due
        content = dict(zip([*expected, *list(content)[len(expected) :]], content.values(), strict=False))
    return list(_between(content, expected, ""))


def _between(found: Any, due: Any, place: str) -> Iterator[Difference]:
    if isinstance(due, Mapping) and isinstance(found, Mapping):
        for key in (key for key in {**due, **found} if place or key not in _NOT_DERIVED):
            yield from _between(found.get(key, _Absent), due.get(key, _Absent), f"{place}.{key}" if place else key)
    elif isinstance(due, list) and isinstance(found, list):
        for index, pair in enumerate(zip_longest(found, due, fillvalue=_Absent)):
            yield from _between(*pair, f"{place}[{index}]")
    elif isinstance(due, np.ndarray) and isinstance(found, np.ndarray):
        yield from map(Difference, _between_arrays(found, due, place or "the array"))
    elif not _are_alike(found, due):
        yield Difference(f"{place or 'it'} is {_said(found)}, and the transcript gives {_said(due)}", place, found, due)


def _between_arrays(found: np.ndarray, due: np.ndarray, place: str) -> Iterator[str]:
    if (found.shape, found.dtype) != (due.shape, due.dtype):
        yield f"{place} is {found.dtype} {found.shape}, and the transcript gives {due.dtype} {due.shape}"
        return
    is_wrong = found != due
    if due.dtype.kind == "f":
        largest = np.abs(due[np.isfinite(due)]).max(initial=0)
        is_wrong = ~np.isclose(found, due, _RELATIVE, _OF_THE_LARGEST * largest, equal_nan=True)
    if is_wrong.any():
        first = np.unravel_index(is_wrong.argmax(), due.shape)
        yield (
            f"{is_wrong.sum():,} of the values in {place} differ: {list(map(int, first))} is {found[first]}, and the "
            f"transcript gives {due[first]}"
        )


def _are_alike(found: object, due: object) -> bool:
    if isinstance(found, float) and isinstance(due, float):
        both_nan = math.isnan(found) and math.isnan(due)
        return both_nan or math.isclose(found, due, rel_tol=_RELATIVE, abs_tol=_TINY)
    return type(found) is type(due) and found == due


class _Absent:
    """Stands for what only the other file has."""


def _said(value: object) -> str:
    return "absent" if value is _Absent else "something else" if isinstance(value, dict | list) else shown(value)


def _table(content: bytes) -> dict[str, Any]:
    """Cells by line and column. A line is named by its first cells that hold words, too."""
    header, *rows = csv.reader(io.StringIO(content.decode()))
    table: dict[str, Any] = {"the header": header}
    for line, row in enumerate(rows, 2):
        cells = list(map(_cell, row))
        words = ", ".join(cell for cell in cells[:3] if isinstance(cell, str) and cell)
        named = dict(zip(header, cells, strict=False)) if len(set(header)) == len(row) else cells
        table[f"line {line} ({words})" if words else f"line {line}"] = named
    return table


def _cell(text: str) -> str | float:
    with suppress(ValueError):
        if len(text) < _LONGEST_NUMBER:  # a hash may look like a number
            return float(text)
    return text


def _tensors(content: bytes) -> dict[str, Any]:
    """JSON in the metadata, or in a tensor of bytes, is compared as JSON."""
    texts = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__", {})
    tensors = safetensors.numpy.load(content)
    held = {name: each.tobytes() for name, each in tensors.items() if each.dtype == np.uint8}
    held |= {f"metadata {name}": text.encode() for name, text in texts.items()}
    return tensors | {name: json.loads(text) if text.startswith(b'{"') else text for name, text in held.items()}


_READERS: dict[str, Callable[[bytes], Any]] = {
    ".json": json.loads,
    ".csv": _table,
    ".npy": lambda content: np.load(io.BytesIO(content), allow_pickle=False),
    ".safetensors": _tensors,
}
