"""Timing and targets for the benchmark scripts. Import it first: it pins BLAS to one thread."""

import io
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
ROOT = Path(__file__).resolve().parent.parent
ABIDE = ROOT.parent / "shared" / "data" / "abide"
sys.path.append(str(ROOT / "tests"))

_missed: list[str] = []


def fastest(*contenders: Callable[[], object], repeats: int = 7) -> list[float]:
    """Each one's best time in seconds. They take turns, after a first run that is not counted."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats + 1):
        for contender, own in zip(contenders, times, strict=True):
            began = time.perf_counter()
            contender()
            own.append(time.perf_counter() - began)
    return [min(own[1:]) for own in times]


def run_process(command: Sequence[object], folder: Path | None = None) -> tuple[float, float]:
    """The seconds and the peak megabytes of a Python process (of its largest child, if that is larger)."""
    # Started from a bare interpreter, because a child inherits its parent's peak.
    script = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-Sc", script, sys.executable, *map(str, command)], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - began, int(done.stdout) / 1024


def first_release(folder: Path, *more: str) -> Path:
    """The source of 0.1.0, from this repository's history, as a baseline."""
    return release(folder, "17c5dce", *more)


def release(folder: Path, commit: str, *more: str) -> Path:
    archive = subprocess.run(
        ["git", "archive", commit, "fedcbt_secure", *more], cwd=ROOT, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def output_of(command: Sequence[str], source: Path) -> str:
    """What a Python process prints that imports the package from this folder."""
    environment = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.check_output([sys.executable, *command], cwd=source, env=environment, text=True)


def target(name: str, value: float, *, at_least: float = -float("inf"), at_most: float = float("inf")) -> None:
    is_met = at_least <= value <= at_most
    bounds = {"at least": at_least, "at most": at_most}
    bound = " and ".join(f"{words} {each:g}" for words, each in bounds.items() if abs(each) < float("inf"))
    print(f"{'met   ' if is_met else 'MISSED'} {name}: {value:.4g} ({bound})", flush=True)
    if not is_met:
        _missed.append(name)


def finish() -> None:
    sys.exit(f"{len(_missed)} targets missed" if _missed else 0)
