"""What a hospital's IT department sees: logs, exit statuses, and a hospital that cannot come."""

import math
import re
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
from pilot import COORDINATOR, Pilot

from fedcbt_secure.cli import main, progress
from fedcbt_secure.core.ledger import Cap, Entry, Ledger
from fedcbt_secure.data.arrays import write_graphs
from fedcbt_secure.transport import messages
from fedcbt_secure.transport.server import Server

STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\+00:00 "
NAME = "hospital-1"


@pytest.fixture
def pilot(tmp_path, fedcbt):
    return Pilot(tmp_path)


@contextmanager
def listening(pilot):
    """The coordinator's socket alone, and the messages that reach it."""
    heard, stop = [], threading.Event()
    allowed = {each.name: each.transport_key for each in pilot.study.hospitals}
    with Server(f"127.0.0.1:{pilot.port}", pilot.keys[COORDINATOR].transport, allowed, 10_000) as server:

        def serve():
            while (received := server.receive(0.2)) or not stop.is_set():
                heard.extend([messages.decode_from_hospital(received[1])] if received else [])

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield heard
        finally:
            stop.set()
            thread.join()


def test_exit_statuses_tell_try_again_from_never(pilot, tmp_path, capsys):
    hospital = [*pilot.arguments(NAME), "--wait", "0.1"]
    assert main(hospital) == main([*pilot.arguments(COORDINATOR), "--wait", "0.1"]) == 75
    (tmp_path / f"{NAME}.policy.toml").write_text("require_dp = true")
    assert main(hospital) == main([*hospital, "--approve", "AAAA"]) == main([*hospital, "--proxy", "ftp://a:1"]) == 1
    printed = capsys.readouterr()
    assert all(re.match(STAMP, line) for line in (printed.out + printed.err).splitlines())


def test_a_log_gets_a_line_now_and_then_and_no_bar(capsys, monkeypatch):
    with progress.Progress() as shown:
        for second in range(100):
            monkeypatch.setattr(progress.time, "monotonic", lambda second=second: second)
            shown.progress("training", second, 200)
    assert capsys.readouterr().err == "".join(f"training: {done} of at most 200 done.\n" for done in (0, 30, 60, 90))


@pytest.mark.parametrize("rows", [("ann", "bob"), ("ann", "ann")], ids=["missing cell", "unreadable"])
def test_a_log_names_subjects_only_when_asked(pilot, tmp_path, fedcbt, rows):
    subjects = pilot.data[0]
    lines = [["subject", *(f"lh_{region}_{view}" for view in subjects.views for region in subjects.regions)]]
    lines += [[name, *map(str, values.ravel())] for name, values in zip(subjects.ids, subjects.values, strict=True)]
    lines[1][0], lines[2][0] = rows
    lines[1][3] = "" if rows[0] != rows[1] else lines[1][3]
    (tmp_path / "table.csv").write_text("\n".join(map(",".join, lines)))
    command = ["table.csv" if word.endswith(".npz") else word for word in pilot.arguments(NAME)] + ["--wait", "0.1"]
    logged = fedcbt(*command, fails=True)
    assert not re.search(r"\bann\b", logged) and "--show-ids" in logged
    assert re.search(r"\bann\b", fedcbt(*command, "--show-ids", fails=True))


def test_a_hospital_that_stops_on_its_own_checks_says_so_and_no_more(pilot, tmp_path, fedcbt):
    few = replace(pilot.data[0], values=pilot.data[0].values[:7], ids=pilot.data[0].ids[:7])
    write_graphs(tmp_path / f"{NAME}.npz", few, "")
    approved = pilot.arguments(NAME)
    with listening(pilot) as heard:
        assert "7 subjects" in fedcbt(*approved, "--check", fails=True)
        fedcbt(*(word for word in approved if word not in ("--approve", pilot.study.fingerprint)), fails=True)
        assert "coordinator was told" in fedcbt(*approved, fails=True)
    assert heard == [
        messages.Refusal(pilot.study.digest, "local-error", "The hospital stopped for a reason of its own.")
    ]
    assert [each["purpose"] for each in Ledger(tmp_path / f"{NAME}.ledger").verified_log()] == ["refusal"]


def test_the_log_shows_decisions(pilot, tmp_path, fedcbt):
    ledger = Ledger(tmp_path / "ledger")
    ledger.approve(pilot.study.digest)
    for study, cohort in ((bytes(32), b"one"), (pilot.study.digest, b"other")):
        ledger.enter(Entry(study, "pilot", "default", 1, 0, cohort, (b"subjects",)), Cap(), allow_change=True)
    _, approved, allowed, _ = fedcbt("ledger", "log", "ledger").splitlines()
    assert pilot.study.fingerprint[:9] in approved and "approved the study" in approved
    assert "allow-change" in allowed and "allowed a change" in allowed


def test_an_earlier_exact_release_shows_at_that_hospital_alone(tmp_path, fedcbt, monkeypatch):
    pilot = Pilot(tmp_path, regions=4, epsilon=4, method="direct", reply_interval=0)
    earlier = Entry(bytes(32), "first look", "default", math.inf, 0, b"cohort", (b"subjects",))
    Ledger(tmp_path / f"{NAME}.ledger").enter(earlier, Cap(), allow_change=False)
    pilot.options[NAME].append("--allow-change")
    pilot.run_in_threads(monkeypatch)
    assert {name for name in pilot.keys if "first look" in (tmp_path / name / "report.html").read_text()} == {NAME}

    # As if it had been stopped between its receipt and its report. The coordinator is gone by now.
    (tmp_path / NAME / "report.html").unlink()
    assert "is finished" in fedcbt(*pilot.arguments(NAME), "--wait", "0.1")
    assert "first look" in (tmp_path / NAME / "report.html").read_text()
