"""ABIDE's contrast as a coordinator and 20 hospitals, each a process, beside release 0.2.0, in CPU time.

With `trained`, whole default studies of three hospitals with 50 subjects each, beside release 0.1.0.
"""

import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import harness

SITES = (
    "CALTECH CMU KKI LEUVEN_1 LEUVEN_2 MAX_MUN NYU OHSU OLIN PITT SBL SDSU STANFORD TRINITY UCLA_1 UCLA_2 UM_1 UM_2 "
    "USM YALE"
)
DATA = (
    f"{harness.ABIDE}/fs6_desikan --phenotypes {harness.ABIDE}/Phenotypic_V1_0b_preprocessed1.csv --group-column "
    "DX_GROUP --group asd=1 --group control=2 --covariate age=AGE_AT_SCAN --covariate sex=SEX"
)
QUESTION = (
    "--coordinator lead.card --name autism --atlas desikan --views thickness,area,volume --hemisphere lh --method "
    "direct --groups asd,control --covariates age,sex --contrast asd-control --out study.toml"
)
# Regions, views, and how many times quicker the study must be.
TRAINED = ((34, 5, 2), (148, 3, 2), (400, 1, 2))
STUDY = """
import time
from fedcbt_secure import simulate, synthetic_hospitals

simulate(synthetic_hospitals(3, 12, regions=8, views={views}), method="dgn", rounds=2)  # compiles the kernel
hospitals, began = synthetic_hospitals(3, 50, regions={regions}, views={views}), time.process_time()
simulate(hospitals)
print(time.process_time() - began)
"""


def cpu_of_abide(source: Path, folder: Path, privacy: str) -> float:
    """All 21 processes' seconds, from their start to their reports."""
    is_today = source == harness.ROOT
    where = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(source)}, "text": True}

    def command(words: str) -> list[str]:
        return [sys.executable, "-m", "fedcbt_secure", *words.split()]

    keys = f"from fedcbt_secure.cli import main\nfor name in 'lead {SITES}'.split(): main(['keygen', name])"
    subprocess.check_output([sys.executable, "-c", keys], stdin=subprocess.DEVNULL, **where)
    cards, declared = " ".join(f"{site}.card" for site in SITES.split()), "--range age=5:70 --levels sex=1,2"
    subprocess.check_output(command(f"study new {cards} {QUESTION} {privacy} {declared * is_today}"), **where)
    sheet = subprocess.check_output(command("study show study.toml"), **where)
    fingerprint = re.search(r"Fingerprint: (\S+)", sheet)[1]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    consent = (
        f"--approve {fingerprint} {'--no-dp' * (is_today and privacy == '--no-dp')} --connect {address} --wait 200"
    )
    commands = [f"coordinator study.toml --key lead.key --listen {address} --reply-timeout 200 --wait 200 --out lead"]
    commands += [
        f"hospital study.toml {DATA} --select SITE_ID={site} --key {site}.key {consent} --out {site}"
        for site in SITES.split()
    ]
    subprocess.run([sys.executable, "-m", "compileall", "-q", source / "fedcbt_secure"], check=True)  # as installed
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with ExitStack() as stack, (folder / "log").open("w") as log:
        processes = [subprocess.Popen(command(each), stdout=log, stderr=log, **where) for each in commands]
        for process in processes:
            stack.callback(process.kill)
        if any(process.wait(600) for process in reversed(processes)):
            raise SystemExit((folder / "log").read_text()[-2000:])
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def abide(folder: Path) -> None:
    sources = harness.release(folder / "0.2.0", "33c9fe4"), harness.ROOT
    for privacy in ("--no-dp", "--epsilon 8"):
        before, now = (cpu_of_abide(source, Path(tempfile.mkdtemp(dir=folder)), privacy) for source in sources)
        harness.target(f"ABIDE, {privacy}: {now:.0f} s against {before:.0f} s", now / before, at_most=0.5)


def trained(folder: Path) -> None:
    sources = harness.first_release(folder), harness.ROOT
    for regions, views, least in TRAINED:
        command = ["-c", STUDY.format(regions=regions, views=views)]
        before, now = (float(harness.output_of(command, source)) for source in sources)
        name = f"{regions} x {views}: {now:.1f} s against {before:.1f} s, times quicker"
        harness.target(name, before / now, at_least=least)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (trained if "trained" in sys.argv else abide)(Path(scratch))
    harness.finish()
