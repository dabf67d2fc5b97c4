"""Which of a file's variables are networks, and which are their labels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import mode

import numpy as np

from ...errors import DataError
from ...text import listing, printable
from ..atlases import known_region, sides_of
from ..ids import looks_like_an_id
from ..names import name_key, words
from ..options import Findings, ReadOptions
from ..records import Unusable
from ..regions import chosen_atlas
from .containers import Variable, read_variables
from .matrices import Matrices, arranged, no_networks, region_axes
from .vocabulary import name_groups, name_views

_LABELS = {
    "regions": re.compile(
        r"(regions?|rois?|nodes?|parcels?|atlas|areas?)?(names?|labels?)|rois|nodes|parcels|regionids"
    ),
    "views": re.compile(r"(view|measure|band|metric)(s|names|labels)|modalities"),
    "subjects": re.compile(r"(sub|subj|subject|participant|patient|id)s?(ids?|list|names)?"),
}
_NETWORK = re.compile(r"graphs|connectivity")

Variables = Mapping[str, Variable]


def read_array_file(path: Path, options: ReadOptions, findings: Findings) -> list[Matrices]:
    variables, atlas = _of_qsirecon(read_variables(path), options)
    variables = _without_extra_targets(variables)
    chosen = _networks(variables, path, options, findings)
    stated = {name: text[0] for name, text in variables.items() if isinstance(text, list) and text}
    struct = f"{structs.pop()}." if len(structs := {name.rpartition(".")[0] for name in chosen}) == 1 else ""
    # A variable that --views picked names its view. A file's only one leaves that to the file's name.
    squares = sum(isinstance(value, np.ndarray) and bool(region_axes(value)) for value in variables.values())
    are_named = len(chosen) > 1 or atlas or (squares > 1 and options.views and not any(map(_NETWORK.fullmatch, chosen)))
    found = []
    for name, values in chosen.items():
        near, pair = _near(variables, name), region_axes(values) or ()
        lengths = [length for axis, length in enumerate(values.shape) if axis not in pair]
        raw = Matrices(
            path=path,
            values=values,
            variable=name.removeprefix(struct) if are_named else "",
            ids=_labels("subjects", near, lengths, path),
            views=_labels("views", near, lengths, path),
            atlas=atlas or stated.get("atlas", ""),
            hemisphere=stated.get("hemisphere", ""),
            is_converted="format" in variables,
        )
        found.append(_with_regions(arranged(raw, options.axes), near))
    return found


def _of_qsirecon(variables: Variables, options: ReadOptions) -> tuple[Variables, str]:
    """QSIRecon keeps every atlas in one file, as ATLAS_region_labels and ATLAS_VIEW_connectivity."""
    prefixes = {found[1] for name in variables if (found := re.fullmatch(r"(.+)_region_(labels|ids)", name))}
    by_atlas = {prefix.removeprefix("atlas_"): prefix for prefix in prefixes}
    if not (by_atlas and any(name.endswith("_connectivity") for name in variables)):
        return variables, ""
    atlas = chosen_atlas(by_atlas, options.atlas if len(by_atlas) > 1 else None) or ""
    longest = {name: max((p for p in prefixes if name.startswith(f"{p}_")), key=len, default="") for name in variables}
    own = [name for name in variables if longest[name] == by_atlas[atlas]]
    return {name[len(longest[name]) + 1 :].removesuffix("_connectivity"): variables[name] for name in own}, atlas


def _without_extra_targets(variables: Variables) -> Variables:
    """CONN's Z has a row for each of `names`, and a column for each of `names2`, which may be more."""
    rows, columns = variables.get("names"), variables.get("names2")
    name = "Z" if "Z" in variables else "graphs"
    values = variables.get(name)
    if not (isinstance(rows, list) and isinstance(columns, list) and isinstance(values, np.ndarray)):
        return variables
    if values.shape[:2] != (len(rows), len(columns)) or not set(rows) <= set(columns):
        return variables
    places = list(range(len(rows))) if columns[: len(rows)] == rows else [columns.index(row) for row in rows]
    return {"graphs": values[:, places], "regions": rows}


def _networks(variables: Variables, path: Path, options: ReadOptions, findings: Findings) -> dict[str, np.ndarray]:
    arrays = {name: value for name, value in variables.items() if isinstance(value, np.ndarray) and value.size != 1}
    candidates = {
        name: values
        for name, values in arrays.items()
        if (values.ndim == len(options.axes) or len(arrays) == 1 if options.axes else region_axes(values))
    }
    if not candidates:
        if any(value is None for value in variables.values()) and not arrays:
            raise DataError(f"{path} holds objects, which are never loaded. Save the networks as plain numeric arrays.")
        shapes = listing(f"{name} {values.shape}" for name, values in arrays.items())
        only = no_networks(next(iter(arrays.values())).shape) if len(arrays) == 1 else None
        raise Unusable(only or f"no square matrices among its variables: {shapes or 'none'}")
    wanted = set(map(name_key, options.views))
    chosen = [name for name in candidates if _NETWORK.fullmatch(name)][:1]
    chosen = chosen or [name for name in candidates if {name_key(name), name_key(name.rpartition(".")[2])} & wanted]
    if not chosen:
        # A 4 x 4 affine, say, may lie beside the networks.
        sizes = {name: mode(values.shape) for name, values in candidates.items()}
        chosen = [name for name in candidates if sizes[name] == max(sizes.values())]
        is_clear = len(chosen) == 1 or name_views(chosen) or name_groups(chosen) or all(map(looks_like_an_id, chosen))
        if not is_clear:
            raise DataError(
                f"{path} holds several arrays of networks: {listing(chosen, 12)}. Name those that are views with "
                "--views. If they are people or groups, save each in a file of its own."
            )
    if others := [name for name in candidates if name not in chosen]:
        findings.pass_over(path, f"only the variables {listing(others)}")
    return {name: candidates[name] for name in chosen}


def _near(variables: Variables, name: str) -> dict[str, Variable]:
    """The other variables by their last names. The same struct's come first, and a like struct's are not seen."""
    near = {}
    for other in sorted(variables, key=lambda other: name.startswith(other.rpartition(".")[0] + ".") * len(other)):
        struct, _, field = other.rpartition(".")
        is_sibling = struct and not name.startswith(f"{struct}.") and f"{struct}.{name.rpartition('.')[2]}" in variables
        if other != name and not is_sibling:
            near[field] = variables[other]
    return near


def _labels(kind: str, variables: Variables, lengths: Collection[int], path: Path) -> list[str]:
    """The variable called `kind`, or else one that is named like it and has one of these lengths."""
    for name in sorted(variables, key=lambda name: (name != kind, isinstance(variables[name], np.ndarray))):
        value = variables[name]
        if not (name == kind or _LABELS[kind].fullmatch("".join(words(name)))):
            continue
        if value is None:
            raise DataError(
                f"The names in '{printable(name)}' of {path} are objects, or differ between subjects. Save one list: "
                "with cellstr in MATLAB, or as an array of dtype str in numpy."
            )
        texts = value if isinstance(value, list) else list(map(str, value.ravel().tolist()))
        # Numbers that repeat, under a name such as 'labels', are classes.
        are_names = isinstance(value, list) or kind == "subjects" or len(set(texts)) == len(texts)
        if name == kind or (are_names and len(texts) in lengths):
            return texts
    return []


def _with_regions(matrices: Matrices, variables: Variables) -> Matrices:
    count, size = matrices.values.shape[:2]
    regions = _labels("regions", variables, [size], matrices.path)
    is_open = count == size and any(variables.get(name) is regions for name in ("names", "labels")) and not matrices.ids
    if is_open and not (any(sides_of(regions)) or any(map(known_region, regions))):
        raise DataError(
            f"{matrices.path} has as many subjects as regions, so its names may name either. Call that variable "
            "'subjects' or 'regions'."
        )
    # Whatever it is called, a list of ids is the subjects', and any other list of the right length the regions'.
    taken = matrices.ids, matrices.views
    lists = [value for value in variables.values() if isinstance(value, list) and value not in taken]
    ids = matrices.ids or next((each for each in lists if len(each) == count and all(map(looks_like_an_id, each))), ())
    regions = regions or next((each for each in lists if len(each) == size != count), [])
    rows = "subjects" if ids and matrices.rows == "open" else matrices.rows
    return replace(matrices, regions=regions, ids=ids, rows=rows)
