"""Giving each scan its row of each phenotype table: first the person's rows, and among those the visit's."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from ..errors import DataError
from ..text import listing, printable
from .cells import EITHER, clean
from .id_columns import is_person_name, people_in, visit_columns, visits_in
from .ids import id_prefix, is_date, person_key, split_visit, visit_key
from .options import Findings, ReadOptions
from .phenotypes import collapsed, column_named
from .scans import Scan, Scans
from .selection import passing
from .similar_ids import stem_of

Rows = list[list[int]]


@dataclass(frozen=True)
class Table:
    """Text cells under their headers. `id_columns` are those that are named like ids."""

    name: str
    cells: pd.DataFrame
    id_columns: list[str]


class _Match(NamedTuple):
    """The table's rows for each scan, by one column and one rule. `doubt` says why some were not taken."""

    column: str
    rows: Rows
    rule: str
    doubt: str
    by_scan: set[int]  # the scans whose very id, and not their person's, is in the column

    @property
    def size(self) -> int:
        return sum(map(bool, self.rows))


def joined(scans: Scans, tables: Sequence[Table], options: ReadOptions, findings: Findings) -> Scans:
    """The scans with the tables' columns, which replace the data's own of the same name."""
    own, frames, reports = scans.cells, [], []
    for table in tables:
        cells = table.cells.drop_duplicates().reset_index(drop=True)
        match = _best_match(scans, replace(table, cells=cells), options)
        what = "subjects" if len({scan.key for scan in scans.each}) == len(scans.each) else "scans"
        reports.append(
            f"{table.name}: {match.size:,} of {len(scans.each):,} {what} matched on '{printable(match.column)}'"
            f"{match.rule}.{match.doubt}"
        )
        if match.size:
            frames.append(collapsed(cells, match.rows, EITHER))
            scans = scans if "+" in match.column else _as_the_table_says(scans, cells, match)
    if options.phenotype_paths and not frames:
        raise DataError(
            f"No id in {listing(options.phenotype_paths)} matches a scan's, such as '{printable(scans.each[0].id)}'. "
            f"{' '.join(reports)} Check --id-column, or say with --layout which part of the files' names is the id."
        )
    findings.notes += reports
    cells = pd.concat(frames).groupby(level=0).last() if frames else pd.DataFrame()
    labels = {*visit_columns(own), *(name for table in tables for name in table.id_columns)}
    cells = cells.drop(columns=[name for name in own if name in cells and name in labels])
    if replaced := [name for name in own if name in cells]:
        findings.notes.append(f"The phenotype table's {listing(replaced)} replace the data's own.")
    cells = own.drop(columns=replaced).join(cells)
    if any(scan.visit for scan in scans.each) and not column_named(cells, "visit"):
        cells = cells.assign(visit=[scan.visit for scan in scans.each])
    return replace(scans, cells=cells)


def _best_match(scans: Scans, table: Table, options: ReadOptions) -> _Match:
    """Through the column that matches most. One that holds the scans' own ids comes before one of people's."""
    ids = {scan.id for scan in scans.each if not scan.id.isdigit()}
    unnamed = [name for name in table.cells if name not in table.id_columns and not ids.isdisjoint(table.cells[name])]
    columns = table.id_columns if options.id_column in table.id_columns else [*table.id_columns, *unnamed]
    visits = _Visits(scans, table, options)
    matches = [visits.narrowed(_match_on(scans.each, table.cells[column], column)) for column in columns]
    most = max(match.size for match in matches)
    rivals = [match for match in matches if 2 * match.size > most] or matches
    best = max(rivals, key=lambda each: (bool(each.by_scan), sum(len(rows) == 1 for rows in each.rows), not each.rule))
    for other in (match for match in rivals if match.column in table.id_columns and (best.rule or not match.rule)):
        pairs = zip(scans.each, best.rows, other.rows, strict=True)
        if torn := [scan.id for scan, rows, others in pairs if rows and others and set(rows).isdisjoint(others)]:
            raise DataError(
                f"The join with {table.name} is ambiguous: {listing(torn)} match one row on '{printable(best.column)}' "
                f"and another on '{printable(other.column)}'. Name the column of ids with --id-column."
            )
    if not visits.columns and (torn := [s.id for s, rows in zip(scans.each, best.rows, strict=True) if rows[1:]]):
        raise DataError(
            f"The join with {table.name} is ambiguous: {listing(torn)} have several rows. Keep one row each, choose "
            "one with --select, name the column that tells them apart 'visit', or name other ids with --id-column."
        )
    return best


def _match_on(scans: Sequence[Scan], column: pd.Series, name: str) -> _Match:
    """A scan may go by its own id or by its person's. The column's name says which to try first."""
    cells = [clean(cell) for cell in column.tolist()]
    exact = _rows_by(_timepoint, cells)
    ids, people = [_timepoint(scan.id) for scan in scans], [scan.person.casefold() for scan in scans]
    extend_people = all(person in own for own, person in zip(ids, people, strict=True))
    for names in (people,) if extend_people else (people, ids) if is_person_name(name) else (ids, people):
        rows, rule, doubt = _by_one_rule(names, cells)
        if any(rows):
            break
    exactly = {at for at, own in enumerate(ids) if own in exact and (names is ids or people[at] in own)}
    is_loose = any(found for at, found in enumerate(rows) if at not in exactly)
    rows = [exact[ids[at]] if at in exactly else found for at, found in enumerate(rows)]
    return _Match(name, rows, rule * is_loose, doubt, {at for at in exactly if ids[at] != people[at]})


def _timepoint(name: str) -> str:
    return name.casefold().partition(".long.")[0]


@lru_cache(maxsize=2**17)
def _spelling(name: str) -> str:
    """BIDS allows no punctuation in an id, so NDAR_INV01 becomes sub-NDARINV01."""
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", person_key(unicodedata.normalize("NFKC", name).rstrip(".")))


def _compact(name: str) -> str:
    return person_key(re.sub(r"[\W_]", "", split_visit(name)[0]))


def _stem(name: str) -> str:
    return _spelling(name.partition("_")[0] if re.match(r"sub-[^_]*\d", name.casefold()) else stem_of(name))


def _number(name: str) -> str:
    return found[1] if (found := re.search(r"(?<!\d)0*(\d+)$", person_key(name))) else ""


# What is compared of a scan's id and of the table's, strictest first.
_RULES = (
    (_spelling, _spelling, ", apart from 'sub-', visits, leading zeros and punctuation"),
    (_compact, _compact, ", apart from 'sub-', visits, leading zeros and punctuation"),
    (_stem, _spelling, ", without the ending of the data's ids"),
    (_spelling, _stem, ", without the ending of the table's ids"),
    (_number, _spelling, ", by the number that ends the data's ids"),
    (_spelling, _number, ", by the number that ends the table's ids"),
)


def _by_one_rule(names: Sequence[str], cells: Sequence[str]) -> tuple[Rows, str, str]:
    """Each name's rows under the strictest rule that matches anyone, that rule, and what made it refuse some."""
    nobody: Rows = [[] for _ in names]
    for own_key, their_key, rule in _RULES:
        own, theirs = _rows_by(own_key, names), _rows_by(their_key, cells)
        if not (shared := own.keys() & theirs.keys()):
            continue
        sides = (names, own), (cells, theirs)
        for ids, _ in sides if own_key is not their_key else ():
            shorter = their_key if own_key is _spelling else own_key
            if len(lost := {_letters_lost(name, key) for name in set(ids) if (key := shorter(name))}) > 1:
                letters = listing(sorted(filter(None, lost)), 3)
                return nobody, "", f" A match without the letters {letters} would be ambiguous. Spell the ids alike."
        crowded = ((key, {ids[at] for at in rows[key]}) for ids, rows in sides for key in shared if rows[key][1:])
        torn = {key for key, spellings in crowded if _are_several_people(spellings)}
        rows = [[] if (key := own_key(name)) in torn else theirs.get(key, []) for name in names]
        return rows, rule, f" Only exact ids count for {len(torn):,} that are ambiguous otherwise." * bool(torn)
    return nobody, "", ""


def _rows_by(key: Callable[[str], str], names: Sequence[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, name in enumerate(names):
        rows[key(name) if name else ""].append(row)
    rows.pop("", None)
    return dict(rows)


def _letters_lost(name: str, key: str) -> str:
    """In con3 the letters tell who it is. In Pitt_0050003 a number of six digits or more does that alone."""
    if key.isdigit() and re.search(rf"(?=\d{{6}})0*{key}$", split_visit(name)[0]):
        return ""
    return re.sub(r"[\W\d_]", "", _spelling(name).replace(key, "", 1))


def _are_several_people(names: set[str]) -> bool:
    return max(len(set(map(person_key, names))), len(set(map(id_prefix, names)) - {""})) > 1


class _Visits:
    """Which of a person's rows are of a scan's visit. No scan takes a row that names another."""

    def __init__(self, scans: Scans, table: Table, options: ReadOptions) -> None:
        cells = table.cells
        self.columns = visit_columns(cells)
        in_ids = [[split_visit(clean(cell))[1] for cell in cells[name].tolist()] for name in table.id_columns]
        self.theirs = _visit_keys(cells, in_ids)
        self.own = _visit_keys(scans.cells, [[scan.visit for scan in scans.each]])
        self.columns += [name for name, visits in zip(table.id_columns, in_ids, strict=True) if any(visits)]
        # Only a choice of visit picks among a person's rows. An age would pick the visit at which it fits.
        choosing = [name for name in cells if not self.columns or name in self.columns or name.startswith("redcap_")]
        rules = [rule for rule in options.rules if column_named(cells[choosing], rule.column)]
        rules = [rule for rule in rules if not any(value[0] in "<>" for value in rule.values if value)]
        self.chosen = set(cells.index).intersection(*(passing(cells, rule, options) for rule in rules))
        self.names = [{key for keys in side for key in keys if not is_date(key)} for side in (self.own, self.theirs)]
        # If the two name their visits differently, the user's choice of the table's visit stands.
        self.is_named = bool(self.names[1]) and not (rules and self.names[0].isdisjoint(self.names[1]))

    def narrowed(self, match: _Match) -> _Match:
        sharing = defaultdict(list)
        for own, found in zip(self.own, match.rows, strict=True):
            sharing[tuple(found)].append(own)
        rows = [
            self._of_visit(found, self.own[place], sharing[tuple(found)], place in match.by_scan) if found else []
            for place, found in enumerate(match.rows)
        ]
        if match.size and not any(rows):
            ours, theirs = (listing(sorted(names), 3) or "unnamed" for names in self.names)
            match = match._replace(
                doubt=f" The scans' visits ({ours}) are not the table's ({theirs}). Name them alike, or choose the "
                "table's with --select."
            )
        return match._replace(rows=rows)

    def _of_visit(self, rows: list[int], own: set[str], everyone: list[set[str]], is_by_scan: bool) -> list[int]:
        """`own` is what the scan says of its visit, and `everyone` the same for each scan that these rows fit."""
        if len(rows) == 1 and (not self.theirs[rows[0]] | own or (is_by_scan and len(everyone) == 1)):
            return rows
        if shared := max(len(own & self.theirs[row]) for row in rows):
            rows = [row for row in rows if len(own & self.theirs[row]) == shared]
        elif self.is_named and not all(map(is_date, own)):
            return []
        elif len(everyone) > 1 and (self.is_named or any(self.theirs[row] & each for row in rows for each in everyone)):
            rows = [row for row in rows if not self.theirs[row]]
        # A scan none of whose rows is selected keeps one, so that it is left out by name like any other.
        return [row for row in rows if row in self.chosen] or rows[:1]


def _visit_keys(cells: pd.DataFrame, others: list[list[str]]) -> list[set[str]]:
    """All that each row says of its visit: in columns of visits or dates, and in `others`."""
    named = [name for name in visit_columns(cells) if not name.casefold().startswith("run")]
    columns = [*others, *([clean(cell) for cell in cells[name].tolist()] for name in named)]
    keys = {text: set(map(visit_key, text.split("|"))) - {""} for text in set().union(*columns)}
    return [set().union(*map(keys.__getitem__, row)) for row in zip(*columns, strict=True)]


def _as_the_table_says(scans: Scans, cells: pd.DataFrame, match: _Match) -> Scans:
    """A table that lists scans may say whose each is, and of which visit."""
    people, visits = people_in(cells, match.column), visits_in(cells)
    row_of = {scan: rows[0] for scan, rows in zip(scans.each, match.rows, strict=True) if len(rows) == 1}
    owner = {scan.key: people[row] for scan, row in row_of.items() if people}
    each = []
    for scan in scans.each:
        visit = scan.visit or (visits[row_of[scan]] if visits and scan in row_of else "")
        person = owner.get(scan.key)
        each.append(Scan(scan.id, person or scan.person, f"/{person_key(person)}" if person else scan.key, visit))
    return replace(scans, each=each)
