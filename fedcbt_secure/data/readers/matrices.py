"""Networks as a file holds them, and which of an array's axes is which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb, isqrt
from pathlib import Path
from typing import Literal

import numpy as np

from ...errors import DataError
from ..records import Unusable
from ..subjects import MAX_REGIONS, check_limits


@dataclass(frozen=True, eq=False, kw_only=True)
class Matrices:
    """`values` is [rows, regions, regions, views], with whatever labels came with it.

    The rows are "subjects", or "one" person's, or "open": subjects or one person's views, as the file's name may tell.
    """

    path: Path
    values: np.ndarray
    rows: Literal["subjects", "one", "open"] = "one"
    variable: str = ""
    regions: Sequence[str] = ()
    views: Sequence[str] = ()
    ids: Sequence[str] = ()
    atlas: str = ""
    hemisphere: str = ""
    is_converted: bool = False


def region_axes(values: np.ndarray) -> tuple[int, int] | None:
    """Two neighbouring axes of one length. Among several pairs, one in which the array is symmetric or a triangle."""
    firsts = {2: (0,), 3: (1, 0), 4: (1, 0, 2)}.get(values.ndim, ())
    pairs = [(first, first + 1) for first in firsts if values.shape[first] == values.shape[first + 1] > 1]
    if len(pairs) > 1 and values.size:
        for pair in pairs:
            if is_undirected(np.moveaxis(values, pair, (-2, -1))[(0,) * (values.ndim - 2)]):
                return pair
    return pairs[0] if pairs else None


def is_undirected(matrix: np.ndarray) -> bool:
    known = np.nan_to_num(np.asarray(matrix, np.float64), posinf=0, neginf=0)
    return np.allclose(known, known.T) or not np.triu(known, 1).any() or not np.tril(known, -1).any()


def arranged(raw: Matrices, axes: Sequence[str]) -> Matrices:
    """With `values`, so far in the file's own order, as [rows, regions, regions, views]."""
    values = raw.values
    if values.dtype.kind == "c":
        raise DataError(f"{raw.path} holds complex numbers. Save their magnitudes, or their real parts.")
    if not values.size:
        raise DataError(f"No subject is in {raw.path}: its array has shape {values.shape}. Check how it was saved.")
    if axes:
        rows: Literal["subjects", "one"] = "subjects" if "subject" in axes else "one"
        return replace(raw, values=_by_axes(values, axes, raw.path), rows=rows)
    pair = region_axes(values)
    if pair is None:
        raise Unusable(no_networks(values.shape))
    if values.ndim == 2:
        return replace(raw, values=values[None, ..., None], views=(), ids=())
    values = np.moveaxis(values, pair, (1, 2))
    if values.ndim == 3:
        if len(raw.views) == len(values) > 1 and len(raw.ids) != len(values):
            return replace(raw, values=np.moveaxis(values, 0, 2)[None])
        return replace(raw, values=values[..., None], rows="subjects" if raw.ids else "open")
    if pair != (1, 2):
        form = "region,region,{}" if pair[0] == 0 else "{},region,region"
        raise DataError(
            f"{raw.path} has shape {raw.values.shape}, not [subjects, regions, regions, views]. Say which axis is "
            f"which: --axes {form.format('view,subject')} for {values.shape[3]} subjects, or "
            f"--axes {form.format('subject,view')} for {len(values)}."
        )
    return replace(raw, values=values, rows="subjects")


def no_networks(shape: tuple[int, ...]) -> str:
    """What an array that is not square may be, and how to have it read."""
    lead = "subject," * (len(shape) > 2)
    return (
        f"numbers of shape {shape}, not [regions, regions] or [subjects, regions, regions, views]. Mend a matrix that "
        f"lacks a row. For time series pass --axes {lead}time,region, and for vectors of edges --axes subject,lower "
        "(nilearn's order) or subject,upper (that of numpy's triu_indices)"
    )


def _by_axes(values: np.ndarray, axes: Sequence[str], path: Path) -> np.ndarray:
    outer = [axis for axis in ("subject", "view") if axis in axes]
    inner = sorted(axis for axis in axes if axis not in outer)
    is_known = inner in (["region", "region"], ["region", "time"], ["lower"], ["upper"])
    if len(axes) != values.ndim or len(outer) + len(inner) != len(axes) or not is_known:
        raise DataError(
            f"--axes {','.join(axes)} does not fit the shape {values.shape} in {path}. Name each axis: region,region "
            "or time,region or lower or upper, with subject and view where the array has them."
        )
    rank = ("subject", "view", "region", "time", "lower", "upper").index
    values = values.transpose(sorted(range(len(axes)), key=lambda place: rank(axes[place])))
    values = np.expand_dims(values, [place for place, axis in enumerate(("subject", "view")) if axis not in axes])
    size = (1 + isqrt(1 + 8 * values.shape[2])) // 2 if len(inner) == 1 else values.shape[2]
    if (len(inner) == 1 and comb(size, 2) != values.shape[2]) or (
        inner == ["region", "region"] and values.shape[3] != size
    ):
        raise DataError(f"With --axes {','.join(axes)}, {path} holds no square matrices. Check the order of the axes.")
    if size > MAX_REGIONS or inner != ["region", "region"]:
        check_limits(len(values), size, values.shape[1], held_as_edges=True)
    if "time" in inner:
        with np.errstate(invalid="ignore", divide="ignore"):  # a flat series gives missing edges
            values = np.array([[np.corrcoef(series) for series in views] for views in values])
    elif len(inner) == 1:
        first, second = np.tril_indices(size, -1) if inner == ["lower"] else np.triu_indices(size, 1)
        edges, values = values, np.zeros((*values.shape[:2], size, size), np.float32)
        values[..., first, second] = values[..., second, first] = edges
    return np.moveaxis(values, 1, 3)
