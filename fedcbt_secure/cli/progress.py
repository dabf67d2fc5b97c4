"""A study's progress, as a bar on a terminal and as a line now and then in a log."""

import sys
import time
from typing import Self

from tqdm import tqdm

from ..core.study import Study
from ..nodes.observer import Observer
from ..report.forecast import expected_noise
from ..results.consent import is_protected, temporal_effect
from ..text import printable
from .logs import is_unattended

_SECONDS_BETWEEN_LINES = 30.0


class Progress(Observer):
    """`subjects` is the size of a simulated population. Attendance is shown only for real hospitals."""

    def __init__(self, *, shows_attendance: bool = False, subjects: int = 0) -> None:
        self._shows_attendance, self._subjects = shows_attendance, subjects
        self._bar: tqdm | None = None
        self._task, self._line_at = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def planned(self, study: Study) -> None:
        protection = f"under {study.settings.protocol} masks" if is_protected(study) else "UNPROTECTED"
        self.note(
            f"{len(study.names)} hospitals in {len(study.cohorts)} cohort(s), {protection}. {temporal_effect(study)}"
        )
        if study.settings.rounds and not any(each.is_round for each in study.releases.values()):
            self.note("This study trains no DGN, so --rounds has no effect. For one, add --method dgn.")
        if study.settings.is_private and self._subjects:
            self.note(expected_noise(study, self._subjects, is_total=False))

    def attendance(self, text: str) -> None:
        if self._shows_attendance:
            self.note(text)

    def note(self, text: str) -> None:
        tqdm.write(printable(text), file=sys.stderr)

    def progress(self, task: str, done: int, total: int) -> None:
        is_new, self._task = task != self._task, task
        if is_unattended():
            if is_new or time.monotonic() - self._line_at >= _SECONDS_BETWEEN_LINES:
                self._line_at = time.monotonic()
                self.note(f"{task}: {done:,} of at most {total:,} done." if total > 1 else f"{task}: under way.")
            return
        if self._bar is None or is_new:
            self.close()
            self._bar = tqdm(desc=printable(task), total=total, initial=done, leave=False)
        self._bar.total = total
        self._bar.update(done - self._bar.n)
