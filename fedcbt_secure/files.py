"""Reading text, and writing files so that a crash leaves the old one or the new one, never half."""

import codecs
import csv
import errno
import hashlib
import io
import json
import os
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np

from .errors import FedCBTError, SettingsError, StorageError
from .text import shown, spreadsheet_safe

Record = TypeVar("Record")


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
    write_atomically(path, array_bytes(array))


def array_bytes(array: np.ndarray) -> bytes:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return content.getvalue()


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
        raise write_fault(path, fault) from None


def write_fault(path: Path, fault: OSError) -> StorageError:
    if fault.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"The disk is full, so {path} was not written. Free some space and run the command again.")
    return StorageError(f"Cannot write {path}: {fault.strerror}. Choose another place.")


def _flush_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, content: object, *, private: bool = False) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False) + "\n", private=private)


def write_checked_json(path: Path, record: object, *, private: bool = False) -> None:
    """With a checksum of its values, which `read_json` requires from format 2 on."""
    content = msgspec.json.decode(msgspec.json.encode(record))
    write_json(path, content | {"checksum": _checksum(content)}, private=private)


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise StorageError(f"{path} is damaged: it is not JSON. Restore it from a copy.") from None
    except OSError as fault:
        raise StorageError(f"Cannot read {path}: {fault.strerror}. Check the path.") from None
    check_format(path, content.get("format") if isinstance(content, dict) else None, newest)
    if (content["format"] > 1 or "checksum" in content) and content.pop("checksum", None) != _checksum(content):
        raise StorageError(f"{path} is damaged, or was changed after it was written. Restore it from a copy.")
    return content


def converted(path: Path, content: object, kind: type[Record]) -> Record:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as fault:
        raise StorageError(f"{path} is damaged: {fault}. Restore it from a copy.") from None


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def check_format(path: Path, found: object, newest: int) -> None:
    if type(found) is not int or not 1 <= found <= newest:
        raise StorageError(
            f"{path} is in format {shown(found)}, and this release reads formats up to {newest}. "
            "Check that it is the right file, or upgrade fedcbt-secure."
        )


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    write_atomically(path, csv_bytes(rows))


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet_safe, row) for row in rows)
    return text.getvalue().encode()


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
