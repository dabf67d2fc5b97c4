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
from .sheets import Sheet
from .table_columns import ColumnNames
from .tall_tables import EDGE_LIST, roles_in, widened
from .wide_tables import read_wide

_EDGE_ENDS = re.compile(r"\b(source target|seed target|from to|(node|roi|region|parcel)[1ai] \2[2bj]|i j)\b")


def read_measures(
    sheet: Sheet, path: Path, names: ColumnNames, assumed_view: str, options: ReadOptions, findings: Findings
) -> list[Record]:
    """Empty if the sheet has no regional measures."""
    name = (options.layout and named_by_layout(path, options.layout)) or Name()
    corner, stated = corner_of(sheet.header)
    guessed = file_hint(Path(sheet.name).name)
    if corner is not None and stated.hemisphere:
        guessed = stated
    hint = Hint(
        name.hemisphere or guessed.hemisphere,
        atlas_named(name.atlas) or guessed.atlas,
        view_named(name.view) or stated.measure or guessed.measure or assumed_view,
    )
    header = ["" if corner is not None and each == sheet.header[corner] else each for each in sheet.header]
    atlas = hint.atlas
    if not names.among(header, hint, sheet.name, "sure") and (wide := widened(sheet, hint, names, options, findings)):
        sheet, columns, atlas = wide
    else:
        columns = names.among(header, hint, sheet.name)
        columns = columns or names.among(
            header, hint, sheet.name, "any" if stated.hemisphere or options.table_rows else "sure"
        )
    if not columns:
        return []
    records = [part for whole in read_wide(sheet, columns, atlas, options, findings) for part in _parts(whole)]
    if assumed_view and not records[0].has_ids and len(records[0].ids) > 1:
        return []  # more likely a matrix that lacks a row
    name = name._replace(visit=name.visit or ("" if options.layout else without_marks(Path(sheet.name).name)[1].visit))
    return [as_named(record, name) for record in records]


def as_named(record: Record, name: Name) -> Record:
    """With the subject, the site and the visit that its file's name gives."""
    if name.subject and not record.has_ids:
        record = replace(record, ids=[name.subject] * len(record.ids), has_ids=True)
    if name.site:
        ids, people = ([f"{name.site}_{each}" for each in column] for column in (record.ids, record.people))
        record = replace(record, ids=ids, people=people)
    return record if record.visits or not name.visit else replace(record, visits=[name.visit] * len(record.ids))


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


def is_one_nameless_row(record: Record) -> bool:
    return not record.has_ids and len(record.ids) == 1


def named_after_files(records: Sequence[tuple[Path, Record]], options: ReadOptions, findings: Findings) -> list[Record]:
    """Where every table is one row without an id, the files' names say whose each is."""
    paths = list(dict.fromkeys(path for path, _ in records))
    if len(paths) > 1 and all(is_one_nameless_row(record) for _, record in records):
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
