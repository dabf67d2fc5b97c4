"""Connectomes that come as matrices: one tensor, or a file for each subject."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataError
from ..text import listing, suggestion
from .arrays import ArrayFile
from .atlases import atlas_named, atlas_of, canonical_order, known_region, split_hemisphere
from .ids import person_key
from .measures import chosen_views, repeated_error
from .names import name_key, view_order
from .numbers import decimal_mark, parse_numbers
from .options import Findings, ReadOptions
from .sheets import Sheet, clean, is_summary
from .subjects import MAX_REGIONS, Subjects, check_limits, numbered, pooled

_NUMBER = re.compile(r"[-+\u2212]?(\d*[.,]?\d+([eE][-+]?\d+)?|\d+\.|nan|inf)|", re.IGNORECASE)


def matrix_in(sheet: Sheet, path: Path, options: ReadOptions) -> ArrayFile | None:
    """The sheet as a square matrix, with or without labels; None if it is not one."""
    if abs(len(sheet.lines) + 1 - len(sheet.header)) > 2 or len(sheet.lines) > MAX_REGIONS + 1:
        return None
    rows = [sheet.header, *(row for row in sheet.rows() if not is_summary(row[0]))]
    while all(len(row) > 1 and not row[-1] for row in rows):
        rows = [row[:-1] for row in rows]
    if len({len(row) for row in rows}) > 1:
        return None
    top, by_label = rows[0], {name_key(clean(row[0])): row[1:] for row in rows[1:]}
    # pandas labels unnamed rows and columns 0, 1, 2, ... and leaves the corner empty.
    is_counted = not top[0] and _counts_up(top[1:])
    if len(rows) == len(top) + 1 and _is_numeric(rows[1]) and (_counts_up(top) or not _is_numeric(top)):
        labels, cells = top, rows[1:]
    elif len(rows) != len(top):
        return None
    elif (is_counted or not _is_numeric(top)) and sorted(by_label) == sorted(map(name_key, top[1:])):
        labels, cells = top[1:], [by_label[name_key(label)] for label in top[1:]]
    elif _is_numeric(top):
        labels, cells = [], rows
    else:
        return None
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        decimal = options.decimal or decimal_mark(((cell, False) for row in cells for cell in row), sheet.name)
        values = np.column_stack(
            [parse_numbers(pd.Series(each), decimal, False, sheet.name) for each in zip(*cells, strict=True)]
        )
    return ArrayFile(path, values, {"regions": labels} if labels and not _counts_up(labels) else {})


def _is_numeric(row: Sequence[str]) -> bool:
    """By a large majority, so that one bad cell is reported as such."""
    return 4 * sum(not _NUMBER.fullmatch(clean(cell)) for cell in row) < len(row)


def _counts_up(labels: Sequence[str]) -> bool:
    return any(list(labels) == [str(first + place) for place in range(len(labels))] for first in (0, 1))


def assemble_matrices(files: Sequence[ArrayFile], options: ReadOptions, findings: Findings) -> dict[str, Subjects]:
    single = [file for file in files if file.values.ndim == 2]
    parts = [(file.path, _tensor(file, options, is_alone=len(files) == 1)) for file in files if file.values.ndim > 2]
    parts += _by_subject(single, options, findings) if single else []
    first = parts[0][1]
    check_limits(sum(len(part) for _, part in parts), len(first.regions), len(first.views), held_as_edges=True)
    aligned = []
    for path, part in parts:
        try:
            aligned.append(part.aligned(first.regions, first.views, first.atlas, str(parts[0][0])))
        except DataError as fault:
            raise DataError(f"In {path}: {fault}") from None
        if len(parts) > 1 and part.ids == numbered("row", len(part)):
            aligned[-1] = replace(aligned[-1], ids=tuple(f"{path} {row}" for row in part.ids))
    subjects = _settle_repeats(pooled(aligned) if len(aligned) > 1 else first, options, findings)
    stated = {side for file in files for side in file.labels.get("hemisphere", [])} - {""}
    if len(stated) > 1:
        raise DataError(f"The files hold different hemispheres ({listing(stated)}). Read one at a time.")
    return _chosen_part(subjects, stated.pop() if stated else "", options)


def _from_graphs(file: ArrayFile, graphs: np.ndarray, ids: list[str] | None, options: ReadOptions) -> Subjects:
    regions = file.labels.get("regions")
    atlas = file.labels.get("atlas", [atlas_of(regions) if regions else "custom"])[0]
    views = file.labels.get("views") if file.values.ndim > 2 else None
    try:
        return Subjects.from_graphs(
            graphs, regions=regions, views=views, ids=ids, atlas=atlas, symmetrise=options.symmetrise
        )
    except DataError as fault:
        raise DataError(f"In {file.path}: {fault}") from None


def _tensor(file: ArrayFile, options: ReadOptions, is_alone: bool) -> Subjects:
    values, ids = file.values, file.labels.get("subjects")
    if values.ndim == 3:
        regions_last = values.shape[1] == values.shape[2]
        if values.shape[0] == values.shape[1] and regions_last:
            # A cube: the pair of axes in which it is symmetric are the regions.
            regions_last = np.allclose(values[0], values[0].T, equal_nan=True)
        if regions_last:
            values = values[..., None]
        elif is_alone or ids:
            values = np.moveaxis(values, 2, 0)[..., None]  # as MATLAB stacks subjects
        else:
            values, ids = values[None], [file.path.stem]
    # Repeated ids are settled later, by the user's rule.
    subjects = _from_graphs(file, values, None if ids and len(set(ids)) < len(ids) == len(values) else ids, options)
    return replace(subjects, ids=tuple(ids)) if ids else subjects


def _subjects_and_views(paths: Sequence[Path]) -> list[tuple[str, str]]:
    """Whose matrix each file holds, and of which view, judging by all their names together."""
    stems, folders = [path.stem for path in paths], [path.absolute().parent.name for path in paths]
    bids = [re.fullmatch(r"(sub-[^\W_]+(?:_ses-[^\W_]+)?)_?(.*)", stem) for stem in stems]
    if all(bids):
        return [(found[1], found[2]) for found in bids if found]
    if len(set(stems)) < len(stems) or (len(stems) <= 8 and not re.search(r"\d", "".join(stems))):
        return list(zip(folders, stems, strict=True))
    split = [re.fullmatch(r"(.*\d.*)[_.-]([^\W\d_]+)", stem) for stem in stems]
    return [(found[1], found[2]) for found in split if found] if all(split) else [(stem, "") for stem in stems]


def _by_subject(files: Sequence[ArrayFile], options: ReadOptions, findings: Findings) -> list[tuple[Path, Subjects]]:
    names = _subjects_and_views([file.path for file in files])
    views = chosen_views(sorted({view or "view 1" for _, view in names}, key=view_order), options)
    held: dict[str, dict[str, ArrayFile]] = {}
    for file, (subject, view) in zip(files, names, strict=True):
        if held.setdefault(subject, {}).setdefault(view or "view 1", file) is not file:
            raise DataError(f"{file.path} and another file both hold one view of {subject}. Remove one.")
    parts = []
    for subject, by_view in held.items():
        if missing := [view for view in views if view not in by_view]:
            findings.leave_out(subject, f"no {listing(missing)} matrix")
            continue
        layers = [
            _from_graphs(by_view[view], by_view[view].values[None, ..., None], [subject], options) for view in views
        ]
        first = layers[0]
        edges = [
            layer.aligned(first.regions, first.views, first.atlas, f"the first view of {subject}").values
            for layer in layers
        ]
        parts.append((by_view[views[0]].path, replace(first, values=np.concatenate(edges, axis=1), views=tuple(views))))
    if not parts:
        raise DataError(
            f"No subject has a matrix for each of {listing(views)}. Name the files SUBJECT_VIEW, or use --views."
        )
    return parts


def _settle_repeats(subjects: Subjects, options: ReadOptions, findings: Findings) -> Subjects:
    scans: dict[str, list[int]] = {}
    for row, subject in enumerate(subjects.ids):
        scans.setdefault(person_key(subject), []).append(row)
    repeated = [subjects.ids[rows[0]] for rows in scans.values() if len(rows) > 1]
    if not repeated:
        return subjects
    if not options.repeated:
        raise repeated_error(repeated)
    for subject in repeated if options.repeated == "drop" else ():
        findings.leave_out(subject, "occurs more than once")
    groups = [rows for rows in scans.values() if len(rows) == 1 or options.repeated != "drop"]
    settled = subjects.take([rows[-1 if options.repeated == "last" else 0] for rows in groups])
    if options.repeated == "mean":
        return replace(settled, values=np.stack([subjects.values[rows].mean(axis=0) for rows in groups]))
    return settled


def _chosen_part(subjects: Subjects, stated: str, options: ReadOptions) -> dict[str, Subjects]:
    """The wanted hemisphere, regions and views, in canonical order and spelling."""
    if options.atlas and subjects.atlas not in ("custom", atlas_named(options.atlas)):
        raise DataError(f"The data is in the {subjects.atlas} atlas, not in '{options.atlas}'. Check --atlas.")
    split = [split_hemisphere(region) for region in subjects.regions]
    one_side = options.hemisphere if options.hemisphere in ("lh", "rh") else None
    if one_side and (
        (stated in ("lh", "rh") and stated != one_side) or {side for side, _ in split} == {"lh", "rh"} - {one_side}
    ):
        raise DataError(f"The data has no {one_side} hemisphere. Check --hemisphere.")
    skipped = {name_key(region): region for region in options.skip_regions}
    for key in skipped.keys() - {name_key(name) for _, name in split} - set(map(name_key, subjects.regions)):
        raise DataError(f"The data has no region '{skipped[key]}'. {suggestion(skipped[key], subjects.regions)}")
    has_sides = any(side for side, _ in split)
    places = {}
    for place, ((side, name), region) in enumerate(zip(split, subjects.regions, strict=True)):
        if skipped.keys().isdisjoint((name_key(name), name_key(region))) and not (
            one_side and has_sides and side != one_side
        ):
            prefix = f"{side}_" if side and not one_side else ""
            places[prefix + (known_region(name) or name)] = place
    regions, views = canonical_order(list(places)), chosen_views(subjects.views, options)
    check_limits(len(subjects), len(regions), len(views))
    narrowed = subjects.narrowed([places[region] for region in regions], [subjects.views.index(view) for view in views])
    return {options.hemisphere or stated: replace(narrowed, regions=tuple(regions))}
