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

from ...core.entries import Summed, decode_entry
from ...core.study import Study
from ...errors import StorageError
from ...files import atomic_file, check_format, write_fault
from ...secagg.masks import digest

FORMAT = 3
NAME = "checkpoint.msgpack"

# Every format starts as a MessagePack map whose first key is `format`.
_FORMAT_KEY = msgspec.msgpack.encode("format")
_PREFIX, _CHAIN, _SIGNATURE = 9, 32, 64
_SCRATCH_IN_MEMORY = 2**26


class _Kind(IntEnum):
    """What a record holds."""

    ENTRY, START, SIGNED, TAKEN_BACK = range(4)


class Checkpoint:
    """Without a path it lasts only as long as this object, as in simulations."""

    def __init__(self, study: Study, path: Path | None = None) -> None:
        self._path, self._header = path, _header(study)
        self.starts, self.signatures = 0, dict[str, bytes]()
        self._offsets, self._lengths, self._newest = array("q"), array("q"), (-1, b"")
        self._chain, self._end = digest("checkpoint", self._header), len(self._header)
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(_SCRATCH_IN_MEMORY)  # noqa: SIM115
        self._file.write(self._header)
        if path and path.exists():
            self._load(path)
        elif path:
            self._save_as(path)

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
        self._write(_Kind.ENTRY, entry)
        self._newest = len(self) - 1, entry

    def take_back(self) -> None:
        """Drop the last sum, and whatever was proposed on top of it."""
        sums = (
            position
            for position in reversed(range(len(self)))
            if isinstance(decode_entry(self._entry(position)), Summed)
        )
        self._write(_Kind.TAKEN_BACK, next(sums, len(self)).to_bytes(8))

    def note_start(self) -> int:
        self._write(_Kind.START, (self.starts + 1).to_bytes(8))
        return self.starts

    def note_signature(self, name: str, signature: bytes) -> None:
        self._write(_Kind.SIGNED, signature + name.encode())

    def _entry(self, position: int) -> bytes:
        if position == self._newest[0]:
            return self._newest[1]
        self._file.seek(self._offsets[position])
        return self._file.read(self._lengths[position])

    def _write(self, kind: _Kind, content: bytes) -> None:
        length, chain = len(content).to_bytes(4), digest("checkpoint", self._chain, bytes([kind]), content)
        with self._writing():
            self._file.seek(self._end)
            self._file.write(length + _check_of(length) + bytes([kind]) + content + chain)
            if self._path:
                self._file.flush()
                os.fsync(self._file.fileno())
        self._apply(kind, content, chain)
        if self._path and not self._path.exists():
            self._save_as(self._path)  # someone has deleted the folder, but the open file still holds everything

    def _apply(self, kind: int, content: bytes, chain: bytes) -> None:
        if kind == _Kind.ENTRY:
            self._offsets.append(self._end + _PREFIX)
            self._lengths.append(len(content))
        elif kind == _Kind.START:
            self.starts = int.from_bytes(content)
        elif kind == _Kind.SIGNED:
            self.signatures[content[_SIGNATURE:].decode()] = content[:_SIGNATURE]
        else:
            del self._offsets[int.from_bytes(content) :], self._lengths[int.from_bytes(content) :]
        self._chain, self._end = chain, self._end + _PREFIX + len(content) + _CHAIN

    def _save_as(self, path: Path) -> None:
        self._file.seek(0)
        with atomic_file(path) as copy:
            while chunk := self._file.read(2**20):
                copy.write(chunk)
        self._reopen(path)

    def _reopen(self, path: Path) -> None:
        self._file.close()
        self._file, self._path = path.open("r+b"), path

    def _load(self, path: Path) -> None:
        header = _first_bytes(path, len(self._header))
        version = header[len(_FORMAT_KEY) + 1] if header[1:-1].startswith(_FORMAT_KEY) else None
        if version is None:
            raise damaged(path)
        check_format(path, version, FORMAT)
        if version < FORMAT:
            raise StorageError(
                f"{path} is from an earlier release, whose studies cannot be resumed. It was left as it is, and "
                "`fedcbt verify` opens it. Write a successor with `fedcbt study new --from`, and choose another --out."
            )
        if header != self._header:
            raise _of_another_study(path)
        self._reopen(path)
        self._file.seek(self._end)
        while len(prefix := self._file.read(_PREFIX)) == _PREFIX:
            length, kind = prefix[:4], prefix[8]
            if prefix[4:8] != _check_of(length):
                if any(prefix + self._file.read()):
                    raise damaged(path)
                break  # a power cut can leave zeros where a record was to go
            content, chain = self._file.read(int.from_bytes(length)), self._file.read(_CHAIN)
            if len(chain) < _CHAIN:
                break
            if chain != digest("checkpoint", self._chain, bytes([kind]), content):
                raise damaged(path)
            self._apply(kind, content, chain)
        self._file.truncate(self._end)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as fault:
            raise write_fault(self._path or Path(tempfile.gettempdir()), fault) from None


def is_checkpoint_of(path: Path, study: Study) -> bool:
    """All formats name their study in their first bytes."""
    return path.is_file() and study.digest in _first_bytes(path, len(_header(study)))


def damaged(path: Path | None) -> StorageError:
    return StorageError(f"The checkpoint {path} is damaged. Restore its newest copy, or start a new study.")


def _header(study: Study) -> bytes:
    return msgspec.msgpack.encode({"format": FORMAT, "study": study.digest})


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _check_of(length: bytes) -> bytes:
    """Without it, a damaged length would look like a record that a crash cut short."""
    return bytes(byte ^ 0xFF for byte in length)


def _of_another_study(path: Path) -> StorageError:
    return StorageError(f"{path} is damaged, or belongs to another study. Choose another folder with --out.")
