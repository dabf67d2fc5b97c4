"""What every reader yields, whatever the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..errors import DataError


class Unusable(DataError):
    """A file holds nothing that is read. Beside other data that is a note, and without any it is the error."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """Scans from one source, a row each.

    `values` is [rows, regions, views] for regional measures and [rows, regions, regions, views] for networks, with
    NaN if missing. `visits` and `people` are given where the source states them apart from the ids, and `details`
    holds its other columns. A source of one scan has them in `cells`, which is quicker.
    """

    source: str
    ids: Sequence[str]
    regions: tuple[str, ...]
    views: tuple[str, ...]
    values: np.ndarray
    hemisphere: str = ""
    atlas: str = "custom"
    has_ids: bool = True
    visits: Sequence[str] = ()
    people: Sequence[str] = ()
    details: pd.DataFrame | None = None
    cells: Mapping[str, str] | None = None
    is_converted: bool = False

    @property
    def is_network(self) -> bool:
        return self.values.ndim == 4

    def keeping(self, is_kept: Sequence[bool]) -> Self:
        if all(is_kept):
            return self
        rows = np.flatnonzero(is_kept).tolist()
        ids, visits, people = (
            [column[row] for row in rows] if column else [] for column in (self.ids, self.visits, self.people)
        )
        details = None if self.details is None else self.details.iloc[rows]
        return replace(self, ids=ids, visits=visits, people=people, values=self.values[rows], details=details)
