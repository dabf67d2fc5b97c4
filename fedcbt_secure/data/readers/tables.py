"""What kind of table a sheet is."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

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


def _records(wide: Wide, path: Path, options: ReadOptions, findings: Findings) -> list[Record]:
    """With the subject, the site and the visit that the file's name gives."""
    name = named_by_layout(path, options.layout) or without_marks(Path(wide.sheet.name).name)[1]
    records = []
    for record in (
        part for whole in (read_wide(*wide, options, findings) if wide.columns else ()) for part in _parts(whole)
    ):
        ids = record.ids if record.has_ids or not name.subject else [name.subject] * len(record.ids)
        ids, people = (
            [name._replace(subject=each).id for each in column] if name.site else column
            for column in (ids, record.people)
        )
        visits = record.visits or ([name.visit] * len(ids) if name.visit else [])
        records.append(
            replace(record, ids=ids, people=people, visits=visits, has_ids=record.has_ids or bool(name.subject))
        )
    return records


def _parts(record: Record) -> list[Record]:
    """A table may have a row for each hemisphere or measure of a scan, and a column that says which."""
    if record.details is None:
        return [record]
    roles = roles_in(list(record.details))
    sides = measures = [""] * len(record.ids)
    if "hemisphere" in roles and not record.hemisphere:
        sides = [HEMISPHERES.get(clean(cell).casefold(), "") for cell in record.details.iloc[:, roles["hemisphere"]]]
    if "measure" in roles and len(record.views) == 1:
        measures = [MEASURES.get(name_key(clean(cell)), "") for cell in record.details.iloc[:, roles["measure"]]]
    # A column of that name may also be a phenotype, such as the side of a lesion. Then nobody has two values in it.
    sides, measures = (
        cells if all(cells) and differs(record.ids, cells) else [""] * len(cells) for cells in (sides, measures)
    )
    kinds = list(zip(sides, measures, strict=True))
    return [
        replace(
            record.keeping([kind == (side, measure) for kind in kinds]),
            hemisphere=side or record.hemisphere,
            views=(measure,) if measure else record.views,
        )
        for side, measure in dict.fromkeys(kinds)
    ]


def named_after_files(records: Sequence[tuple[Path, Record]], options: ReadOptions, findings: Findings) -> list[Record]:
    """Where every table is one row without an id, the files' names say whose each is."""
    paths = list(dict.fromkeys(path for path, _ in records))
    if len(paths) > 1 and all(len(record.ids) == 1 and not record.has_ids for _, record in records):
        name_of = dict(zip(paths, names_of(paths, options), strict=True))
        return [
            replace(record, ids=[name_of[path].id], visits=[name_of[path].visit], has_ids=True)
            for path, record in records
        ]
    for source in dict.fromkeys(record.source for _, record in records if not record.has_ids):
        findings.notes.append(f"{source} has no id column, so each row counts as a person. See --id-column.")
    return [record for _, record in records]


def check_not_an_edge_list(sheet: Sheet) -> None:
    """By the names of its two ends, or without a header by three columns of which two count the nodes."""
    header = sheet.header[:200]
    is_named = _EDGE_ENDS.search(" ".join(map(name_key, header[:5]))) and not any(map(parse_column, header))
    is_bare = len(header) == 3 < len(sheet.lines) and all(
        "".join(row[:2]).isdigit() for row in [header, *sheet.rows(20)]
    )
    if is_named or is_bare:
        raise Unusable(EDGE_LIST)
