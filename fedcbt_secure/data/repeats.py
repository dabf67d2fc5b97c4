"""The error for a person who occurs twice. --repeated would lose data if they are not scans, so it shows the rest."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import DataError
from ..text import listing, printable
from .id_columns import is_id_name
from .names import name_key
from .options import CHOICES
from .readers.file_names import as_pattern, below_common_folder
from .records import Record
from .scans import Scans

_SITE_COLUMN = re.compile(r"(site|cent(er|re)|hospital|cohort|study|dataset)(id|name)?")


def repeated_error(scans: Scans, people: Sequence[Sequence[int]]) -> DataError:
    """`people` holds the numbers of each repeated person's scans."""
    rows = {
        record: record.ids[row]
        for record, numbers in zip(scans.records, scans.numbers, strict=True)
        for row, number in enumerate(numbers.tolist())
        if number in people[0]
    }
    first = [scans.each[number] for number in people[0]]
    # T1 and T2 may be contrasts, but a session or a run is never a site or a view.
    are_visits = len(visits := {scan.visit for scan in first}) > 1 and visits != {"t1", "t2"}
    other = _by_site(scans, people[0]) or ("" if are_visits else _by_layout(rows))
    spellings, sources = dict.fromkeys(rows.values()) | {scan.id: None for scan in first}, {r.source for r in rows}
    return DataError(
        f"These subjects occur more than once: {listing(scans.each[own[0]].person for own in people)} (the first as "
        f"{listing(spellings, 3)} in {listing(sorted(sources), 3)}). A person must count once. If these are scans of "
        f"the same people, say which to use with --repeated {'|'.join(CHOICES['repeated'])}, or with --select. "
        + (
            other
            or "If they are different people, give each an id of their own, or name the column of such ids with "
            "--id-column. If a table's rows are hemispheres or measures, name the column that says so 'hemisphere' or "
            "'measure'."
        )
    )


def _by_site(scans: Scans, own: Sequence[int]) -> str:
    for site in scans.cells:
        if _SITE_COLUMN.fullmatch(name_key(site)) and scans.cells.loc[own, site].nunique() > 1:
            column = next(filter(is_id_name, scans.cells), "ID")
            return (
                f"Their '{printable(site)}' differs, though. If they are different people who are numbered alike, "
                f"pass --id-column '{printable(site)}+{printable(column)}' instead."
            )
    return ""


def _by_layout(rows: dict[Record, str]) -> str:
    """Whatever differs between the names of one person's files may be a site, a view or a hemisphere."""
    id_in, first = {record.source: subject for record, subject in rows.items()}, next(iter(rows))
    texts = below_common_folder([Path(source) for source in id_in])[1]
    if len(first.ids) == 1:
        texts = [text.replace(subject, "{subject}") for subject, text in zip(id_in.values(), texts, strict=True)]
    fields = ("{site}", "{view}") if first.is_network or first.hemisphere else ("{site}", "{hemisphere}")
    layouts = [layout for field in fields if field in (layout := as_pattern(texts, field))]
    if first.source.endswith(".stats") and len(id_in) > 1:
        layouts = ["{site}/{subject}/stats/*", "{subject}/*/stats/*"]
    choices = " or ".join(f"--layout '{printable(layout)}'" for layout in layouts)
    return choices and f"If the files differ in some other way, say so instead: {choices}."
