"""Tables with a row for each region: long ones, transposed ones, and one person's. Each is turned into a wide one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from ...errors import DataError
from ...text import listing, printable
from ..atlases import atlas_named, standard_name
from ..cells import clean
from ..columns import Column, Hint, corner_of
from ..id_columns import is_id_name, is_person_name, is_visit_name, may_name_ids
from ..ids import looks_like_an_id
from ..names import HEMISPHERES, MEASURES, has_digit, most, name_key
from ..options import Findings, ReadOptions
from ..records import Unusable
from ..regions import chosen_atlas
from .sheets import Sheet, is_numeric, tabbed
from .table_columns import ColumnNames
from .wide_tables import named_places

_ROLES = {
    "region": re.compile(r"(struct|structure|region|roi|parcel|node)s?(name|label)?|label(name)?|feature"),
    "hemisphere": re.compile(r"hemi|hemisphere|side"),
    "measure": re.compile(r"measure|measurement|metric|modality|view|variable|stat|statistic"),
    "value": re.compile(r"values?|val|mean"),
    "atlas": re.compile(r"atlas|parc|parcellation"),
}
EDGE_LIST = (
    "an edge list. Make a matrix of each subject and view, for example with networkx's from_pandas_edgelist and "
    "to_pandas_adjacency, and save it with to_csv"
)
_NUMBERED_REGION = re.compile(r"(parcel|roi|region|node|label|cluster|network)s?[-_ .]?\d", re.IGNORECASE)
_NOT_A_SUBJECT = re.compile(r"index|(label|roi|region|parcel|seg)[-_ ]?(id|index|no)|(mean|average|sd)[-_ ]\D+", re.I)
_SAMPLE_CELLS = 5000
_ANY_MEASURE = Hint(measure="value")


class Wide(NamedTuple):
    sheet: Sheet
    columns: dict[int, Column]
    atlas: str


class _Tall(NamedTuple):
    """`roles` gives the places of the columns that hold the region, the hemisphere and so on."""

    sheet: Sheet
    frame: pd.DataFrame
    roles: dict[str, int]
    hint: Hint
    names: ColumnNames
    findings: Findings


def widened(sheet: Sheet, hint: Hint, names: ColumnNames, options: ReadOptions, findings: Findings) -> Wide | None:
    """None unless a column of the sheet lists regions."""
    header = sheet.header
    if options.table_rows == "subject":
        return None
    # The rows may be sorted by subject or by region, so some come from the top and some from all over.
    count = max(30, _SAMPLE_CELLS // len(header))
    lines = sheet.lines[:count] + sheet.lines[count :: 1 + len(sheet.lines) // count]
    sample = [row + [""] * (len(header) - len(row)) for row in replace(sheet, lines=lines).rows()]
    roles = roles_in(header)
    lists = [place for place in range(min(len(header), 8)) if _lists_regions(sample, place, names, sheet.name)]
    if lists:
        # A second column of regions may spell the first one differently. If it does not, rows are pairs of regions.
        pairs = {tuple(row[place] for place in lists) for row in sample}
        if len(pairs) > max(len({row[place] for row in sample}) for place in lists):
            raise Unusable(EDGE_LIST)
        fullest = max(lists, key=lambda place: len({row[place] for row in sample}))
        roles = {role: place for role, place in roles.items() if place != fullest} | {"region": fullest}
    corner = corner_of(header)[0]
    if options.table_rows == "region":
        roles.setdefault("region", corner or 0)
    elif "region" not in roles and corner is not None:
        rows, columns = [row[corner] for row in sample], header[corner + 1 :]
        is_aseg = any(map(standard_name, [*rows, *columns]))
        if is_aseg or names.among(columns, hint, sheet.name) or most(_NUMBERED_REGION.search, columns):
            return None
        if most(looks_like_an_id, rows) == (most(looks_like_an_id, columns) or most(_NUMBERED_REGION.search, rows)):
            raise DataError(  # FreeSurfer writes the same corner either way round
                f"{sheet.name} can be read in two ways. Say which: --axes subject,region if its rows "
                f"({listing(rows, 2)}) are people; --axes region,subject if its columns ({listing(columns, 2)}) are."
            )
        roles |= {} if most(looks_like_an_id, rows) else {"region": corner}
    if "region" not in roles:
        return None
    frame = sheet.frame().fillna("")
    _clean(frame, roles.values())
    rest = [place for place in range(len(header)) if place not in roles.values()]
    table = _Tall(sheet, frame, roles, hint, names, findings)
    has_people_across = most(looks_like_an_id, [header[place] for place in rest])
    if options.table_rows or (has_people_across and MEASURES.keys().isdisjoint(map(name_key, header))):
        return _from_transposed(table, rest)
    ids = named_places(header, options.id_column)
    ids = ids or [place for place in rest if is_id_name(header[place]) or is_person_name(header[place])]
    repeating = [at for at in ids or rest if (ids or may_name_ids(header[at])) and frame[at].duplicated().mean() >= 0.5]
    if (ids := ids or repeating[:1]) and ids[0] not in repeating:
        return None  # phenotypes may have a column named region too, but only one row a subject
    measured = [place for place in rest if name_key(header[place]) in {*MEASURES, *map(name_key, options.views)}]
    if measured or "value" in roles:
        return _from_long(table, ids, measured, options)
    if ids:
        raise Unusable("a long table with no known measure. Name its columns of values with --views")
    if corner is None and not most(has_digit, [header[place] for place in rest]):
        raise Unusable("a row for each region. If its columns are people, say so with --axes region,subject")
    return _from_transposed(table, rest)


def _lists_regions(rows: Sequence[Sequence[str]], place: int, names: ColumnNames, source: str) -> bool:
    labels = list(dict.fromkeys(row[place] for row in rows))
    return not is_numeric(labels) and 3 * len(names.among(labels, _ANY_MEASURE, source)) > len(labels)


def roles_in(header: Sequence[str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for place, name in enumerate(header[:200]):
        for role, pattern in _ROLES.items():
            if pattern.fullmatch(name_key(name)):
                roles.setdefault(role, place)
    return roles


def _clean(frame: pd.DataFrame, places: Iterable[int]) -> None:
    for place in places:
        frame[place] = frame[place].map({cell: clean(cell) for cell in frame[place].unique()})


def _columns(table: _Tall, keys: Sequence[tuple[str, str, str]]) -> dict[int, Column]:
    """The columns that (hemisphere, label, measure) stand for, by position."""
    columns: dict[int, Column] = {}
    for side, measure in dict.fromkeys((side, measure) for side, _, measure in keys):
        if side and side.casefold() not in HEMISPHERES:
            continue  # the middle, or both sides together
        places = [place for place, key in enumerate(keys) if (key[0], key[2]) == (side, measure)]
        own = Hint(HEMISPHERES.get(side.casefold(), table.hint.hemisphere), "", name_key(measure) or table.hint.measure)
        found = table.names.among([keys[place][1] for place in places], own, table.sheet.name, "any")
        columns |= {places[index]: column for index, column in found.items()}
    if not columns:
        raise Unusable("rows of regions that name no measure. Say it with --views, as in --views thickness")
    return dict(sorted(columns.items()))


def _from_long(table: _Tall, ids: list[int], measured: list[int], options: ReadOptions) -> Wide:
    sheet, frame, roles, hint, _, findings = table
    header = sheet.header
    if "hemisphere" in roles and HEMISPHERES.keys().isdisjoint(frame[roles["hemisphere"]].str.casefold().unique()):
        raise DataError(f"Write lh and rh in the column '{printable(header[roles['hemisphere']])}' of {sheet.name}.")
    visits = [place for place, name in enumerate(header) if is_visit_name(name) and place not in roles.values()]
    sites = [place for place, name in enumerate(header) if name_key(name) == "site" and place not in ids]
    _clean(frame, [*ids, *visits])
    atlas = hint.atlas
    if "atlas" in roles:
        chosen = chosen_atlas(frame[roles["atlas"]].unique(), options.atlas) or ""
        frame, atlas = frame[frame[roles["atlas"]] == chosen], atlas_named(chosen)
    frame = frame.assign(
        side=frame[roles["hemisphere"]] if "hemisphere" in roles else "",
        label=frame[roles["region"]],
        measure=frame[roles["measure"]] if "measure" in roles and not measured else "",
    )
    # A region's second row for one scan starts another scan, which the rule for repeats then settles.
    scan = [*ids, *visits, *sites]
    frame["again"] = frame.groupby([*scan, "side", "label", "measure"], sort=False).cumcount()
    rows = frame.groupby([*scan, "again"], sort=False).ngroup()
    kinds = frame.groupby(["side", "label", "measure"], sort=False).ngroup()
    if frame["again"].any() and "hemisphere" not in roles and not ids:
        raise DataError(f"{sheet.name} lists a region twice. Add a column named hemisphere, or one of subject ids.")
    described = frame.loc[~kinds.duplicated(), ["side", "label", "measure"]].to_numpy().tolist()
    values = measured or [roles["value"]]
    keys = [(side, label, header[at] if measured else measure) for at in values for side, label, measure in described]
    columns = _columns(table, keys)
    if (rows.max() + 1) * len(described) > max(20 * len(frame), 10**6):
        raise DataError(f"The subjects in {sheet.name} have few regions in common. Check its column of regions.")
    cells = [frame[at].set_axis(pd.MultiIndex.from_arrays([rows, kinds])).unstack(fill_value="") for at in values]
    others = [place for place in range(len(header)) if place not in {*roles.values(), *values}]
    is_per_scan = {place: frame[place].groupby(rows).nunique().max() == 1 for place in others}
    findings.ignored_columns.update(dict.fromkeys(header[place] for place in others if not is_per_scan[place]))
    kept = sorted((place for place in others if is_per_scan[place]), key=lambda place: place not in ids)
    values_by_scan = pd.concat([frame[kept].groupby(rows).first(), *cells] if kept else cells, axis=1)
    wide_header = [header[place] for place in kept] + [" ".join(filter(None, key)) for key in keys]
    wide = _sheet(sheet, wide_header, values_by_scan.to_numpy().tolist())
    return Wide(wide, {len(kept) + place: column for place, column in columns.items()}, atlas)


def _from_transposed(table: _Tall, rest: list[int]) -> Wide:
    sheet, frame, roles, hint, _, findings = table
    header, blank = sheet.header, [""] * len(frame)
    parts = [frame[roles[role]].tolist() if role in roles else blank for role in ("hemisphere", "region", "measure")]
    columns = _columns(table, list(zip(*parts, strict=True)))
    subjects = [place for place in rest if header[place] and not _NOT_A_SUBJECT.fullmatch(header[place])]
    if not subjects:
        raise Unusable("statistics of regions, not subjects' values")
    findings.ignored_columns.update(dict.fromkeys(header[at] for at in rest if header[at] and at not in subjects))
    wide = _sheet(sheet, ["subject", *parts[1]], ([header[place], *frame[place]] for place in subjects))
    return Wide(wide, {1 + place: column for place, column in columns.items()}, hint.atlas)


def _sheet(original: Sheet, header: list[str], rows: Iterable[Sequence[str]]) -> Sheet:
    return replace(original, separator="\t", header=header, lines=tabbed(rows).split("\n")[:-1])
