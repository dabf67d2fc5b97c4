"""A hospital's subjects as the gate holds them, and the batches in which it shows them to a query."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np

from ..data.subjects import Subjects

Array = np.ndarray
Value = TypeVar("Value")

_BATCH_VALUES, _LARGEST_BATCH = 500_000, 512
_KEPT_VALUES = 2**24


@dataclass(frozen=True)
class Kept:
    """The name of an own sum, and the standard deviation of each of its values."""

    label: str
    noise: float


@dataclass(eq=False)
class Own:
    """What one hospital knows beside its subjects: its place in the study, its policy's least cell, its own sums."""

    place: int
    least_cell: int
    device: str = "cpu"
    sums: dict[str, Array] = field(default_factory=dict)
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __getitem__(self, kept: Kept) -> Array:
        return self.sums[kept.label]

    def once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Something that follows from own sums and public values, computed on first use."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]


@dataclass(frozen=True, eq=False)
class Group:
    """One group's people at one hospital, each once, in the order of `draws`: a uniform hash of each one's id.

    `panels` hold the hospital's own views, whose places in the study are `views`. `rows` [people, panels] says where
    each person is in each panel, or is -1.
    """

    index: int
    study_views: tuple[str, ...]
    views: Array
    panels: tuple[Subjects, ...]
    rows: Array
    ids: tuple[str, ...]
    draws: Array
    is_held_out: Array
    variables: Mapping[str, Array]
    outcomes: Array
    scanners: Array
    kept: dict[Hashable, Array] = field(default_factory=dict)


class Batch:
    """Some subjects of one group at one hospital. NaN stands for whatever a subject lacks: a cell, a view, a panel."""

    def __init__(self, source: Group, own: Own, rows: Array | None = None) -> None:
        self._source, self.own, self.group = source, own, source.index
        self._rows = np.arange(len(source.ids)) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(map(self._source.ids.__getitem__, self._rows))

    @property
    def variables(self) -> dict[str, Array]:
        """[n] for each declared variable: its number, or the place of its level."""
        return {name: values[self._rows] for name, values in self._source.variables.items()}

    @property
    def outcomes(self) -> Array:
        """[n, the study's outcomes]."""
        return self._source.outcomes[self._rows]

    @property
    def scanners(self) -> Array:
        """[n]: which of this hospital's scanners each subject was in, from 0."""
        return self._source.scanners[self._rows]

    @property
    def draws(self) -> Array:
        """[n]: uniform numbers that follow from each subject's id and the seed. The lowest are the holdout."""
        return self._source.draws[self._rows]

    @property
    def is_held_out(self) -> Array:
        return self._source.is_held_out[self._rows]

    def subjects(self, panel: int) -> Subjects:
        """The subjects' measures or networks in one panel, with all of the study's views."""
        source = self._source
        held, rows = source.panels[panel], source.rows[self._rows, panel]
        if len(source.views) == len(source.study_views) and (rows >= 0).all():
            values = held.values[rows]
        else:
            values = np.full((len(rows), len(source.study_views), held.values.shape[2]), np.nan, held.values.dtype)
            values[np.ix_(rows >= 0, source.views)] = held.values[rows[rows >= 0]]
        shown = copy(held)  # `replace` would check every field again, in every query
        vars(shown).update(values=values, views=source.study_views, ids=self.ids, covariates={}, outcomes={})
        return shown

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self._source, self.own, self._rows[rows])

    def among(self, subjects: str) -> Self:
        """Those for 'training', those of the 'holdout', or 'all'."""
        return self if subjects == "all" else self.take(self.is_held_out == (subjects == "holdout"))

    def split(self, values_each: int) -> Iterator[Self]:
        """Batches of a few megabytes."""
        size = min(_LARGEST_BATCH, max(1, _BATCH_VALUES // max(1, values_each)))
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def cached(self, key: Hashable, compute: Callable[["Batch"], Array], values_each: int) -> Array:
        """`compute(self)`, an array with a row for each subject. If it is small, it is kept for later queries."""
        source = self._source
        if len(self) < 2 or len(source.ids) * values_each > _KEPT_VALUES:
            return compute(self)
        if (whole := source.kept.get(key)) is None:
            whole = np.concatenate([compute(batch) for batch in Batch(source, self.own).split(values_each)])
            if whole.size + sum(each.size for each in list(source.kept.values())) > _KEPT_VALUES:
                source.kept.clear()
            source.kept[key] = whole
        return whole[self._rows]
