"""What a table's column names mean."""

import re
from functools import lru_cache
from typing import NamedTuple

from .atlases import atlas_named, known_region
from .names import HEMISPHERES, MEASURES, is_region, name_key, words

_ID_NAMES = re.compile(
    r"(file|sub|subj|subject|participant|patient|scan|case|record|src_?subject)s?(id|ids|key|name|code|no|number|label)?"
    r"|id|eid|ptid|rid|fsid|measure(volume|thickness|area)"
)
_SEPARATOR = re.compile(r"([-_.\s]+)")
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$|[_ ]mm\^?[23]?$")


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
    """From the first header of an `aparcstats2table` table, such as 'lh.aparc.a2009s.thickness'."""
    found = re.fullmatch(r"([lr]h)\.(.+)\.(\w+)", name.strip(), re.IGNORECASE)
    if not found or known_region(found[2]) or (re.search(r"\d$", found[2]) and "aparc" not in found[2].casefold()):
        return None
    return Hint(found[1].lower(), atlas_named(found[2]), MEASURES.get(found[3].lower(), found[3].lower()))


def file_hint(name: str) -> Hint:
    """From a file's or sheet's name, where that is unmistakable."""
    parts = words(name)
    sides = {HEMISPHERES[part] for part in parts if part in HEMISPHERES and len(part) > 1}
    measures = {MEASURES[part] for part in parts if part in MEASURES and len(part) > 2}
    atlas = atlas_named(name) if re.search("dkt|a2009s", name, re.IGNORECASE) else ""
    return Hint(sides.pop() if len(sides) == 1 else "", atlas, measures.pop() if len(measures) == 1 else "")


def is_id_name(name: str) -> bool:
    return bool(_ID_NAMES.fullmatch("".join(words(name))))


@lru_cache(maxsize=65536)
def parse_column(name: str, hint: Hint = Hint(), *, any_name: bool = False) -> Column | None:  # noqa: B008
    """The cortical region and measure that a column holds; None for any other column.

    With `any_name`, a bare name is a region although no atlas knows it.
    """
    # Words at even places, and the separators between them at odd places.
    parts = _SEPARATOR.split(re.sub(r"^ctx[-_.]", "", _UNIT.sub("", name.strip()), flags=re.IGNORECASE))
    hemisphere, parts = _take_hemisphere(parts)
    measure, parts = _take_measure(parts, hint.measure)
    if not hemisphere:
        hemisphere, parts = _take_hemisphere(parts)
    region = "".join(parts)
    is_marked = bool(hemisphere and measure)
    if not measure and not known_region(region):
        # A measure that we do not know, after a region that we do.
        for end in range(len(parts) - 2, 0, -2):
            if known_region("".join(parts[:end])) and not re.fullmatch(r"(part|div)?\d+", parts[end + 1]):
                region, measure = "".join(parts[:end]), name_key("".join(parts[end + 1 :]))
                break
    measure = measure or hint.measure
    if not (measure and region and is_region(region) and (is_marked or any_name or known_region(region))):
        return None
    return Column(hemisphere or hint.hemisphere, known_region(region) or region, measure)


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
