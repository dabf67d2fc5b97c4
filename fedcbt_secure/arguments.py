"""Checks the arguments of a public call against its annotations, so that a wrong call is told what is wrong.

msgspec checks the scalars. It would copy or refuse the containers that scientists hold, so those are walked here.
This module knows NumPy's types by their module, since `fedcbt --help` must not wait for that import.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from inspect import Parameter
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from .errors import DataError, SettingsError, StorageError
from .text import shown, suggestion

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Record = TypeVar("Record", bound=type)

_WORDS = {NoneType: "None", bool: "True or False", int: "a whole number", float: "a number", str: "text"}
_LISTS = (Sequence, Collection, Iterable)
# No NaN or infinity, and no text that a path cannot hold.
_STRICTER = {
    float: Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)],
    str: Annotated[str, msgspec.Meta(pattern=r"\A[^\0]*\Z")],
}


def Between(least: float, most: float) -> msgspec.Meta:
    """As in `Annotated[int, Between(2, 100)]`. Both ends are allowed."""
    return msgspec.Meta(ge=least, le=most)


Seed = Annotated[int, Between(0, 2**32 - 1)]


def checked(
    *, data: Collection[str] = (), keywords: type | None = None
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Refuse a wrong call with a SettingsError, or a DataError if the fault is in one of the arguments `data`.

    The function's `**keywords` must be fields of the class `keywords`; a struct checks their values itself.
    A path that the system refuses is a StorageError.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        signature = inspect.signature(function)
        title = function.__qualname__.removesuffix(".__init__")
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        own = [name for name, it in signature.parameters.items() if it.kind in by_name and name not in ("self", "cls")]
        checks_keywords = keywords is not None and not issubclass(keywords, msgspec.Struct)

        @wraps(function)
        def guarded(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            hints = (_hints(keywords) if checks_keywords else {}) | _hints(function)

            def accepted(name: str, value: object) -> object:
                # A generator could be read only once.
                value = list(value) if isinstance(value, Iterator) else _unboxed(value)
                if _fits(value, hint := hints.get(name, Any)):
                    return value
                # Anything but a scalar may hold subjects' values, so only its type is named.
                found = shown(value) if isinstance(value, str | Real | NoneType) else f"this {type(value).__name__}"
                raise (DataError if name in data else SettingsError)(f"{name} must be {_wanted(hint)}, not {found}.")

            require_known(f"{title}()", named, [*own, *(_hints(keywords) if keywords else ())])
            try:
                call = signature.bind(*arguments, **named)
            except TypeError as fault:
                raise SettingsError(f"{title}(): {fault}. See help({title}), and give options as keywords.") from None
            for name, value in call.arguments.items():
                match signature.parameters[name].kind:
                    case Parameter.VAR_POSITIONAL:
                        call.arguments[name] = [accepted(name, each) for each in value]
                    case Parameter.VAR_KEYWORD:
                        call.arguments[name] = {key: accepted(key, each) for key, each in value.items()}
                    case _:
                        call.arguments[name] = accepted(name, value)
            try:
                return function(*call.args, **call.kwargs)
            except OSError as fault:
                if fault.filename is None:
                    raise
                raise StorageError(f"Cannot use {fault.filename}: {fault.strerror}. Check the path.") from None

        return guarded

    return decorate


def checked_fields(record: Record) -> Record:
    """The same for a dataclass of data. A field of a concrete container type is not searched, which would be slow."""
    initialise = vars(record)["__init__"]
    initialise.__qualname__ = record.__name__
    setattr(record, "__init__", checked(data=initialise.__annotations__)(initialise))  # noqa: B010
    return record


def class_named(name: str, what: str, known: Collection[str]) -> object:
    """What a researcher names as `module:Class`, in place of one of the `known`."""
    module, _, attribute = name.partition(":")
    if not (module and attribute) or module.startswith("."):
        raise SettingsError(f"There is no {what} '{name}'. {suggestion(name, known)}")
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as fault:
        raise SettingsError(f"Cannot load {name}: {fault}. Is its folder on PYTHONPATH?") from None


def require_known(title: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise SettingsError(f"{title} takes no {shown(name)}. {suggestion(name, known)}")


@cache
def _hints(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def _unboxed(value: Any) -> Any:
    """NumPy's scalars cannot be stored."""
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "shape", None) == () else value


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if _is_left_to_the_callee(hint):
        return True
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(
            _fits(key, parts[0]) and _fits(each, parts[1]) for key, each in value.items()
        )
    if origin in _LISTS:
        is_list = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
        return is_list and getattr(value, "ndim", 1) > 0 and all(_fits(each, parts[0]) for each in value)
    if origin in (Annotated, Literal) or hint in _WORDS:
        try:
            msgspec.convert(_unboxed(value), _STRICTER.get(hint, hint))
        except (msgspec.ValidationError, OverflowError):
            return False
        return True
    return isinstance(value, origin or hint) and (not isinstance(value, os.PathLike) or _fits(os.fspath(value), str))


@cache
def _is_left_to_the_callee(hint: Any) -> bool:
    """Whether something is an array of the right shape shows only when it is converted."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if hint in (Any, object) or any(getattr(each, "__module__", "").startswith("numpy._typing") for each in choices):
        return True
    return get_origin(hint) is None and not isinstance(hint, type)


def _wanted(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if _is_left_to_the_callee(hint):
        return "data"
    if origin is Annotated:
        limits = [f" from {each.ge:,} to {each.le:,}" for each in parts[1:] if None not in (each.ge, each.le)]
        return _wanted(parts[0]) + "".join(limits)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(map(_wanted, parts)))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    if origin is Mapping:
        return f"a dict from {_wanted(parts[0])} to {_wanted(parts[1])}"
    if origin in _LISTS:
        return "a list" if parts[0] is object else f"a list, each item {_wanted(parts[0])}"
    kind = origin or hint
    return _WORDS.get(kind) or f"{'an' if kind.__name__[0] in 'AEIO' else 'a'} {kind.__name__}"
