"""Reading the files that people edit: studies, cards, keys and policies."""

import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import DataError, SettingsError
from ..files import check_format, read_text

Content = TypeVar("Content")

_MOST_BYTES = 2**24
# tomllib takes quadratic time and memory over the parts of a dotted key.
_MOST_DOTS_A_LINE = 4096


def read_toml(path: Path, kind: type[Content], what: str, version: int) -> Content:
    def invalid(reason: object) -> SettingsError:
        return SettingsError(f"{path} is not a valid {what}: {reason}. Mend it, or get a fresh copy.")

    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise invalid(f"it has over {_MOST_BYTES:,} bytes")
    text = read_text(path)
    if any(line.count(".") > _MOST_DOTS_A_LINE for line in text.split("\n")):
        raise invalid("a line is far too long")
    try:
        table = tomllib.loads(text)
        _refuse_huge_integers(table)
        if isinstance(table.get("format"), int):
            check_format(path, table["format"], version)
        return msgspec.convert(table, kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as fault:
        raise invalid(fault) from None
    except RecursionError:
        raise invalid("it is nested too deeply") from None
    except (OverflowError, ValueError):  # Python itself refuses to read a number of over 4,300 digits
        raise invalid("a number in it is too large") from None
    except (SettingsError, DataError) as fault:
        raise SettingsError(f"In {path}: {fault}") from None


def _refuse_huge_integers(value: object) -> None:
    """TOML's have 64 bits, but tomllib's have any number."""
    if isinstance(value, int) and value.bit_length() > 63:
        raise OverflowError
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_huge_integers(each)
