"""Choosing the atlas, hemispheres, views and regions, for measures and networks alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..text import listing, suggestion
from .atlases import atlas_named, canonical_order, known_region, sides_of, split_hemisphere
from .names import is_medial_wall, name_key, view_order, words
from .options import Findings, ReadOptions
from .records import Record
from .subjects import numbered

Labels = tuple[str, ...]


class Side(NamedTuple):
    """One hemisphere's regions. For each record's labels, `places` says where each goes, or -1 for nowhere."""

    regions: list[str]
    places: dict[Labels, np.ndarray]


class Choice(NamedTuple):
    records: list[Record]
    atlas: str
    views: list[str]
    sides: dict[str, Side]


def choose(records: Sequence[Record], options: ReadOptions, findings: Findings) -> Choice:
    records, atlas = _of_one_atlas(records, options, findings)
    _check_skipped(records, options.skip_regions)
    records = _of_hemisphere(records, options.hemisphere)
    views = _views(records, options.views)
    wanted = set(map(name_key, views))
    records = [record for record in records if not wanted.isdisjoint(map(name_key, record.views))]
    if records[0].is_network:
        records = _of_one_size(records, findings)
    by_side = {side: [r for r in records if r.hemisphere == side] for side in sorted({r.hemisphere for r in records})}
    return Choice(records, atlas, views, {side: _side(own, views, options, findings) for side, own in by_side.items()})


def chosen_atlas(found: Iterable[str], wanted: str | None) -> str | None:
    """The one of the atlases `found` that is meant; None if none was found."""
    found = sorted(set(found))
    if wanted and found:
        if matching := [atlas for atlas in found if is_atlas(atlas, wanted)]:
            return matching[0]
        raise DataError(f"The data has nothing in the atlas '{wanted}'. {suggestion(wanted, found)}")
    if len(found) > 1:
        raise DataError(
            f"The files use different atlases ({listing(found, 20)}). Regions of one name differ between atlases, "
            "so they cannot be mixed. Choose one with --atlas."
        )
    return found[0] if found else None


def is_atlas(atlas: str, wanted: str | None) -> bool:
    return wanted is not None and name_key(atlas_named(atlas)) == name_key(atlas_named(wanted))


def _of_one_atlas(records: Sequence[Record], options: ReadOptions, findings: Findings) -> tuple[list[Record], str]:
    atlas = chosen_atlas({record.atlas for record in records} - {"custom"}, options.atlas)
    if not (atlas and options.atlas):
        return list(records), atlas or atlas_named(options.atlas or "custom")
    for source in dict.fromkeys(record.source for record in records if record.atlas != atlas):
        findings.pass_over(source, f"not in the {atlas} atlas")
    return [record for record in records if record.atlas == atlas], atlas


def _spellings(label: str, hemisphere: str) -> set[str]:
    """The keys under which --skip-region may name a region: with its hemisphere, or without."""
    return {name_key(label), name_key(split_hemisphere(label)[1]), name_key(f"{hemisphere}_{label}")}


def _check_skipped(records: Sequence[Record], skipped: Sequence[str]) -> None:
    layouts = {(record.regions, record.hemisphere) for record in records} if skipped else set()
    known = {key for labels, side in layouts for label in labels for key in _spellings(label, side)}
    for region in skipped:
        if name_key(region) not in known:
            choices = sorted({label for labels, _ in layouts for label in labels})
            raise DataError(f"The data has no region '{region}'. {suggestion(region, choices)}")


def _of_hemisphere(records: list[Record], wanted: str | None) -> list[Record]:
    """Records of the other hemisphere go. A network over both is cut later, by its labels."""
    stated = {record.hemisphere for record in records}
    if records[0].is_network and len(stated) > 1 and stated != {"lh", "rh"}:
        if len(stated := stated - {""}) > 1:
            raise DataError(f"The files hold different hemispheres ({listing(sorted(stated))}). Read one at a time.")
        records = [replace(record, hemisphere=max(stated)) for record in records]
    if wanted not in ("lh", "rh") or stated <= {"", "whole"}:
        return records
    if wanted not in stated:
        raise DataError(f"The data has no {wanted} hemisphere, only {listing(sorted(stated))}. Check --hemisphere.")
    return [record for record in records if record.hemisphere == wanted]


def _views(records: Sequence[Record], wanted: Sequence[str]) -> list[str]:
    by_key: dict[str, str] = {}
    for views in dict.fromkeys(record.views for record in records):
        for view in views:
            by_key.setdefault(name_key(view), view)
    available = list(by_key.values())
    is_network = records[0].is_network
    if not (is_network and len(records[0].views) == len(available)):  # a tensor's own order stands
        available.sort(key=view_order)
    if not wanted:
        # The number of vertices measures the mesh, not the brain.
        return [view for view in available if name_key(view) != "numvert"] or available
    chosen = set()
    for name in wanted:
        # Tools give networks long names, so some of a name's words will do.
        partly = [view for view in available if is_network and set(words(name)) <= set(words(view))]
        if name_key(name) not in by_key and len(partly) != 1:
            raise DataError(f"The data has no view '{name}'. {suggestion('' if partly else name, partly or available)}")
        chosen.add(by_key.get(name_key(name)) or partly[0])
    return [view for view in available if view in chosen]


def _of_one_size(records: list[Record], findings: Findings) -> list[Record]:
    """Matrices without labels match by position, so a smaller one cannot tell which region it lacks."""
    most = max(len(record.regions) for record in records)
    short = {labels for labels in {record.regions for record in records} if len(labels) < most}
    short = {labels for labels in short if labels == numbered("region", len(labels))}
    for record in (record for record in records if record.regions in short):
        if len(record.regions) < min(most - 1, 0.9 * most):
            raise _differing(record, f"has {len(record.regions)}, and others have {most}")
        for subject in record.ids:
            findings.leave_out(subject, f"a matrix of {len(record.regions)} regions, not {most}")
    return [record for record in records if record.regions not in short]


def _differing(record: Record, how: str) -> DataError:
    return DataError(
        f"The regions differ: {record.source} {how}. Mend the names, give the files of one atlas, "
        "choose views with --views, or leave regions out with --skip-region."
    )


def _side(records: Sequence[Record], views: list[str], options: ReadOptions, findings: Findings) -> Side:
    examples = {record.regions: record for record in records}
    skipped, names = set(map(name_key, options.skip_regions)), {}
    for labels, record in examples.items():
        own = _network_names(record, options.hemisphere, findings) if record.is_network else labels
        gone = [label for label in labels if record.is_network and not record.is_converted and is_medial_wall(label)]
        findings.ignored_columns.update(dict.fromkeys(gone))
        gone += [label for label in labels if skipped and skipped & _spellings(label, record.hemisphere)]
        names[labels] = ["" if label in gone else name for label, name in zip(labels, own, strict=True)]
    spellings: dict[str, str] = {}
    for name in (name for each in names.values() for name in each if name):
        spellings.setdefault(name_key(name), name)
    regions = canonical_order(list(spellings.values()))
    place_of = {name_key(region): place for place, region in enumerate(regions)}
    places = {labels: np.array([place_of.get(name_key(name), -1) for name in each]) for labels, each in names.items()}
    held = {labels: frozenset(own.tolist()) - {-1} for labels, own in places.items()}
    for labels, record in examples.items():
        if record.is_network and len(held[labels]) < np.count_nonzero(places[labels] >= 0):
            raise DataError(f"Two labels in {record.source} name one region. Give each region its own.")
    # A blank cell is a missing value, but files that name different regions are a mistake.
    for view in (view for view in views if any(view in record.views for record in records)):
        parts = {held[record.regions]: record for record in records if view in record.views}
        is_split = not records[0].is_network and sum(map(len, parts)) == len(frozenset().union(*parts)) == len(regions)
        if len(fullest := max(parts, key=len)) < len(regions) and not is_split:
            lacking = (region for place, region in enumerate(regions) if place not in fullest)
            raise _differing(parts[fullest], f"lacks {listing(lacking, 4)} in {view}")
    return Side(regions, places)


def _network_names(record: Record, wanted: str | None, findings: Findings) -> list[str]:
    split = [(prefix, known_region(name) or name) for prefix, name in map(split_hemisphere, record.regions)]
    if wanted not in ("lh", "rh"):
        return [f"{prefix}_{name}" if prefix else name for prefix, name in split]
    sides = sides_of(record.regions)
    if any(sides):
        if wanted not in sides:
            raise DataError(f"{record.source} has no region in the {wanted} hemisphere. Check --hemisphere.")
        return [name if side == wanted else "" for side, (_, name) in zip(sides, split, strict=True)]
    if record.hemisphere == "whole":
        raise DataError(f"{record.source} spans both hemispheres, and its labels name neither. Drop --hemisphere.")
    if not record.hemisphere:
        findings.notes.append(f"The networks name no hemisphere, so all {len(split)} regions are taken as {wanted}.")
    return [name for _, name in split]
