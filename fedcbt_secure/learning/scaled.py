"""Subjects in the study's units."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from ..cores import spread
from ..data.subjects import Subjects, batches

Outcome = TypeVar("Outcome")

_KEPT_VALUES = 2**24


def study_divisors(hospitals: list[Subjects]) -> np.ndarray:
    """The subjects' mean edge weights [V], for experiments that hold all the data."""
    return np.nanmean(np.concatenate([subjects.view_means() for subjects in hospitals]), axis=0)


class Scaled:
    """Subjects' edges over `divisors` ([V], or [S, V]): kept if few, else built a batch at a time."""

    def __init__(self, subjects: Subjects, divisors: np.ndarray) -> None:
        self.subjects = subjects
        self.views, self.edge_count = len(subjects.views), subjects.edge_count
        self.divisors = np.broadcast_to(divisors, (len(subjects), self.views))
        is_small = len(subjects) * self.views * self.edge_count <= _KEPT_VALUES
        self._kept = subjects.edges(divisors=self.divisors) if is_small else None

    def __len__(self) -> int:
        return len(self.subjects)

    def edges(self, rows: np.ndarray) -> np.ndarray:
        return self.subjects.edges(rows, self.divisors[rows]) if self._kept is None else self._kept[rows]

    def pool(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Edges that hold at least these subjects, and where in them each of `rows` is."""
        if self._kept is not None:
            return self._kept, rows
        needed, places = np.unique(rows, return_inverse=True)
        return self.edges(needed), places.reshape(rows.shape)

    def narrowed(self, rows: np.ndarray) -> tuple["Scaled", np.ndarray]:
        """A store in which these subjects are cheap to read again and again, and their rows in it."""
        if self._kept is not None:
            return self, rows
        return Scaled(self.subjects.take(rows), self.divisors[rows]), np.arange(len(rows))

    def batches(self, count: int) -> list[slice]:
        return batches(count, self.views * self.edge_count)

    def map(self, work: Callable[[np.ndarray], Outcome], rows: np.ndarray | None = None) -> Iterator[Outcome]:
        """`work` on the edges [n, V, E] of each batch of these subjects (all by default), on all cores."""
        chosen = np.arange(len(self)) if rows is None else rows
        return spread(lambda batch: work(self.edges(chosen[batch])), self.batches(len(chosen)))

    def map_singly(
        self, work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """As `map`, but `work` sees one subject at a time: in a batch, the others would change its rounding."""
        return self.map(lambda edges: np.concatenate([work(each[None].copy()) for each in edges]), rows)
