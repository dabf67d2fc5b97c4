"""Writes `stored/3` with today's commands. Once a release has it, never run this again.

    python tests/stored/freeze.py [--pin]

With --pin, the tests hold every later release to these studies' fingerprints and transcripts.
"""

import contextlib
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers import table_of
from pilot import COORDINATOR, Pilot

from fedcbt_secure.core.ledger_file import FORMAT

HERE = Path(__file__).resolve().parent / "3"
QUESTIONS = {"covariates": ["age"], "ranges": ["age=18:65 years"], "contrasts": ["age"], "contrast_on": "regions"}
STUDIES = {"exact": {"method": "dgn", "rounds": 1}, "dp": {"epsilon": 50, "reply_interval": 0}}


def freeze(kind, folder):
    pilot = Pilot(folder, subjects=20, regions=4, views=1, **QUESTIONS, **STUDIES[kind])
    for name, subjects in zip(pilot.names, pilot.data, strict=True):
        table_of(subjects).assign(age=range(20, 60, 2)).to_csv(f"{name}.csv", index=False)
        pilot.options[name][0] = f"{name}.csv"
    with pytest.MonkeyPatch.context() as patch:
        pilot.run_in_threads(patch)
    shutil.copytree(COORDINATOR, HERE / kind, ignore=shutil.ignore_patterns("*.html", "figures", ".lock", ".fedcbt"))
    with contextlib.closing(sqlite3.connect("hospital-1.ledger")) as ledger:
        dump = "\n".join(ledger.iterdump()).replace(",Inf,", ",1e999,")  # SQLite cannot read its own Inf
    (HERE / kind / "a.ledger.sql").write_text(f"{dump}\nPRAGMA user_version = {FORMAT};\n")
    return f"{kind} {pilot.study.fingerprint}\n"


if __name__ == "__main__":
    shutil.rmtree(HERE, ignore_errors=True)
    lines = []
    for kind in STUDIES:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            lines.append(freeze(kind, Path(scratch)))
    if "--pin" in sys.argv:
        (HERE / "fingerprints.txt").write_text("".join(lines))
