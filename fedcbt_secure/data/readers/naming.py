"""Naming files that each hold one scan: by --layout, by BIDS, or by the words of their names.

In the last case the words for visits and hemispheres are set aside, and one of the other words is the id. Whatever
then differs between two files of one id is a view or a site. If the words do not say which, --layout must.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import SettingsError
from ..ids import looks_like_an_id
from ..names import HEMISPHERES, has_digit, most, words
from ..options import ReadOptions
from .bids import are_bids, bids_names
from .file_names import (
    WORD,
    Name,
    as_pattern,
    below_common_folder,
    differs,
    folders_are_views,
    joined,
    named_by_layout,
    two_readings,
    without_marks,
)
from .vocabulary import is_known_word, is_view_word, name_groups, name_views

_LAST_WORD = re.compile(r"(.*\d.*)[_.-]([^\W\d_]+)")
_GLUED = re.compile(r"([^\W\d]+)(\d+)")
_BARE_NUMBER = re.compile(r"(scan|mr|v|t)?[-_]?\d+")
_NUMBERED_VIEW = re.compile(r"(view|condition|thr)[-_ ]?\d+(\.\d+)?", re.IGNORECASE)
_ROLES = ("view", "visit")
_FEW_FILES = 8


class _Cut(NamedTuple):
    """A path around its id: FOLDERS/PREFIX ID REST."""

    folders: str
    prefix: str
    id: str
    rest: str

    @property
    def owner(self) -> tuple[str, str, str]:
        return self.folders, self.prefix, self.id


def names_of(paths: Sequence[Path], options: ReadOptions) -> list[Name]:
    folder, texts = below_common_folder(paths)
    if options.layout:
        names = [named_by_layout(path, options.layout) or Name() for path in paths]
        if "{subject}" not in options.layout and (len(set(names)) < len(names) or "{site}" in options.layout):
            raise SettingsError("Each of these files holds one scan, so --layout needs the field {subject}.")
        return [name._replace(subject=name.subject or folder) for name in names]
    if are_bids(folder, texts):
        return bids_names(paths, folder, texts, options.views)
    names = _from_words(paths, folder, texts, options.views)
    if {name.view for name in names} == {"L", "R"}:
        return [name._replace(view="", hemisphere=HEMISPHERES[name.view.lower()]) for name in names]
    # 'left' may be the side of a lesion or a hand. It is a hemisphere if somebody has both.
    has_both = differs([name.id for name in names], [name.hemisphere for name in names])
    if has_both or any({"lh", "rh"} & set(words(text)) for text in texts):
        return names
    return [name._replace(hemisphere="") for name in names]


def _from_words(paths: Sequence[Path], folder: str, texts: Sequence[str], views: Sequence[str]) -> list[Name]:
    is_a_persons_folder = looks_like_an_id(folder) or folder.isdigit()
    plain, marks = [], []
    for text in texts:
        rest, mark = without_marks(text, views)
        # In scan01, or in an id that looks like a date, nothing else tells whose the file is.
        is_id = _BARE_NUMBER.fullmatch(mark.visit) and all(map(is_known_word, words(rest))) and not is_a_persons_folder
        plain.append(text if is_id else rest)
        marks.append(Name() if is_id else mark)
    shared = set.intersection(*(set(WORD.findall(text)) for text in plain))
    cuts = [cut for text in plain if (cut := _cut_at_id(text, shared))]
    are_numbered = most(lambda word: has_digit(word) and not is_known_word(word), [cut.id for cut in cuts])
    if len(cuts) < len(plain) or (is_a_persons_folder and not are_numbered):
        return [mark._replace(subject=folder, view=joined(text)) for text, mark in zip(plain, marks, strict=True)]
    names = _around_ids(paths, texts, cuts)
    are_few_names = len(texts) <= _FEW_FILES and not any(has_digit(text) or "/" in text for text in texts)
    if are_few_names and not any(name.view or mark.visit for name, mark in zip(names, marks, strict=True)):
        raise two_readings(paths, {"{subject}": "they are people", "{subject}/{view}": "they are one person's views"})
    return [own._replace(visit=mark.visit, hemisphere=mark.hemisphere) for own, mark in zip(names, marks, strict=True)]


def _cut_at_id(text: str, shared: set[str]) -> _Cut | None:
    """At the word that is most like an id; None if no word can be one. `shared` are the words of every name."""

    def likeness(word: re.Match[str]) -> tuple[int, ...]:
        is_own, is_unknown = word[0] not in shared, not is_known_word(word[0])
        digits = max(map(len, re.findall(r"\d+", word[0])), default=0)
        is_numbered = is_own and digits > 0
        is_a_folder = text[word.end() :].startswith("/") and looks_like_an_id(word[0])
        return is_unknown and digits > 0, is_unknown and is_own, is_numbered, is_a_folder, digits * (not is_a_folder)

    best = max(WORD.finditer(_NUMBERED_VIEW.sub(lambda found: "_" * len(found[0]), text)), key=likeness, default=None)
    if not (best and any(likeness(best)[:3])):
        return None
    folders, _, prefix = text[: best.start()].rpartition("/")
    return _Cut(folders, prefix, best[0], text[best.end() :])


def _around_ids(paths: Sequence[Path], texts: Sequence[str], cuts: Sequence[_Cut]) -> list[Name]:
    """Give the prefixes, the folders and the rests their roles, each only if it tells two files of one id apart."""
    folders, prefixes, ids, rests = zip(*cuts, strict=True)
    nothing = ("",) * len(cuts)
    has_inner = differs([cut.owner for cut in cuts], rests)
    tail = "{subject}" + as_pattern(rests, "{view}" if has_inner else "*")
    prefixes_are_views = differs(ids, prefixes) and name_views(set(prefixes))
    if not prefixes_are_views:
        _check_prefixes(paths, cuts, tail)
    people = list(ids) if prefixes_are_views else [cut.prefix + cut.id for cut in cuts]
    has_outer = differs(people, folders)
    outer_are_views = has_outer and folders_are_views(paths, folders, tail)
    inner = _views_after(paths, cuts) if has_inner else nothing
    parts = folders if outer_are_views else nothing, prefixes if prefixes_are_views else nothing, inner
    views = list(map(joined, *parts))
    written, last_words = _as_written(texts, cuts, has_inner)
    subjects = people if prefixes_are_views or differs(people, written) else written
    sites = folders if has_outer and not outer_are_views else nothing
    return [
        Name(subject, view=view, site=joined(site))
        for subject, view, site in zip(subjects, views if any(views) else last_words, sites, strict=True)
    ]


def _check_prefixes(paths: Sequence[Path], cuts: Sequence[_Cut], tail: str) -> None:
    """What precedes a number is part of the id, as in PX_01 and HC_01, unless most numbers recur under each."""
    prefixes = {cut.prefix for cut in cuts}
    numbers, ids = {(cut.folders, cut.id) for cut in cuts}, {cut.owner for cut in cuts}
    if 3 * len(numbers) < 2 * len(ids) and not name_groups(prefixes):
        readings = {as_pattern(prefixes, f"{{{role}}}") + tail: f"what precedes the id is a {role}" for role in _ROLES}
        raise two_readings(paths, readings | {tail: "it is part of the id"})
    glued = [found.groups() for word in {cut.id for cut in cuts} if (found := _GLUED.fullmatch(word))]
    if all(is_view_word(start) for start, _ in glued) and 3 * len({number for _, number in glued}) < 2 * len(glued):
        raise two_readings(paths, {"{view}" + tail: "the id's beginning is a view", tail: "it is part of the id"})


def _as_written(texts: Sequence[str], cuts: Sequence[_Cut], has_views: bool) -> tuple[list[str], list[str]]:
    """Each id as the whole name of its folder or file, less a last word for the view; and that view."""
    parts = [text.split("/")[-1 - cut.rest.count("/")] for text, cut in zip(texts, cuts, strict=True)]
    nothing = [""] * len(cuts)
    if all("/" in cut.rest for cut in cuts):
        stems = [joined(cut.rest.rpartition("/")[2].removeprefix(part)) for cut, part in zip(cuts, parts, strict=True)]
        return parts, stems if len(set(stems)) == 1 else nothing
    split = [found for part in parts if (found := _LAST_WORD.fullmatch(part))]
    endings = {found[2] for found in split}
    if len(split) == len(parts) and (has_views or len(endings) == 1 or name_views(endings)):
        return [found[1] for found in split], [found[2] for found in split]
    return parts, nothing


def _views_after(paths: Sequence[Path], cuts: Sequence[_Cut]) -> list[str]:
    """In a person's own folder, the files' names; else the words after the id that tell one person's files apart."""
    rests, owners = [cut.rest for cut in cuts], [cut.owner for cut in cuts]
    views = [rest.rpartition("/")[2] for rest in rests]
    are_in_own_folders = all("/" in cut.rest and cut.id not in view for cut, view in zip(cuts, views, strict=True))
    if not are_in_own_folders or differs(list(zip(owners, views, strict=True)), rests):
        by_owner = defaultdict(list)
        for cut in cuts:
            by_owner[cut.owner].append(set(WORD.findall(cut.rest)))
        telling = set().union(*(set.union(*each) - set.intersection(*each) for each in by_owner.values()))
        told = ("_".join(word for word in WORD.findall(rest) if word in telling) for rest in rests)
        views = [words_told or view for words_told, view in zip(told, views, strict=True)]
    # Other words may number a scan, or name another person.
    is_doubtful = name_groups(set(views)) or "" in views or any(map(looks_like_an_id, views))
    is_doubtful |= any(word.isdigit() for view in views for word in words(_NUMBERED_VIEW.sub("", view)))
    are_people = len(set(owners)) >= len(set(views)) or looks_like_an_id(cuts[0].prefix + cuts[0].id)
    if not is_doubtful and (
        name_views(set(views)) or (has_digit(cuts[0].id) and (are_people or (cuts[0].prefix + cuts[0].id).isdigit()))
    ):
        return views
    readings = {"{subject}" + as_pattern(rests, f"{{{role}}}"): f"what follows the id is a {role}" for role in _ROLES}
    has_view = any(map(is_view_word, words(views[0])))
    others = {"{subject}_{view}" if has_view else "{subject}": "it is part of the id"}
    if "/" in rests[0]:
        others = {f"{{{role}}}/{{subject}}": f"the folders are {role}s" for role in ("view", "site")}
    raise two_readings(paths, readings | others)
