"""Ids such as P101_1 and P101_2, which may be two scans of one person or two people. Only the user knows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from ..errors import DataError
from ..text import listing
from .ids import MOST_SCANS_A_PERSON, VISIT_WORD, is_surely_an_id, looks_like_an_id, split_visit
from .options import ReadOptions
from .records import Record

_NUMBER = re.compile(r"\d+")
_GLUED_ENDING = re.compile(rf"[a-z]|{VISIT_WORD}")
_ONE_NUMBER = re.compile(r"(.*[\W_])?[^\W\d_]*\d+")
_MARKED = re.compile(rf"(?:{VISIT_WORD}|copy of)[-_. /](.+)|(.+)[-_. /](?:{VISIT_WORD})")


def with_similar_ids_settled(records: Sequence[Record], options: ReadOptions) -> Sequence[Record]:
    is_stated = "{subject}" in (options.layout or "") or "+" in (options.id_column or "")
    if options.similar_ids == "visits":
        return list(map(_as_visits, records))
    if not (options.similar_ids or is_stated):
        names = dict.fromkeys(name for record in records for name in record.people or record.ids)
        if families := _families([name for name in names if not re.search(r"row \d+$", name)]):
            raise DataError(
                "Some ids are so alike that they may be one person's, who must count once: "
                f"{listing((' and '.join(family[:3]) for family in families), 2)}. Say which: --similar-ids visits, "
                "with --repeated, if they are scans of one person; --similar-ids people if they are different people."
            )
    return records


def stem_of(name: str) -> str:
    """'p101' for 'P101_1'."""
    return min(_stems(split_visit(name)[0]), key=len)


def _as_visits(record: Record) -> Record:
    names = record.people or record.ids
    endings = [split_visit(name)[0].replace(stem_of(name), "").strip("-_. /") for name in names]
    visits = ["|".join(filter(None, both)) for both in zip_longest(record.visits, endings)]
    return replace(record, people=list(map(stem_of, names)), visits=visits)


def _families(names: Sequence[str]) -> list[list[str]]:
    """The names that share a stem, and that would otherwise count as several people."""
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for stem in _stems(split_visit(name)[0]):
            by_stem[stem][split_visit(name)[0]] = name
    # Nobody is scanned that often, so such a stem is a site's, and so are the others of its form.
    sites = {_NUMBER.sub("0", stem) for stem, family in by_stem.items() if len(family) > MOST_SCANS_A_PERSON}
    return [
        list(family.values())
        for stem, family in by_stem.items()
        if len(family) > 1 and _NUMBER.sub("0", stem) not in sites
    ]


def _stems(name: str) -> Iterator[str]:
    """The name, and each part of it that could be an id by itself."""
    yield name
    if marked := _MARKED.fullmatch(name):
        yield marked[1] or marked[2]
    for number in _NUMBER.finditer(name.rstrip("0123456789")):
        stem, ending, digits = name[: number.end()], name[number.end() :], len(number[0])
        # Random codes such as NDARAB123CD4 share beginnings by chance, so few endings count without a separator.
        if not (re.match(r"[\W_]", ending) or (_GLUED_ENDING.fullmatch(ending) and _ONE_NUMBER.fullmatch(stem))):
            continue
        # In 002_S_0295, S01_01 or 1001-004, the first number is a site's.
        if is_surely_an_id(stem) or (looks_like_an_id(stem) and digits > 2):
            yield from [stem] * (not re.match(r"_s_\d{4}", ending))
        elif all(len(later) < min(digits, 3) for later in _NUMBER.findall(ending)):
            yield from [stem] * (digits > 2 or (digits == 2 and (looks_like_an_id(stem) or stem.isdigit())))
