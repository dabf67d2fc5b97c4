"""An experiment's finished runs on disk, one file each, named by the run's identity."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import StorageError
from ..files import converted, read_json, write_checked_json
from ..nodes.observer import Observer
from ..version import __version__
from .identity import FIRST_RELEASE, first_release_identity, identity

FORMAT = 2
FOLDER = ".runs"


@dataclass(frozen=True)
class Lasting:
    """Says that a run of an earlier release will do, if its value `fits`.

    Runs that do not `mix` are taken only if one release made them all, since their mean would describe neither.
    """

    fits: Callable[[Any], bool]
    mix: bool


@dataclass(frozen=True)
class Run:
    """A module-level function that returns plain JSON values, and its arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    lasting: Lasting | None = None


@dataclass(frozen=True)
class Kept:
    release: str
    value: Any


class _File(msgspec.Struct, frozen=True):
    """The value stays JSON text, in which NaN and infinity survive."""

    format: int
    release: str
    value: str


class KeptRuns:
    """With `afresh`, nothing of an earlier release is taken."""

    def __init__(self, out: Path, observer: Observer, *, afresh: bool) -> None:
        self._folder, self._observer, self._afresh = out / FOLDER, observer, afresh
        self._first_marker = self._folder / "experiment"

    def began_in_first_release(self, *experiment: object) -> bool:
        marker = self._first_marker
        return marker.is_file() and marker.read_bytes() == first_release_identity(*experiment).encode()

    def keep(self, run: Run, text: str) -> None:
        write_checked_json(self._path(run), _File(FORMAT, __version__, text))

    def usable(self, runs: Sequence[Run]) -> dict[int, Kept]:
        """By their place in `runs`."""
        found = {place: kept for place, run in enumerate(runs) if (kept := self._find(run))}
        unmixed = [place for place, run in enumerate(runs) if run.lasting and not run.lasting.mix]
        if len({found[place].release if place in found else __version__ for place in unmixed}) > 1:
            return {place: kept for place, kept in found.items() if kept.release == __version__ or place not in unmixed}
        return found

    def _find(self, run: Run) -> Kept | None:
        lasting = None if self._afresh else run.lasting
        try:
            kept = self._read(run) or (self._read_first_release(run) if lasting else None)
            if not kept or kept.release == __version__:
                return kept
            if lasting and not lasting.fits(kept.value):
                raise StorageError
        except StorageError:
            self._observer.note(f"A run kept in {self._folder} is damaged or unreadable, so it is done again.")
            return None
        return kept if lasting else None

    def _read(self, run: Run) -> Kept | None:
        if not (path := self._path(run)).exists():
            return None
        file = converted(path, read_json(path, FORMAT), _File)
        if file.format < FORMAT:
            raise StorageError
        return Kept(file.release, json.loads(file.value))

    def _read_first_release(self, run: Run) -> Kept | None:
        if not self._first_marker.exists():
            return None
        path = self._folder / f"{first_release_identity(run.function, run.arguments)}.json"
        return Kept(FIRST_RELEASE, read_json(path, 1).get("value")) if path.exists() else None

    def _path(self, run: Run) -> Path:
        return self._folder / f"{identity(run.function, run.arguments)}.json"
