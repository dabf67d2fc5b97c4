"""BIDS derivatives: what the entities in a name mean, and which of a tool's files are connectomes."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..ids import looks_like_an_id
from .file_names import MARK, Name, differs, folders_are_views, joined, two_readings, without_marks

_SUBJECT = re.compile(r"(?<![^/])sub-(?:\d{3}_S_\d{4}|[^\W_]+)(?![^_./])")
# BIDS allows no underscore in a label, but people write sub-HC_01.
_ID_GOES_ON = re.compile(r"sub-[^\W\d_]+_[^\W_]*\d\d[^\W_]*(?![^_./])")
_SESSION = re.compile(r"(?<![^/_])ses-[^\W_]+")
_ENTITY = re.compile(rf"(?:_|(?<![^/]))(?:{MARK})(?![^_/])", re.IGNORECASE)
# What XCP-D, QSIRecon, micapipe and their kin write beside their connectomes.
SIDE_PRODUCT = re.compile(
    r"(?<![a-z])(motion|outliers|design|qc|confounds|events|scans|sessions|dseg|coverage|alff|reho|morph|xfm|affine"
    r"|assignments|profiles|mu|scalarstats|bundlestats|centroids)$|_from-|_hemi-.*_(surf|den)-|_label-|confounds_"
    r"|_stat-(coverage|alff|reho)_",
    re.IGNORECASE,
)


def atlas_in(stem: str) -> str:
    return found[1] if (found := re.search(r"(?:^|_)(?:seg|atlas|parc)-([^_]+)", stem)) else ""


def matrix_named(stem: str) -> str:
    """Equal for a matrix's .tsv and its .pconn.nii, both of which XCP-D writes; empty for other files."""
    found = re.fullmatch(r"(.*)_(relmat|conmat|boldmap|timeseries)", re.sub(r"_den-[^_]+", "", stem))
    return found[1] if found else ""


def are_bids(folder: str, texts: Sequence[str]) -> bool:
    """`texts` are paths below `folder`, which may be one subject's own, or just be named sub-study."""
    if any(map(_SUBJECT.search, texts)):
        return all(map(_SUBJECT.search, texts)) and not all(map(_ID_GOES_ON.search, texts))
    return bool(_SUBJECT.search(folder)) and not all(map(looks_like_an_id, texts))


def bids_names(paths: Sequence[Path], folder: str, texts: Sequence[str], views: Sequence[str]) -> list[Name]:
    """The session is part of the id, and the view is what remains of the file's name without its run."""
    names, outer, inner = [], [], []
    for text in texts:
        plain, marks = without_marks(text, views, _ENTITY)
        subject = _SUBJECT.findall(f"{folder}/{plain}")[-1]
        folders, _, stem = plain.rpartition("/")
        view = stem.removeprefix(subject).lstrip("_.")
        scan = "_".join([subject, *_SESSION.findall(text)[-1:]])
        names.append(marks._replace(subject=scan, view=view, atlas=atlas_in(view)))
        before, _, after = folders.partition(subject) if subject in plain else ("", "", folders)
        outer.append(before.strip("/"))
        inner.append(after.partition("/")[2] if subject in plain else after)
    if len({name.view for name in names}) > 1 and all(name.view.isdigit() for name in names):
        raise two_readings(paths, {f"{{subject}}_{{{role}}}": f"the numbers are {role}s" for role in ("visit", "view")})
    # Folders matter only where they alone tell two files apart.
    if differs(list(zip(names, outer, strict=True)), inner):
        names = [name._replace(view=joined(each, name.view)) for name, each in zip(names, inner, strict=True)]
    if differs(names, outer):
        between = "*/" * (texts[0].count("/") - outer[0].count("/") - 1)
        if folders_are_views(paths, outer, between + ("{subject}_{view}" if names[0].view else "{subject}")):
            return [name._replace(view=joined(each, name.view)) for name, each in zip(names, outer, strict=True)]
        return [name._replace(site=joined(each)) for name, each in zip(names, outer, strict=True)]
    return names
