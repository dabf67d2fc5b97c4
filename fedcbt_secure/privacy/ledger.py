"""A hospital's durable memory of what it approved, released, spent and sent: one SQLite file.

Every entry is committed before the message that it describes may leave.
"""

import json
import math
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import hashes

from ..errors import ProtocolError, SettingsError, StorageError
from ..files import check_format

FORMAT = 1

_SCHEMA = (
    "CREATE TABLE approvals (study BLOB PRIMARY KEY, time TEXT)",
    """CREATE TABLE studies (study BLOB PRIMARY KEY, name TEXT, population TEXT, time TEXT,
       epsilon REAL, delta REAL, last_sum INTEGER DEFAULT 0, answered INTEGER DEFAULT 0)""",
    """CREATE TABLE releases (study BLOB, population TEXT, cohort BLOB, subjects BLOB,
       PRIMARY KEY (study, population, cohort, subjects))""",
    """CREATE TABLE charges (study BLOB, slot TEXT, question BLOB, answer BLOB, PRIMARY KEY (study, slot))""",
    "CREATE INDEX kept_answers ON charges (study) WHERE answer IS NOT NULL",
    "CREATE TABLE sent (number INTEGER PRIMARY KEY, entry TEXT, chain TEXT)",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class Entry:
    """A study as the ledger knows it. `population` is the hospital's own name for its pool of subjects."""

    study: bytes
    name: str
    population: str
    epsilon: float  # infinite without DP
    delta: float
    cohort: bytes
    subject_sets: tuple[bytes, ...]


@dataclass(frozen=True)
class Cap:
    epsilon: float = math.inf
    delta: float = math.inf


class Ledger:
    """`path` None keeps the ledger in memory, as simulations do."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self._translated():
            if path:
                os.close(os.open(path, os.O_CREAT, 0o600))
            self._db = sqlite3.connect(path or ":memory:", 30, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            self._db.execute("PRAGMA journal_mode = TRUNCATE")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA secure_delete = ON")
        with self.transaction():
            if not self._one("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA:
                    self._db.execute(statement)
            check_format(path or Path(), self._one("PRAGMA user_version"), FORMAT)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the file's lock; commit everything at the end, or nothing."""
        if self._db.in_transaction:
            yield
            return
        with self._translated(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def approve(self, study: bytes) -> None:
        with self.transaction():
            self._db.execute("INSERT OR IGNORE INTO approvals VALUES (?, ?)", (study, _now()))

    def is_approved(self, study: bytes) -> bool:
        with self.transaction():
            return bool(self._one("SELECT count(*) FROM approvals WHERE study = ?", study))

    def check(self, entry: Entry, cap: Cap, allow_change: bool) -> None:
        """Raise unless this study fits under the cap and cannot be subtracted from an earlier one."""
        with self.transaction():
            filed_under = self._one("SELECT population FROM studies WHERE study = ?", entry.study)
            if filed_under not in (None, entry.population):
                raise SettingsError(f"This study began under the population '{filed_under}'. Keep that name.")
            # Sums of (epsilon, delta) stay valid when studies are chosen adaptively (Rogers et al. 2016).
            epsilon, delta = self._db.execute(
                "SELECT total(epsilon), total(delta) FROM studies WHERE population = ? AND study != ?",
                (entry.population, entry.study),
            ).fetchone()
            earlier = self._db.execute(
                "SELECT cohort, subjects FROM releases WHERE population = ?", (entry.population,)
            )
            released = {tuple(row) for row in earlier}
        if epsilon + entry.epsilon > cap.epsilon * (1 + 1e-12) or delta + entry.delta > cap.delta * (1 + 1e-12):
            raise SettingsError(
                f"This study (epsilon {entry.epsilon:g}, delta {entry.delta:g}) would take the population "
                f"'{entry.population}' past its cap (epsilon {cap.epsilon:g}, delta {cap.delta:g}); other studies "
                f"hold epsilon {epsilon:g}, delta {delta:g}. Ask for a study that spends less."
            )
        if released and not allow_change and any((entry.cohort, each) not in released for each in entry.subject_sets):
            same_subjects = set(entry.subject_sets) <= {subjects for _, subjects in released}
            raise SettingsError(
                f"The population '{entry.population}' was released before with "
                f"{'another cohort' if same_subjects else 'other subjects'}. Whoever holds both results can "
                "subtract them and learn about the difference. If you accept that, pass --allow-change."
            )

    def enter(self, entry: Entry, cap: Cap, allow_change: bool) -> None:
        """Charge the study's whole epsilon, before its first release."""
        with self.transaction():
            self.check(entry, cap, allow_change)
            self._db.execute(
                "INSERT OR IGNORE INTO studies (study, name, population, time, epsilon, delta) VALUES (?,?,?,?,?,?)",
                (entry.study, entry.name, entry.population, _now(), entry.epsilon, entry.delta),
            )
            self._db.executemany(
                "INSERT OR IGNORE INTO releases VALUES (?, ?, ?, ?)",
                [(entry.study, entry.population, entry.cohort, each) for each in entry.subject_sets],
            )

    def claim_sum(self, study: bytes, number: int, most: int) -> None:
        with self.transaction():
            last, answered = self._db.execute(
                "SELECT last_sum, answered FROM studies WHERE study = ?", (study,)
            ).fetchone()
            if number <= last:
                raise ProtocolError(
                    "reused-sum",
                    "The request's sum number is not above the last one answered. A coordinator that has "
                    "lost its checkpoint must start a new study.",
                )
            if answered >= most:
                raise ProtocolError("too-many-sums", "The coordinator asked for more sums than the study allows.")
            self._db.execute(
                "UPDATE studies SET last_sum = ?, answered = answered + 1 WHERE study = ?", (number, study)
            )

    def earlier_answer(self, study: bytes, slot: str, question: bytes) -> bytes | None:
        """None if this slot of the DP budget is unspent; its noised answer if that may be sent again."""
        with self.transaction():
            row = self._db.execute("SELECT * FROM charges WHERE study = ? AND slot = ?", (study, slot)).fetchone()
        if row is not None and (row["question"] != question or row["answer"] is None):
            raise ProtocolError("budget-spent", "This part of the privacy budget is already spent.")
        return row and row["answer"]

    def charge(self, study: bytes, slot: str, question: bytes, answer: bytes) -> None:
        """Spend a slot. Its answer is kept until the next charge, so that a retry draws no new noise."""
        with self.transaction():
            self.forget_answers(study)
            self._db.execute("INSERT INTO charges VALUES (?, ?, ?, ?)", (study, slot, question, answer))

    def forget_answers(self, study: bytes) -> None:
        with self.transaction():
            self._db.execute("UPDATE charges SET answer = NULL WHERE study = ? AND answer IS NOT NULL", (study,))

    def studies(self) -> list[dict[str, Any]]:
        with self.transaction():
            charged = "SELECT count(*) FROM charges WHERE charges.study = studies.study"
            return [
                dict(row) for row in self._db.execute(f"SELECT *, ({charged}) AS charged FROM studies ORDER BY time")
            ]

    def log(self, study: bytes, purpose: str, participants: Sequence[str], message: bytes) -> None:
        entry = json.dumps(
            {
                "time": _now(),
                "study": study.hex(),
                "purpose": purpose,
                "participants": participants,
                "bytes": len(message),
                "digest": _sha256(message),
            }
        )
        with self.transaction():
            previous = self._one("SELECT chain FROM sent ORDER BY number DESC LIMIT 1") or ""
            self._db.execute(
                "INSERT INTO sent (entry, chain) VALUES (?, ?)", (entry, _sha256((previous + entry).encode()))
            )

    def verified_log(self) -> list[dict[str, Any]]:
        """Everything sent, oldest first, each with the hash of the chain up to it."""
        entries, previous = [], ""
        with self.transaction():
            for number, entry, chain in self._db.execute("SELECT * FROM sent ORDER BY number").fetchall():
                previous = _sha256(f"{previous}{entry}".encode())
                if chain != previous:
                    raise StorageError(f"The log in {self._path} was altered at or just before entry {number}.")
                entries.append(json.loads(entry) | {"chain": chain})
        return entries

    def _one(self, query: str, *arguments: object) -> Any:
        row = self._db.execute(query, arguments).fetchone()
        return row and row[0]

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as fault:
            raise StorageError(
                f"Cannot use the ledger {self._path}: {fault}. Nothing was sent that it does not list. Free "
                "disk space or restore the file, and run the command again; a new ledger would forget what was spent."
            ) from None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _sha256(content: bytes) -> str:
    state = hashes.Hash(hashes.SHA256())
    state.update(content)
    return state.finalize().hex()
