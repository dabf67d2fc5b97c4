"""Tables with a row for each subject: regional measures, phenotypes, or both."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataError
from ..text import printable
from .atlases import ATLASES, atlas_of
from .columns import Column, Hint, corner_hint, file_hint, is_id_name, parse_column
from .measures import Block
from .names import name_key
from .numbers import GROUPED_MEASURES, decimal_mark, parse_numbers
from .options import Findings, ReadOptions
from .sheets import Sheet, clean, is_summary
from .subjects import numbered


@dataclass(frozen=True)
class Phenotypes:
    """Text cells under their headers. `id_columns` are those that might hold the subjects' ids."""

    name: str
    cells: pd.DataFrame
    id_columns: list[str]


def region_columns(sheet: Sheet) -> tuple[dict[int, Column], str]:
    """The columns that hold regional measures, by position, and their atlas."""
    corner = next(filter(None, map(corner_hint, sheet.header[:2])), None)
    hint = corner or file_hint(Path(sheet.name).name)
    names = {place: name for place, name in enumerate(sheet.header) if not (corner and corner_hint(name) == corner)}
    columns = _parsed(names, hint) or (_parsed(names, hint, any_name=True) if corner else {})
    regions = {column.region for column in columns.values()}
    # Beside a complete known atlas, a few other names are covariates that happen to look like regions.
    complete = max((members for members in ATLASES.values() if regions >= set(members)), key=len, default=())
    if len(regions) < 1.25 * len(complete):
        columns = {place: column for place, column in columns.items() if column.region in complete}
    if len(regions) < 2:
        return {}, ""
    return columns, hint.atlas or atlas_of(column.region for column in columns.values())


def _parsed(names: dict[int, str], hint: Hint, any_name: bool = False) -> dict[int, Column]:
    return {place: column for place, name in names.items() if (column := parse_column(name, hint, any_name=any_name))}


def read_measures(sheet: Sheet, options: ReadOptions, findings: Findings) -> tuple[Block, pd.DataFrame]:
    """A table's regional measures, and its other columns as text by subject id."""
    columns, atlas = region_columns(sheet)
    is_large = {place: column.measure in GROUPED_MEASURES for place, column in columns.items()}
    sample = ((row[place], is_large[place]) for row in sheet.rows(40) for place in columns if place < len(row))
    decimal = options.decimal or decimal_mark(sample, sheet.name)
    frame = sheet.frame(columns, decimal)
    others = [place for place in frame.columns if place not in columns]
    id_place = _id_place(sheet, frame, others, options.id_column)
    ids = pd.Series("", frame.index) if id_place is None else frame[id_place].map(clean)
    # Units and footnotes have no number under any region. Neither has a subject who was never processed.
    keep = ids.map(lambda subject: not is_summary(subject)) & _has_numbers(frame[list(columns)])
    for subject in ids[~keep & (ids != "") & (ids != sheet.header[id_place or 0])]:
        findings.leave_out(subject[:40], f"no values, or not a subject's row, in {sheet.name}")
    frame, ids = frame[keep], ids[keep]
    if id_place is None:
        ids = pd.Series(numbered("row", len(frame)))
        findings.notes.append(f"{sheet.name} has no id column, so each row counts as a person. See --id-column.")
    values = np.empty((len(frame), len(columns)), order="F")
    for index, place in enumerate(columns):
        cells, where = frame[place], f"{sheet.name}, column '{printable(sheet.header[place])}',"
        values[:, index] = cells if cells.dtype.kind in "fiu" else parse_numbers(cells, decimal, is_large[place], where)
    if (nameless := ids == "").any():
        raise DataError(f"Row {nameless.idxmax() + 1} of {sheet.name} has no subject id. Give it one, or remove it.")
    findings.ignored_columns.update(dict.fromkeys(sheet.header[place] for place in others if place != id_place))
    block = Block(sheet.name, list(ids), tuple(columns.values()), values, atlas, has_ids=id_place is not None)
    return block, _named(sheet, frame[others]).set_axis(list(ids))


def _has_numbers(cells: pd.DataFrame) -> pd.Series:
    is_text = cells.dtypes.map(lambda dtype: dtype.kind not in "fiu")
    found = cells.loc[:, ~is_text].notna().any(axis=1)
    for place in cells.columns[is_text]:
        unsettled = cells.loc[~found, place]
        found[unsettled.index] = unsettled.map(lambda cell: bool(re.match(r"\W*\d", str(cell)))).astype(bool)
    return found


def read_phenotypes(sheet: Sheet, options: ReadOptions) -> Phenotypes:
    cells = _named(sheet, sheet.frame())
    chosen = [name for name in cells if options.id_column and name_key(name) == name_key(options.id_column)]
    return Phenotypes(sheet.name, cells, chosen or [name for name in cells if is_id_name(name)] or list(cells)[:1])


def _named(sheet: Sheet, frame: pd.DataFrame) -> pd.DataFrame:
    """Columns under their headers. A repeated header is numbered, so that neither column is lost."""
    names: list[str] = []
    for place in frame.columns:
        name = sheet.header[place]
        names.append(name if name and name not in names else f"{name} (column {place + 1})".lstrip())
    return frame.set_axis(names, axis=1)


def _id_place(sheet: Sheet, frame: pd.DataFrame, others: list[int], chosen: str | None) -> int | None:
    names = {place: sheet.header[place] for place in others}
    candidates = [place for place, name in names.items() if chosen and name_key(name) == name_key(chosen)]
    candidates += [place for place, name in names.items() if corner_hint(name) or is_id_name(name)]
    if candidates:
        return candidates[0]
    # Without a telling header: a leading column of distinct labels, but not a row counter or a named number.
    for place in (place for place in others[:2] if place == others.index(place)):
        cells = frame[place].dropna()
        is_counter = list(cells[:3]) in (["0", "1", "2"], ["1", "2", "3"])
        is_label = cells.str.contains(r"[^\W\d_]").any() if names[place] else not is_counter
        if is_label and 2 * cells.nunique() > len(cells):
            return place
    if chosen:
        raise DataError(f"{sheet.name} has no column '{chosen}'. Check --id-column.")
    return None
