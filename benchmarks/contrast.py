"""Linear models on ABIDE's 20 sites and on synthetic ones: exactness, power under DP, its forecast, time and memory.

Name parts to run only those. REPEATS sets the number of studies behind each figure of power.
"""

import os
import re
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from subprocess import run as run_command

import harness

import numpy as np
import pandas as pd
from consortia import (
    abide,
    blanked,
    changed,
    consortium,
    cortex,
    fitted_by_statsmodels,
    grouped,
    local_study,
    planted,
    pooled_table,
    rehearsed,
    run,
    shuffled,
    with_covariate,
)
from helpers import PHENOTYPES
from pilot import free_port
from statsmodels.stats.meta_analysis import combine_effects

from fedcbt_secure import Subjects
from fedcbt_secure.report.detectable import power

REPEATS, EFFECT, AFFECTED = int(os.environ.get("REPEATS", 40)), 0.22, 20
SHARE_OF_POWER = {4: 0.70, 8: 0.88, 50: 0.97}


def exactness() -> None:
    random = np.random.default_rng(0)
    held = changed(held := abide(), held, with_covariate("hand", lambda part: random.choice(list("ALR"), len(part))))
    spline = "cr(age, knots=[12, 20], lower_bound=8, upper_bound=35)"
    for name, data, formula, contrast, term in (
        ("an interaction", held, "group * age + I(age**2) + sex", "group:age", "first:age"),
        ("a spline", held, f"group + {spline} + sex", "asd-control", "first"),
        ("a factor of three levels", held, "group + age + hand", "R-A", "hand[T.R]"),
        ("2% missing", blanked(held, 0.02), "group + age + sex", "asd-control", "first"),
        ("20% missing", blanked(held, 0.2), "group + age + sex", "asd-control", "first"),
    ):
        table = rehearsed(data, contrast, formula=formula, covariates=["age", "sex", "hand"], contrast_on="regions")
        frame, values = pooled_table(data)
        terms = "C(site) + " + formula.replace("group", "first")
        fits = [fitted_by_statsmodels(frame, each, terms) for each in values.T]
        expected = np.array([(fit.params[term], fit.bse[term]) for fit in fits])
        error = np.abs(table[["effect", "se"]] / expected - 1).to_numpy().max()
        harness.target(f"{name}: relative error of effects and standard errors", error, at_most=1e-8)


def random_effects() -> None:
    table, (frame, values) = rehearsed(held := abide(), "asd-control", contrast_on="regions"), pooled_table(held)
    errors = []
    for feature in range(0, len(table), 6):
        fits = [
            fitted_by_statsmodels(own, values[own.index, feature], "first + age + sex")
            for _, own in frame.groupby("site")
        ]
        effects, variances = np.array([(fit.params["first"], fit.bse["first"] ** 2) for fit in fits]).T
        meta = combine_effects(effects, variances, method_re="dl")
        expected = (meta.mean_effect_re, meta.sd_eff_w_re) if meta.tau2 > 0 else (meta.mean_effect_fe, meta.sd_eff_w_fe)
        errors.append(np.abs(table.loc[feature, ["effect_random", "se_random"]] / np.array(expected) - 1).max())
    harness.target("random effects: relative error against a meta-analysis of sites' fits", max(errors), at_most=1e-8)


def on_abide() -> None:
    held = abide()
    _power("ABIDE", lambda seed: shuffled(held, seed), "asd-control")


def on_synthetic_sites() -> None:
    _power("synthetic sites", lambda seed: cortex(1000 + seed))


def for_an_interaction() -> None:
    held = abide()
    _power("ABIDE, group:age", lambda seed: shuffled(held, seed), "group:age", formula="group * age + sex")


def with_missing_cells() -> None:
    held = abide()
    _power("ABIDE, 10% missing", lambda seed: blanked(shuffled(held, seed), 0.1, seed), "asd-control")


def confounders() -> None:
    """The covariates go with the group and move all 34 regions, by 1 to 3 residual deviations. The group moves none."""
    for name, draw in CONFOUNDERS.items():
        for hospitals, subjects in ((4, 80), (6, 150)):
            held = (_confounded(draw, hospitals, subjects, seed) for seed in range(REPEATS))
            tables = [
                [
                    rehearsed(each, covariates=names, contrast_on="regions", **dp)
                    for dp in ({"epsilon": 8}, {"epsilon": 200})
                ]
                for each, names in held
            ]
            noised, plenty = (pd.concat(each) for each in zip(*tables, strict=True))
            ratio = noised["se"].median() / plenty["se"].median()
            tested = noised["p"].notna().mean()
            print(f"{name}, {hospitals} x {subjects}: {tested:.0%} tested, errors {ratio:.2f} times epsilon 200's")
            harness.target("  p under 0.05 at epsilon 8", (noised["p"] < 0.05).mean(), at_most=0.06)


def _confounded(draw, hospitals, subjects, seed):
    random, site = np.random.default_rng(seed), np.arange(hospitals * subjects) // subjects
    is_case = random.random(len(site)) < 0.5
    shift, covariates = draw(random, is_case, site)
    common = shift + 0.45 * random.normal(size=len(site)) + 0.5 * random.normal(size=hospitals)[site]
    values = np.linspace(2, 3.2, 34) + 0.12 * (0.9 * random.normal(size=(len(site), 34)) + common[:, None])
    everyone = Subjects.from_measures(values[..., None], covariates=covariates)
    held = {f"site-{own}": grouped(everyone.take(site == own), is_case[site == own]) for own in range(hospitals)}
    return held, list(covariates)


def _levels(level):
    return level / level.std(), {"scanner": [f"Prisma{each}" for each in level]}


def _numbers(columns, size):
    return size * columns.sum(axis=0) / columns.sum(axis=0).std(), {f"x{at}": each for at, each in enumerate(columns)}


CONFOUNDERS = {
    "a strong number": lambda random, case, _: _numbers(random.normal(size=(1, len(case))) + 1.5 * case, 3),
    "twelve numbers": lambda random, case, _: _numbers(random.normal(size=(12, len(case))) + 0.35 * case, 1.5),
    "eight levels": lambda random, case, _: _levels(random.integers(0, 6, len(case)) + 2 * case),
    "sixteen levels": lambda random, case, _: _levels(random.integers(0, 12, len(case)) + 4 * case),
    "twelve ever rarer levels": lambda random, case, _: _levels(np.minimum(random.geometric(0.55 - 0.3 * case), 12)),
    "one level a site": lambda _, __, site: _levels(site % 2),
}


def time_and_memory() -> None:
    """In CPU seconds for all 20 hospitals and the coordinator, with templates and masks."""
    held = abide("fs6_destrieux", None)
    terms = ["age", "age + sex", "age + I(age**2)", "spline(age) + sex"]
    formulas = [f"{views} ~ group + {each}" for views in ("thickness", "area + volume") for each in terms]
    everything = [f"group + {each}" for each in terms] + [f"group * age + {each}" for each in terms]
    for name, settings in (
        ("regions at epsilon 8", {"formulas": everything, "epsilon": 8}),
        ("regions without DP", {"formulas": everything, "contrast_on": "regions"}),
        ("regions and edges of some views without DP", {"formulas": formulas}),
        ("regions and edges without DP", {"formulas": everything}),
    ):
        # Start-up: imports, and the accountant.
        run(consortium(), epsilon=settings.get("epsilon"))
        began = time.process_time()
        run(held, "asd-control", covariates=["age", "sex"], **settings)
        harness.target(f"eight models, {name}: seconds", time.process_time() - began, at_most=5)
    peaks = []
    for subjects in (1000, 4000):
        local = local_study(cortex(0, 3, subjects, 74))
        tracemalloc.start()
        local.run_unmasked()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    harness.target("peak memory with four times the subjects, as a ratio", peaks[1] / peaks[0], at_most=1.3)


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
        tables = [pd.read_csv(path)["effect"] for path in Path(folder).glob("result*/contrast.csv")]
        agreeing = sum(np.allclose(each, tables[0], rtol=1e-6, atol=0) for each in tables)
        harness.target("folders with the same contrast", agreeing, at_least=21)


def _power(name, drawn, contrast="case-control", **settings) -> None:
    """Effects are planted in 20 of 102 measures. The other 82 have none, and show whether p is calibrated."""
    settings, records = settings | {"contrast_on": "regions"}, []
    for seed in range(REPEATS):
        null = rehearsed(held := drawn(seed), contrast, **settings)
        is_affected = np.random.default_rng(seed).permutation(len(null)) < AFFECTED
        # For an interaction, as many standard errors as that d has between two groups.
        errors = EFFECT * null["subjects"] ** 0.5 / 2
        effects = is_affected * (errors * null["se"] if ":" in contrast else EFFECT * null["effect"] / null["d"])
        by = (lambda part: np.array(part.covariates["age"], float) - 17) if ":" in contrast else (lambda _: 1)
        held = planted(held, effects.to_numpy().reshape(3, -1), by)
        for epsilon in (0, *SHARE_OF_POWER):
            table = rehearsed(held, contrast, epsilon=epsilon or None, **settings)
            covers = (table["low"] < effects) & (effects < table["high"])
            found, false = table["q"][is_affected] < 0.05, table["p"][~is_affected] < 0.05
            records.append((epsilon, found.mean(), false.mean(), covers[is_affected].mean(), covers.mean()))
    by_epsilon = pd.DataFrame(records, columns=["epsilon", "power", "false", "covered", "all covered"]).groupby(
        "epsilon"
    )
    means = by_epsilon.mean()
    print(f"{name}, {REPEATS} studies; epsilon 0 is the exact study", means.round(3), sep="\n")
    print("standard errors", by_epsilon.sem().round(3), sep="\n")
    # A few shuffles decide the share under 0.05, and they are the same in the exact study.
    excess = {
        each: by_epsilon.get_group(each)["false"] - by_epsilon.get_group(0)["false"].to_numpy()
        for each in SHARE_OF_POWER
    }
    print(
        "p under 0.05, beyond the exact study's:", *(f"{own.mean():+.3f} ({own.sem():.3f})" for own in excess.values())
    )
    for epsilon, row in means.iterrows():
        label = f"{name}, epsilon {epsilon}" if epsilon else f"{name}, exact"
        if ":" not in contrast:
            study = local_study(held, contrast, epsilon=epsilon or None, **settings).study
            gap = abs(power(study, null["subjects"].mean())[contrast] - row["power"])
            harness.target(f"{label}: points between forecast and power", 100 * gap, at_most=10)
        if epsilon:
            share = row["power"] / means["power"][0]
            harness.target(f"{label}: share of the exact power", share, at_least=SHARE_OF_POWER[epsilon])
            harness.target(f"{label}: p under 0.05", row["false"], at_least=0.03 * (epsilon >= 8), at_most=0.06)
            harness.target(f"{label}: coverage", row["all covered"], at_least=0.93)


if __name__ == "__main__":
    powers = (on_abide, on_synthetic_sites, for_an_interaction, with_missing_cells)
    for part in (exactness, random_effects, *powers, confounders, time_and_memory, walk_through):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
    harness.finish()
