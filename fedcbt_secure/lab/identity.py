"""Hashes that say whether two experiments, or two runs, are the same one."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..data.names import PopulationKey

FIRST_RELEASE = "0.1.0"
_FIRST_REPLY_INTERVAL = 0.25
# That release hashed all of these fields, in this order.
_FIRST_FIELDS = {
    "Sites": "holdings populations",
    "Subjects": "values morphological regions views ids atlas",
    "Population": "name group hemisphere regions",
    "Strategy": "name settings who",
    "Settings": "method recipe rounds fraction epochs aggregation early_stopping seed protocol epsilon delta "
    "colluders sample_rate reply_interval",
}


class _Field(NamedTuple):
    name: str
    value: Any
    is_default: bool


def identity(*parts: object) -> str:
    """Fields at their defaults are left out, so that a release which adds one disturbs no stored experiment."""
    return _hash(parts, _given_fields)


def first_release_identity(*parts: object) -> str:
    return _hash((FIRST_RELEASE, *parts), _first_release_fields)


def _given_fields(record: object) -> dict[str, Any]:
    return {name: value for name, value, is_default in sorted(_fields(record)) if not is_default}


def _first_release_fields(record: object) -> dict[str, Any]:
    """A newer field that is set stays in, so that nothing of that release matches."""
    kind = type(record).__name__
    form = {name: getattr(record, name) for name in _FIRST_FIELDS.get(kind, "").split()} | _given_fields(record)
    if kind == "Settings" and form["reply_interval"] is None:
        form["reply_interval"] = _FIRST_REPLY_INTERVAL
    if kind == "Population" and form["name"] != PopulationKey(form["group"], form["hemisphere"]).name:
        form["hemisphere"] = ""  # it knew a hemisphere only as a part of the name
    return form


def _fields(record: Any) -> Iterator[_Field]:
    """A dataclass's fields that take no part in comparisons are mere labels."""
    fields: Any
    unset: object
    if isinstance(record, msgspec.Struct):
        fields, unset = msgspec.structs.fields(record), msgspec.NODEFAULT
    else:
        fields, unset = [field for field in dataclasses.fields(record) if field.compare], dataclasses.MISSING
    for field in fields:
        value = getattr(record, field.name)
        default = field.default if field.default_factory is unset else field.default_factory()
        yield _Field(field.name, value, not isinstance(value, np.ndarray) and default == value)


def _hash(parts: tuple[object, ...], fields_of: Callable[[object], dict[str, Any]]) -> str:
    def plain(part: Any) -> object:
        if isinstance(part, str | int | float | bytes | None) and not isinstance(part, np.generic):
            return part
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, np.ndarray):
            return part.shape, hashlib.sha256(np.ascontiguousarray(part).data).digest()
        if isinstance(part, list | tuple | range):
            return list(map(plain, part))
        if isinstance(part, Mapping):
            return {key: plain(value) for key, value in part.items()}
        return part.__qualname__ if callable(part) else plain(fields_of(part))

    return hashlib.sha256(msgspec.msgpack.encode(plain(parts))).hexdigest()[:32]
