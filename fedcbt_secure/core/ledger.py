"""A hospital's durable memory of what it approved, released, spent and sent.

Every entry is committed before the message that it describes may leave.
"""

import json
import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypedDict

from filelock import BaseFileLock, FileLock, Timeout

from ..errors import DataError, ProtocolError, SettingsError, StorageError
from ..secagg.masks import sha256
from .ledger_file import LedgerFile, closed_study


@dataclass(frozen=True)
class Entry:
    """A study as the ledger knows it. `population` is the hospital's own name for its pool of subjects.

    `subject_sets` has a digest of who is in each of the study's populations, and `data` is one of all their values.
    """

    study: bytes
    name: str
    population: str
    epsilon: float  # infinite without DP
    delta: float
    cohort: bytes
    subject_sets: tuple[bytes, ...]
    data: bytes = b""
    has_ids: bool = True
    members: str = ""  # of the cohort, as people call them


@dataclass(frozen=True)
class Cap:
    """The most that all studies of one population may add up to."""

    epsilon: float = math.inf
    delta: float = math.inf


class Point(NamedTuple):
    """A place in a study's transcript: the number of entries, and their hash."""

    position: int
    head: bytes


@dataclass(frozen=True)
class Spent:
    """One study's part of the ledger. `charged` counts draws of noise."""

    time: str
    population: str
    name: str
    epsilon: float
    delta: float
    answered: int
    charged: int
    is_closed: bool = False


class Closed(NamedTuple):
    """A study's epsilon in the ledger, before it was closed and after."""

    name: str
    before: float
    after: float


class Logged(TypedDict):
    """One line of the log of what was sent and decided."""

    time: str
    study: str
    purpose: str
    participants: list[str]
    bytes: int
    digest: str
    chain: str


class Ledger:
    """`path` None keeps the ledger in memory, as simulations do. One that `is_scratch` never stores a change."""

    def __init__(self, path: Path | None, *, is_scratch: bool = False) -> None:
        self._file = LedgerFile(path, is_scratch=is_scratch)
        self.transaction, self._run, self._one = self._file.transaction, self._file.run, self._file.one
        self._reserved: dict[bytes, BaseFileLock] = {}

    def approve(self, study: bytes) -> None:
        with self.transaction():
            if not self.is_approved(study):
                self._run("INSERT INTO approvals VALUES (?, ?)", study, _now())
                self.log(study, "approved")

    def is_approved(self, study: bytes) -> bool:
        return bool(self._one("SELECT count(*) FROM approvals WHERE study = ?", study))

    def check(self, entry: Entry, cap: Cap, allow_change: bool) -> None:
        """Raise unless the study keeps its data, fits under the cap, and cannot be subtracted from another."""
        with self.transaction():
            self._check_resumption(entry)
            self._check_cap(entry, cap)
            if not allow_change and (change := self._change_in(entry)):
                raise SettingsError(
                    f"The population '{entry.population}' was released before {change}. Whoever holds both results "
                    "can subtract them and learn about the difference. If you accept that, pass --allow-change."
                )

    def reserve(self, entry: Entry, cap: Cap, allow_change: bool) -> None:
        """Hold a study's epsilon for as long as this process lives, so that no other study can take its room.

        A hospital does so before it greets the coordinator. No peer then spends anything on a study that it must leave.
        """
        with self.transaction():
            self.check(entry, cap, allow_change)
            if (lock := self._lock_of(entry.study)) and entry.study not in self._reserved:
                with suppress(Timeout):  # a second process of this study, which the coordinator will turn away
                    lock.acquire()
                    self._reserved[entry.study] = lock
            self._run(
                "INSERT OR REPLACE INTO reservations VALUES (?, ?, ?, ?)",
                *(entry.study, entry.population, entry.epsilon, entry.delta),
            )

    def enter(self, entry: Entry, cap: Cap, allow_change: bool) -> None:
        """Charge the study's whole epsilon and pin its data, before its first release."""
        with self.transaction():
            self.check(entry, cap, allow_change)
            if self._change_in(entry):
                self.log(entry.study, "allow-change")
            self._run(
                "INSERT OR IGNORE INTO studies (study, name, population, time, epsilon, delta) VALUES (?,?,?,?,?,?)",
                *(entry.study, entry.name, entry.population, _now(), entry.epsilon, entry.delta),
            )
            self._run(
                "UPDATE studies SET data = ?, members = ? WHERE study = ?", entry.data, entry.members, entry.study
            )
            self._run("DELETE FROM reservations WHERE study = ?", entry.study)
            for subjects in entry.subject_sets:
                self._run(
                    "INSERT OR IGNORE INTO releases VALUES (?, ?, ?, ?)",
                    *(entry.study, entry.population, entry.cohort, subjects),
                )

    def allow_other_values(self, entry: Entry) -> None:
        """Let the same subjects come back once, in other units. Those without ids will then look like others."""
        with self.transaction():
            self._run("UPDATE studies SET side_of = ?, data = NULL WHERE study = ?", entry.data, entry.study)
            if not entry.has_ids:
                self._run("DELETE FROM releases WHERE study = ?", entry.study)

    def was_mended(self, study: bytes) -> bool:
        """Whether the study went on with other values after `allow_other_values`."""
        return bool(self._one("SELECT side_of != data FROM studies WHERE study = ?", study))

    def point(self, study: bytes) -> Point | None:
        """The latest place in the transcript at which this hospital answered."""
        rows = self._run("SELECT position, head FROM transcripts WHERE study = ?", study)
        return Point(*rows[0]) if rows else None

    def move_on(self, study: bytes, earlier: Point | None, later: Point) -> None:
        with self.transaction():
            if self.point(study) != earlier:
                raise StorageError("Another process has taken this study further on the same ledger. Run only one.")
            self._run("INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?)", study, *later)

    def claim_sum(self, study: bytes, number: int, most: int) -> None:
        with self.transaction():
            ((last, answered),) = self._run("SELECT last_sum, answered FROM studies WHERE study = ?", study)
            if number <= last:
                raise ProtocolError(
                    "reused-sum",
                    "The request's sum number is not above the last one answered. A coordinator that has "
                    "lost its checkpoint must start a new study.",
                )
            if answered >= most:
                raise ProtocolError("too-many-sums", "The coordinator asked for more sums than the study allows.")
            self._run("UPDATE studies SET last_sum = ?, answered = answered + 1 WHERE study = ?", number, study)

    def earlier_answer(self, study: bytes, slot: str) -> bytes | None:
        """None if this slot of the DP budget is unspent; its noised answer if that may be sent again."""
        rows = self._run("SELECT answer FROM charges WHERE study = ? AND slot = ?", study, slot)
        if rows and rows[0][0] is None:
            raise ProtocolError("budget-spent", "This part of the privacy budget is already spent.")
        return rows[0][0] if rows else None

    def charge(self, study: bytes, slot: str, mu_squared: float, answer: bytes) -> None:
        """Spend a slot. Its answer is kept until the next charge, so that a retry draws no new noise."""
        with self.transaction():
            self.forget_answers(study)
            self._run(
                "INSERT INTO charges (study, slot, mu_squared, answer) VALUES (?,?,?,?)",
                study,
                slot,
                mu_squared,
                answer,
            )

    def keep_own_sum(self, study: bytes, slot: str, mu_squared: float, values: bytes) -> None:
        """Spend a slot on a noised sum that stays here, and that a restart must find unchanged."""
        with self.transaction():
            self._run("INSERT INTO charges (study, slot, mu_squared) VALUES (?, ?, ?)", study, slot, mu_squared)
            self._run("INSERT INTO own_sums VALUES (?, ?, ?, ?)", study, slot, sha256(values).hex(), values)

    def own_sum(self, study: bytes, slot: str) -> bytes | None:
        for checksum, values in self._run("SELECT digest, answer FROM own_sums WHERE study=? AND slot=?", study, slot):
            if not isinstance(values, bytes) or checksum != sha256(values).hex():
                raise self._file.damaged("a kept sum was altered")
            return values
        return None

    def forget_answers(self, study: bytes) -> None:
        self._run("UPDATE charges SET answer = NULL WHERE study = ? AND answer IS NOT NULL", study)

    def is_open(self, study: bytes) -> bool:
        """Whether the study has begun here, and has not been closed."""
        return self._one("SELECT is_closed FROM studies WHERE study = ?", study) == 0

    def slots(self, study: bytes) -> list[str]:
        return [row[0] for row in self._run("SELECT slot FROM charges WHERE study = ?", study)]

    def close(self, study: bytes, mu_squared: float | None = None) -> Closed:
        """End an open study for good, and charge it only for its draws. Give `mu_squared` if they did not record it.

        The draws count as one Gaussian release. Those compose in mu squared even if it is decided along the way when
        to stop (Smith & Thakurta 2022), and the cap's sum of epsilons bounds that total.
        """
        from .accounting import Gaussian, epsilon_of  # SciPy is slow to import

        with self.transaction():
            ((name, before, delta),) = self._run("SELECT name, epsilon, delta FROM studies WHERE study = ?", study)
            if mu_squared is None:
                draws = self._run("SELECT mu_squared FROM charges WHERE study = ?", study)
                mu_squared = math.fsum(math.inf if row[0] is None else row[0] for row in draws)
            after = before
            if math.isfinite(before) and math.isfinite(mu_squared):
                after = min(before, epsilon_of([Gaussian(mu_squared**-0.5, 1, 1)], delta)) if mu_squared else 0.0
            changes = after, delta if mu_squared else 0.0, study
            self._run("UPDATE studies SET epsilon = ?, delta = ?, is_closed = 1 WHERE study = ?", *changes)
            self.forget_answers(study)
            self.log(study, "closed")
        return Closed(name, before, after)

    def studies(self) -> list[Spent]:
        charged = "SELECT count(*) FROM charges WHERE charges.study = studies.study"
        columns = f"time, population, name, epsilon, delta, answered, ({charged}), is_closed"
        return [Spent(*row) for row in self._run(f"SELECT {columns} FROM studies ORDER BY time")]

    def log(self, study: bytes, purpose: str, participants: Sequence[str] = (), message: bytes = b"") -> None:
        """Note a message that is about to leave or, without one, a decision of this hospital."""
        entry = json.dumps(
            {
                "time": _now(),
                "study": study.hex(),
                "purpose": purpose,
                "participants": participants,
                "bytes": len(message),
                "digest": sha256(message).hex() if message else "",
            }
        )
        with self.transaction():
            previous = self._one("SELECT chain FROM sent ORDER BY number DESC LIMIT 1") or ""
            self._run("INSERT INTO sent (entry, chain) VALUES (?, ?)", entry, _chained(previous, entry))

    def verified_log(self) -> list[Logged]:
        """Oldest first, each with the hash of the chain up to it."""
        entries, previous = [], ""
        for number, entry, chain in self._run("SELECT * FROM sent ORDER BY number"):
            previous = _chained(previous, entry)
            if chain != previous:
                raise StorageError(f"The log in {self._file.path} was altered at or just before entry {number}.")
            entries.append(json.loads(entry) | {"chain": chain})
        return entries

    def _check_resumption(self, entry: Entry) -> None:
        rows = self._run("SELECT population, data, is_closed FROM studies WHERE study = ?", entry.study)
        for population, data, is_closed in rows:
            if is_closed:
                raise closed_study()
            if population != entry.population:
                raise SettingsError(f"This study began under the population '{population}'. Keep that name.")
            begun_with = {row[0] for row in self._run("SELECT subjects FROM releases WHERE study = ?", entry.study)}
            has_same_subjects = not begun_with or begun_with.issuperset(entry.subject_sets)
            if not has_same_subjects or data not in (None, entry.data):
                other = "values or groups" if has_same_subjects else "subjects"
                raise DataError(
                    f"This study began here with other {other}, and its sums hold those. "
                    "Give the data and the options that it began with, or ask for a new study."
                )

    def _check_cap(self, entry: Entry, cap: Cap) -> None:
        """Sums of (epsilon, delta) stay valid when studies are chosen adaptively (Rogers et al. 2016)."""
        others = "SELECT study, epsilon, delta FROM {} WHERE population = ? AND study != ?"
        held = {row[0]: row for row in self._run(others.format("reservations"), entry.population, entry.study)}
        held = {study: row for study, row in held.items() if self._is_waiting(study)}
        held |= {row[0]: row for row in self._run(others.format("studies"), entry.population, entry.study)}
        epsilon, delta = (math.fsum(row[column] for row in held.values()) for column in (1, 2))
        if epsilon + entry.epsilon <= cap.epsilon * (1 + 1e-12) and delta + entry.delta <= cap.delta * (1 + 1e-12):
            return
        if math.isinf(epsilon) and math.isfinite(cap.epsilon):
            mend = "One of them had no DP, so no later study fits under any cap: only removing epsilon_cap lets it in."
        elif epsilon >= cap.epsilon or delta >= cap.delta:
            mend = "Nothing is left under the cap: only a higher one in this hospital's policy lets a study in."
        else:
            left = math.floor(1000 * min(cap.epsilon - epsilon, 1000) + 1e-9) / 1000
            mend = f"Ask for a DP study of at most epsilon {left:g} and delta {cap.delta - delta:g}."
        if math.isfinite(epsilon) and held:
            mend += " `fedcbt ledger close` gives back what an unfinished study has not drawn."
        raise SettingsError(
            f"This study (epsilon {entry.epsilon:g}, delta {entry.delta:g}) would take the population "
            f"'{entry.population}' past its cap (epsilon {cap.epsilon:g}, delta {cap.delta:g}); other studies "
            f"hold epsilon {epsilon:g}, delta {delta:g}. {mend}"
        )

    def _lock_of(self, study: bytes) -> BaseFileLock | None:
        path = self._file.path
        if path is None:
            return None
        return FileLock(path.with_name(f".{path.name}.{study.hex()[:16]}.lock"), timeout=0, thread_local=False)

    def _is_waiting(self, study: bytes) -> bool:
        """Whether the process that reserved a study's epsilon still lives."""
        try:
            with self._lock_of(study) or nullcontext():
                return self._file.path is None
        except Timeout:
            return True

    def _change_in(self, entry: Entry) -> str:
        """How this study differs from all that was released of its population; empty if it does not."""
        rows = self._run(
            "SELECT cohort, subjects, name, members FROM releases JOIN studies USING (study) "
            "WHERE releases.population = ? ORDER BY time",
            entry.population,
        )
        released = {(cohort, subjects) for cohort, subjects, *_ in rows}
        if not rows or all((entry.cohort, each) in released for each in entry.subject_sets):
            return ""
        *_, name, members = rows[-1]
        if not {subjects for _, subjects in released}.issuperset(entry.subject_sets):
            return f"in the study '{name}', with other subjects"
        then = f"then {members}; " if members else ""
        return f"in the study '{name}', with another cohort ({then}now {entry.members})"


def _chained(previous: str, entry: str) -> str:
    return sha256(f"{previous}{entry}".encode()).hex()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
