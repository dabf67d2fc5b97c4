"""The patterns of --layout and --columns, such as '{view}/{subject}.csv'."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ...errors import SettingsError
from ...text import printable, suggestion
from ..names import HEMISPHERES

ANY_SIDE = "left|right|lh|rh|l|r"


def fields_in(
    text: str, pattern: str, fields: Sequence[str], option: str, sides: str = ANY_SIDE
) -> dict[str, str] | None:
    """What each field stands for, if the end of `text` from a slash on fits. `*` stands for anything but a slash."""
    for expression, order in _compiled(pattern, tuple(fields), option, sides):
        if found := expression.search(text):
            values: dict[str, list[str]] = {}
            for field, value in zip(order, found.groups(), strict=True):
                values.setdefault(field, []).append(HEMISPHERES[value.lower()] if field == "hemisphere" else value)
            return {field: "_".join(dict.fromkeys(each)) for field, each in values.items()}
    return None


@lru_cache(maxsize=8)
def _compiled(
    pattern: str, fields: tuple[str, ...], option: str, sides: str
) -> list[tuple[re.Pattern[str], list[str]]]:
    """Where a name could be cut in two places, the id ends in a digit if it can. A number is never cut."""
    pieces = re.split(r"(\{[^{}]*\}|\*+)", pattern.replace("\\", "/").removeprefix("./").lstrip("/"))
    if len(pieces) > 25:
        raise SettingsError(f"{option} has too many fields and stars. Use at most 12.")
    expressions = []
    for subject in (r"[^/]*\d(?!\d)", "[^/]+"):
        order: list[str] = []
        parts = []
        for place, piece in enumerate(pieces):
            field = piece[1:-1]
            if place % 2 == 0:
                parts.append(re.escape(piece))
            elif piece.startswith("*"):
                parts.append("[^/]*" if piece == "*" else ".*")
            elif field not in fields:
                raise SettingsError(f"{option} has no field {printable(piece)}. {suggestion(field, fields)}")
            elif field == "subject" and field in order:
                parts.append(f"(?:\\{order.index(field) + 1})")
            else:
                order.append(field)
                is_glued_to_id = pieces[place - 2 : place] == ["{subject}", ""] and field != "hemisphere"
                start = r"(?<=\d)(?!\d)" if is_glued_to_id else r"(?!(?<=\d)\d)" * (field == "subject")
                content = {"subject": subject, "hemisphere": f"(?i:{sides})"}.get(field, "[^/]+")
                parts.append(f"{start}({content})")
        expressions.append((re.compile(f"(?:^|/){''.join(parts)}$"), order))
    # A first scan often has no word for its visit, and must not be lost for that.
    shorter = re.sub(r"\{subject\}[-_. ]*\{visit\}", "{subject}", pattern)
    return expressions + (_compiled(shorter, fields, option, sides) if shorter != pattern else [])
