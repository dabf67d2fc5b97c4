"""Each command and API call at the usual size and at ten times that, beside release 0.2.0; what masks add; start-up."""

import json
import os
import tempfile
from pathlib import Path

import harness

from fedcbt_secure import simulate, synthetic_hospitals

# Six hospitals, two groups, 34 regions x 3 views. It prints each call's CPU seconds; a command's include its start.
CALLS = """
import json, resource, subprocess, sys, time
import numpy as np, pandas as pd
import fedcbt_secure as fedcbt

folder, subjects, seconds = sys.argv[1], int(sys.argv[2]), {}
random, tables = np.random.default_rng(0), []
for group in (0, 1):
    for site, part in enumerate(fedcbt.synthetic_hospitals(6, subjects // 2, views=3, group=group)):
        columns = [f"lh_{region}_{view}" for view in part.views for region in part.regions]
        table = pd.DataFrame(part.values.reshape(len(part), -1).round(3), pd.Index(part.ids, name="subject"), columns)
        tables.append(table.assign(site=f"s{site}", dx="ab"[group], age=random.uniform(20, 60, len(part)).round(1)))
pd.concat(tables).to_csv(f"{folder}/data.csv")

def timed(name, call, repeats=3):
    def once():
        began = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        value = call()
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began, value
    seconds[name], value = min((once() for _ in range(repeats)), key=lambda each: each[0])
    return value

dataset = timed("read()", lambda: fedcbt.read(f"{folder}/data.csv"))
groups = dataset.populations("dx", {"a": "a", "b": "b"}, ["age"])
sites = fedcbt.Sites.by_site(dataset, groups, "site", 10)
timed("simulate()", lambda: fedcbt.simulate(sites, method="direct", covariates=[]))
timed("simulate(epsilon)", lambda: fedcbt.simulate(sites, epsilon=8, covariates=[]))
result = timed("simulate(contrast)", lambda: fedcbt.simulate(sites, method="direct", contrast="a-b"))
timed("simulate(contrast, epsilon)", lambda: fedcbt.simulate(sites, epsilon=8, contrast="a-b"))
timed("save()", lambda: fedcbt.save(result, f"{folder}/saved", overwrite=True), 2)
timed("score_saved()", lambda: fedcbt.score_saved(f"{folder}/saved/a-lh", sites))
site_of = dataset.column("site")
labels = [site_of[subject] for part in groups.values() for subject in part.ids]
timed("permutation_test()", lambda: fedcbt.permutation_test(*groups.values(), labels))
data = "data.csv --site-column site --group-column dx --group a=a --group b=b"
for name, words in {
    "simulate": f"simulate {data} --method direct --out plain",
    "simulate --contrast": f"simulate {data} --method direct --covariate age --contrast a-b --out exact",
    "simulate --contrast --epsilon": f"simulate {data} --epsilon 8 --covariate age --contrast a-b --out private",
    "report": "report exact",
    "export": "export exact --out exported",
    "compare": "compare exact/a-lh exact/b-lh --out compared",
    "evaluate": f"evaluate {data} --method direct --folds 2 --out folds",
}.items():
    command = [sys.executable, "-m", "fedcbt_secure", *words.split(), *["--overwrite"] * ("--out" in words)]
    timed(f"fedcbt {name}", lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), 1)
print(json.dumps(seconds))
"""


def calls(folder: Path) -> None:
    sources = harness.release(folder / "0.2.0", "33c9fe4"), harness.ROOT
    for subjects in (50, 500):
        before, now = (
            json.loads(harness.output_of(["-c", CALLS, tempfile.mkdtemp(dir=folder), str(subjects)], source))
            for source in sources
        )
        for name, seconds in now.items():
            name_with_times = f"{name}, 6 x {subjects}: {seconds:.2f} s against {before[name]:.2f} s"
            harness.target(name_with_times, seconds / before[name], at_most=1.2)


def masks(hospitals: int) -> None:
    data = synthetic_hospitals(hospitals, 35, regions=31, views=6)
    secure, plain = harness.fastest(
        *(lambda name=name: simulate(data, protocol=name) for name in ("pairwise", "plain")), repeats=12
    )
    print(f"{hospitals} hospitals: {secure:.2f} s with masks, {plain:.2f} s without")
    harness.target(f"secure study over plain, {hospitals} hospitals", secure / plain, at_most=1.1)


def start_up(folder: Path) -> None:
    harness.target("fedcbt --help, s", harness.run_process(["-m", "fedcbt_secure", "--help"])[0], at_most=0.5)
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernel")
    for run in ("first", "second"):
        seconds, _ = harness.run_process(["-m", "fedcbt_secure", "demo", "--out", folder / run])
        harness.target(f"demo, {run} run, s", seconds, at_most=30)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        calls(Path(scratch))
        masks(3)
        masks(9)
        start_up(Path(scratch))
    harness.finish()
