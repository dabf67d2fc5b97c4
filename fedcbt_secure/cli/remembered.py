"""A hospital's data options for one study, kept beside its ledger so that they are typed once."""

import argparse
import os
from pathlib import Path
from typing import Any

import msgspec

from ..errors import SettingsError
from ..files import converted, read_json, write_checked_json
from .options import changed

FORMAT = 1
_MAY_NAME_A_FILE = ("columns", "model")


class _Remembered(msgspec.Struct):
    """Options by their names in the parser. Those that hold files are in `paths`."""

    format: int
    values: dict[str, Any]
    paths: dict[str, str | list[str]]


def remember(path: Path, options: argparse.Namespace, defaults: dict[str, Any]) -> None:
    """Those of the options in `defaults` that were given. The file is private, since a rule may name subjects."""
    kept = _Remembered(FORMAT, {}, {})
    for name, default in defaults.items():
        value = getattr(options, name)
        if value == default or (name == "proxy" and ":" in value.partition("//")[2].rpartition("@")[0]):
            continue  # a proxy's password is never written down
        if isinstance(value, Path):
            kept.paths[name] = str(value.absolute())
        elif isinstance(value, list) and isinstance(value[0], Path):
            kept.paths[name] = [str(each.absolute()) for each in value]
        else:
            kept.values[name] = _from_anywhere(value) if name in _MAY_NAME_A_FILE else value
    write_checked_json(path, kept, private=True)


def recalled(path: Path, options: argparse.Namespace, defaults: dict[str, Any]) -> argparse.Namespace:
    """The options, with each of `defaults` that is not given as it was remembered."""
    if not path.exists():
        raise SettingsError(
            "Give this hospital's DATA and its options. Once they have fitted this study, as with --check, they are "
            "remembered beside the ledger."
        )
    kept = converted(path, read_json(path, FORMAT), _Remembered)
    paths = {name: Path(each) if isinstance(each, str) else list(map(Path, each)) for name, each in kept.paths.items()}
    values = {name: _as_parsed(value) for name, value in kept.values.items()}
    unset = {name for name, default in defaults.items() if getattr(options, name) == default}
    return changed(options, **{name: each for name, each in (values | paths).items() if name in unset})


def _from_anywhere(text: str) -> str:
    """A pattern or a built-in name as it is, and FILE or FILE:CLASS with its whole path."""
    is_file = os.path.isfile(text) or os.path.isfile(text.rpartition(":")[0])
    return os.path.abspath(text) if is_file else text


def _as_parsed(value: object) -> object:
    """JSON has made lists of pairs such as NAME=COLUMN."""
    return [tuple(each) if isinstance(each, list) else each for each in value] if isinstance(value, list) else value
