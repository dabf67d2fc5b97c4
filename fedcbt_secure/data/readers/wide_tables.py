"""Tables with a row for each scan: regional measures, phenotypes, or both."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...errors import DataError
from ...text import listing, printable
from ..atlases import ASEG, atlas_of
from ..cells import clean
from ..columns import Column, corner_of
from ..id_columns import could_be_people, is_id_name, is_person_name, is_visit_name, may_name_ids, people_in, visits_in
from ..join import Table
from ..names import name_key
from ..options import Findings, ReadOptions
from ..records import Record
from ..subjects import MAX_SUBJECTS, check_limits, numbered
from ..thousands import decimal_mark_in, doubtful_marks, settled
from .numbers import GROUPED_MEASURES, decimal_mark, parse_numbers
from .sheets import Sheet, is_summary


def read_wide(
    sheet: Sheet, columns: Mapping[int, Column], atlas: str, options: ReadOptions, findings: Findings
) -> list[Record]:
    """A record for each hemisphere, and for each set of views that has regions of its own."""
    _check_size(sheet, columns, options)
    atlas = atlas or atlas_of(column.region for column in columns.values())
    is_large = {place: column.measure in GROUPED_MEASURES for place, column in columns.items()}
    sample = ((row[place], is_large[place]) for row in sheet.rows(40) for place in columns if place < len(row))
    decimal = options.decimal or decimal_mark(sample, sheet.name)
    frame = sheet.frame(columns, decimal)
    others = [place for place in frame.columns if place not in columns]
    id_places = _id_places(sheet.header, frame, others, options.id_column)
    ids = _ids(frame, id_places)
    # Units and footnotes have no number under any region. Neither has a subject who was never processed.
    keep = ~ids.map(is_summary).astype(bool) & _has_numbers(frame[list(columns)])
    for subject in ids[~keep & ~ids.isin(["", *sheet.header])]:
        findings.leave_out(subject[:40], f"no values, or not a subject's row, in {sheet.name}")
    for subject in sheet.commented_out:
        findings.leave_out(subject[:40], f"a row that starts with # in {sheet.name}")
    if not keep.any():
        raise DataError(f"{sheet.name} has no row with numbers under its regions. Check the file.")
    frame, ids = (frame, ids) if keep.all() else (frame[keep], ids[keep])
    if id_places and (nameless := ids == "").any():
        raise DataError(f"Row {nameless.idxmax() + 1} of {sheet.name} has no subject id. Give it one, or remove it.")
    findings.ignored_columns.update(dict.fromkeys(sheet.header[place] for place in others if place not in id_places))
    scans = ids.tolist() if id_places else list(numbered("row", len(frame)))
    is_chosen = named_places(sheet.header, options.id_column)
    details = _named(sheet, frame[others])
    people = [] if is_chosen or not id_places else people_in(details, details.columns[others.index(id_places[0])])
    visits = visits_in(details)

    def numbers(place: int) -> np.ndarray:
        cells, where = frame[place], f"{sheet.name}, column '{printable(sheet.header[place])}',"
        return cells.to_numpy() if cells.dtype.kind in "fiu" else parse_numbers(cells, decimal, is_large[place], where)

    if atlas == ASEG:  # the structures may be outcomes too
        details = details.join(_named(sheet, sheet.frame().loc[frame.index, list(columns)]))
    id_names = [*(sheet.header[place] for place in id_places), *filter(may_name_ids, details)]
    details = _with_settled_marks(details, id_names, sheet, options)
    empty = Record(source=sheet.name, ids=scans, regions=(), views=(), values=np.empty(0), has_ids=bool(id_places))
    rows = replace(empty, people=people, visits=visits, atlas=atlas, details=details)
    records = []
    for (hemisphere, regions), views in _groups(sheet, columns, numbers).items():
        values = np.array([list(map(numbers, places)) for places in views.values()], np.float64).T
        records.append(replace(rows, regions=regions, views=tuple(views), values=values, hemisphere=hemisphere))
    return records


def _check_size(sheet: Sheet, columns: Mapping[int, Column], options: ReadOptions) -> None:
    """From the header, before any number is parsed. Rows may be several scans of one subject."""
    if len(sheet.lines) > 2 * MAX_SUBJECTS:
        raise DataError(f"{sheet.name} has too many rows; the limit is {MAX_SUBJECTS:,} subjects. Use a part of it.")
    sizes = Counter((column.hemisphere, column.measure) for column in set(columns.values()))
    if not (options.views or options.skip_regions):
        check_limits(0, max(2, *sizes.values()), len({view for _, view in sizes} - {"numvert"}) or 1)


def _groups(
    sheet: Sheet, columns: Mapping[int, Column], numbers: Callable[[int], np.ndarray]
) -> dict[tuple[str, tuple[str, ...]], dict[str, list[int]]]:
    """For each hemisphere and list of regions, the views that have them, with the places of their columns."""
    places: dict[tuple[str, str], dict[str, int]] = {}
    for place, column in columns.items():
        twin = places.setdefault((column.hemisphere, column.measure), {}).setdefault(name_key(column.region), place)
        if twin != place and not np.array_equal(numbers(twin), numbers(place), equal_nan=True):
            raise DataError(
                f"{sheet.name} has two different columns for {printable(' '.join(column).strip())}: "
                f"{listing([sheet.header[twin], sheet.header[place]])}. Remove one, or choose with --columns."
            )
    groups: dict[tuple[str, tuple[str, ...]], dict[str, list[int]]] = {}
    for (hemisphere, view), by_region in places.items():
        regions = tuple(columns[place].region for place in by_region.values())
        groups.setdefault((hemisphere, regions), {})[view] = list(by_region.values())
    return groups


def _has_numbers(cells: pd.DataFrame) -> pd.Series:
    is_text = cells.dtypes.map(lambda dtype: dtype.kind not in "fiu")
    found = cells.loc[:, ~is_text].notna().any(axis=1)
    for place in cells.columns[is_text]:
        unsettled = cells.loc[~found, place]
        found[unsettled.index] = unsettled.map(lambda cell: bool(re.match(r"\W*\d", str(cell)))).astype(bool)
    return found


def read_phenotypes(sheet: Sheet, options: ReadOptions) -> Table:
    frame = sheet.frame()
    cells = _named(sheet, frame)
    if options.id_column and (places := named_places(sheet.header, options.id_column)):
        cells, ids = cells.assign(**{options.id_column: _ids(frame, places)}), [options.id_column]
    else:
        named = [name for name in cells if is_id_name(name)]
        # Beside a counter such as REDCap's record_id, the study's own ids may be in a column such as study_id.
        loosely = [] if any(map(is_person_name, named)) else list(filter(may_name_ids, cells))
        ids = list(dict.fromkeys([*(named or cells.columns[:1]), *loosely]))
    return Table(sheet.name, _with_settled_marks(cells, ids, sheet, options), ids)


def _named(sheet: Sheet, frame: pd.DataFrame) -> pd.DataFrame:
    """Columns under their headers. A repeated header is numbered, so that neither column is lost."""
    names: dict[str, None] = {}
    for place in frame.columns:
        name = sheet.header[place]
        while not name or name in names:
            name = f"{name} (column {place + 1})".lstrip()
        names[name] = None
    return frame.set_axis(list(names), axis=1)


def _with_settled_marks(cells: pd.DataFrame, ids: Collection[str], sheet: Sheet, options: ReadOptions) -> pd.DataFrame:
    """Thousands are told for each file and before any selection, so that neither changes how a cell is read."""
    distinct = {name: set(cells[name].dropna().tolist()) for name in cells if name not in ids}
    doubtful = [name for name, column in distinct.items() if doubtful_marks(column)]
    of_file = decimal_mark_in(cell for row in sheet.rows(40) for cell in row) if doubtful else None
    for name in doubtful:
        if rewritten := settled(distinct[name], sheet.separator, of_file, options.decimal):
            cells[name] = cells[name].map(rewritten).fillna(cells[name])
    return cells


def named_places(header: Sequence[str], chosen: str | None) -> list[int]:
    """Where the column that --id-column names is, or each column of SITE+ID; empty if one is absent."""
    keys = [name_key(name) for name in header]
    for names in ([chosen], chosen.split("+")) if chosen else ():
        if all(name_key(name) in keys for name in names):
            return [keys.index(name_key(name)) for name in names]
    return []


def _ids(frame: pd.DataFrame, places: Sequence[int]) -> pd.Series:
    columns = [list(map(clean, frame[place].tolist())) for place in places]
    ids = ["_".join(row) * all(row) for row in zip(*columns, strict=True)] if columns[1:] else columns and columns[0]
    return pd.Series(ids or "", frame.index, object)


def _id_places(header: Sequence[str], frame: pd.DataFrame, others: list[int], chosen: str | None) -> list[int]:
    if (places := named_places(header, chosen)) and set(places) <= set(others):
        return places
    corner = corner_of(header)[0]
    if named := [place for place in others if place == corner or is_id_name(header[place])]:
        return named[:1]
    # Without a telling header: a leading column of distinct labels, but not a row counter or a named number.
    for place in (place for place in others[:2] if place == others.index(place) and not is_visit_name(header[place])):
        cells = frame[place].dropna()
        is_counter = list(cells[:3]) in (["0", "1", "2"], ["1", "2", "3"])
        is_label = cells.str.contains(r"[^\W\d_]").any() if header[place] else not is_counter
        if is_label and 2 * cells.nunique() > len(cells):
            return [place]
    likely = sorted((at for at in others if may_name_ids(header[at])), key=lambda at: not is_person_name(header[at]))
    return [place for place in likely if could_be_people(frame[place].dropna())][:1]
