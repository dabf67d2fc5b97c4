"""Real processes on loopback: kills, a bad line, a late cohort, other machines, many hospitals, and a long study.

Name some of kills, relay, late, machines, crowd and memory as arguments to run only those.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import harness

import numpy as np
import psutil
from pilot import COORDINATOR, OTHER_MACHINES, Pilot, Relay, wait_for

from fedcbt_secure import verify
from fedcbt_secure.results.folder import read_result

_CROWD = """
import pathlib, sys, time
sys.path.insert(0, "tests")
from pilot import COORDINATOR, Pilot, simulate, synthetic_hospitals

simulate(synthetic_hospitals(3, 12, regions=8, views=3), method="dgn", rounds=2)  # compiles the kernel
with Pilot(pathlib.Path(sys.argv[1]), hospitals=48, subjects=20, regions=34, views=3) as pilot:
    pilot.options[COORDINATOR] += ["--reply-timeout", "120"]
    began = time.monotonic()
    pilot.start()
    pilot.finish(600)
print(time.monotonic() - began)
"""


def kills(folder: Path, total: int = 50) -> None:
    """Ten kills a study, each at a random round or, for one in four, in the start-up after the last."""
    chance, victims, differing, study = random.Random(0), Counter[str](), 0, 0
    while victims.total() < total:
        study += 1
        (folder / str(study)).mkdir()
        with Pilot(folder / str(study), rounds=120, method="dgn", seed=study, early_stopping=False) as pilot:
            pilot.start()
            for moment in [0, *sorted(chance.sample(range(120), 7)), 120, 120]:
                if moment == 120 or chance.random() > 0.25:
                    wait_for(lambda moment=moment: pilot.rounds() >= moment)
                time.sleep(
                    chance.uniform(0, chance.choice([0.02, 1.0])) if moment in (0, 120) else chance.uniform(0, 0.02)
                )
                alive = [name for name, process in pilot.running.items() if process.poll() is None]
                if alive and victims.total() < total:
                    victim = chance.choice(alive)
                    pilot.kill(victim)
                    pilot.start(victim)
                    victims[victim] += 1
            differing += not np.array_equal(pilot.finish(), pilot.uninterrupted())
    print(f"{victims.total()} kills in {study} studies, all finished: {dict(victims)}")
    harness.target("templates that differ from the uninterrupted one", differing, at_most=0)


def relay(folder: Path) -> None:
    began = time.monotonic()
    with (
        Pilot(folder, hospitals=6, subjects=40, rounds=100, fraction=0.5) as pilot,
        Relay(pilot.port, 0.1, (2, 12)) as line,
    ):
        for name in pilot.names:
            pilot.options[name] += ["--connect", line.address]
        pilot.start()
        pilot.finish(400)
    verify(folder / COORDINATOR)
    print(f"Finished and verified through 100 ms each way and {line.cuts} cuts, in {time.monotonic() - began:.0f} s")


def late(folder: Path) -> None:
    """The second cohort is away from round 10 to round 300."""
    with Pilot(folder, hospitals=6, subjects=40, rounds=1500, method="dgn", early_stopping=False) as pilot:
        pilot.start()
        wait_for(lambda: pilot.rounds() >= 10)
        pilot.kill(pilot.names[-1])
        wait_for(lambda: pilot.rounds() >= 300)
        pilot.start(pilot.names[-1])
        pilot.finish(400)
    summary = read_result(folder / COORDINATOR).summary
    print(f"The late cohort missed {sum(len(each.trained) < 6 for each in summary.history)} rounds")
    harness.target("hospitals in both templates", min(len(summary.template_from), len(summary.direct_from)), at_least=6)


def machines(folder: Path) -> None:
    for number, settings in enumerate(({}, {"epsilon": 4}, {"epsilon": 4, "method": "dgn"})):
        (folder / str(number)).mkdir()
        with Pilot(folder / str(number), subjects=50, regions=34, views=3, **settings) as pilot:
            pilot.environments = dict(zip(pilot.names, OTHER_MACHINES, strict=True))
            pilot.start()
            template = pilot.finish(tolerance=np.inf)
        environment = os.environ | OTHER_MACHINES[0] | OTHER_MACHINES[2]
        subprocess.run(
            [sys.executable, "-m", "fedcbt_secure", "verify", pilot.folder / COORDINATOR], env=environment, check=True
        )
        gap = max(np.abs(np.load(pilot.folder / name / "template.npy") - template).max() for name in pilot.names)
        harness.target(f"largest gap between machines' templates, {settings}", gap, at_most=1e-6)


def crowd(folder: Path) -> None:
    """Release 0.1.0 runs the same study first, from files of its own."""
    seconds = []
    for source in (harness.first_release(folder / "0.1.0", "tests"), harness.ROOT):
        with tempfile.TemporaryDirectory() as scratch:
            seconds.append(float(harness.output_of(["-c", _CROWD, scratch], source)))
    print(f"48 hospitals finished in {seconds[1]:.0f} s, and under 0.1.0 in {seconds[0]:.0f} s")
    harness.target("48 hospitals as processes, times quicker than 0.1.0", seconds[0] / seconds[1], at_least=2)


def memory(folder: Path) -> None:
    with Pilot(folder, rounds=5050, early_stopping=False) as pilot:
        pilot.start()
        megabytes = []
        for reached in (500, 5000):
            wait_for(lambda reached=reached: pilot.rounds() >= reached, 600)
            megabytes.append(psutil.Process(pilot.running[COORDINATOR].pid).memory_info().rss / 2**20)
        pilot.finish()
    print(f"Coordinator: {megabytes[0]:.1f} MB at round 500, {megabytes[1]:.1f} MB at round 5,000")
    harness.target("coordinator's memory at round 5,000 over round 500", megabytes[1] / megabytes[0], at_most=1.02)


if __name__ == "__main__":
    for trial in (kills, relay, late, machines, crowd, memory):
        if trial.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                trial(Path(scratch))
    harness.finish()
