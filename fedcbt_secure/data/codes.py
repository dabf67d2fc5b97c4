"""A hospital's own codes for a study's categories, and for a value that is missing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..errors import SettingsError
from ..text import printable
from .cells import phenotype, value_key
from .names import name_key

Texts = str | Sequence[str]
Codes = str | float | Sequence[str | float]
Levels = Mapping[str, Mapping[str | int, Codes] | str] | str | Sequence[str]
Missing = Mapping[str, Codes] | Codes


@dataclass(frozen=True)
class Codebook:
    """By each variable's `name_key`: its level for each code, its missing codes, and its kind if that is declared.

    The missing codes under '' are everyone's.
    """

    levels: Mapping[str, Mapping[str, str]]
    missing: Mapping[str, set[str]]
    is_category: Mapping[str, bool]

    @classmethod
    def of(cls, code: Levels = (), missing: Missing = (), categories: Texts = (), numbers: Texts = ()) -> "Codebook":
        """From the options, as mappings or as the command takes them: 'sex=M:1,F:2', '999,-1', 'age=999'."""
        levels: dict[str, dict[str, str]] = {}
        for name, given in _by_name(code):
            own = levels.setdefault(name_key(name), {})
            for level, each in _pairs(name, given):
                if not value_key(each):
                    raise SettingsError(f"The code {printable(each)} is read as missing. Write a word in the file.")
                if own.setdefault(value_key(each), level) != level:
                    raise SettingsError(f"The code {printable(each)} stands for two levels of {printable(name)}.")
        codes: dict[str, set[str]] = {}
        for name, given in _by_name(missing):
            codes.setdefault(name_key(name), set()).update(map(value_key, _split(given)))
        kinds = {name_key(name): False for name in as_texts(numbers)}
        return cls(levels, codes, kinds | dict.fromkeys([*levels, *map(name_key, as_texts(categories))], True))


def as_texts(given: object) -> list[str]:
    """A list of text, from one item or several."""
    return list(map(str, given if isinstance(given, Collection) and not isinstance(given, str) else [given]))


def _by_name(given: Levels | Missing) -> list[tuple[str, object]]:
    if isinstance(given, Mapping):
        return list(given.items())
    return [(name.strip(), rest) for name, _, rest in (text.rpartition("=") for text in as_texts(given))]


def _split(given: object) -> list[str]:
    return [part.strip() for text in as_texts(given) for part in text.split(",") if part.strip()]


def _pairs(name: str, given: object) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        pairs = [(str(level), code) for level, codes in given.items() for code in as_texts(codes)]
    else:
        pairs = [(level.strip(), code.strip()) for level, _, code in (pair.partition(":") for pair in _split(given))]
    if not (name and pairs and all(map(all, pairs))):
        raise SettingsError("Write a code as NAME=LEVEL:CODE, with the study's level first, as in sex=M:1,F:2.")
    return [(phenotype(level) or level, code) for level, code in pairs]
