"""A user's own model: a file that each party names itself. A study holds only the class's name and the file's hash.

No study file or message can make this module read a path. Classes that were named here are then found by their hash.
"""

import hashlib
import inspect
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from ..errors import SettingsError
from ..text import printable, shown

_LARGEST_FILE = 2**20
_named: dict[tuple[str, str], type] = {}


def is_own(model: str) -> bool:
    return ":" in model


def load_model(model: str | type, expected: tuple[str, str] | None = None) -> tuple[str, str]:
    """Make a class, or 'FILE.py:CLASS', known to this process. Returns its name in a study, and its hash.

    If a study's name and hash are `expected`, no line of another file is run.
    """
    if isinstance(model, type):
        path, name, source = _source_of(model)
    else:
        file, _, name = model.rpartition(":")
        if not (file and name.isidentifier()):
            raise SettingsError(f"Name a model as linear, graph or FILE.py:CLASS, not as {shown(model)}.")
        source = _read(path := Path(file))
    sha256 = hashlib.sha256(source).hexdigest()
    if expected and (name, sha256) != (_class_name(expected[0]), expected[1]):
        raise SettingsError(
            f"{printable(path.name)}:{name} is not the study's model, so it was not run. The study names "
            f"{printable(expected[0])}, with SHA-256 {expected[1]}. Get that file from the lead, byte for byte."
        )
    if isinstance(model, type) or (name, sha256) not in _named:
        _named[name, sha256] = model if isinstance(model, type) else _class_in(source, path, name, sha256)
    return f"{path.name}:{name}", sha256


def is_loaded(model: str, sha256: str) -> bool:
    return (_class_name(model), sha256) in _named


def model_class(model: str, sha256: str) -> type:
    if not is_loaded(model, sha256):
        raise SettingsError(
            f"The study runs its own model, {printable(model)}. Get that file from the lead, read it, and name it "
            f"with --model {printable(model)}. Code is never sent over the network."
        )
    return _named[_class_name(model), sha256]


def _class_name(model: str) -> str:
    return model.rpartition(":")[2]


def _read(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise SettingsError(f"There is no model at {shown(str(path))}. Give a Python file of up to 1 MB.")
    try:
        return path.read_bytes()
    except OSError as fault:
        raise SettingsError(f"Cannot read {shown(str(path))}: {fault.strerror}. Check its permissions.") from None


def _source_of(kind: type) -> tuple[Path, str, bytes]:
    """A class of a notebook or a function is in no file that could name it, so it serves this process alone."""
    with suppress(TypeError, OSError):
        if getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind:
            return (path := Path(inspect.getfile(kind))), kind.__name__, path.read_bytes()
    return Path("python"), kind.__name__, f"{kind.__qualname__} {id(kind)}".encode()


def _class_in(source: bytes, path: Path, name: str, sha256: str) -> type:
    """Runs the very bytes that were hashed."""
    module = sys.modules[f"fedcbt_model_{sha256}"] = ModuleType(f"fedcbt_model_{sha256}")
    module.__file__ = str(path.resolve())
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as fault:
        raise SettingsError(f"{printable(path.name)} cannot be run. Mend it: {described(fault)}") from None
    if not isinstance(kind := vars(module).get(name), type):
        raise SettingsError(f"{printable(path.name)} has no class {name}. Name one of its classes after the colon.")
    return kind


def described(fault: BaseException) -> str:
    return printable(f"{type(fault).__name__}: {fault}"[:300])
