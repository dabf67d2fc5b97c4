"""A row of `leakage.csv`."""

from typing import NamedTuple

from ...core.settings import Settings
from ..intervals import Record


class Row(NamedTuple):
    """`recovered` runs from 0, nothing, to 1, all. Attacks on subjects also say how near they came.

    `closest` is the best likeness of any guess to a subject, and `control` that to someone outside the study.
    """

    schedule: str
    recovered: float
    meaning: str
    closest: float | None = None
    control: float | None = None

    def under(self, settings: Settings) -> "Row":
        """For an attack that is tried both with and without DP."""
        if not settings.is_private:
            return self._replace(meaning=f"{self.meaning} (no DP)")
        return self._replace(schedule=f"{self.schedule}-dp", meaning=f"{self.meaning} (epsilon {settings.epsilon:g})")

    @property
    def record(self) -> Record:
        return {name: value for name, value in self._asdict().items() if value is not None}
