"""Real processes on loopback."""

import random
import signal
import time

import numpy as np
import pytest
from msgspec.structs import replace
from pilot import COORDINATOR, Pilot, Relay, wait_for

from fedcbt_secure.analyses.study_file import write_study
from fedcbt_secure.core.ledger import Ledger


def test_kills_and_signals_lose_nothing(tmp_path):
    with Pilot(tmp_path, rounds=400, method="dgn", early_stopping=False) as pilot:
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
        pilot.start()
        pilot.finish()
        assert "is finished" in pilot.log("hospital-3")


def test_a_study_finishes_over_a_slow_line_that_keeps_breaking(tmp_path):
    with Pilot(tmp_path, rounds=12, method="dgn") as pilot, Relay(pilot.port, delay=0.1, lifetimes=(1.5, 4)) as relay:
        for name in pilot.names:
            pilot.options[name] += ["--connect", relay.address]
        pilot.start()
        np.testing.assert_array_equal(pilot.finish(), pilot.uninterrupted())
        assert relay.cuts >= 3


def test_double_mask_with_dp_finishes_without_a_killed_hospital(tmp_path):
    with Pilot(
        tmp_path, hospitals=4, rounds=4, method="dgn", epsilon=4, protocol="double-mask", reply_interval=0.05
    ) as pilot:
        pilot.options[COORDINATOR] += ["--reply-timeout", "5"]
        pilot.start()
        wait_for(lambda: pilot.rounds() >= 1, 200)
        pilot.kill("hospital-4")
        del pilot.running["hospital-4"]
        assert np.isfinite(pilot.finish()).all()
        assert "does not include hospital-4" in pilot.log(COORDINATOR)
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
    assert "6 hospitals in 2 cohort(s)" in printed and "3 of 136 regional measures" in printed
    files = {path.name for path in (tmp_path / "fedcbt-demo").iterdir()}
    assert files >= {"template.npy", "template.csv", "summary.json", "report.html", "model.safetensors"}
