"""What kind of table a sheet is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..atlases import atlas_named
from ..cells import clean
from ..columns import Hint, corner_of, file_hint, parse_column
from ..names import HEMISPHERES, MEASURES, name_key, view_named
from ..options import Findings, ReadOptions
from ..records import Record, Unusable
from .file_names import Name, differs, named_by_layout, without_marks
from .naming import names_of
from .scan_files import sheets_of_scan
from .sheets import Sheet
from .table_columns import ColumnNames
from .tall_tables import EDGE_LIST, Wide, roles_in, widened
from .wide_tables import read_wide

_EDGE_ENDS = re.compile(r"\b(source target|seed target|from to|(node|roi|region|parcel)[1ai] \2[2bj]|i j)\b")


def read_measures(
    sheet: Sheet, path: Path, names: ColumnNames, assumed_view: str, options: ReadOptions, findings: Findings
) -> list[Record]:
    """Empty if the sheet has no regional measures."""
    corner, stated = corner_of(sheet.header)
    hint = _hint(path, sheet.name, stated, assumed_view, options)
    header = ["" if corner is not None and each == sheet.header[corner] else each for each in sheet.header]
    wide = None if names.among(header, hint, sheet.name, "sure") else widened(sheet, hint, names, options, findings)
    columns = names.among(header, hint, sheet.name)
    if not (wide or columns) and (stated.hemisphere or options.table_rows):
        columns = names.among(header, hint, sheet.name, "any")
    records = _records(wide or Wide(sheet, columns, hint.atlas), path, options, findings)
    # Without ids or a word for the measure, this is more likely a matrix that lacks a row.
    return [record for record in records if record.has_ids or len(record.ids) == 1 or not assumed_view]


def read_scan_file(path: Path, assumed_view: str, options: ReadOptions, findings: Findings) -> list[Record]:
    sheets = sheets_of_scan(path, _hint(path, path.name, Hint(), assumed_view, options))
    return [record for wide in sheets for record in _records(wide, path, replace(options, decimal="."), findings)]


def _hint(path: Path, title: str, stated: Hint, assumed_view: str, options: ReadOptions) -> Hint:
    """What --layout says of all columns, or else the table's corner, or else the file's name."""
    name = named_by_layout(path, options.layout) or Name()
    guessed = stated if stated.hemisphere else file_hint(Path(title).name)
    measure = view_named(name.view) or stated.measure or guessed.measure or assumed_view
    return Hint(name.hemisphere or guessed.hemisphere, atlas_named(name.atlas) or guessed.atlas, measure)


def _records(wide: Wide, path: Path, options: ReadOptions, findings: Findings) -> Iterator[Record]:
    """With the subject, the site and the visit that the file's name gives."""
    name = named_by_layout(path, options.layout) or without_marks(Path(wide.sheet.name).name)[1]
    site = f"{name.site}_" if name.site else ""
    for record in read_wide(*wide, options, findings) if wide.columns else ():
        ids = [site + (each if record.has_ids else name.subject or each) for each in record.ids]
        record = replace(record, ids=ids, people=[site + each for each in record.people])
        visits = record.visits or ([name.visit] * len(ids) if name.visit else [])
        yield from _parts(replace(record, visits=visits, has_ids=record.has_ids or bool(name.subject)))


def _parts(record: Record) -> Iterator[Record]:
    """A table may have a row for each hemisphere or measure of a scan, and a column that says which."""
    details = pd.DataFrame(record.details)

    def column(role: str, known: dict[str, str], is_open: bool) -> list[str]:
        """A column of that name may be a phenotype, such as the side of a lesion. Then nobody has two values in it."""
        place = roles_in(list(details)).get(role) if is_open else None
        cells = [] if place is None else [known.get(name_key(clean(cell)), "") for cell in details.iloc[:, place]]
        return cells if cells and all(cells) and differs(record.ids, cells) else [""] * len(record.ids)

    sides = column("hemisphere", HEMISPHERES, not record.hemisphere)
    kinds = list(zip(sides, column("measure", MEASURES, len(record.views) == 1), strict=True))
    for side, measure in dict.fromkeys(kinds):
        part = record.keeping([kind == (side, measure) for kind in kinds])
        yield replace(part, hemisphere=side or record.hemisphere, views=(measure,) if measure else record.views)


def named_after_files(records: Sequence[tuple[Path, Record]], options: ReadOptions, findings: Findings) -> list[Record]:
    """Where every table is one row without an id, the files' names say whose each is."""
    paths = list(dict.fromkeys(path for path, _ in records))
    if len(paths) > 1 and all(len(record.ids) == 1 and not record.has_ids for _, record in records):
        name_of = dict(zip(paths, names_of(paths, options), strict=True))
        return [replace(r, ids=[name_of[at].id], visits=[name_of[at].visit], has_ids=True) for at, r in records]
    for source in dict.fromkeys(record.source for _, record in records if not record.has_ids):
        findings.notes.append(f"{source} has no id column, so each row counts as a person. See --id-column.")
    return [record for _, record in records]


def check_not_an_edge_list(sheet: Sheet) -> None:
    """By the names of its two ends, or without a header by three columns of which two count the nodes."""
    header = sheet.header[:200]
    is_named = _EDGE_ENDS.search(" ".join(map(name_key, header[:5]))) and not any(map(parse_column, header))
    is_narrow = len(header) == 3 < len(sheet.lines)
    if is_named or (is_narrow and all("".join(row[:2]).isdigit() for row in [header, *sheet.rows(20)])):
        raise Unusable(EDGE_LIST)
