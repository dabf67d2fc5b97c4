"""Real processes on loopback."""

import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from pilot import COORDINATOR, Pilot, Relay, wait_for

from fedcbt_secure.analyses.study_file import read_study, write_study
from fedcbt_secure.cli import main
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.nodes import hospital_process
from fedcbt_secure.nodes.coordinator.checkpoint import NAME, Checkpoint
from fedcbt_secure.transport import messages
from fedcbt_secure.transport.client import Client


@pytest.fixture
def as_under_nohup():
    earlier = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_kills_and_signals_lose_nothing(tmp_path, fedcbt, as_under_nohup):
    with Pilot(tmp_path, rounds=150, method="dgn", early_stopping=False) as pilot:
        pilot.start()
        chance = random.Random(0)
        blows = [
            (COORDINATOR, signal.SIGKILL),
            ("hospital-1", signal.SIGKILL),
            ("hospital-2", signal.SIGTERM),
            (COORDINATOR, signal.SIGINT),
        ]
        for name, blow in blows:
            reached = pilot.rounds() + 2
            wait_for(lambda reached=reached: pilot.rounds() >= reached)
            time.sleep(chance.uniform(0, 0.02))
            pilot.running[name].send_signal(blow)
            assert pilot.running[name].wait(30) == (-blow if blow == signal.SIGKILL else 128 + blow)
            pilot.start(name)
        np.testing.assert_array_equal(pilot.finish(), pilot.uninterrupted())
        assert "is finished" in fedcbt(*pilot.arguments("hospital-3"))
        assert "Report" in fedcbt(*pilot.arguments(COORDINATOR))
        assert "Signed by 3 of 3" in fedcbt("verify", COORDINATOR)


def test_a_receipt_that_is_lost_with_the_line_is_sent_again(tmp_path, fedcbt, monkeypatch):
    send, losses = Client.send, [2]

    def lossy(client, frame):
        if losses[0] and isinstance(messages.decode_from_hospital(frame), messages.Receipt):
            losses[0] -= 1
            return client._disconnect()
        return send(client, frame)

    monkeypatch.setattr(Client, "send", lossy)
    monkeypatch.setattr(hospital_process, "_RECEIPT_SECONDS", 0)
    with Pilot(tmp_path, method="direct") as pilot:
        pilot.start(COORDINATOR, "hospital-1", "hospital-2")
        fedcbt(*pilot.arguments("hospital-3"))
        assert losses == [1] and "is finished" in fedcbt(*pilot.arguments("hospital-3")) and losses == [0]
        wait_for(
            lambda: "hospital-3" in Checkpoint(pilot.study, Path(COORDINATOR, NAME), is_read_only=True).signatures, 20
        )


def test_a_lost_ledger_stops_its_hospital_and_an_old_checkpoint_the_study(tmp_path, fedcbt, capsys):
    with Pilot(tmp_path, rounds=100_000, method="dgn", early_stopping=False) as pilot:
        checkpoint = tmp_path / COORDINATOR / "checkpoint.msgpack"
        pilot.start(COORDINATOR)
        wait_for(lambda: "Listening" in pilot.log(COORDINATOR))
        backup = checkpoint.read_bytes()
        pilot.start(*pilot.names)
        wait_for(lambda: pilot.rounds() >= 1)
        pilot.kill("hospital-1")

        (tmp_path / "moved").mkdir()
        shutil.copy2("hospital-1.key", "moved")
        moved = [
            *pilot.arguments("hospital-1"),
            "hospital-2.npz",
            "--key",
            "moved/hospital-1.key",
            "--out",
            "moved/out",
        ]
        moved.remove("hospital-1.npz")
        assert main(moved) == 1 and "[lost-ledger]" in capsys.readouterr().err
        wait_for(lambda: "lost-ledger" in fedcbt("status", COORDINATOR))

        pilot.kill(COORDINATOR)
        checkpoint.write_bytes(backup)
        pilot.start("hospital-1")
        assert main(pilot.arguments(COORDINATOR)) == 1
        said = capsys.readouterr().err
        assert "again will not help" in said and "Nothing is lost" not in said


def test_a_waiting_study_holds_its_epsilon_against_a_second_one(tmp_path, fedcbt):
    (tmp_path / "hospital-1.policy.toml").write_text("epsilon_cap = 6")
    with Pilot(tmp_path, epsilon=4) as pilot:
        pilot.start("hospital-1")
        fedcbt("study", "new", "--from", "study.toml", "--out", "second.toml")
        second = ["second.toml" if word == "study.toml" else word for word in pilot.arguments("hospital-1")]
        second += ["--approve", read_study(tmp_path / "second.toml").fingerprint, "--wait", "0.1", "--out", "second"]
        wait_for(lambda: "Dialling" in pilot.log("hospital-1"))
        said = fedcbt(*second, fails=True)
        assert "past its cap" in said and "Dialling" not in said
        pilot.kill("hospital-1")
        assert "Unreachable" in fedcbt(*second, fails=True)


@pytest.mark.slow
def test_a_study_finishes_over_a_slow_line_that_keeps_breaking(tmp_path):
    with Pilot(tmp_path, method="direct") as pilot, Relay(pilot.port, delay=0.1, lifetimes=(1.5, 3)) as relay:
        for name in pilot.names:
            pilot.options[name] += ["--connect", relay.address]
        pilot.start()
        np.testing.assert_array_equal(pilot.finish(), pilot.uninterrupted())
        assert relay.cuts >= 3


@pytest.mark.slow
def test_double_mask_trains_on_without_a_killed_hospital(tmp_path):
    settings = {"method": "dgn", "epsilon": 4, "protocol": "double-mask", "sample_rate": 1, "reply_interval": 0.05}
    with Pilot(tmp_path, hospitals=4, rounds=1000, **settings) as pilot:
        pilot.start()
        wait_for(lambda: pilot.rounds() >= 1)
        pilot.kill("hospital-4")
        reached = pilot.rounds() + 3
        wait_for(lambda: pilot.rounds() >= reached)
        assert "hospital-4 disconnected" in pilot.log(COORDINATOR)
        assert [Ledger(tmp_path / f"{name}.ledger").studies()[0].epsilon for name in pilot.names] == [4] * 4


@pytest.mark.parametrize("extra", [["--check"], []])
def test_differing_study_files_are_told_at_once(tmp_path, fedcbt, extra):
    with Pilot(tmp_path) as pilot:
        pilot.start(COORDINATOR)
        wait_for(lambda: "Listening" in pilot.log(COORDINATOR))
        theirs = pilot.study.fingerprint
        other = replace(pilot.study, name="other")
        write_study(tmp_path / "study.toml", other)
        assert theirs in fedcbt(*pilot.arguments("hospital-1"), "--approve", other.fingerprint, *extra, fails=True)
        wait_for(lambda: "study files differ" in pilot.log(COORDINATOR))
        assert pilot.running[COORDINATOR].poll() is None
        assert Ledger(tmp_path / "hospital-1.ledger").studies() == []


def test_the_demo(fedcbt, tmp_path):
    printed = fedcbt("demo")
    assert "6 hospitals in 2 cohort(s)" in printed and "of 102 regional measures" in printed
    found = printed.partition("Found:")[2]  # under DP, a fourth may pass by chance
    assert all(f"thickness  {region}" in found for region in ("insula", "precuneus", "superiortemporal"))
    files = {path.name for path in (tmp_path / "fedcbt-demo").iterdir()}
    assert files >= {"template.npy", "template.csv", "summary.json", "report.html", "model.safetensors"}
