"""The scans in a set of records: whose each is, and of which visit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..text import listing
from .ids import id_prefix, is_date, person_key, person_named, split_visit, visit_key, without_run
from .names import name_key
from .options import Findings, ReadOptions
from .records import Record
from .similar_ids import with_similar_ids_settled

# A person's key, a visit, and how many earlier rows of the same file have both.
Label = tuple[str, str, int]


class Scan(NamedTuple):
    """`id` and `person` are as the files spell them. `key` is equal for all the scans of one person."""

    id: str
    person: str
    key: str
    visit: str


@dataclass(frozen=True)
class Scans:
    """`numbers` gives the scan of each row of each record, or -1. `cells` has a row of phenotypes for each scan."""

    each: list[Scan]
    records: Sequence[Record]
    numbers: list[np.ndarray]
    cells: pd.DataFrame


def scans_in(records: Sequence[Record], options: ReadOptions, findings: Findings) -> Scans:
    nameless = dict.fromkeys(record.source for record in records if not record.has_ids)
    if len(nameless) > 1 or (nameless and any(record.has_ids for record in records)):
        raise DataError(
            f"No subject ids were found in {listing(nameless)}, so the files cannot be joined, and a person could "
            "count twice. Name the column of ids with --id-column, or choose the files with --layout."
        )
    records = with_similar_ids_settled(_longitudinal_results(records, findings), options)
    people = _people(records)
    labels = [_labels(record, keys) for record, keys in zip(records, _keys(records, people, findings), strict=True)]
    aliases = _aliases(records, labels, findings)
    number_of: dict[Label | None, int] = {None: -1}
    scans: list[Scan] = []
    numbers = []
    for record, names, own in zip(records, people, labels, strict=True):
        known_as = [aliases.get(label, label) for label in own]
        for subject, person, label in zip(record.ids, names, known_as, strict=True):
            if label and label not in number_of:
                number_of[label] = len(scans)
                scans.append(Scan(subject, person_named(person, subject), *label[:2]))
        numbers.append(np.array([number_of[label] for label in known_as]))
    frames = [r.details.set_axis(own) for r, own in zip(records, numbers, strict=True) if r.details is not None]
    single: dict[int, dict[str, str]] = defaultdict(dict)
    for record, rows in zip(records, numbers, strict=True):
        single[rows[0]] |= record.cells or {}
    if any(single.values()):
        frames.append(pd.DataFrame(list(single.values()), list(single), dtype=object))
    cells = pd.concat(frames).groupby(level=0).first() if frames else pd.DataFrame()
    return Scans(scans, records, numbers, cells.reindex(range(len(scans))))


def _longitudinal_results(records: Sequence[Record], findings: Findings) -> Sequence[Record]:
    """FreeSurfer's TIMEPOINT.long.BASE is the result of a scan; TIMEPOINT and BASE are steps on the way to it."""
    ids = {subject for record in records for subject in record.ids}
    steps = ids.intersection(step for subject in ids if ".long." in subject for step in subject.split(".long."))
    if not steps:
        return records
    findings.notes.append(f"Longitudinal results are used in place of {len(steps):,} earlier steps.")
    kept = [record.keeping([subject not in steps for subject in record.ids]) for record in records]
    return [record for record in kept if record.ids]


def _people(records: Sequence[Record]) -> list[Sequence[str]]:
    """What one table says about whose a scan is also holds for tables that name only the scan."""
    owner = {scan: person for record in records for scan, person in zip(record.ids, record.people, strict=False)}
    owners = set(owner.values())
    return [
        record.people or (record.ids if owners.issuperset(record.ids) else [owner.get(s, s) for s in record.ids])
        for record in records
    ]


def _keys(records: Sequence[Record], people: Sequence[Sequence[str]], findings: Findings) -> list[list[str]]:
    """SUB_01 and subject_1 are one person's two spellings across views, and two people if they fill the same cells."""
    spellings: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    if len(set(map(id_prefix, set().union(*people))) - {""}) > 1:
        for record, names in zip(records, people, strict=True):
            for name in filter(id_prefix, names):
                spellings[person_key(name), record.hemisphere, min(record.views)].add(id_prefix(name))
    if all(len(prefixes) == 1 for prefixes in spellings.values()):
        return [list(map(person_key, names)) for names in people]
    findings.notes.append("Ids that differ only in 'sub' or 'subject' are taken for different people.")
    return [[id_prefix(name) + person_key(name) for name in names] for names in people]


def _labels(record: Record, keys: Sequence[str]) -> list[Label]:
    """A visit may be named both in the id and apart from it."""
    visits = [split_visit(subject)[1] for subject in record.ids]
    for row, stated in enumerate(record.visits):
        if visits[row] in stated:
            visits[row] = stated
        elif stated and not is_date(stated):
            visits[row] += f"|{stated}"
    counters: dict[tuple[str, str], Iterator[int]] = defaultdict(count)
    return [(key, visit, next(counters[key, visit])) for key, visit in zip(keys, visits, strict=True)]


def _aliases(records: Sequence[Record], labels: list[list[Label]], findings: Findings) -> dict[Label, Label | None]:
    """Rows of one visit that repeat no view are one scan. A visit that lacks a view gives way to fuller ones."""
    counts = Counter(key for key, _, _ in set().union(*labels))
    held: dict[str, dict[Label, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for record, own in zip(records, labels, strict=True):
        views = {(record.hemisphere, name_key(view)) for view in record.views}
        for label in (label for label in own if counts[label[0]] > 1):
            held[label[0]][label] |= views
    aliases: dict[Label, Label | None] = {}
    for views_of in held.values():
        named = {visit_key(label[1]) for label in views_of if not is_date(label[1])} - {""}
        if len(named) < 2 and sum(map(len, views_of.values())) == len(set().union(*views_of.values())):
            aliases |= dict.fromkeys(views_of, max(views_of, key=lambda label: bool(label[1])))
            continue
        sessions: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for label, views in views_of.items():
            sessions[without_run(label[1])] |= views
        sessions.pop("", None)
        partial = {session for session, views in sessions.items() if any(views < other for other in sessions.values())}
        aliases |= dict.fromkeys(label for label in views_of if without_run(label[1]) in partial)
    if passed := list(aliases.values()).count(None):
        findings.notes.append(f"{passed:,} visits that lack a view are passed over for the person's fuller ones.")
    return aliases
