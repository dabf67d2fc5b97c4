"""From the matrices of all files together to records: whose they are, and of which view."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...text import listing
from ..atlases import atlas_named, atlas_of, named_codes
from ..ids import looks_like_an_id
from ..names import has_digit, most, name_key, words
from ..options import Findings, ReadOptions
from ..records import Record
from ..regions import is_atlas
from ..subjects import MAX_VIEWS, numbered
from .file_names import Name, below_common_folder, joined, named_by_layout, two_readings, without_marks
from .formats import suffix_of, without_suffix
from .matrices import Matrices
from .naming import names_of
from .text_matrices import counts_up
from .vocabulary import differing_words, is_known_word, is_view_word, name_groups, name_views

_ONE_SUBJECT = re.compile(r"(^|/)(sub-[a-z]*|(sub|subj|subject|participant)[-_]?)\d", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(?i)\D*(group|mean|average|median|template|consensus|mask|distance|(?<![a-z])(all|avg|std?|sd|[pt]val))\D*(n\d+)?"
)


def network_records(found: Sequence[Matrices], options: ReadOptions, findings: Findings) -> list[Record]:
    found = _settled(_with_subjects_from_variables(found, options), options)
    single = _without_label_codes(_without_summaries([each for each in found if each.rows == "one"], options, findings))
    stacks = [each for each in found if each.rows != "one"]
    if single and (nameless := [each.path for each in stacks if not each.ids]):
        raise DataError(
            f"{listing(nameless, 3)} holds subjects without ids, and {single[0].path} one subject, who may be among "
            "them. Give one kind of file, or choose them with --layout."
        )
    return _stack_records(stacks, options) + _single_records(single, options)


def _with_subjects_from_variables(found: Sequence[Matrices], options: ReadOptions) -> list[Matrices]:
    """Variables and worksheets may be named after subjects, most of all where there is only one file."""
    path, variables = found[0].path, {each.variable for each in found}
    is_a_persons = any(looks_like_an_id(name) or name.isdigit() for name in (path.stem, path.absolute().parent.name))
    outermost = {variable.partition(".")[0] for variable in variables}
    are_views = len(outermost) == 1 or (name_views(outermost) and not all(name[-1:].isdigit() for name in outermost))
    holds_everyone = len({each.path for each in found}) == 1 and not (is_a_persons or are_views or options.views)
    names = {name for name in variables if holds_everyone or looks_like_an_id(name) or without_marks(name)[1].visit}
    return [_as_a_file(each) if each.rows == "one" and each.variable in names else each for each in found]


def _as_a_file(each: Matrices) -> Matrices:
    """The variable is named as a file in a folder would be."""
    inner = Path(without_suffix(each.path), each.variable.replace(".", "/") + suffix_of(each.path))
    return replace(each, path=inner, variable="")


def _settled(found: Sequence[Matrices], options: ReadOptions) -> list[Matrices]:
    """Stacks of matrices that came without labels are each many subjects, or one person's views."""
    stacks = [each for each in found if each.rows == "open"]
    are_people = stacks and _stacks_are_people(stacks, options)
    turned = {each: replace(each, values=each.values.swapaxes(0, 3), rows="one") for each in stacks if are_people}
    return [turned.get(each, each) for each in found]


def _stacks_are_people(stacks: Sequence[Matrices], options: ReadOptions) -> bool:
    if options.layout:
        return "{subject}" in options.layout
    paths = list(dict.fromkeys(each.path for each in stacks))
    texts, depths = below_common_folder(paths)[1], {len(each.values) for each in stacks}
    are_ids = all(map(looks_like_an_id, texts)) and len(depths) == 1 < len(paths) and max(depths) <= MAX_VIEWS
    if are_ids or all(map(_ONE_SUBJECT.search, texts)):
        return True
    plain = {without_marks(text)[0] for text in texts}
    differing = [word for each in differing_words(plain).values() for word in each]
    if len(plain) == 1 or len(depths) > 1 or name_groups(plain) or all(map(is_known_word, differing)):
        return False
    readings = {"{site}": f"each file holds {max(depths)} people of its own", "{view}": "each is one view of them all"}
    raise two_readings(paths, readings | {"{subject}": "each is one person's views"})


def _without_summaries(single: list[Matrices], options: ReadOptions, findings: Findings) -> list[Matrices]:
    """A group's mean beside the subjects' files is no subject."""
    texts = below_common_folder([each.path for each in single])[1] if single and not options.layout else []
    if not most(has_digit, texts):
        return single
    summaries = [each for each, text in zip(single, texts, strict=True) if _SUMMARY.fullmatch(text)]
    for each in summaries:
        findings.pass_over(each.path, "named like a summary, not like a subject")
    return [each for each in single if each not in summaries]


def _without_label_codes(single: list[Matrices]) -> list[Matrices]:
    """A first row and column of distinct whole numbers are labels if all files share them, unlike the rest."""
    bare = [each.values[0, :, :, 0] for each in single if not each.regions and each.values.shape[3] == 1]
    if len(bare) < max(1, len(single)) or len(bare[0]) < 4:
        return single
    codes, inner = np.asarray(bare[0][0, 1:], np.float64), np.nan_to_num(bare[0][1:, 1:], posinf=0, neginf=0)
    are_codes = ((codes >= 0) & (codes < 1e9) & (codes % 1 == 0)).all() and len(set(codes)) == len(codes)
    are_shared = are_codes and all(np.array_equal(m[0, 1:], codes) and np.array_equal(m[1:, 0], codes) for m in bare)
    if not (are_shared and ((inner % 1).any() or not np.array_equal(bare[0], bare[-1], equal_nan=True))):
        return single
    labels = [str(int(code)) for code in codes]
    return [replace(each, values=each.values[:, 1:, 1:], regions=labels) for each in single]


def _single_records(single: Sequence[Matrices], options: ReadOptions) -> list[Record]:
    paths = list(dict.fromkeys(each.path for each in single))
    name_of = dict(zip(paths, names_of(paths, options) if paths else [], strict=True))
    # Where each file has a variable for each view, the files' own view matters only if it differs between them.
    files_differ = len({name.view for name in name_of.values()}) > 1
    records = []
    for each in single:
        name = name_of[each.path]
        has_own_views = bool(each.variable) or each.values.shape[3] > 1
        name = name if files_differ or not has_own_views else name._replace(view="")
        records.append(_record(each, name, [name.id], options))
    return records


def _stack_records(stacks: Sequence[Matrices], options: ReadOptions) -> list[Record]:
    """Without ids, two stacks hold the same people only if they differ by no more than view or visit."""
    names = _stack_names(stacks, options) if stacks else []
    first_of: dict[str, Matrices] = {}
    for each, name in zip(stacks, names, strict=True):
        first_of.setdefault(name.site, each)
    records = []
    for each, name in zip(stacks, names, strict=True):
        first, rows = first_of[name.site], numbered("row", len(each.values))
        if each.ids and tuple(each.ids) != rows:
            ids = [f"{name.site}_{subject}" if options.layout and name.site else subject for subject in each.ids]
        elif len(first.values) != len(each.values):
            raise DataError(
                f"{first.path} holds {len(first.values)} subjects and {each.path} holds {len(each.values)}, with no "
                "ids to match them by. Add an array named 'subjects' to each."
            )
        else:
            pool = f"{first.path} {first.variable}".strip()
            ids = [f"{pool} {row}" if len(first_of) > 1 else row for row in rows]
        records.append(_record(replace(each, variable=""), name, ids, options))
    return records


def _stack_names(stacks: Sequence[Matrices], options: ReadOptions) -> list[Name]:
    """Here `site` tells apart the stacks that hold different people."""
    texts = below_common_folder([each.path for each in stacks])[1]
    names = []
    if options.layout:
        for each, text in zip(stacks, texts, strict=True):
            name = named_by_layout(each.path, options.layout) or Name()
            has_fields = name.site or name.view or name.visit or name.hemisphere or each.ids
            names.append(name._replace(site=name.id.rstrip("_") if has_fields or name.subject else text))
    else:
        plain, marks = zip(*map(without_marks, texts), strict=True)
        differing = differing_words(set(plain))
        have_views = len(differing) > 1 and all(any(map(is_view_word, each)) for each in differing.values())
        # A file that names its own views, as a converted one does, says nothing of them by its name.
        have_views = have_views and not any(each.views or each.values.shape[3] > 1 for each in stacks)
        for text, mark in zip(plain, marks, strict=True):
            view = [word for word in differing[text] if have_views and is_view_word(word)]
            site = " ".join(word for word in differing[text] if word not in view) if have_views else text
            names.append(mark._replace(view="_".join(view), site=site, hemisphere=mark.hemisphere * (len(stacks) > 1)))
    groups = name_groups({each.variable for each in stacks}) and all(each.variable for each in stacks)
    for place, (each, name) in enumerate(zip(stacks, names, strict=True)):
        # As in controls.fc, a variable's name may hold both a group and a view.
        view = [word for word in words(each.variable) if is_view_word(word)] if groups else [each.variable]
        group = [word for word in words(each.variable) if groups and word not in view]
        names[place] = name._replace(site=joined(name.site, *group), view=joined(name.view, *view))
    return names


def _record(each: Matrices, name: Name, ids: Sequence[str], options: ReadOptions) -> Record:
    count, size, _, depth = each.values.shape
    for labels, wanted, what in ((ids, count, "subject"), (each.regions, size, "region"), (each.views, depth, "view")):
        if len(labels) not in (0, wanted):
            raise DataError(f"{each.path} has {len(labels)} {what} names for {wanted} {what}s. Give one name each.")
    if "" in ids or len(set(map(name_key, each.views))) < len(each.views):
        raise DataError(f"In {each.path}, a subject has no id, or two views have one name. Give each its own.")
    own_views = each.views or (numbered("view", depth) if depth > 1 else [""])
    regions, proven = _regions(tuple(each.regions), size)
    # A name for the atlas yields to what the labels prove, unless it is the name that was asked for.
    stated = each.atlas or name.atlas
    atlas = atlas_named(stated) if stated and (proven == "custom" or is_atlas(stated, options.atlas)) else proven
    return Record(
        source=str(each.path),
        ids=ids,
        visits=[name.visit] * count if name.visit else [],
        regions=regions,
        views=tuple(joined(name.view, each.variable, view) or "view 1" for view in own_views),
        values=each.values,
        hemisphere=each.hemisphere or name.hemisphere,
        atlas=each.atlas if each.atlas == "custom" else atlas,
        is_converted=each.is_converted,
    )


@lru_cache(maxsize=64)
def _regions(labels: tuple[str, ...], size: int) -> tuple[tuple[str, ...], str]:
    """Distinct names, and the atlas that they prove. Labels that repeat, such as a network's name, are numbered."""
    if not labels or counts_up(labels):
        return numbered("region", size), "custom"
    named = [label or "unnamed" for label in named_codes(labels)]
    totals = Counter(map(name_key, named))
    distinct = [f"{place}_{label}" if totals[name_key(label)] > 1 else label for place, label in enumerate(named, 1)]
    return tuple(distinct), atlas_of(distinct)
