"""Keeping users' text as text in terminals, spreadsheets and paths."""

import difflib
import hashlib
import re
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot forge a log line or steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shown(value: object) -> str:
    """A wrong value, short enough for an error message."""
    return "a huge number" if isinstance(value, int) and value.bit_length() > 128 else reprlib.repr(value)


def spreadsheet_safe(cell: object) -> object:
    """Stop a spreadsheet from running a text cell as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def slug(text: str) -> str:
    """One harmless path component."""
    return re.sub(r"[^\w-]+", "_", text).strip("_-")[:80] or "unnamed"


def slugs(names: Iterable[str]) -> dict[str, str]:
    """A path component for each name. They differ even on a disk that ignores case: `HIV+` becomes `HIV_plus`."""
    found = {name: slug(name) for name in names}
    for spelt in (_with_signs, _with_hash):
        counts = Counter(each.casefold() for each in found.values())
        found = {name: each if counts[each.casefold()] == 1 else spelt(name) for name, each in found.items()}
    return found


def _with_signs(name: str) -> str:
    return slug(re.sub(r"-(?![^\W_])", "_minus", name.replace("+", "_plus")))


def _with_hash(name: str) -> str:
    return f"{slug(name)}.{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def listing(items: Iterable[object], most: int = 6) -> str:
    """'a, b, c and 4 more'."""
    names = [printable(str(item)) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def assignments(values: Mapping[str, object]) -> str:
    """'a = 1, b = 2', without what is unset."""
    texts = {
        name: ",".join(map(str, value)) or None if isinstance(value, tuple) else value for name, value in values.items()
    }
    return ", ".join(f"{name} = {text}" for name, text in texts.items() if text is not None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that points at the nearest valid spelling, or lists what is valid."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean '{printable(by_folded[close[0]])}'?"
    return f"Choose from: {listing(by_folded.values(), 12)}." if by_folded else "There is none to choose."


def cell_text(value: object) -> str:
    """A table's cell, for people to read."""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return "" if value is None else str(value)
