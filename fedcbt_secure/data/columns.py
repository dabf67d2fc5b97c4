"""What a table's column names mean."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from .atlases import ATLASES, atlas_named, known_region, side_within, split_glued
from .names import HEMISPHERES, MEASURES, is_quality, is_region, name_key, words

# ABCD's abbreviations of the Desikan regions, in FreeSurfer's order.
_ABCD_CODES = """
    bankssts cdacate cdmdfr cuneus ehinal fusiform ifpl iftm ihcate locc lobfr lingual mobfr mdtm parahpal paracn
    parsopc parsobis parstgris pericc postcn ptcate precn pc rracate rrmdfr sufr supl sutm sm frpole tmpole trvtm insula
"""
_ABCD_REGIONS = dict(zip(_ABCD_CODES.split(), ATLASES["desikan"], strict=True))
_ABCD = re.compile(r"smri_([a-z0-9]+)_cdk_([a-z]+)([lr]h)")
_TITLE = re.compile(r"(?:mean |cortical )?(.+?) of (\S+)(?: \((left|right) hemisphere\))?(?: \| instance \d)?")
_SEPARATOR = re.compile(r"([-_.\s]+)")
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$|[_ ]mm\^?[23]?$")
_SCHAEFER = re.compile(r"X?\d+Networks_[LR]H_")
_MARKS_NEEDED = {"sure": 2, "likely": 1, "any": 0}

Accepts = Literal["sure", "likely", "any"]


class Column(NamedTuple):
    hemisphere: str
    region: str
    measure: str


class Hint(NamedTuple):
    """What a table says about all of its columns."""

    hemisphere: str = ""
    atlas: str = ""
    measure: str = ""


def corner_hint(name: str) -> Hint | None:
    """From the first header of one of FreeSurfer's tables: 'lh.aparc.a2009s.thickness' or 'Measure:volume'."""
    if found := re.fullmatch(r"measure:(\w+)", name.strip().lower()):
        return Hint(measure=MEASURES.get(found[1], found[1]))
    found = re.fullmatch(r"([lr]h)\.(.+)\.(\w+)", name.strip(), re.IGNORECASE)
    if not found or known_region(found[2]):
        return None
    return Hint(found[1].lower(), atlas_named(found[2]), MEASURES.get(found[3].lower(), found[3].lower()))


def corner_of(header: Sequence[str]) -> tuple[int | None, Hint]:
    """Where the corner is, and what it says. Among several names of that form, 'lh.parcel1.area' is a region."""
    for place, name in enumerate(header[:2]):
        if (hint := corner_hint(name)) and not {corner_hint(other) for other in header[place:][:8]} - {hint, None}:
            return place, hint
    return None, Hint()


def file_hint(name: str) -> Hint:
    """From a file's or sheet's name, where that is unmistakable."""
    parts = words(name)
    sides = {HEMISPHERES[part] for part in parts if part in HEMISPHERES and len(part) > 1}
    measures = {MEASURES[part] for part in parts if part in MEASURES and len(part) > 2}
    atlas = atlas_named(name) if re.search("dkt|a2009s", name, re.IGNORECASE) else ""
    return Hint(sides.pop() if len(sides) == 1 else "", atlas, measures.pop() if len(measures) == 1 else "")


@lru_cache(maxsize=65536)
def parse_column(name: str, hint: Hint = Hint(), accepts: Accepts = "sure") -> Column | None:  # noqa: B008
    """The cortical region and measure that a column holds; None for any other column.

    A region that no atlas knows is "sure" if the name has both a hemisphere and a measure, "likely" if it has one of
    them, and else only accepted as "any".
    """
    if is_quality(name):
        return None
    if column := _in_a_dialect(name.strip().casefold(), hint):
        return column
    # Words at even places, and the separators between them at odd places.
    parts = _SEPARATOR.split(re.sub(r"^ctx[-_.]", "", _UNIT.sub("", name.strip()), flags=re.IGNORECASE))
    hemisphere, parts = _take_hemisphere(parts)
    measure, parts = _take_measure(parts, hint.measure)
    if not hemisphere:
        hemisphere, parts = _take_hemisphere(parts)
    region = "".join(parts)
    if not hemisphere and not known_region(region):
        hemisphere, region = split_glued(region)
    if not hemisphere and not region.startswith("wm") and (accepts != "sure" or _SCHAEFER.match(region)):
        hemisphere = side_within(region)
    marks = bool(hemisphere) + bool(measure or _SCHAEFER.match(region))
    if not measure and not known_region(region):
        # A measure that we do not know, after a region that we do.
        for end in range(len(parts) - 2, 0, -2):
            if known_region("".join(parts[:end])) and not re.fullmatch(r"(part|div)?\d+", parts[end + 1]):
                region, measure = "".join(parts[:end]), name_key("".join(parts[end + 1 :]))
                break
    measure = measure or hint.measure
    if not (measure and region and is_region(region) and (marks >= _MARKS_NEEDED[accepts] or known_region(region))):
        return None
    return Column(hemisphere or hint.hemisphere, known_region(region) or region, measure)


def _in_a_dialect(name: str, hint: Hint) -> Column | None:
    """The names of ABCD, the HCP, and UK Biobank's and ADNI's titles. Only regions that we know count."""
    if found := _ABCD.fullmatch(name):
        measure, region, side = found[1], _ABCD_REGIONS.get(found[2], ""), found[3]
    elif found := re.fullmatch(r"fs_([lr])_(.+)_([a-z]+)", name):
        side, region, measure = found.groups()
    elif (found := _TITLE.fullmatch(name)) and name_key(found[1]) in MEASURES:
        side, region = (found[3], found[2]) if found[3] else split_glued(found[2])
        measure = found[1]
    else:
        return None
    known = known_region(region)
    return Column(HEMISPHERES.get(side, hint.hemisphere), known, name_key(measure)) if known else None


def _take_hemisphere(parts: list[str]) -> tuple[str, list[str]]:
    for place, rest in ((0, parts[2:]), (-1, parts[:-2])):
        if rest and parts[place].casefold() in HEMISPHERES:
            return HEMISPHERES[parts[place].casefold()], rest
    return "", parts


def _take_measure(parts: list[str], hinted: str) -> tuple[str, list[str]]:
    for count in (3, 1):
        for word, rest in ((parts[-count:], parts[: -count - 1]), (parts[:count], parts[count + 1 :])):
            key = "".join(word[::2]).casefold()
            if rest and (key in MEASURES or key == hinted):
                return MEASURES.get(key, key), rest
    return "", parts
