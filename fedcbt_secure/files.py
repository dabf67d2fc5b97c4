"""Reading text, and writing files so that a crash leaves the old one or the new one, never half."""

import csv
import errno
import io
import json
import os
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .errors import FedCBTError, SettingsError, StorageError
from .text import spreadsheet_safe


def read_text(path: Path, error: type[FedCBTError] = SettingsError) -> str:
    try:
        return unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from None
    except OSError as fault:
        raise error(f"Cannot read {path}: {fault.strerror}. Check the path.") from None


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with atomic_file(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_array(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    write_atomically(path, content.getvalue())


@contextmanager
def atomic_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        try:
            with open(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            draft.replace(path)
            _flush_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as fault:
        if fault.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(
                f"The disk is full, so {path} was not written. Free some space and run the command again."
            ) from None
        raise StorageError(f"Cannot write {path}: {fault.strerror}. Choose another place.") from None


def _flush_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: object) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, StorageError))
    except ValueError:
        raise StorageError(f"{path} is damaged: it is not JSON. Restore it from a copy.") from None
    check_format(path, content.get("format") if isinstance(content, dict) else None, version)
    return content


def check_format(path: Path, found: object, version: int) -> None:
    if found != version:
        raise StorageError(
            f"{path} is in format {found!r}, and this release reads format {version}. "
            "Check that it is the right file, or upgrade fedcbt-secure."
        )


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet_safe, row) for row in rows)
    write_atomically(path, text.getvalue())


def write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(column for record in records for column in record))
    write_csv(path, [columns, *([record.get(column) for column in columns] for record in records)])


def refuse_overwrite(path: Path, overwrite: bool) -> None:
    """Raise if `path` is a file, or a folder with something visible in it."""
    in_use = path.is_file() or (path.is_dir() and any(path.glob("[!.]*")))
    if in_use and not overwrite:
        raise StorageError(f"{path} already exists. Choose another place, or pass --overwrite to replace it.")


def claim_folder(path: Path, overwrite: bool) -> None:
    """Make sure, before any long work, that results can go to this folder."""
    if path.is_file():
        raise StorageError(f"{path} is a file, and results need a folder. Choose another place.")
    refuse_overwrite(path, overwrite)
    write_atomically(path / ".writable", b"")
    (path / ".writable").unlink()
