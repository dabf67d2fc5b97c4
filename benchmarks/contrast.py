"""Contrasts on ABIDE's 20 sites and on synthetic ones: exactness, false findings, coverage, DP's cost, and time."""

import os
import re
import sys
import tempfile
import time
from pathlib import Path
from subprocess import run as run_command

import harness

import numpy as np
import pandas as pd
from consortia import abide, consortium, pooled_effects, private_table, run, shuffled
from helpers import PHENOTYPES
from pilot import free_port
from scipy import stats

from fedcbt_secure import Settings, Sites, save
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.audits.releases import epsilon_of_contrast, infer_from_releases
from fedcbt_secure.lab.runner import Runner
from fedcbt_secure.learning.scaled import Scaled
from fedcbt_secure.learning.scores import frobenius_distances

ASD, REPEATS = "asd-control", 20
PROTECTIONS = {"exact": None, "epsilon 4": 4, "epsilon 1": 1}


def exactness() -> None:
    by_group, by_age = "first + C(site) * (age + C(sex))", "age + C(site) * (first + C(sex))"
    for atlas, side, contrast, formula, term in (
        ("fs6_desikan", "lh", ASD, by_group, "first"),
        ("fs6_destrieux", "rh", "age", by_age, "age"),
    ):
        held = abide(atlas, side)
        result = run(held, contrast)
        errors = np.abs(result.contrast["effect"] / pooled_effects(held, formula, term) - 1)
        print(result["asd"].record.contrasts[0].sentence)
        harness.target(f"{atlas} {contrast}: worst relative gap to statsmodels", errors.max(), at_most=1e-6)


def false_findings() -> None:
    held = abide()
    draws = {
        "ABIDE": (ASD, [shuffled(held, seed) for seed in range(2 * REPEATS)]),
        "synthetic": ("case-control", [shuffled(_sites(seed), seed) for seed in range(2 * REPEATS)]),
        "synthetic, older cases": ("case-control", [_sites(seed, age_gap=3) for seed in range(2 * REPEATS)]),
    }
    for name, (contrast, studies) in draws.items():
        print(f"{name}: unadjusted, {np.mean([_unadjusted(each) < 0.05 for each in studies]):.1%} have p < 0.05")
        for protection, epsilon in PROTECTIONS.items():
            rate = 100 * np.mean(
                [_table(each, contrast, epsilon, seed)["p"] < 0.05 for seed, each in enumerate(studies)]
            )
            limits = {"at_least": 3.5, "at_most": 6.5} if protection == "exact" else {"at_most": 7}
            harness.target(f"{name}, {protection}: % of p under 0.05", rate, **limits)


def coverage() -> None:
    """The effect is planted in all of ABIDE's thickness, which is where clipping shrinks it most, or in two regions."""
    held = abide()
    for protection, epsilon in PROTECTIONS.items():
        on_abide, on_synthetic = [], []
        for seed in range(2 * REPEATS):
            mixed = shuffled(held, seed)
            for parts in mixed.values():
                next(iter(parts.values())).values[:, 0] += 0.15
            table = _table(mixed, ASD, epsilon, seed)
            on_abide.append(_covers(table[table["view"] == "thickness"], 0.15))
        for seed in range(2 * REPEATS):
            table = _table(_sites(seed, effect=0.8), "case-control", epsilon, seed)
            on_synthetic.append(_covers(table[table["region"].isin(["region 1", "region 2"])], 0.8))
        harness.target(f"ABIDE, {protection}: % of intervals that cover", 100 * np.mean(on_abide), at_least=93)
        harness.target(f"synthetic, {protection}: % of intervals that cover", 100 * np.mean(on_synthetic), at_least=93)


def cost_of_dp() -> None:
    held = abide()
    exact = run(held, ASD, contrast_on="regions")
    for epsilon in (8, 4, 1):
        results = [run(held, ASD, epsilon=epsilon) for _ in range(REPEATS)]
        alike = [np.corrcoef(_t_values(each.contrast), _t_values(exact.contrast))[0, 1] for each in results]
        excess = [_excess(held, exact, each, group) for each in results for group in (0, 1)]
        found = [(each.contrast["q"] < 0.05).sum() for each in results]
        print(
            f"epsilon {epsilon}: t-values correlate at {np.mean(alike):.2f} ({min(alike):.2f} to {max(alike):.2f}); "
            f"{np.mean(found):.1f} findings; excess FD at most {max(excess):.2f}%"
        )
        if epsilon == 4:
            harness.target("epsilon 4: mean correlation of t-values", np.mean(alike), at_least=0.75)
            harness.target("epsilon 4: worst excess FD in %", max(excess), at_most=1)


def attacks() -> None:
    sites = Sites.dealt({"all": pooled([part for parts in abide().values() for part in parts.values()])}, 3)
    with Runner() as runner:
        for settings in (Settings(), Settings(epsilon=4)):
            for record in infer_from_releases(sites, settings, runner):
                found = f"{record['tpr_at_1_percent_fpr']:.0%}"
                print(f"epsilon {settings.epsilon}, {record['target']}: {found} of members found at 1% false positives")
        for epsilon in (1, 4):
            bound = epsilon_of_contrast(sites, Settings(epsilon=epsilon), runner)["empirical_epsilon"]
            harness.target(f"canaries in a contrast at epsilon {epsilon}", bound, at_most=epsilon)


def added_time() -> None:
    """In CPU seconds, for all 20 hospitals and the coordinator, with every file and the report."""
    held = abide("fs6_destrieux", "whole")
    cohorts = [list(held)[start : start + 5] for start in range(0, 20, 5)]
    for name, settings in (("exact", {"cohorts": cohorts}), ("epsilon 4", {"epsilon": 4})):
        seconds = np.zeros((3, 2, 2))
        for repeat, place in np.ndindex(3, 2):
            with tempfile.TemporaryDirectory() as folder:
                began = time.process_time()
                result = run(held, [(), ASD][place], **settings)
                learnt = time.process_time()
                save(result, folder)
                seconds[repeat, place] = learnt - began, time.process_time() - learnt
        study, saving = seconds[:, 1].min(axis=0) - seconds[:, 0].min(axis=0)
        print(f"{name}: a contrast adds {study:.2f} s to the study and {saving:.2f} s to its files and report")
        harness.target(f"{name}: seconds that a contrast adds at 148 regions", study + saving, at_most=2)


def walk_through() -> None:
    """docs/contrasts.md as written: 21 real processes."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (harness.ROOT / "docs" / "contrasts.md").read_text(), re.M | re.S)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TABLES": str(harness.ABIDE / "fs6_desikan"),
        "PHENOTYPES": str(PHENOTYPES),
    }
    with tempfile.TemporaryDirectory() as folder:
        script = "".join(blocks).replace("5577", str(free_port()))
        command = ["timeout", "900", "bash", "-eo", "pipefail", "-c", script]
        done = run_command(command, cwd=folder, env=environment, capture_output=True, text=True)
        print(done.stderr[-2000:] if done.returncode else "".join(done.stdout.splitlines(keepends=True)[-12:]))
        tables = [pd.read_csv(path)["effect"] for path in Path(folder).glob("re*/contrast.csv")]
        agreeing = sum(np.allclose(each, tables[0], rtol=1e-6, atol=0) for each in tables)
        harness.target("folders with the same contrast, the rehearsal's too", agreeing, at_least=22)


def _table(held, contrast, epsilon, seed):
    if epsilon is None:
        return run(held, contrast, contrast_on="regions", view_means=False).contrast
    return private_table(held, contrast, epsilon=epsilon, seed=seed)


def _sites(seed, **more):
    return consortium(20, 50, regions=34, views=3, seed=seed, **more)


def _unadjusted(held):
    groups = zip(*(parts.values() for parts in held.values()), strict=True)
    return stats.ttest_ind(*(pooled(group).values for group in groups)).pvalue


def _covers(rows, effect):
    return ((rows["low"] < effect) & (effect < rows["high"])).mean()


def _t_values(table):
    return table["effect"] / table["se"]


def _excess(held, exact, private, group):
    name = list(exact.populations)[group]
    data = Scaled(pooled([list(parts.values())[group] for parts in held.values()]), exact[name].divisors)
    floor, reached = (frobenius_distances(to_edges(each[name].template), data).mean() for each in (exact, private))
    return 100 * (reached / floor - 1)


if __name__ == "__main__":
    for part in (exactness, false_findings, coverage, cost_of_dp, attacks, added_time, walk_through):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    harness.finish()
