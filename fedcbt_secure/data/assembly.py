"""From records to subjects: every format's repeats and missing values are settled here."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import DataError
from ..text import listing
from .cells import AVERAGED, EITHER, number_in
from .ids import visit_order
from .names import POSITIVE_MEASURES, name_key
from .options import CHOICES, Findings, ReadOptions
from .phenotypes import collapsed
from .records import Record
from .regions import Choice, Side
from .scans import Scans
from .subjects import MAX_MAGNITUDE, Subjects, batches, check_limits, edge_ends, numbered, symmetric_edges, to_matrix

_OUTLIER_DEVIATIONS = 12
# The share of a view that a subject may lack. A matrix with many blanks is of a scan that missed part of the brain.
_MOST_MISSING_REGIONS = 0.75
_MOST_MISSING_EDGES = 0.25

# People, the places of the regions that are filled if not all are, and the values.
Piece = tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray]


class _Turn(NamedTuple):
    """Rows of one record, at most one a person, with those people's places."""

    record: Record
    rows: np.ndarray
    people: np.ndarray


class _Grid:
    """One hemisphere's values [people, views, regions or edges], filled scan by scan in the order of visits."""

    def __init__(self, people: int, views: Sequence[str], side: Side, example: Record) -> None:
        size, is_network = len(side.regions), example.is_network
        check_limits(people, size, len(views), held_as_edges=is_network)
        self.side, self.views, self.is_network = side, list(views), is_network
        self.view_places = {name_key(view): place for place, view in enumerate(views)}
        slots = size * (size - 1) // 2 if is_network else size
        self.most_missing = min(_MOST_MISSING_REGIONS * slots, slots - 2)
        if is_network:
            self.most_missing = slots - 1 if example.is_converted else _MOST_MISSING_EDGES * slots
        self.values = np.full((people, len(views), slots), np.nan, np.float32 if is_network else np.float64)
        self.scans = np.zeros((people, len(views), 1 if is_network else slots), np.uint16)

    def add(self, turn: _Turn, options: ReadOptions) -> Iterator[int]:
        """Take in a turn's values by the rule for repeats, and yield the people who already had some of them."""
        own_views = [place for place, view in enumerate(turn.record.views) if name_key(view) in self.view_places]
        views = np.array([self.view_places[name_key(turn.record.views[place])] for place in own_views])
        pieces = self._edges(turn, own_views, options) if self.is_network else self._measures(turn, own_views, options)
        for people, slots, new in pieces:
            cells = np.ix_(people, views, *slots)  # without `slots`, all of them, which is much faster
            seen = self.scans[cells]
            if seen.any():
                old = self.values[cells]
                # The same data twice, say as .csv and as .xlsx, repeats nobody.
                is_copy = ((old == new) | np.isnan(old) & np.isnan(new) | (seen == 0)).all(axis=(1, 2))
                yield from people[seen.any(axis=(1, 2)) & ~is_copy]
                merged = {"last": new, "mean": (old * seen + new) / (seen + 1)}.get(options.repeated or "", old)
                new = np.where(seen > 0, merged, new)
            self.values[cells], self.scans[cells] = new, seen + 1

    def _measures(self, turn: _Turn, views: list[int], options: ReadOptions) -> Iterator[Piece]:
        record = turn.record
        places = self.side.places[record.regions]
        kept = np.argsort(places)[np.count_nonzero(places < 0) :]
        values = record.values.transpose(0, 2, 1)[np.ix_(turn.rows, np.array(views))].take(kept, axis=2)
        values[~(np.abs(values) < MAX_MAGNITUDE)] = np.nan
        for place, view in enumerate(views):
            name, own = record.views[view], values[:, place]
            for code in options.codebook.missing.get(name_key(name), ()):
                own[own == number_in(code)] = np.nan
            if name in POSITIVE_MEASURES and (own <= 0).any():
                # Codes for 'missing' are whole numbers. A row with other negative values holds z-scores or residuals.
                is_code = (own <= 0) & (own % 1 == 0)
                own[is_code & ~((own < 0) & ~is_code).any(axis=1, keepdims=True)] = np.nan
        yield turn.people, (places[kept],) if len(kept) < len(self.side.regions) else (), values

    def _edges(self, turn: _Turn, views: list[int], options: ReadOptions) -> Iterator[Piece]:
        record = turn.record
        places = self.side.places[record.regions]
        own_place = np.full(len(self.side.regions), -1)
        own_place[places[places >= 0]] = np.flatnonzero(places >= 0)
        first, second = (own_place[end] for end in edge_ends(len(own_place)))
        later, earlier = np.maximum(first, second), np.minimum(first, second)
        is_held = earlier >= 0
        for batch in batches(len(turn.rows), len(places) ** 2 * len(record.views)):
            rows = turn.rows[batch]
            names = [f"{record.ids[row]} in {record.source}" for row in rows]
            graphs = record.values[rows] if len(views) == len(record.views) else record.values[rows][..., views]
            edges = held = symmetric_edges(graphs, later[is_held], earlier[is_held], options.symmetrise, names)
            held[np.abs(held) >= MAX_MAGNITUDE] = np.nan
            if not is_held.all():
                edges = np.full((*held.shape[:2], len(is_held)), np.nan, np.float32)
                edges[..., is_held] = held
            yield turn.people[batch], (), edges


def assemble(
    choice: Choice, scans: Scans, kept: Sequence[int], options: ReadOptions, findings: Findings
) -> tuple[dict[str, Subjects], pd.DataFrame]:
    """Each hemisphere's subjects, from the scans that are `kept`, and their phenotypes by id."""
    by_key = defaultdict(list)
    for number in kept:
        by_key[scans.each[number].key].append(number)
    people = [sorted(own, key=lambda number: visit_order(scans.each[number].visit)) for own in by_key.values()]
    is_network = choice.records[0].is_network
    grids = {name: _Grid(len(people), choice.views, side, choice.records[0]) for name, side in choice.sides.items()}
    turns = _turns(scans, people)
    again = {person for turn in turns for person in grids[turn.record.hemisphere].add(turn, options)}
    # Two rows of one file are two scans, even if their values are the same.
    rows_in = Counter((who, turn.record) for turn in turns for who in turn.people.tolist() if people[who][1:])
    repeated = sorted(again | {person for (person, _), count in rows_in.items() if count > 1})
    if repeated and not options.repeated:
        raise _repeated_error(scans, [people[person] for person in repeated])
    if repeated:
        findings.notes.append(f"{len(repeated)} repeated subjects were settled by the rule '{options.repeated}'.")
    used = list(people)
    for person in repeated if options.repeated in ("first", "last") else ():
        used[person] = [people[person][0 if options.repeated == "first" else -1]]
    ids = _ids(scans, used)
    is_kept = ~np.isin(np.arange(len(ids)), repeated if options.repeated == "drop" else [])
    for person in np.flatnonzero(~is_kept).tolist():
        findings.leave_out(ids[person], "occurs more than once")

    hemispheres = {}
    for side, grid in grids.items():
        rows = _usable_rows(grid, is_kept, ids, side, findings)
        values = grid.values if len(rows) == len(ids) else grid.values[rows]
        # Rows without ids stay numbered from 1, which is how a hospital knows that they have none.
        is_renumbered = is_network and len(grids) == 1 and tuple(ids) == numbered("row", len(ids))
        kept_ids = numbered("row", len(rows)) if is_renumbered else tuple(ids[row] for row in rows)
        labels = tuple(grid.side.regions), tuple(choice.views), kept_ids
        hemispheres[side] = Subjects(values, not is_network, *labels, choice.atlas)
        _flag_outliers(hemispheres[side], side, findings)
    if is_network and options.hemisphere and len(hemispheres) == 1:
        hemispheres = {options.hemisphere: hemispheres.popitem()[1]}
    elif options.hemisphere == "whole":
        hemispheres = {"whole": as_one_network(hemispheres)}
    phenotypes = collapsed(scans.cells, used, AVERAGED if options.repeated == "mean" else EITHER).set_axis(ids)
    return hemispheres, phenotypes[phenotypes.index.isin({each for part in hemispheres.values() for each in part.ids})]


def _turns(scans: Scans, people: Sequence[Sequence[int]]) -> list[_Turn]:
    """Everyone's first scans, then their second ones, and so on."""
    person_of, rank_of = np.full((2, len(scans.each) + 1), -1)  # the last stands for no scan
    for person, own in enumerate(people):
        for rank, number in enumerate(own):
            person_of[number], rank_of[number] = person, rank
    turns = defaultdict(list)
    for record, numbers in zip(scans.records, scans.numbers, strict=True):
        for rank in set(rank_of[numbers].tolist()) - {-1}:
            rows = np.flatnonzero(rank_of[numbers] == rank)
            turns[rank].append(_Turn(record, rows, person_of[numbers[rows]]))
    return [turn for rank in sorted(turns) for turn in turns[rank]]


def _repeated_error(scans: Scans, people: Sequence[Sequence[int]]) -> DataError:
    files = (r.source for r, own in zip(scans.records, scans.numbers, strict=True) if np.isin(own, people[0]).any())
    return DataError(
        f"These subjects occur more than once: {listing(scans.each[own[0]].person for own in people)} (the first in "
        f"{listing(dict.fromkeys(files), 3)}). A person must count once. If these are scans of the same people, say "
        f"which to use with --repeated {'|'.join(CHOICES['repeated'])}, or with --select. If they are different people "
        "who are numbered alike, pass --id-column SITE+ID, or a --layout with {site}. If the files are views or "
        "hemispheres, pass a --layout with {view} or {hemisphere}."
    )


def _ids(scans: Scans, used: Sequence[Sequence[int]]) -> list[str]:
    """The id of the scan in use, or the person's if there are several, or if scans are numbered within people."""
    firsts = [scans.each[own[0]] for own in used]
    counts = Counter(scan.id for scan in firsts)
    ids = [scan.person if own[1:] or counts[scan.id] > 1 else scan.id for scan, own in zip(firsts, used, strict=True)]
    if len(set(ids)) < len(ids):
        raise DataError("One id is given to several people. Name the column that tells them apart with --id-column.")
    return ids


def as_one_network(hemispheres: dict[str, Subjects]) -> Subjects:
    """The hemispheres' regions side by side, for the subjects who have them all."""
    parts = list(hemispheres.values())
    if not parts[0].morphological:
        raise DataError("The hemispheres have separate matrices, with no edges between. Choose --hemisphere lh or rh.")
    shared = set(parts[0].ids).intersection(*(part.ids for part in parts))
    if not shared:
        raise DataError("No subject has both hemispheres. Check that the files hold the same subject ids.")
    regions = tuple(f"{side}_{name}".lstrip("_") for side, part in hemispheres.items() for name in part.regions)
    check_limits(len(shared), len(regions), len(parts[0].views))
    values = np.concatenate([part.values[[subject in shared for subject in part.ids]] for part in parts], axis=2)
    return replace(parts[0], values=values, regions=regions, ids=tuple(each for each in parts[0].ids if each in shared))


def _usable_rows(grid: _Grid, is_kept: np.ndarray, ids: Sequence[str], side: str, findings: Findings) -> np.ndarray:
    """A missing cell costs that cell. A subject goes only if too little is left of one of their own views."""
    if not is_kept.any():
        raise DataError("Every subject occurs more than once, so none is left. Choose another rule for --repeated.")
    views, slots = np.array(grid.views), grid.values.shape[2]
    parts = batches(len(ids), slots * len(views))
    missing = np.concatenate([np.isnan(grid.values[rows]).sum(axis=2) for rows in parts])
    is_lacking = missing > grid.most_missing
    is_usable = is_kept & ~is_lacking.any(axis=1)
    if not is_usable.any():
        raise _nobody_usable(grid, is_lacking[is_kept], side)
    for row in np.flatnonzero(is_kept & ~is_usable).tolist():
        absent, lacking = views[missing[row] == slots], _lacking(grid, grid.values[row, is_lacking[row]])
        reason = f"no {listing(absent, 3)}" if len(absent) else f"too much is missing: {listing(lacking, 2) or 'edges'}"
        findings.leave_out(ids[row], f"{side}: {reason}".removeprefix(": "))
    for row in np.flatnonzero(is_usable & missing.any(axis=1)).tolist():
        findings.missing_cells[ids[row]] = findings.missing_cells.get(ids[row], 0) + int(missing[row].sum())
    if missing[is_usable].any(axis=1).all() and (nowhere := _lacking(grid, np.fmax.reduce(grid.values))):
        where = f"{side} {listing(nowhere)}".strip()
        findings.notes.append(f"Every subject lacks {where} in some view. --skip-region leaves a region out.")
    return np.flatnonzero(is_usable)


def _lacking(grid: _Grid, values: np.ndarray) -> list[str]:
    """The regions that some view of `values` [views, regions or edges] has nothing of, though it has others."""
    is_held = np.asarray(to_matrix(~np.isnan(values)).any(axis=2) if grid.is_network else ~np.isnan(values))
    return np.array(grid.side.regions)[~is_held[is_held.any(axis=1)].all(axis=0)].tolist()


def _nobody_usable(grid: _Grid, is_lacking: np.ndarray, side: str) -> DataError:
    """`is_lacking` is [people, views]."""
    views = np.array(grid.views)[is_lacking.all(axis=0)].tolist()
    what = listing(_lacking(grid, np.fmax.reduce(grid.values)) or views) or f"one of {listing(grid.views)}"
    return DataError(
        f"No subject can be used, because {f'{side} {what}'.strip()} is missing{' or zero' * (not grid.is_network)}. "
        "Leave it out with --skip-region or --views. If it is there, check that the files hold the same subject ids, "
        "or say with --layout how they are named."
    )


def _flag_outliers(subjects: Subjects, side: str, findings: Findings) -> None:
    if len(subjects) < 10 or not subjects.morphological:
        return
    sample = subjects.values[:: 1 + len(subjects) // 1000]
    ordered = np.sort(sample, axis=0)  # NaN sorts last
    ranks = np.multiply.outer([0.1, 0.5, 0.9], np.count_nonzero(~np.isnan(sample), axis=0) - 1).round().astype(int)
    low, centre, high = np.take_along_axis(ordered, ranks, axis=0)
    deviation = (high - low) / 2.563  # the standard deviation, were the values normal
    scores = np.fmax(np.abs(subjects.values - centre) / np.where(deviation > 0, deviation, np.inf), 0)
    for row in np.flatnonzero(scores.max(axis=(1, 2)) > _OUTLIER_DEVIATIONS):
        view, region = np.unravel_index(scores[row].argmax(), centre.shape)
        where = f"{side} {subjects.regions[region]} {subjects.views[view]}".strip()
        findings.outliers.append(f"{subjects.ids[row]} ({where})")
