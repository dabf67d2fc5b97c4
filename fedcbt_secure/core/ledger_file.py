"""The ledger's SQLite file: its tables, its migrations, and its seal against damage."""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import ProtocolError, StorageError
from ..files import check_format, write_atomically
from ..secagg.masks import sha256

FORMAT = 3

_FIRST_TABLES = (
    "CREATE TABLE approvals (study BLOB PRIMARY KEY, time TEXT)",
    """CREATE TABLE studies (study BLOB PRIMARY KEY, name TEXT, population TEXT, time TEXT,
       epsilon REAL, delta REAL, last_sum INTEGER DEFAULT 0, answered INTEGER DEFAULT 0)""",
    """CREATE TABLE releases (study BLOB, population TEXT, cohort BLOB, subjects BLOB,
       PRIMARY KEY (study, population, cohort, subjects))""",
    """CREATE TABLE charges (study BLOB, slot TEXT, question BLOB, answer BLOB, PRIMARY KEY (study, slot))""",
    "CREATE INDEX kept_answers ON charges (study) WHERE answer IS NOT NULL",
    "CREATE TABLE sent (number INTEGER PRIMARY KEY, entry TEXT, chain TEXT)",
)
_TO_FORMAT_2 = (
    # `data` pins the subjects' values. `unchecked` counts the sums that were answered before sums were checked.
    "ALTER TABLE studies ADD COLUMN data BLOB",
    "ALTER TABLE studies ADD COLUMN unchecked INTEGER DEFAULT 0",
    # Which side of the study's units a noised test found which data on.
    "ALTER TABLE studies ADD COLUMN side INTEGER DEFAULT 0",
    "ALTER TABLE studies ADD COLUMN side_of BLOB",
    "ALTER TABLE studies ADD COLUMN members TEXT",
    "UPDATE studies SET unchecked = answered",
    "CREATE TABLE transcripts (study BLOB PRIMARY KEY, position INTEGER, head BLOB)",
    "CREATE TABLE seal (digest TEXT)",
    "INSERT INTO seal VALUES (NULL)",
)
_TO_FORMAT_3 = (
    # `mu_squared` is what a draw costs, with no credit for sampling. A closed study keeps only what it drew.
    "ALTER TABLE charges ADD COLUMN mu_squared REAL",
    "ALTER TABLE studies ADD COLUMN is_closed INTEGER DEFAULT 0",
    """CREATE TRIGGER no_draw_once_closed BEFORE INSERT ON charges
       WHEN (SELECT is_closed FROM studies WHERE study = NEW.study)
       BEGIN SELECT RAISE(ABORT, 'the study is closed'); END""",
    "CREATE TABLE own_sums (study BLOB, slot TEXT, digest TEXT, answer BLOB, PRIMARY KEY (study, slot))",
    "CREATE TABLE reservations (study BLOB PRIMARY KEY, population TEXT, epsilon REAL, delta REAL)",
)
_MIGRATIONS = {1: _TO_FORMAT_2, 2: _TO_FORMAT_3}
# All that a decision rests on. Older charges cannot be asked for again, and the log has a chain of its own.
_SEALED = (
    "SELECT * FROM approvals ORDER BY study",
    "SELECT * FROM studies ORDER BY study",
    "SELECT * FROM releases ORDER BY study, population, cohort, subjects",
    "SELECT * FROM transcripts ORDER BY study",
    "SELECT * FROM charges INDEXED BY kept_answers WHERE answer IS NOT NULL ORDER BY study",
    "SELECT number, chain FROM sent ORDER BY number DESC LIMIT 1",
)
_SEALED_SINCE_FORMAT_3 = ("SELECT study, slot, digest FROM own_sums ORDER BY study, slot",)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class LedgerFile:
    """`path` None keeps it in memory, as simulations do. One that `is_scratch` is read into memory."""

    def __init__(self, path: Path | None, *, is_scratch: bool = False) -> None:
        self.path = path
        with self._translated():
            if path and path.suffix in (".key", ".card", ".toml"):
                raise StorageError(f"{path} is not a ledger. Give NAME.ledger, which lies beside the hospital's key.")
            # SQLite's journal outlasts a deleted ledger, whose cap would else be forgotten.
            if path and path.with_name(f"{path.name}-journal").exists() and not path.exists():
                raise self.damaged("it was deleted or moved. If it was moved, put it back")
            if path and not path.exists():
                _create(path)
            if path and not path.stat().st_size:
                raise self.damaged("it is empty")
            self._db = sqlite3.connect(path or ":memory:", 30, isolation_level=None, check_same_thread=False)
            if is_scratch:
                stored, self._db = self._db, sqlite3.connect(":memory:", isolation_level=None)
                with closing(stored):
                    stored.backup(self._db)
            for setting in ("journal_mode = TRUNCATE", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                self._db.execute(f"PRAGMA {setting}")
            if not path:
                _begin_first_format(self._db)
        with self.transaction():
            self._migrate_or_verify()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the file's lock; commit everything at the end, or nothing."""
        if self._db.in_transaction:
            yield
            return
        with self._translated(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            changes = self._db.total_changes
            yield
            if self.path and self._db.total_changes > changes:
                self._db.execute("UPDATE seal SET digest = ?", (self._seal(),))

    def run(self, statement: str, *arguments: object) -> list[Any]:
        if self._db.in_transaction:
            return self._db.execute(statement, arguments).fetchall()
        with self.transaction():
            return self.run(statement, *arguments)

    def one(self, query: str, *arguments: object) -> Any:
        rows = self.run(query, *arguments)
        return rows[0][0] if rows else None

    def _migrate_or_verify(self) -> None:
        if self.one("PRAGMA integrity_check(1)") != "ok":
            raise self.damaged("its tables do not hold together")
        version = self.one("PRAGMA user_version")
        check_format(self.path or Path(), version, FORMAT)
        if version > 1 and self.path and self.one("SELECT digest FROM seal") != self._seal(version):
            raise self.damaged("its entries were altered")
        for earlier in range(version, FORMAT):
            for statement in (*_MIGRATIONS[earlier], f"PRAGMA user_version = {earlier + 1}"):
                self._db.execute(statement)
            self._db.execute("UPDATE seal SET digest = NULL")  # a change, so that the transaction seals it anew

    def _seal(self, version: int = FORMAT) -> str:
        queries = _SEALED + (_SEALED_SINCE_FORMAT_3 if version > 2 else ())
        cells = (cell for query in queries for row in self._db.execute(query) for cell in row)
        return sha256(b"\0".join(cell if isinstance(cell, bytes) else repr(cell).encode() for cell in cells)).hex()

    def damaged(self, how: str) -> StorageError:
        return StorageError(
            f"The ledger {self.path} is damaged: {how}. Keep the file, and do not put an older copy in its place: that "
            "would forget what was spent and draw spent noise again. Leave this key's unfinished studies, make a new "
            "key, and lower its policy's epsilon_cap by all that the old key may have spent."
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as fault:
            code = getattr(fault, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in _DAMAGE and not isinstance(fault, OSError):
                raise self.damaged("SQLite cannot read it") from None
            if getattr(fault, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
                raise closed_study() from None
            is_busy = code == sqlite3.SQLITE_BUSY
            mend = "Stop the other process that uses it" if is_busy else "Free disk space, or mend its path and rights"
            raise StorageError(
                f"Cannot use the ledger {self.path}: {fault}. Nothing was sent that it does not list. {mend}, "
                "and run the command again."
            ) from None


def closed_study() -> ProtocolError:
    return ProtocolError("budget-spent", "This hospital has closed the study in its ledger. Ask for a new study.")


def _begin_first_format(database: sqlite3.Connection) -> None:
    """A new ledger starts at format 1, so that the migration is the one way to today's tables."""
    for statement in (*_FIRST_TABLES, "PRAGMA user_version = 1"):
        database.execute(statement)


def _create(path: Path) -> None:
    """Whole or not at all, so that an empty file is always a damaged one. Of two that race, one wins."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.new")
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        _begin_first_format(database)
        write_atomically(draft, database.serialize(), private=True)
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()
