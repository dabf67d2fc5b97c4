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

    def map(self, work: Callable[[np.ndarray], Outcome], rows: np.ndarray | None = None) -> Iterator[Outcome]:
        """`work` on the edges [n, V, E] of each batch of these subjects (all by default), on all cores."""
        chosen = np.arange(len(self)) if rows is None else rows
        return spread(lambda batch: work(self.edges(chosen[batch])), batches(len(chosen), self.views * self.edge_count))
