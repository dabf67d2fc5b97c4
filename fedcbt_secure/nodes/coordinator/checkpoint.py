"""The coordinator's checkpoint: the study's transcript, in a file that only grows.

After a header come records: a length, a check of that length, a kind, the content, and the hash of the chain so far.
A record is on disk before any hospital hears of it. One that a crash cut short is dropped; any other damage is refused.
"""

import os
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import IO, Self

import msgspec

from ...core.entries import Abandoned, Begun, Proposed, Summed, decode_entry
from ...core.study import Study
from ...errors import ProtocolError, StorageError
from ...files import atomic_file, check_format, write_fault
from ...secagg.masks import digest

FORMAT = 3
NAME = "checkpoint.msgpack"

# Every format starts as a MessagePack map whose first key is `format`.
_FORMAT_KEY = msgspec.msgpack.encode("format")
_PREFIX, _CHAIN, _SIGNATURE = 9, 32, 64
_SCRATCH_IN_MEMORY = 2**26


class Kind(IntEnum):
    """What a record holds."""

    ENTRY, START, SIGNED, TAKEN_BACK = range(4)


class Checkpoint:
    """Without a path it lasts only as long as this object, as in simulations."""

    def __init__(self, study: Study, path: Path | None = None, *, is_read_only: bool = False) -> None:
        self._path, self._header, self._is_read_only = path, header_of(study.digest), is_read_only
        self.is_cut_short = False
        self.starts, self.signatures = 0, dict[str, bytes]()
        self._offsets, self._lengths, self._newest = array("q"), array("q"), (-1, b"")
        self._chain, self._end = digest("checkpoint", self._header), len(self._header)
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(_SCRATCH_IN_MEMORY)  # noqa: SIM115
        self._file.write(self._header)
        if path and path.exists():
            self._load(path)
        elif path:
            self.save_as(path)

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[bytes]:
        return map(self._entry, range(len(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self._file.close()

    def entries(self, first: int, most: int, most_bytes: int) -> tuple[bytes, ...]:
        """From position `first` on. The first is given whatever its size."""
        chosen: list[bytes] = []
        for position in range(first, min(first + most, len(self))):
            most_bytes -= self._lengths[position]
            if chosen and most_bytes < 0:
                break
            chosen.append(self._entry(position))
        return tuple(chosen)

    def append(self, entry: bytes) -> None:
        self._write(Kind.ENTRY, entry)
        self._newest = len(self) - 1, entry

    def take_back(self) -> None:
        """Drop the last sum, and whatever was proposed on top of it."""
        sums = (
            position
            for position in reversed(range(len(self)))
            if isinstance(decode_entry(self._entry(position)), Summed)
        )
        self._write(Kind.TAKEN_BACK, next(sums, len(self)).to_bytes(8))

    def note_start(self) -> int:
        self._write(Kind.START, (self.starts + 1).to_bytes(8))
        return self.starts

    def note_signature(self, name: str, signature: bytes) -> None:
        self._write(Kind.SIGNED, signature + name.encode())

    def _entry(self, position: int) -> bytes:
        if position == self._newest[0]:
            return self._newest[1]
        self._file.seek(self._offsets[position])
        return self._file.read(self._lengths[position])

    def _write(self, kind: Kind, content: bytes) -> None:
        length, chain = len(content).to_bytes(4), digest("checkpoint", self._chain, bytes([kind]), content)
        with self._writing():
            self._file.seek(self._end)
            self._file.write(length + _check_of(length) + bytes([kind]) + content + chain)
            if self._path:
                self._file.flush()
                os.fsync(self._file.fileno())
        self._apply(kind, content, chain)
        if self._path and not self._path.exists():
            self.save_as(self._path)  # someone has deleted the folder, but the open file still holds everything

    def _apply(self, kind: int, content: bytes, chain: bytes) -> None:
        if kind == Kind.ENTRY:
            self._offsets.append(self._end + _PREFIX)
            self._lengths.append(len(content))
        elif kind == Kind.START:
            self.starts = int.from_bytes(content)
        elif kind == Kind.SIGNED:
            self.signatures[content[_SIGNATURE:].decode(errors="replace")] = content[:_SIGNATURE]
        else:
            del self._offsets[int.from_bytes(content) :], self._lengths[int.from_bytes(content) :]
        self._chain, self._end = chain, self._end + _PREFIX + len(content) + _CHAIN

    def save_as(self, path: Path) -> None:
        self._file.seek(0)
        with atomic_file(path) as copy:
            while chunk := self._file.read(2**20):
                copy.write(chunk)
        self._reopen(path)

    def _reopen(self, path: Path) -> None:
        self._file.close()
        self._file, self._path = path.open("rb" if self._is_read_only else "r+b"), path

    def _load(self, path: Path) -> None:
        refuse_earlier(path)
        format_of(path)
        if _first_bytes(path, len(self._header)) != self._header:
            raise StorageError(f"{path} is damaged, or belongs to another study. Choose another folder with --out.")
        self._reopen(path)
        for record in records(self._file, self._header, path):
            self._apply(*record)
        self.is_cut_short = self._file.seek(0, os.SEEK_END) > self._end
        if not self._is_read_only:
            self._file.truncate(self._end)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as fault:
            raise write_fault(self._path or Path(tempfile.gettempdir()), fault) from None


def records(file: IO[bytes], header: bytes, path: Path) -> Iterator[tuple[int, bytes, bytes]]:
    """The kind, the content and the chain of each whole record. Format 2 has the same records."""
    earlier = digest("checkpoint", header)
    file.seek(len(header))
    while len(prefix := file.read(_PREFIX)) == _PREFIX:
        length, kind = prefix[:4], prefix[8]
        if prefix[4:8] != _check_of(length):
            if any(prefix + file.read()):
                raise damaged(path)
            return  # a power cut can leave zeros where a record was to go
        content, chain = file.read(int.from_bytes(length)), file.read(_CHAIN)
        if len(chain) < _CHAIN:
            return
        if chain != digest("checkpoint", earlier, bytes([kind]), content):
            raise damaged(path, f", at {summary_of(content)[0]}" if kind == Kind.ENTRY else "")
        yield kind, content, (earlier := chain)


def summary_of(content: bytes) -> tuple[str, int | None]:
    """What an entry is, and how many hospitals it is about."""
    try:
        entry = decode_entry(content)
    except ProtocolError:
        return "an entry that cannot be read", None
    match entry:
        case Summed(sums):
            labels = " and ".join(each.label for each in sums)
            return f"the sum {labels}", sum(len(part.places) for each in sums for part in each.parts)
        case Begun(analysis, places):
            return f"the start of {analysis}", len(places)
        case Abandoned(analysis):
            return f"the abandoning of {analysis}", None
        case Proposed(name):
            return f"the proposal {name}", None
    return "the key for checking sums", len(entry.boxes)


def format_of(path: Path) -> int:
    start = _first_bytes(path, len(_FORMAT_KEY) + 2)
    if start[1:-1] != _FORMAT_KEY:
        raise damaged(path)
    check_format(path, start[-1], FORMAT)
    return start[-1]


def refuse_earlier(path: Path) -> None:
    """Raise if this is an earlier release's checkpoint."""
    if path.is_file() and _first_bytes(path, len(_FORMAT_KEY) + 2)[1:] in (_FORMAT_KEY + b"\1", _FORMAT_KEY + b"\2"):
        raise StorageError(
            f"{path} is from an earlier release, whose studies cannot be resumed. It was left as it is, and "
            "`fedcbt verify` opens it. Write a successor with `fedcbt study new --from`, and choose another --out."
        )


def is_checkpoint_of(path: Path, study: Study) -> bool:
    return path.is_file() and study.digest in _first_bytes(path, len(header_of(study.digest)))


def damaged(path: Path | None, where: str = "") -> StorageError:
    return StorageError(f"The checkpoint {path} is damaged{where}. Restore its newest copy, or start a new study.")


def header_of(study: bytes, version: int = FORMAT) -> bytes:
    return msgspec.msgpack.encode({"format": version, "study": study})


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _check_of(length: bytes) -> bytes:
    """Without it, a damaged length would look like a record that a crash cut short."""
    return bytes(byte ^ 0xFF for byte in length)
