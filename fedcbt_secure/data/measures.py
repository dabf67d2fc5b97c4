"""Joining regional measures from any number of files into subjects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..text import listing, suggestion
from .atlases import atlas_named, canonical_order
from .columns import Column
from .ids import person_key
from .names import POSITIVE_MEASURES, name_key, view_order
from .options import CHOICES, Findings, ReadOptions
from .subjects import MAX_MAGNITUDE, Subjects, check_limits

_OUTLIER_DEVIATIONS = 12


@dataclass(frozen=True, eq=False)
class Block:
    """Values [subjects, columns] from one file. NaN is missing."""

    source: str
    ids: list[str]
    columns: tuple[Column, ...]
    values: np.ndarray
    atlas: str
    has_ids: bool = True


def repeated_error(subjects: Sequence[str]) -> DataError:
    return DataError(
        f"These subjects occur more than once: {listing(subjects)}. A person must count once, so "
        f"say which scan to use with --repeated {'|'.join(CHOICES['repeated'])}, or remove the others."
    )


def chosen_views(available: Sequence[str], options: ReadOptions) -> list[str]:
    by_key = {name_key(view): view for view in available}
    for view in options.views:
        if name_key(view) not in by_key:
            raise DataError(f"The data has no view '{view}'. {suggestion(view, available)}")
    # The number of vertices measures the mesh, not the brain.
    wanted = {name_key(view) for view in options.views} or by_key.keys() - {"numvert"} or by_key.keys()
    return [view for key, view in by_key.items() if key in wanted]


def assemble(blocks: Sequence[Block], options: ReadOptions, findings: Findings) -> dict[str, Subjects]:
    """Subjects by hemisphere ('' if the data names none)."""
    blocks, atlas = _of_one_atlas(blocks, options)
    if len(blocks) > 1 and not all(block.has_ids for block in blocks):
        nameless = listing(block.source for block in blocks if not block.has_ids)
        raise DataError(f"No id column was found in {nameless}, so the files cannot be joined. Use --id-column.")
    layouts = list(dict.fromkeys(block.columns for block in blocks))
    columns = {column for layout in layouts for column in layout}
    regions = _regions_by_hemisphere([column for layout in layouts for column in layout], options)
    views = chosen_views(sorted({c.measure for c in columns if c.hemisphere in regions}, key=view_order), options)
    ids: dict[str, str] = {}
    for block in blocks:
        for subject in block.ids:
            ids.setdefault(person_key(subject), subject)
    wanted = [Column(side, region, view) for side, names in regions.items() for region in names for view in views]
    check_limits(
        len(ids),
        len(wanted) // len(views) if options.hemisphere == "whole" else max(map(len, regions.values())),
        len(views),
    )
    values, names = _join(blocks, ids, wanted, options, findings)

    if options.hemisphere == "whole":
        regions = {"whole": [f"{side}_{name}".lstrip("_") for side, each in regions.items() for name in each]}
    hemispheres, start = {}, 0
    for side, labels in regions.items():
        part = values[:, start : start + len(labels) * len(views)].reshape(len(values), len(labels), len(views))
        start += len(labels) * len(views)
        complete = _complete_subjects(part, names, side, labels, views, findings)
        subjects = Subjects.from_measures(
            part[complete], regions=labels, views=views, ids=names[complete].tolist(), atlas=atlas
        )
        _flag_outliers(subjects, side, findings)
        hemispheres[side] = subjects
    return hemispheres


def _of_one_atlas(blocks: Sequence[Block], options: ReadOptions) -> tuple[list[Block], str]:
    found = sorted({block.atlas for block in blocks} - {"custom"})
    if options.atlas:
        atlas = atlas_named(options.atlas)
        if found and atlas not in found:
            raise DataError(f"The data holds no measures in the atlas '{options.atlas}'. {suggestion(atlas, found)}")
        return [block for block in blocks if block.atlas == atlas or not found], atlas
    if len(found) > 1:
        raise DataError(
            f"The files use different atlases ({listing(found)}). Regions of one name differ between atlases, "
            "so they cannot be mixed. Choose one with --atlas."
        )
    return list(blocks), found[0] if found else "custom"


def _regions_by_hemisphere(columns: Sequence[Column], options: ReadOptions) -> dict[str, list[str]]:
    spellings: dict[str, dict[str, str]] = {}
    for column in columns:
        spellings.setdefault(column.hemisphere, {}).setdefault(name_key(column.region), column.region)
    for region in options.skip_regions:
        if not [names.pop(name_key(region)) for names in spellings.values() if name_key(region) in names]:
            raise DataError(f"The data has no region '{region}'. {suggestion(region, {c.region for c in columns})}")
    if options.hemisphere in ("lh", "rh") and set(spellings) != {""}:
        if options.hemisphere not in spellings:
            raise DataError(f"The data has no {options.hemisphere} hemisphere, only {listing(spellings)}.")
        spellings = {options.hemisphere: spellings[options.hemisphere]}
    return {side: canonical_order(list(spellings[side].values())) for side in sorted(spellings)}


def _join(
    blocks: Sequence[Block],
    ids: dict[str, str],
    wanted: Sequence[Column],
    options: ReadOptions,
    findings: Findings,
) -> tuple[np.ndarray, np.ndarray]:
    """Values [subjects, wanted columns] and the subjects' ids, with repeated subjects settled by the rule."""
    place_of = {(c.hemisphere, name_key(c.region), c.measure): place for place, c in enumerate(wanted)}
    row_of = {key: row for row, key in enumerate(ids)}
    names = np.array(list(ids.values()), object)
    values = np.full((len(ids), len(wanted)), np.nan)
    scans = np.zeros(values.shape, np.uint16)
    is_repeated = np.zeros(len(ids), bool)
    places_by_layout: dict[tuple[Column, ...], np.ndarray] = {}
    is_positive = np.array([column.measure in POSITIVE_MEASURES for column in wanted])
    for block in blocks:
        if block.columns not in places_by_layout:
            keys = [(c.hemisphere, name_key(c.region), c.measure) for c in block.columns]
            places_by_layout[block.columns] = np.array([place_of.get(key, -1) for key in keys])
        places, incoming = _distinct_columns(block, places_by_layout[block.columns])
        incoming[(is_positive[places] & (incoming <= 0)) | ~(np.abs(incoming) < MAX_MAGNITUDE)] = np.nan
        for taken, rows in _one_row_a_person(block.ids, row_of):
            cells, new = np.ix_(rows, places), incoming[taken]
            seen = scans[cells]
            if seen.any():
                old = values[cells]
                # The same table twice, say as .csv and as .xlsx, repeats nobody.
                is_copy = ((old == new) | np.isnan(old) & np.isnan(new) | (seen == 0)).all(axis=1)
                is_repeated[rows] |= seen.any(axis=1) & ~(is_copy & (len(rows) == len(block.ids)))
                merged = {"last": new, "mean": (old * seen + new) / (seen + 1)}.get(options.repeated or "", old)
                new = np.where(seen > 0, merged, new)
            values[cells], scans[cells] = new, seen + 1
    if is_repeated.any() and not options.repeated:
        raise repeated_error(names[is_repeated].tolist())
    if is_repeated.any():
        findings.notes.append(f"{is_repeated.sum()} repeated subjects were settled by the rule '{options.repeated}'.")
    if options.repeated == "drop":
        for subject in names[is_repeated]:
            findings.leave_out(subject, "occurs more than once")
        return values[~is_repeated], names[~is_repeated]
    return values, names


def _distinct_columns(block: Block, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wanted places that a block fills, and a copy of its values for them."""
    distinct, first = np.unique(places, return_index=True)
    distinct, first = distinct[distinct >= 0], first[distinct >= 0]
    for index in sorted(set(np.flatnonzero(places >= 0)) - set(first)) if len(first) < (places >= 0).sum() else ():
        twin = first[np.searchsorted(distinct, places[index])]
        if not np.array_equal(block.values[:, index], block.values[:, twin], equal_nan=True):
            raise DataError(
                f"{block.source} has two different columns for {' '.join(block.columns[index])}. Remove one."
            )
    return distinct, block.values[:, first]


def _one_row_a_person(ids: Sequence[str], row_of: dict[str, int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """A block's rows and their people's rows: first everyone's first scan, then the second scans, and so on."""
    seen: Counter[int] = Counter()
    layers: dict[int, list[tuple[int, int]]] = {}
    for index in sorted(range(len(ids)), key=ids.__getitem__):
        person = row_of[person_key(ids[index])]
        layers.setdefault(seen[person], []).append((index, person))
        seen[person] += 1
    return [(pairs[:, 0], pairs[:, 1]) for pairs in map(np.array, layers.values())]


def _complete_subjects(
    values: np.ndarray,
    ids: np.ndarray,
    side: str,
    regions: Sequence[str],
    views: Sequence[str],
    findings: Findings,
) -> np.ndarray:
    missing = np.isnan(values)
    incomplete = missing.any(axis=(1, 2))
    if incomplete.all():
        absent = missing.all(axis=0)
        whole_views = [view for view, gone in zip(views, absent.all(axis=0), strict=True) if gone]
        gone = whole_views or [region for region, gone in zip(regions, absent.any(axis=1), strict=True) if gone]
        if not gone or not len(ids):
            raise DataError("No subject has every region and view. Check that the files hold the same subject ids.")
        mend = "Choose other views with --views" if whole_views else "Leave that out with --skip-region"
        raise DataError(f"For every subject, {side} {listing(gone)} is zero or missing. {mend}, or mend the file.")
    for row in np.flatnonzero(incomplete):
        whole_views = [view for view, gone in zip(views, missing[row].all(axis=0), strict=True) if gone]
        what = f"no {listing(whole_views, 3)}" if whole_views else "a region is missing or zero"
        detail = "" if whole_views else f" ({listing(np.array(regions)[missing[row].any(axis=1)], 2)})"
        findings.leave_out(f"{ids[row]}{detail}", f"{side}: {what}".removeprefix(": "))
    return ~incomplete


def _flag_outliers(subjects: Subjects, side: str, findings: Findings) -> None:
    if len(subjects) < 10:
        return
    sample = subjects.values[:: 1 + len(subjects) // 1000]
    low, centre, high = np.percentile(sample, [10, 50, 90], axis=0)
    deviation = (high - low) / 2.563  # the standard deviation, were the values normal
    scores = np.abs(subjects.values - centre) / np.where(deviation > 0, deviation, np.inf)
    for row in np.flatnonzero(scores.max(axis=(1, 2)) > _OUTLIER_DEVIATIONS):
        view, region = np.unravel_index(scores[row].argmax(), centre.shape)
        where = f"{side} {subjects.regions[region]} {subjects.views[view]}".strip()
        findings.outliers.append(f"{subjects.ids[row]} ({where})")
