"""Simulated hospitals that hold the same people. Real hospitals cannot check this.

Epsilon is for one row, and a cohort of copies hides nobody. But honest data has a few equal rows: ABIDE does.
"""

from collections import Counter
from collections.abc import Mapping

from ..data.subjects import Subjects, numbered
from ..errors import DataError
from ..text import printable

_FEW_ROWS, _FEW_SHARE = 3, 0.25
_MEND = "Each subject may be at one hospital only: give each its own data, or split one set with --hospitals N."


def refuse_copies(parts: Mapping[str, Subjects]) -> None:
    """`parts` are one population's subjects, by hospital."""
    rows = {name: [hash(values.tobytes()) for values in part.values] for name, part in parts.items()}
    holders = Counter(row for own in rows.values() for row in set(own))
    holder: dict[tuple[str, int], str] = {}
    for name, part in parts.items():
        distinct = set(rows[name])
        shared = sum(holders[row] > 1 for row in distinct)
        if shared > max(_FEW_ROWS, _FEW_SHARE * len(distinct)) or 0 < shared == len(distinct):
            raise DataError(f"{shared} subjects at {printable(name)} have the very values of others elsewhere. {_MEND}")
        unnamed = set(numbered("row", len(part)))
        for subject, row in zip(part.ids, rows[name], strict=True):
            if subject not in unnamed and (other := holder.setdefault((subject, row), name)) != name:
                raise DataError(
                    f"{printable(subject)} is at {printable(other)}, and with the very values at {printable(name)}. "
                    + _MEND
                )
