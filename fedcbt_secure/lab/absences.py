"""Slow and absent cohorts, as a simulation plays them: a schedule that passes them over in rounds of training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from ..core.study import Cohort, Study
from ..errors import SettingsError
from ..learning.seeded import seeded_uniform
from ..nodes.coordinator.driver import Schedule, random_schedule
from ..text import printable, suggestion


@dataclass(frozen=True)
class Absences:
    """The cohort of each `slow` hospital trains only in every so-manieth round. Any misses one with chance `absent`."""

    slow: tuple[tuple[str, int], ...]
    absent: float

    @classmethod
    def given(cls, slow: Mapping[str, int] | None, absent: float) -> Self | None:
        if not 0 <= absent < 1 or min((slow or {}).values(), default=1) < 1:
            raise SettingsError("Give --absent as a chance under 1, and --slow as HOSPITAL=K, with K at least 1.")
        return cls(tuple((slow or {}).items()), absent) if slow or absent else None

    def schedule(self, study: Study) -> Schedule:
        for name in dict(self.slow).keys() - study.names:
            raise SettingsError(f"There is no hospital '{printable(name)}' to slow. {suggestion(name, study.names)}")
        has_rounds = any(release.is_round for release in study.releases.values())
        if len(study.cohorts) < 2 or study.protocol.survives_dropouts or not has_rounds:
            raise SettingsError(
                "--slow and --absent need a study that trains, under pairwise masks, with two or more cohorts. "
                "Name those with --cohort."
            )
        usual = random_schedule(study)

        def choose(ready: list[Cohort], current_round: int) -> list[Cohort]:
            draws = seeded_uniform(len(ready), "absent", study.settings.seed, current_round)
            there = [
                cohort
                for cohort, draw in zip(ready, draws, strict=True)
                if draw >= self.absent and not any(current_round % k for name, k in self.slow if name in cohort)
            ]
            # A round waits for someone.
            return usual(there or [ready[draws.argmax()]], current_round)

        return choose
