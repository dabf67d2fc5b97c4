"""Giving each scan its row of each phenotype table: first the person's rows, and among those the visit's."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import pandas as pd

from ..errors import DataError
from ..text import listing, printable
from .cells import EITHER, clean
from .id_columns import SOMEONE_ELSE, is_person_name, people_in, visit_columns, visits_in
from .ids import id_prefix, is_date, person_key, split_visit, visit_key
from .names import name_key
from .options import Findings, ReadOptions
from .phenotypes import collapsed, column_named
from .scans import Scan, Scans
from .selection import passing
from .similar_ids import stem_of

Rows = list[list[int]]
Key = Callable[[str], str]


class Table(NamedTuple):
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
    listed: list[int]  # the scans whose person has rows, of whichever visit

    @property
    def size(self) -> int:
        return sum(map(bool, self.rows))


def joined(scans: Scans, tables: Sequence[Table], options: ReadOptions, findings: Findings) -> Scans:
    """The scans with the tables' columns, which replace the data's own of the same name."""
    own, reports = scans.cells, []
    of_people, blanks, of_visits = list[pd.DataFrame](), list[pd.DataFrame](), list[pd.DataFrame]()
    for table in tables:
        table = table._replace(cells=(cells := table.cells.drop_duplicates(ignore_index=True)))
        match = _best_match(scans, table, visits := _Visits(scans, table, options), options)
        what = "subjects" if len({scan.key for scan in scans.each}) == len(scans.each) else "scans"
        reports.append(
            f"{table.name}: {match.size:,} of {len(scans.each):,} {what} matched on '{printable(match.column)}'"
            f"{match.rule}.{match.doubt}"
        )
        if match.size:
            frame = collapsed(cells, match.rows, EITHER)
            for name in visits.chosen_by:  # rows of several chosen visits make one, which passes as each of them does
                frame[name] = frame[name].map(lambda cell: cell.partition(EITHER)[0], na_action="ignore")
            (of_visits if visits.columns else of_people).append(frame)
            # What a table gives by visit, a table of people cannot make up for: its age is some other visit's.
            blanks += [pd.DataFrame("", match.listed, cells.columns, object)] if visits.columns and tables[1:] else []
            scans = scans if "+" in match.column else _as_the_table_says(scans, cells, match)
    frames = [*of_people, *blanks, *of_visits]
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


def _best_match(scans: Scans, table: Table, visits: "_Visits", options: ReadOptions) -> _Match:
    """Through the column that matches most. One that holds the scans' own ids comes before one of people's."""
    ids = {each for scan in scans.each for each in (scan.id, scan.id.removeprefix("sub-")) if not each.isdigit()}
    others = [name for name in table.cells if name not in table.id_columns and not SOMEONE_ELSE.search(name_key(name))]
    unnamed = [name for name in others if not ids.isdisjoint(table.cells[name])]
    columns = table.id_columns if options.id_column in table.id_columns else [*table.id_columns, *unnamed]
    matches = [visits.narrowed(_match_on(scans.each, table.cells[column], column)) for column in columns]
    # A column that gives a scan another row than its exact id does, or none, names other people, such as siblings.
    for exact in [match for match in matches if match.column in table.id_columns and not match.rule]:
        known = [(at, set(rows)) for at, rows in enumerate(exact.rows) if rows] if unnamed else []
        matches = [m for m in matches if m.column not in unnamed or all(rows & set(m.rows[at]) for at, rows in known)]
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
    by_scan = {at for at in exactly if ids[at] != people[at]}
    return _Match(name, rows, rule * is_loose, doubt, by_scan, [at for at, found in enumerate(rows) if found])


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
    (_compact, _spelling, ", without the punctuation in the data's ids"),
    (_spelling, _compact, ", without the punctuation in the table's ids"),
    (_stem, _spelling, ", without the ending of the data's ids"),
    (_spelling, _stem, ", without the ending of the table's ids"),
    (_number, _spelling, ", by the number that ends the data's ids"),
    (_spelling, _number, ", by the number that ends the table's ids"),
)


def _by_one_rule(names: Sequence[str], cells: Sequence[str]) -> tuple[Rows, str, str]:
    """Each name's rows under one rule, that rule, and what made it refuse some.

    A looser rule wins only if it keeps the stricter one's matches and more than doubles them: no stray id decides.
    """
    best: tuple[Rows, str, str] = [[] for _ in names], "", ""
    for own_key, their_key, rule in _RULES:
        size = sum(map(bool, best[0]))
        if 2 * size >= len(names) or (best[2] and not size):
            break
        rows, doubt = _by_keys(names, cells, own_key, their_key)
        agrees = all(found == earlier for found, earlier in zip(rows, best[0], strict=True) if earlier)
        if (agrees and sum(map(bool, rows)) > 2 * size) or (doubt and not size):
            best = rows, rule, doubt
    return best


def _by_keys(names: Sequence[str], cells: Sequence[str], own_key: Key, their_key: Key) -> tuple[Rows, str]:
    nobody: Rows = [[] for _ in names]
    own, theirs = _rows_by(own_key, names), _rows_by(their_key, cells)
    sides, shared = ((names, own), (cells, theirs)), own.keys() & theirs.keys()
    shorter = their_key if own_key is _spelling else own_key
    for ids, _ in sides if shared and shorter in (_stem, _number) else ():
        if len(lost := {_lost(name, key) for name in set(ids) if (key := shorter(name))}) > 1:
            letters = listing(sorted(filter(None, lost)), 3)
            return nobody, f" A match without the letters {letters} would be ambiguous. Spell the ids alike."
    crowded = ((key, {ids[at] for at in rows[key]}) for ids, rows in sides for key in shared if rows[key][1:])
    torn = {key for key, ids in crowded for mark in (person_key, id_prefix) if len(set(map(mark, ids)) - {""}) > 1}
    rows = [[] if (key := own_key(name)) in torn else theirs.get(key, []) for name in names]
    return rows, f" Only exact ids count for {len(torn):,} that are ambiguous otherwise." * bool(torn)


def _rows_by(key: Key, names: Sequence[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if name and (own := key(name)):
            rows.setdefault(own, []).append(row)
    return rows


def _lost(name: str, key: str) -> str:
    """In con3 and 02-003 the rest tells who it is. In Pitt_0050003 a number of six digits or more does that alone."""
    if key.isdigit() and re.search(r"\d{6}$", split_visit(name)[0]) and _number(name) == key:
        return ""
    whole = _spelling(name)
    before, _, after = (whole.rpartition if whole.endswith(key) else whole.partition)(key)
    return before.rstrip("0") + after


class _Visit(NamedTuple):
    """All that a row says of its visit, and the same by what is counted, such as sessions, waves and runs."""

    keys: frozenset[str]
    by_kind: dict[str, str]

    def contradicts(self, other: "_Visit") -> bool:
        """A day settles the visit, but not the run. A name may stand in another column, as ADNI's m12 does."""
        kinds = {"run"} if any(map(is_date, self.keys & other.keys)) else other.by_kind.keys()
        differing = (key for kind, key in self.by_kind.items() if kind in kinds and other.by_kind.get(kind, key) != key)
        return any(key.isdigit() or key not in other.keys for key in differing)


class _Visits:
    """Which of a person's rows are of a scan's visit. No scan takes a row that names another."""

    def __init__(self, scans: Scans, table: Table, options: ReadOptions) -> None:
        cells = table.cells
        self.columns = visit_columns(cells)
        in_ids = [[split_visit(clean(cell))[1] for cell in cells[name].tolist()] for name in table.id_columns]
        self.theirs = _visits_of(cells, in_ids)
        self.own = _visits_of(scans.cells, [[scan.visit for scan in scans.each]])
        self.columns += [name for name, visits in zip(table.id_columns, in_ids, strict=True) if any(visits)]
        # Only a choice of visit picks among a person's rows. An age would pick the visit at which it fits.
        choosing = [name for name in cells if not self.columns or name in self.columns or name.startswith("redcap_")]
        rules = [rule for rule in options.rules if column_named(cells[choosing], rule.column)]
        rules = [rule for rule in rules if not any(value[0] in "<>" for value in rule.values if value)]
        self.chosen = set(cells.index).intersection(*(passing(cells, rule, options) for rule in rules))
        self.chosen_by = {column_named(cells[choosing], rule.column) for rule in rules}
        sides = self.own, self.theirs
        self.names = [{key for visit in side for key in visit.keys if not is_date(key)} for side in sides]
        # If the two name their visits differently, the user's choice of the table's visit stands.
        self.is_named = bool(self.names[1]) and not (rules and self.names[0].isdisjoint(self.names[1]))

    def narrowed(self, match: _Match) -> _Match:
        sharing = defaultdict(list)
        for own, found in zip(self.own, match.rows, strict=True):
            sharing[tuple(found)].append(own.keys)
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

    def _of_visit(self, rows: list[int], own: _Visit, everyone: list[frozenset[str]], is_by_scan: bool) -> list[int]:
        """`everyone` has the keys of each scan that these rows fit."""
        if len(rows) == 1 and (not self.columns or own == self.theirs[rows[0]] or (is_by_scan and len(everyone) == 1)):
            return rows
        keys = {row: self.theirs[row].keys for row in rows}
        if any(own.keys & each for each in keys.values()) or not own.keys:
            keys = {row: each for row, each in keys.items() if not own.contradicts(self.theirs[row])}
        # One chosen visit of the table cannot be each of a person's several.
        are_named = self.is_named or (self.names[1] and len(set(everyone)) > 1)
        if shared := max((len(own.keys & each) for each in keys.values()), default=0):
            keys = {row: each for row, each in keys.items() if len(own.keys & each) == shared}
        elif self.is_named and not all(map(is_date, own.keys)):
            return []
        elif len(everyone) > 1 and (are_named or any(each & other for each in keys.values() for other in everyone)):
            keys = {row: each for row, each in keys.items() if not each}
        # A scan none of whose rows is selected keeps one, so that it is left out by name like any other.
        return [row for row in keys if row in self.chosen] or list(keys)[:1]


def _visits_of(cells: pd.DataFrame, in_ids: list[list[str]]) -> list[_Visit]:
    names = visit_columns(cells)
    kinds = [""] * len(in_ids) + [re.sub(r".*(ses|run).*", r"\1", name_key(name)) for name in names]
    columns = [*in_ids, *([clean(cell) for cell in cells[name].tolist()] for name in names)]

    @cache
    def visit(*texts: str) -> _Visit:
        said = [(kind, key) for kind, text in zip(kinds, texts, strict=True) for key in map(visit_key, text.split("|"))]
        said += [(kind, visit_key(label)) for kind, label in re.findall(r"(ses|run)-([^\W_]+)", "|".join(texts))]
        keys = frozenset(key for kind, key in said if key and kind != "run")
        return _Visit(keys, {kind: key for kind, key in said if kind and key and not is_date(key)})

    return list(map(visit, *columns))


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
