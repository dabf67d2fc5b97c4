"""What a coordinator is doing and who is there, kept in its folder for `fedcbt status`."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ...core.study import Study
from ...errors import StorageError
from ...files import converted, read_json, write_json
from ..observer import Observer

FORMAT = 1
NAME = ".status.json"
CONNECTED, SIGNED = "connected", "has signed the result"
_SECONDS_BETWEEN_STEPS = 5.0


class Status(msgspec.Struct, kw_only=True):
    """`hospitals` has each one's state, and the time since which it holds."""

    format: int = FORMAT
    study: str
    fingerprint: str
    hospitals: dict[str, tuple[str, str]]
    progress: str = ""
    is_finished: bool = False

    @property
    def missing(self) -> list[str]:
        return [name for name, (state, _) in self.hospitals.items() if state not in (CONNECTED, SIGNED)]


class StatusKeeper(Observer):
    """Passes everything on to another observer."""

    def __init__(self, study: Study, folder: Path, observer: Observer) -> None:
        unseen = dict.fromkeys(study.names, ("has not come", _now()))
        self._status = Status(study=study.name, fingerprint=study.fingerprint, hospitals=unseen)
        self._path, self._observer, self._written_at = folder / NAME, observer, 0.0
        self._write()

    def attendance(self, text: str) -> None:
        self._observer.attendance(text)

    def note(self, text: str) -> None:
        self._observer.note(text)

    def seat(self, name: str, state: str) -> None:
        if self._status.hospitals[name][0] not in (state, SIGNED):
            self._status.hospitals[name] = state, _now()
            self._write()

    def progress(self, task: str, done: int, total: int) -> None:
        self._observer.progress(task, done, total)
        self._status.progress = f"{task}, {done:,} of at most {total:,} steps"
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_STEPS:
            self._write()

    def finish(self) -> None:
        self._status.is_finished = True
        self._write()

    def _write(self) -> None:
        self._written_at = time.monotonic()
        with suppress(StorageError):  # no study stops for its status
            write_json(self._path, msgspec.to_builtins(self._status))


def read_status(folder: Path) -> Status:
    if not (folder / NAME).is_file():
        raise StorageError(f"No coordinator has run in {folder}. Give the folder that its --out names.")
    return converted(folder / NAME, read_json(folder / NAME, FORMAT), Status)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
