"""Reading 10,000 subjects against pandas, and the memory that training on large data takes."""

import tempfile
from pathlib import Path

import harness

import numpy as np
import pandas as pd

from fedcbt_secure import read, synthetic_hospitals
from fedcbt_secure.data.arrays import write_graphs

# One hospital, with the coordinator in the same process, so an upper bound on the hospital's memory.
_ONE_HOSPITAL = """
import sys
from fedcbt_secure import Settings, Sites, read
from fedcbt_secure.lab.local_study import LocalStudy
sites = Sites.of([read(sys.argv[1], hemisphere="whole").subjects])
LocalStudy(sites, Settings(recipe=sys.argv[2], rounds=int(sys.argv[3])), unprotected=True).run()
"""


def main(folder: Path) -> None:
    tables = folder / "tables"
    tables.mkdir()
    for seed, side in enumerate(("lh", "rh")):
        (subjects,) = synthetic_hospitals(1, 10_000, regions=74, views=3, seed=seed)
        for place, view in enumerate(subjects.views):
            columns = [f"{side}_{region}_{view}" for region in subjects.regions]
            table = pd.DataFrame(subjects.values[:, place].round(3), subjects.ids, columns).sample(
                frac=1, random_state=place
            )
            table.to_csv(tables / f"{side}.{view}.tsv", sep="\t", index_label=f"{side}.aparc.a2009s.{view}")
    ours, theirs = harness.fastest(
        lambda: read(tables, hemisphere="whole"),
        lambda: [pd.read_csv(path, sep="\t") for path in tables.iterdir()],
        repeats=3,
    )
    print(f"10,000 x 148 x 3: read in {ours:.2f} s; pandas takes {theirs:.2f} s")
    harness.target("reading time over twice pandas's plus a second", ours / (2 * theirs + 1), at_most=1)

    people = pd.DataFrame({"age": np.arange(10_000) % 80, "session": 1}, subjects.ids)
    people.to_csv(folder / "people.csv", index_label="participant_id")
    joined, alone = harness.fastest(
        lambda: read(tables, phenotypes=folder / "people.csv").populations(covariates="age"),
        lambda: read(tables),
        repeats=3,
    )
    harness.target("reading with phenotypes over reading without", joined / alone, at_most=1.5)

    matrices = folder / "matrices"
    matrices.mkdir()
    for number, graph in enumerate(synthetic_hospitals(1, 2_000, views=1)[0].graphs()):
        np.savetxt(matrices / f"P{number:04}_fc.csv", graph[..., 0], fmt="%.3f", delimiter=",")
    ours, theirs = harness.fastest(
        lambda: read(matrices), lambda: [pd.read_csv(path, header=None) for path in matrices.iterdir()], repeats=3
    )
    print(f"2,000 matrix files: read in {ours:.2f} s; pandas takes {theirs:.2f} s")
    harness.target("reading time over twice pandas's", ours / (2 * theirs), at_most=1)

    write_graphs(folder / "graphs.npz", synthetic_hospitals(1, 200, regions=148, views=6)[0], "")
    simulate = ["-m", "fedcbt_secure", "simulate", tables, "--hemisphere", "whole", "--hospitals", 3]
    for name, command, most in (
        ("a hospital of 200 x 148 x 6", ["-c", _ONE_HOSPITAL, "graphs.npz", "default", 200], 1500),
        ("a hospital of 200 x 148 x 6, paper recipe", ["-c", _ONE_HOSPITAL, "graphs.npz", "paper", 3], 1500),
        ("a hospital of 10,000 x 148 x 3", ["-c", _ONE_HOSPITAL, tables, "default", 200], 2000),
        ("simulate on 10,000 x 148 x 3", [*simulate, "--out", "exact"], 2000),
        ("the same with DP", [*simulate, "--epsilon", 1, "--out", "private"], 2000),
    ):
        seconds, megabytes = harness.run_process(command, folder)
        harness.target(f"{name} ({seconds:.0f} s), MB", megabytes, at_most=most)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    harness.finish()
