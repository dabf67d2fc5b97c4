"""Subjects' brain networks, held compactly and expanded a batch at a time."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from math import isqrt
from numbers import Integral
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import checked, checked_fields
from ..errors import DataError
from ..text import listing
from .cells import phenotype
from .matching import positions_by_name, require_same_atlas
from .names import name_key
from .options import CHOICES
from .thousands import refuse_unsettled, settled

MAX_SUBJECTS = 100_000
MAX_REGIONS = 1024
MAX_VIEWS = 32
MAX_EDGE_VALUES = 2**31
MAX_MAGNITUDE = 1e30
_LABELS = ("regions", "views", "ids", "covariates", "outcomes")

Rows = np.ndarray | slice
Columns = Mapping[str, ArrayLike]
Some = TypeVar("Some", bound="Subjects")

# glibc hands freed memory back to the system until it has freed a larger block (mallopt(3), M_MMAP_THRESHOLD). Without
# this one, never touched, faulting each batch's pages in again takes up to half of a study's time.
np.empty(2**24, np.uint8)


@cache
def edge_ends(regions: int) -> tuple[np.ndarray, np.ndarray]:
    """The edge order used everywhere: (1,0), (2,0), (2,1), (3,0), ... A region has no edge to itself."""
    return np.tril_indices(regions, -1)


def to_matrix(edges: np.ndarray) -> np.ndarray:
    """[..., E] to symmetric [..., R, R] with a zero diagonal."""
    regions = (1 + isqrt(1 + 8 * edges.shape[-1])) // 2
    later, earlier = edge_ends(regions)
    matrix = np.zeros((*edges.shape[:-1], regions, regions), edges.dtype)
    matrix[..., later, earlier] = matrix[..., earlier, later] = edges
    return matrix


def to_edges(matrix: np.ndarray) -> np.ndarray:
    """[..., R, R] to [..., E]."""
    return matrix[(..., *edge_ends(matrix.shape[-1]))]


def batches(count: int, values_each: int) -> list[slice]:
    """Slices over `count` items that keep a batch near 2 MB, whatever the number of cores."""
    size = min(32, max(1, 500_000 // max(1, values_each)))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def check_limits(subjects: int, regions: int, views: int, *, held_as_edges: bool = False) -> None:
    for what, count, least, most in (
        ("subjects", subjects, 0, MAX_SUBJECTS),
        ("regions", regions, 2, MAX_REGIONS),
        ("views", views, 1, MAX_VIEWS),
    ):
        if not least <= count <= most:
            raise DataError(
                f"The data has {count:,} {what}; {least} to {most:,} are supported. "
                "Check that it is laid out as [subjects, regions, regions, views], or use a part of it."
            )
    values = subjects * regions * (regions - 1) // 2 * (views if held_as_edges else 1)
    if values > MAX_EDGE_VALUES:
        raise DataError(
            f"The data would need {values:,} edge values in memory; the limit is {MAX_EDGE_VALUES:,}. "
            "Use fewer subjects or a coarser atlas."
        )


@checked_fields
@dataclass(frozen=True, eq=False)
class Subjects:
    """The networks of one population at one place.

    `values` is [S, V, R] regional measures if `morphological`, and [S, V, E] edge weights if not; NaN is a missing
    region or edge. `covariates` holds each subject's value as text, with a dot in numbers. `outcomes` are numbers
    with no network, such as subcortical volumes: [S] each, NaN where missing. `hemisphere` is set by `read`.
    """

    values: np.ndarray
    morphological: bool
    regions: tuple[str, ...]
    views: tuple[str, ...]
    ids: tuple[str, ...]
    atlas: str = "custom"
    covariates: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    hemisphere: str = field(default="", compare=False)
    outcomes: Mapping[str, np.ndarray] = field(default_factory=dict)
    # Who was left out of the data that these come from: each one's id, and group if it is known.
    left_out: tuple = field(default=(), compare=False, repr=False)

    @classmethod
    @checked(data=_LABELS)
    def from_measures(
        cls,
        measures: ArrayLike,
        *,
        regions: Sequence[object] | None = None,
        views: Sequence[object] | None = None,
        ids: Sequence[object] | None = None,
        atlas: str = "custom",
        covariates: Columns | None = None,
        outcomes: Columns | None = None,
    ) -> Self:
        """From regional measures [subjects, regions, views]; an edge is the absolute difference of two.

        NaN is a missing region, and costs only that region. `regions`, `views` and `ids` label the axes, and `atlas`
        names the parcellation. `covariates` and `outcomes` map names to one value a subject. As in a file, a
        subject who lacks a covariate is left out, with a warning, and one who lacks an outcome is kept.

        >>> Subjects.from_measures([[[2.1], [2.6]]], views=["thickness"], covariates={"age": [31]})
        <1 subjects x 2 regions x 1 views>
        """
        array = _numeric(measures, 3, "[subjects, regions, views]")
        check_limits(*array.shape)
        count, size, depth = array.shape
        labels = _labels(regions, size, "region"), _labels(views, depth, "view"), _labels(ids, count, "row")
        values = np.ascontiguousarray(array.transpose(0, 2, 1), np.float64)
        _check_values(values, labels[2])
        return cls(values, True, *labels, atlas)._with_columns(covariates, outcomes)

    @classmethod
    @checked(data=_LABELS)
    def from_graphs(
        cls,
        graphs: ArrayLike,
        *,
        regions: Sequence[object] | None = None,
        views: Sequence[object] | None = None,
        ids: Sequence[object] | None = None,
        atlas: str = "custom",
        covariates: Columns | None = None,
        outcomes: Columns | None = None,
        symmetrise: str | None = None,
    ) -> Self:
        """From networks [subjects, regions, regions, views]. The diagonal is ignored, and NaN is a missing edge.

        `symmetrise` is 'mean', 'max', 'sum', 'upper' or 'lower'. The other parameters are those of `from_measures`.

        >>> Subjects.from_graphs(np.ones((5, 3, 3, 1)), views=["fc"])
        <5 subjects x 3 regions x 1 views>
        """
        array = _numeric(graphs, 4, "[subjects, regions, regions, views]")
        count, size, columns, depth = array.shape
        if size != columns:
            raise DataError(
                f"The networks have shape {array.shape}, which is not [subjects, regions, regions, views]: "
                "the second and third axes differ. Transpose the array."
            )
        check_limits(count, size, depth, held_as_edges=True)
        labels = _labels(regions, size, "region"), _labels(views, depth, "view"), _labels(ids, count, "row")
        later, earlier = edge_ends(size)
        edges = np.empty((count, depth, len(later)), np.float32)
        for rows in batches(count, size * size * depth):
            edges[rows] = symmetric_edges(array[rows], later, earlier, symmetrise, labels[2][rows])
            _check_values(edges[rows], labels[2][rows])
        return cls(edges, False, *labels, atlas)._with_columns(covariates, outcomes)

    def _with_columns(self, covariates: Columns | None, outcomes: Columns | None) -> Self:
        cells = {name: _cells(f"covariate '{name}'", given, self.ids) for name, given in (covariates or {}).items()}
        numbers = {name: _outcome(name, given, self.ids) for name, given in (outcomes or {}).items()}
        kept = self.carrying(cells, numbers, set(self.ids))
        if len(kept) == len(self):
            return kept
        for name, own in cells.items():
            lacking = [subject for subject in self.ids if subject not in own]
            if not own:
                raise DataError(f"No subject has a value for the covariate '{name}'. Mend it, or leave it out.")
            if lacking:
                warnings.warn(f"Left out {len(lacking):,} (no value for {name}): {listing(lacking)}", stacklevel=4)
        # Rows without ids stay numbered from 1, which is how a hospital knows that they have none.
        ids = numbered("row", len(kept)) if self.ids == numbered("row", len(self)) else kept.ids
        return replace(kept, ids=ids, left_out=tuple((subject, "") for subject in sorted({*self.ids} - {*kept.ids})))

    def carrying(
        self, covariates: Mapping[str, Mapping[str, str]], outcomes: Mapping[str, Mapping[str, float]], ids: set[str]
    ) -> Self:
        """Those of `ids` who have every covariate, with their covariates and outcomes. Both are given by id."""
        kept = only(self, ids.intersection(*covariates.values()))
        return replace(
            kept,
            covariates={name: tuple(own[who] for who in kept.ids) for name, own in covariates.items()},
            outcomes={name: np.array([own.get(who, np.nan) for who in kept.ids]) for name, own in outcomes.items()},
        )

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"<{len(self)} subjects x {len(self.regions)} regions x {len(self.views)} views>"

    @property
    def edge_count(self) -> int:
        return len(self.regions) * (len(self.regions) - 1) // 2

    def batches(self) -> list[slice]:
        return batches(len(self), len(self.views) * self.edge_count)

    def edges(self, rows: Rows = slice(None), divisors: np.ndarray | None = None) -> np.ndarray:
        """Edge weights [n, V, E] in float32, over `divisors` ([V], or [n, V]) if given. NaN if missing."""
        values = self.values[self._checked(rows)]
        if divisors is not None:
            values = values / divisors[..., None]
        if not self.morphological:
            return np.ascontiguousarray(values, np.float32)
        # Centring first keeps float32 exact enough for measures with a large common offset.
        present = np.count_nonzero(~np.isnan(values), axis=2, keepdims=True)
        centred = (values - np.nansum(values, axis=2, keepdims=True) / np.maximum(present, 1)).astype(np.float32)
        later, earlier = edge_ends(len(self.regions))
        edges = centred.take(later, axis=2)
        edges -= centred.take(earlier, axis=2)
        return np.abs(edges, out=edges)

    def graphs(self, rows: Rows = slice(None)) -> np.ndarray:
        """Unscaled networks [n, R, R, V] in float32, with a zero diagonal and NaN at missing edges."""
        rows = self._checked(rows)
        if self.morphological:
            measures = self.values[rows].transpose(0, 2, 1)
            graphs = np.abs(measures[:, :, None] - measures[:, None]).astype(np.float32)
            graphs[:, *np.diag_indices(len(self.regions))] = 0
            return graphs
        return np.ascontiguousarray(to_matrix(self.values[rows]).transpose(0, 2, 3, 1))

    def view_means(self) -> np.ndarray:
        """Each subject's mean absolute weight over the entries of each R x R view that are there: [S, V].

        NaN for a view that has no edge.
        """
        size = len(self.regions)
        if self.morphological:
            present = np.count_nonzero(~np.isnan(self.values), axis=2)
            gaps = np.diff(np.sort(self.values, axis=2))  # NaN sorts last
            rank = np.arange(1, size)
            # Each gap lies between that many pairs of regions.
            totals = np.nansum(gaps * (rank * (present[..., None] - rank)), axis=2)
            edges = present * (present - 1) // 2
        else:
            totals, edges = np.zeros((2, *self.values.shape[:2]))
            for rows in self.batches():
                totals[rows] = np.nansum(np.abs(self.values[rows]), axis=2, dtype=np.float64)
                edges[rows] = np.count_nonzero(~np.isnan(self.values[rows]), axis=2)
        return np.where(edges > 0, 2 * totals / (2 * edges + size), np.nan)

    def take(self, rows: Rows | Sequence[int]) -> Self:
        index = np.arange(len(self))[self._checked(rows)]
        return replace(
            self,
            values=self.values[index],
            ids=tuple(self.ids[row] for row in index),
            covariates={name: tuple(cells[row] for row in index) for name, cells in self.covariates.items()},
            outcomes={name: values[index] for name, values in self.outcomes.items()},
            left_out=(),
        )

    @checked()
    def aligned(self, regions: Sequence[str], views: Sequence[str], atlas: str, other: str) -> Self:
        """The same subjects with regions and views in the order of `other`, matched by name."""
        require_same_atlas(self.atlas, atlas, other)
        narrowed = self.narrowed(
            positions_by_name(self.regions, regions, "regions", other),
            positions_by_name(self.views, views, "views", other),
        )
        return replace(narrowed, regions=tuple(regions), views=tuple(views))

    def narrowed(self, regions: list[int], views: list[int]) -> Self:
        """Only the regions and views at these positions, in this order."""
        values = self.values if views == list(range(len(self.views))) else self.values[:, views]
        if regions != list(range(len(self.regions))):
            positions = to_edges(to_matrix(np.arange(self.edge_count))[np.ix_(regions, regions)])
            values = values.take(regions if self.morphological else positions, axis=2)
        names = tuple(self.regions[index] for index in regions), tuple(self.views[index] for index in views)
        return replace(self, values=values, regions=names[0], views=names[1])

    def _checked(self, rows: Rows | Sequence[int]) -> Rows:
        if isinstance(rows, slice) and all(isinstance(end, Integral | None) for end in (rows.start, rows.stop)):
            return rows
        with suppress(IndexError, TypeError, ValueError):
            if (index := np.arange(len(self))[rows]).ndim == 1:
                return index
        raise DataError(f"Rows must be a slice, a mask, or a list of positions below {len(self)}.")


def only(subjects: Some, ids: set[str]) -> Some:
    rows = [row for row, subject in enumerate(subjects.ids) if subject in ids]
    return subjects if len(rows) == len(subjects) else subjects.take(rows)


def pooled(parts: Sequence[Subjects]) -> Subjects:
    """Aligned subjects, one part after another, with the covariates and outcomes that all parts have."""
    morphological = all(part.morphological for part in parts)
    values = np.concatenate([part.values if morphological else part.edges() for part in parts])
    ids = tuple(subject for part in parts for subject in part.ids)
    shared = [name for name in parts[0].covariates if all(name in part.covariates for part in parts)]
    covariates = {name: tuple(cell for part in parts for cell in part.covariates[name]) for name in shared}
    measured = [name for name in parts[0].outcomes if all(name in part.outcomes for part in parts)]
    outcomes = {name: np.concatenate([part.outcomes[name] for part in parts]) for name in measured}
    return replace(
        parts[0], values=values, morphological=morphological, ids=ids, covariates=covariates, outcomes=outcomes
    )


def numbered(what: str, count: int) -> tuple[str, ...]:
    """Labels for things that came without names."""
    return tuple(f"{what} {number + 1}" for number in range(count))


def _unmasked(values: ArrayLike) -> ArrayLike:
    """NumPy would drop a mask, and show what lies under it."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.ma.filled(values.astype(float if values.dtype.kind in "fiu" else object), np.nan)


def _numeric(values: ArrayLike, axes: int, layout: str) -> np.ndarray:
    try:
        array = np.asarray(list(map(_unmasked, values)) if isinstance(values, list | tuple) else _unmasked(values))
    except (ValueError, TypeError, RuntimeError):
        raise DataError(f"The subjects differ in size. Give one array {layout}.") from None
    if array.ndim != axes or array.dtype.kind not in "fiub":
        raise DataError(f"Expected real numbers of shape {layout}, but got {array.dtype} {array.shape}.")
    return array


def _labels(given: Sequence[object] | None, count: int, what: str) -> tuple[str, ...]:
    if given is None:
        return numbered(what, count)
    labels = tuple(map(str, given))
    if len(labels) != count:
        raise DataError(f"There are {len(labels)} {what} names for {count} {what}s. Give one name each.")
    if len(set(labels if what == "row" else map(name_key, labels))) < count:
        raise DataError(f"Some {what}s have the same name. Give each its own.")
    return labels


def _cells(what: str, given: ArrayLike, ids: Sequence[str]) -> dict[str, str]:
    """By id, as a reader would find them in a table. Those that are missing are absent."""
    cells = np.asarray(_unmasked(given), object)
    if cells.shape != (len(ids),):
        raise DataError(f"The {what} has shape {cells.shape}. Give one value for each of {len(ids)}.")
    texts = ["" if cell is None or str(cell) in ("<NA>", "NaT") else str(cell) for cell in cells]
    sure = settled(texts)
    texts = [sure.get(text, text) if isinstance(cell, str) else text for cell, text in zip(cells, texts, strict=True)]
    refuse_unsettled(texts, f"The {what}", "Give them as numbers.")
    return {subject: text for subject, text in zip(ids, map(phenotype, texts), strict=True) if text}


def _outcome(name: str, given: ArrayLike, ids: Sequence[str]) -> dict[str, float]:
    try:
        values = {subject: float(cell) for subject, cell in _cells(f"outcome '{name}'", given, ids).items()}
    except ValueError:
        raise DataError(f"The outcome '{name}' holds text. Give numbers, with NaN where one is missing.") from None
    if any(abs(value) >= MAX_MAGNITUDE for value in values.values()):
        raise DataError(f"The outcome '{name}' has absurdly large values. Mend them, or write NaN.")
    return values


def _check_values(values: np.ndarray, ids: Sequence[str]) -> None:
    for fault, is_faulty in (
        ("Infinite or absurdly large values", (np.abs(values) >= MAX_MAGNITUDE).any(axis=(1, 2))),
        ("Nothing but NaN", np.isnan(values).all(axis=(1, 2))),
    ):
        if is_faulty.any():
            raise DataError(f"{fault} in {listing(np.array(ids)[is_faulty])}. Mend or remove those subjects.")


def symmetric_edges(
    graphs: np.ndarray, later: np.ndarray, earlier: np.ndarray, rule: str | None, ids: Sequence[str]
) -> np.ndarray:
    """The weights [n, V, E] between these regions of graphs [n, R, R, V], in float32.

    A matrix with one triangle empty, as MRtrix and micapipe write it, is symmetric whatever the rule.
    """
    count, size, _, depth = graphs.shape
    cells = graphs.transpose(0, 3, 1, 2).reshape(count, depth, size * size)
    lower, upper = (cells.take(a * size + b, axis=2).astype(float) for a, b in ((later, earlier), (earlier, later)))
    with np.errstate(invalid="ignore", over="ignore"):
        if not np.array_equal(lower, upper) or rule not in (None, "mean"):
            lower = _reconciled(lower, upper, rule, ids)
        return lower.astype(np.float32)


def _reconciled(lower: np.ndarray, upper: np.ndarray, rule: str | None, ids: Sequence[str]) -> np.ndarray:
    def peak(values: np.ndarray) -> np.ndarray:
        return np.fmax.reduce(np.abs(values), axis=2, keepdims=True, initial=0)

    lower_peak, upper_peak = peak(lower), peak(upper)
    is_triangle = (lower_peak == 0) != (upper_peak == 0)
    if rule not in (None, *CHOICES["symmetrise"]):
        raise DataError(f"Unknown way to symmetrise. Choose from: {listing(CHOICES['symmetrise'])}.")
    settled = np.maximum(lower, upper) if rule == "max" else (lower + upper) / (1 if rule == "sum" else 2)
    settled = {"upper": upper, "lower": lower}.get(rule or "", settled)
    if rule is None and (uneven := ((peak(lower - upper) > 1e-5 * lower_peak) & ~is_triangle).any(axis=(1, 2))).any():
        raise DataError(
            f"The matrix of {listing(np.array(ids)[uneven], 3)} is asymmetric. If it is a network, say how to make "
            f"it symmetric with --symmetrise {'|'.join(CHOICES['symmetrise'])}."
        )
    return np.where(is_triangle, np.where(lower_peak == 0, upper, lower), settled)
