import gc
import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fedcbt_secure.core.ledger import Cap, Entry, Ledger
from fedcbt_secure.errors import DataError, SettingsError, StorageError

ENTRY = Entry(b"first", "study", "clinic", 1.0, 1e-5, b"cohort", (b"subjects",))


def test_the_cap_holds_across_restarts_and_studies(tmp_path):
    for study in (b"first", b"first", b"second"):
        Ledger(tmp_path / "ledger").enter(replace(ENTRY, study=study), Cap(2), False)
    ledger, third = Ledger(tmp_path / "ledger"), replace(ENTRY, study=b"third", name="renamed", epsilon=0.1)
    for cap in (Cap(2), Cap(9, 2.5e-5)):
        with pytest.raises(SettingsError, match="past its cap"):
            ledger.enter(third, cap, True)
    ledger.enter(replace(third, population="other people"), Cap(2), False)
    with pytest.raises(SettingsError, match="Keep that name"):
        ledger.enter(replace(ENTRY, population="other people"), Cap(), False)
    assert (tmp_path / "ledger").stat().st_mode & 0o777 == 0o600


def test_a_study_without_dp_is_unbounded():
    ledger, exact = Ledger(None), replace(ENTRY, study=b"exact", epsilon=math.inf, delta=0)
    with pytest.raises(SettingsError, match="past its cap"):
        ledger.enter(exact, Cap(1000), False)
    ledger.enter(exact, Cap(), False)
    with pytest.raises(SettingsError, match=r"past its cap.*no later study fits"):
        ledger.enter(ENTRY, Cap(1000), False)


def test_studies_that_race_cannot_both_take_the_last_of_the_budget(tmp_path):
    def attempt(number):
        try:
            Ledger(tmp_path / "ledger").enter(replace(ENTRY, study=bytes([number])), Cap(3), False)
        except SettingsError:
            return False
        return True

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(attempt, range(8))) == 3


@pytest.mark.parametrize(
    ("change", "words"), [({"cohort": b"other"}, "another cohort"), ({"subject_sets": (b"fewer",)}, "other subjects")]
)
def test_a_change_of_cohort_or_subjects_needs_consent(change, words):
    ledger, changed = Ledger(None), replace(ENTRY, study=b"second", **change)
    ledger.enter(ENTRY, Cap(), False)
    with pytest.raises(SettingsError, match=f"the study 'study', with {words}"):
        ledger.enter(changed, Cap(), False)
    ledger.enter(changed, Cap(), True)
    ledger.check(changed, Cap(), False)
    assert [entry["purpose"] for entry in ledger.verified_log()] == ["allow-change"]


@pytest.mark.parametrize("change", [{"subject_sets": (b"fewer",)}, {"data": b"other values"}])
def test_within_a_study_no_consent_allows_a_change(change):
    ledger = Ledger(None)
    ledger.enter(ENTRY, Cap(), False)
    with pytest.raises(DataError, match="began here with other"):
        ledger.enter(replace(ENTRY, **change), Cap(), True)


@pytest.mark.parametrize(
    "tampering", ["UPDATE sent SET entry = replace(entry, 'train', 'hello')", "DELETE FROM sent WHERE number = 2"]
)
def test_the_log_shows_tampering(tmp_path, tampering):
    ledger = Ledger(tmp_path / "ledger")
    for purpose in ("hello", "train", "receipt"):
        ledger.log(b"study", purpose, ["north"], b"a message")
    assert [(entry["purpose"], entry["bytes"]) for entry in ledger.verified_log()] == [
        ("hello", 9),
        ("train", 9),
        ("receipt", 9),
    ]
    with sqlite3.connect(tmp_path / "ledger") as raw:
        raw.execute(tampering)
    with pytest.raises(StorageError, match="altered"):
        ledger.verified_log()


def test_a_newer_ledger_is_refused(tmp_path):
    Ledger(tmp_path / "ledger")._run("PRAGMA user_version = 4")
    with pytest.raises(StorageError, match="format 4"):
        Ledger(tmp_path / "ledger")


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"not a database" * 100,
        lambda whole: whole.replace(b"clinic", b"clinib"),
        lambda whole: whole.replace(b"noised", b"noisee"),
    ],
)
def test_a_damaged_ledger_is_refused_and_kept_and_no_older_copy_is_advised(tmp_path, damage):
    path = tmp_path / "ledger"
    ledger = Ledger(path)
    ledger.enter(ENTRY, Cap(), False)
    ledger.charge(ENTRY.study, "slot", 0.1, b"noised")
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(StorageError, match="do not put an older copy"):
        Ledger(path)
    assert path.read_bytes() == damaged


def test_a_waiting_study_holds_its_epsilon_only_while_its_process_lives(tmp_path):
    first, second, cap = replace(ENTRY, study=b"1", epsilon=4), replace(ENTRY, study=b"2", epsilon=4), Cap(6, 1)
    waiting = Ledger(tmp_path / "ledger")
    waiting.reserve(first, cap, False)
    with pytest.raises(SettingsError, match="past its cap"):
        Ledger(tmp_path / "ledger").reserve(second, cap, False)
    assert waiting.studies() == []
    del waiting
    gc.collect()
    Ledger(tmp_path / "ledger").enter(second, cap, False)


def test_an_altered_own_sum_is_refused(tmp_path):
    Ledger(tmp_path / "ledger").keep_own_sum(b"1", "a/b/0", 0.1, bytes(8))
    assert Ledger(tmp_path / "ledger").own_sum(b"1", "a/b/0") == bytes(8)
    with sqlite3.connect(tmp_path / "ledger") as database:
        database.execute("UPDATE own_sums SET answer = x'01'")
    with pytest.raises(StorageError, match="damaged"):
        Ledger(tmp_path / "ledger").own_sum(b"1", "a/b/0")
