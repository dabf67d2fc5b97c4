"""What a file's name says: whose scan it holds, of which visit and which view."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ...text import listing, printable
from ..ids import VISIT_WORD
from ..names import HEMISPHERES, words
from .formats import suffix_of, without_suffix
from .patterns import fields_in
from .vocabulary import name_groups, name_views

WORD = re.compile(r"[^\W_]+")
_VISIT = rf"(?:ses|run|dir)-[^\W_]+|acq-(?:ap|pa|lr|rl)|{VISIT_WORD}"
MARK = rf"(?P<visit>{_VISIT})|(?:hemi-)?(?P<side>lh|rh|left|right)|hemi-(?P<letter>[lr])"
_MARK_IN_NAME = re.compile(rf"[-_. ]?(?<![^\W_])(?:{MARK})(?![^\W_])", re.IGNORECASE)
_COPY = re.compile(r"(.*\d[^/]*?)( ?\(\d\)|(?: - |[ _])copy)", re.IGNORECASE)


class Name(NamedTuple):
    """The fields of --layout. `site` tells apart people who are numbered alike."""

    subject: str = ""
    visit: str = ""
    view: str = ""
    site: str = ""
    hemisphere: str = ""
    atlas: str = ""

    @property
    def id(self) -> str:
        return f"{self.site}_{self.subject}" if self.site else self.subject


def named_by_layout(path: Path, layout: str | None) -> Name | None:
    """None if the path does not fit. A layout may leave the suffix out."""
    if not layout:
        return None
    has_suffix = suffix_of(Path(layout)) == suffix_of(path) or layout.endswith("*")
    text = path.absolute().as_posix() if has_suffix else without_suffix(path)
    fields = fields_in(text, layout, Name._fields, "--layout")
    return None if fields is None else Name(**fields)


def below_common_folder(paths: Sequence[Path]) -> tuple[str, list[str]]:
    """The name of the deepest folder that holds all the files, and their paths below it, without suffixes."""
    texts = [without_suffix(path) for path in paths]
    shared = posixpath.commonpath(list({posixpath.dirname(text) for text in texts})).rstrip("/")
    return shared.rpartition("/")[2], [text[len(shared) + 1 :] for text in texts]


def without_marks(text: str, views: Sequence[str] = (), marks: re.Pattern[str] = _MARK_IN_NAME) -> tuple[str, Name]:
    """The text without its words for visits and hemispheres, and what those say. A view that was asked for stays."""
    visits, sides = [], set()

    def take(found: re.Match[str]) -> str:
        if any(set(words(found[0])) <= set(words(view)) for view in views):
            return found[0]
        if found["visit"]:
            visits.append(found["visit"].casefold())
        else:
            sides.add(HEMISPHERES[(found["side"] or found["letter"]).casefold()])
        return ""

    if copy := _COPY.fullmatch(text):
        text = copy[1]
        visits.append(copy[2].casefold().strip(" -_()"))
    rest = marks.sub(take, text)
    return rest, Name(visit="_".join(dict.fromkeys(visits)), hemisphere=sides.pop() if len(sides) == 1 else "")


def two_readings(paths: Sequence[Path], readings: Mapping[str, str]) -> DataError:
    """`readings` maps layouts, without the suffix, to what they mean."""
    suffixes = {suffix_of(path) for path in paths}
    suffix = suffixes.pop() if len(suffixes) == 1 else ""
    choices = "; ".join(f"--layout '{printable(layout)}{suffix}' if {meaning}" for layout, meaning in readings.items())
    return DataError(f"The names of {listing(paths, 3)} can be read in more than one way. Say which: {choices}.")


def folders_are_views(paths: Sequence[Path], folders: Collection[str], tail: str) -> bool:
    """For folders that repeat the same ids. False where they are sites or groups, whose people are numbered alike."""
    distinct = set(folders)
    if name_views(distinct) or name_groups(distinct):
        return name_views(distinct)
    roles = ("view", "visit", "site")
    readings = {f"{as_pattern(folders, f'{{{role}}}')}/{tail}": f"the folders are {role}s" for role in roles}
    raise two_readings(paths, readings)


def as_pattern(texts: Collection[str], field: str) -> str:
    """One pattern for all the texts, with `field` in the place of the words that they do not share."""
    shared = set.intersection(*(set(WORD.findall(text)) for text in set(texts)))
    pattern = WORD.sub(lambda word: word[0] if word[0] in shared else field, max(texts, key=len))
    return re.sub(r"(\{\w+\}|\*)(?:[-_. ]\1)+", r"\1", pattern)


def differs(keys: Sequence[object], values: Sequence[str]) -> bool:
    """Whether some key comes with two values."""
    return len(set(zip(keys, values, strict=True))) > len(set(keys))


def joined(*parts: str) -> str:
    """One name from parts of a path, each said once."""
    pieces = (piece.strip("-_. ") for part in parts for piece in part.split("/"))
    return "_".join(dict.fromkeys(filter(None, pieces)))
