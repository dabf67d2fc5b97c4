"""Which of a file's variables are networks, and which are their labels."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...text import listing, printable
from ..atlases import known_region, sides_of
from ..id_columns import is_id_name, is_person_name
from ..ids import looks_like_an_id
from ..names import name_key, words
from ..options import Findings, ReadOptions
from ..records import Unusable
from ..regions import chosen_atlas
from .containers import Variable, read_variables
from .matrices import Matrices, arranged, no_networks, region_axes
from .vocabulary import name_groups, name_views

_REGION_LABELS = re.compile(
    r"(regions?|rois?|nodes?|parcels?|atlas|areas?)?(names?|labels?)|regions|rois|nodes|parcels"
)
_VIEW_LABELS = re.compile(r"(view|measure|band|metric)(s|names|labels)|modalities")
_SUBJECT_LABELS = re.compile(r"ids|subs|subjs|(sub|subj|subject|participant|patient|id)s?(list|names)")
_NETWORK = re.compile(r"graphs|connectivity")

Variables = Mapping[str, Variable]


def read_array_file(path: Path, options: ReadOptions, findings: Findings) -> list[Matrices]:
    variables, atlas = _of_qsirecon(read_variables(path), options)
    variables = _without_extra_targets(variables)
    chosen = _networks(variables, path, options, findings)
    stated = {
        name: text[0] for name in ("atlas", "hemisphere") if isinstance(text := variables.get(name), list) and text
    }
    struct = f"{structs.pop()}." if len(structs := {name.rpartition(".")[0] for name in chosen}) == 1 else ""
    found = []
    for name, values in chosen.items():
        near = _near(variables, name)
        raw = Matrices(
            path=path,
            values=values,
            variable=name.removeprefix(struct)
            if len(chosen) > 1 or atlas or _is_one_of_several(name, variables, options)
            else "",
            ids=_ids(near, values.shape, path),
            views=_views(near, values.shape, path),
            atlas=atlas or stated.get("atlas", ""),
            hemisphere=stated.get("hemisphere", ""),
            is_converted="format" in variables,
        )
        matrices = arranged(raw, options.axes)
        found.append(replace(matrices, regions=_regions(near, matrices)))
    return found


def _of_qsirecon(variables: Variables, options: ReadOptions) -> tuple[Variables, str]:
    """QSIRecon keeps every atlas in one file, as ATLAS_region_labels and ATLAS_VIEW_connectivity."""
    prefixes = {found[1] for name in variables if (found := re.fullmatch(r"(.+)_region_(labels|ids)", name))}
    by_atlas = {prefix.removeprefix("atlas_"): prefix for prefix in prefixes}
    if not (by_atlas and any(name.endswith("_connectivity") for name in variables)):
        return variables, ""
    atlas = chosen_atlas(by_atlas, options.atlas if len(by_atlas) > 1 else None) or ""
    own = {}
    for name, value in variables.items():
        if (
            max((prefix for prefix in prefixes if name.startswith(f"{prefix}_")), key=len, default="")
            == by_atlas[atlas]
        ):
            own[name.removeprefix(f"{by_atlas[atlas]}_").removesuffix("_connectivity")] = value
    return own, atlas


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
    square = {name: values for name, values in arrays.items() if region_axes(values)}
    candidates = (
        {name: values for name, values in arrays.items() if values.ndim == len(options.axes)}
        if options.axes
        else square
    )
    if not candidates and options.axes and len(arrays) == 1:
        return arrays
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
        sizes = {name: max(Counter(values.shape).most_common(1)[0][:1]) for name, values in candidates.items()}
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


def _is_one_of_several(name: str, variables: Variables, options: ReadOptions) -> bool:
    """A variable that --views picked names its view. A file's only one leaves that to the file's name."""
    squares = sum(isinstance(value, np.ndarray) and bool(region_axes(value)) for value in variables.values())
    return squares > 1 and bool(options.views) and not _NETWORK.fullmatch(name)


def _near(variables: Variables, name: str) -> dict[str, Variable]:
    """The other variables by their last names. The same struct's come first, and a like struct's are not seen."""
    near = {}
    for other in sorted(variables, key=lambda other: name.startswith(other.rpartition(".")[0] + ".") * len(other)):
        struct, _, field = other.rpartition(".")
        is_sibling = struct and not name.startswith(f"{struct}.") and f"{struct}.{name.rpartition('.')[2]}" in variables
        if other != name and not is_sibling:
            near[field] = variables[other]
    return near


def _texts(variables: Variables, name: str, path: Path) -> list[str]:
    value = variables[name]
    if value is None:
        raise DataError(
            f"The names in '{printable(name)}' of {path} are objects, or differ between subjects. Save one list: with "
            "cellstr in MATLAB, or as an array of dtype str in numpy."
        )
    return value if isinstance(value, list) else list(map(str, value.ravel().tolist()))


def _ids(variables: Variables, shape: tuple[int, ...], path: Path) -> list[str]:
    if "subjects" in variables:
        return _texts(variables, "subjects", path)
    names = [name for name in variables if is_person_name(name)]
    names += [name for name in variables if is_id_name(name) or _SUBJECT_LABELS.fullmatch(name_key(name))]
    names += [name for name, value in variables.items() if isinstance(value, list) and _are_ids(value)]
    # Names are the subjects' if there is one for each row of a stack.
    pair = region_axes(np.broadcast_to(0, shape))
    lengths = {length for axis, length in enumerate(shape) if not pair or axis not in pair}
    return next((texts for name in names if len(texts := _texts(variables, name, path)) in lengths), [])


def _views(variables: Variables, shape: tuple[int, ...], path: Path) -> list[str]:
    if "views" in variables:
        return _texts(variables, "views", path)
    named = (value for name, value in variables.items() if _VIEW_LABELS.fullmatch(name_key(name)))
    return next((value for value in named if isinstance(value, list) and len(value) in shape), [])


def _are_ids(texts: list[str]) -> bool:
    return bool(texts) and all(looks_like_an_id(text) for text in texts)


def _regions(variables: Variables, matrices: Matrices) -> list[str]:
    size, path = matrices.values.shape[1], matrices.path
    if "regions" in variables:
        return _texts(variables, "regions", path)
    variables = {
        name: value for name, value in variables.items() if not (isinstance(value, list) and value == matrices.ids)
    }
    named = [name for name in variables if _REGION_LABELS.fullmatch("".join(words(name)))]
    for name in named:
        if not isinstance(variables[name], np.ndarray) and len(texts := _texts(variables, name, path)) == size:
            is_open = re.fullmatch("(name|label)s?", name_key(name)) and size == len(matrices.values)
            if is_open and not (matrices.ids or any(sides_of(texts)) or any(map(known_region, texts))):
                raise DataError(
                    f"{path} has as many subjects as regions, so '{printable(name)}' may name either. Rename it to "
                    "'subjects' or to 'regions'."
                )
            return texts
    for name, value in variables.items():
        if isinstance(value, list) and len(value) == size != len(matrices.values) and value != matrices.views:
            return value
        if (
            isinstance(value, np.ndarray)
            and name in ("labels", "region_ids")
            and len(np.unique(value)) == value.size == size
        ):
            return _texts(variables, name, path)
    for name in named:
        if isinstance(value := variables[name], list) and len(value) not in (1, len(matrices.values)):
            raise DataError(f"{path} has {len(value)} names in '{printable(name)}' for {size} regions. Give one each.")
    return []
