"""What masks and DP add to the time of a study and of a step, and what start-up costs."""

import os
import tempfile

import harness

from helpers import Puppeteer

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.lab.local_study import LocalStudy


def masks(hospitals: int) -> None:
    data = synthetic_hospitals(hospitals, 35, regions=31, views=6)
    secure, plain = harness.fastest(
        *(lambda name=name: simulate(data, protocol=name) for name in ("pairwise", "plain")), repeats=12
    )
    print(f"{hospitals} hospitals: {secure:.2f} s with masks, {plain:.2f} s without")
    harness.target(f"secure study over plain, {hospitals} hospitals", secure / plain, at_most=1.1)


def dp_step(subjects: int, regions: int) -> None:
    """A whole round of three hospitals, ledgers and masks included. With DP it is over all their subjects."""
    sites = Sites.of(synthetic_hospitals(3, subjects, regions=regions, views=6))
    askers = [
        Puppeteer(LocalStudy(sites, Settings(rounds=40, method="dgn", early_stopping=False, **more))).until("train")
        for more in ({"epsilon": 1, "sample_rate": 1}, {})
    ]
    private, exact = harness.fastest(*(asker.take_step for asker in askers), repeats=39)
    print(f"{subjects} x {regions}: a step takes {private * 1e3:.2f} ms with DP, {exact * 1e3:.2f} ms without")
    harness.target(
        f"DP step over a non-private one, {subjects} subjects x {regions} regions", private / exact, at_most=1.5
    )


def start_up() -> None:
    harness.target("fedcbt --help, s", harness.run_process(["-m", "fedcbt_secure", "--help"])[0], at_most=0.5)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        for run in ("first", "second"):
            seconds, _ = harness.run_process(["-m", "fedcbt_secure", "demo", "--out", f"{folder}/{run}"])
            harness.target(f"demo, {run} run, s", seconds, at_most=60)


if __name__ == "__main__":
    masks(3)
    masks(9)
    dp_step(35, 31)
    dp_step(64, 74)
    start_up()
    harness.finish()
