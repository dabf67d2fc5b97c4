"""Norms beside PCNtoolkit's BLR on the pooled data: accuracy, calibration, speed, and a planted lesion.

python benchmarks/norms.py --peer PYTHON, where that interpreter has `pcntoolkit` in an environment of its own.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import harness

import lifespan
import numpy as np
import pandas as pd
from helpers import PHENOTYPES

import fedcbt_secure as fedcbt
from fedcbt_secure import Settings, Sites
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.folder import write_result
from fedcbt_secure.results.records import result_of

FOLDS, CONTROLS = 5, 25


@cache
def abide(atlas, *views):
    """Left hemispheres with no missing cell, which the peer cannot take."""
    dataset = fedcbt.read(harness.ABIDE / atlas, phenotypes=PHENOTYPES, hemisphere="lh", views=list(views))
    sites = Sites.by_site(dataset, dataset.populations(None, None, {"age": "AGE_AT_SCAN", "sex": "SEX"}), "SITE_ID", 10)
    parts = zip(sites.holdings, sites.parts(), strict=True)
    return {site: part.take(np.isfinite(part.values).all(axis=(1, 2))) for site, part in parts}


def abide_fold(*names, fold):
    random = np.random.default_rng(0)
    is_test = {site: random.permutation(len(part)) % FOLDS == fold for site, part in abide(*names).items()}
    return [{site: part.take(is_test[site] == side) for site, part in abide(*names).items()} for side in (False, True)]


def lifespan_fold(fold):
    return lifespan.hospitals(seed=2 * fold), lifespan.hospitals(subjects=300, seed=2 * fold + 1)


SETS = {
    "destrieux": partial(abide_fold, "fs6_destrieux", "thickness"),
    "desikan": partial(abide_fold, "fs6_desikan", "thickness", "area", "volume"),
    "lifespan": lifespan_fold,
}


def table_of(held):
    everyone = pooled(list(held.values()))
    columns = {
        "site": np.repeat(list(held), list(map(len, held.values()))),
        "age": np.array(everyone.covariates["age"], float),
        "sex": np.isin(everyone.covariates["sex"], ["M", "1"]) * 1.0,
    }
    values = np.column_stack([everyone.values.reshape(len(everyone), -1), *everyone.outcomes.values()])
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(values).add_prefix("m")], axis=1)


def learnt(held, epsilon):
    sites = Sites.of(held)
    asked = {"covariates": sites.covariates, "outcomes": sites.outcomes, "ranges": "age=5:90"}
    local = LocalStudy(sites, Settings(norms=True, method="direct", view_means=False, epsilon=epsilon, **asked))
    return result_of(local.study, local.run_unmasked())


def with_sites(held):
    parts = (replace(part, covariates={**part.covariates, "site": (site,) * len(part)}) for site, part in held.items())
    return pooled(list(parts))


def scored(result, test, controls):
    return fedcbt.score(result, with_sites(test), reference=with_sites(controls), site_column="site")


def predicted(result, training, test):
    deviations = scored(result, test, training).deviations
    sample, curves, spreads = deviations.sample, result.norms.curves, np.empty_like(deviations.z)
    for scanner, offsets in enumerate(deviations.offsets):
        rows = deviations.scanners == scanner
        spreads[rows] = offsets.predictive(curves, sample.terms[rows])[1]
    step = 1e-5 * curves.transform.unit
    slopes = (curves.transform(sample.values + step) - curves.transform(sample.values - step)) / (2 * step)
    density = -(deviations.z**2 + np.log(2 * np.pi)) / 2 + np.log(slopes / spreads)
    return {"expected": deviations.expected, "z": deviations.z, "log_density": density}


def accuracy(training, test, prediction):
    """Explained variance, and mean standardised log loss against one normal for each measure."""
    known, values = (table_of(each).iloc[:, 3:].to_numpy() for each in (training, test))
    trivial = -(((values - known.mean(0)) / known.std(0)) ** 2 + np.log(2 * np.pi)) / 2 - np.log(known.std(0))
    explained = 1 - (values - prediction["expected"]).var(0) / values.var(0)
    return np.array([explained.mean(), (trivial - prediction["log_density"]).mean()])


def peer(name, kind, options):
    if not (answer := options.keep / f"{name}-{kind}.npz").exists():
        tables = [options.keep / f"{name}-{side}.csv" for side in ("training", "test")]
        for path, held in zip(tables, SETS[name](fold=0), strict=True):
            table_of(held).to_csv(path, index=False)
        script = Path(__file__).with_name("norms_peer.py")
        subprocess.run([options.peer, script, *tables, answer, kind], check=True, capture_output=True)
    return np.load(answer)


def against_the_peer(name, options):
    """On the first fold, against the better of the peer's two models in each figure."""
    training, test = SETS[name](fold=0)
    answers = [peer(name, kind, options) for kind in ("plain", "heteroskedastic")]
    theirs = np.array([accuracy(training, test, each) for each in answers])
    print(f"       {name}, BLR plain and heteroskedastic: {theirs.round(3).tolist()}", end="")
    print(f" in {answers[0]['seconds']:.1f} and {answers[1]['seconds']:.0f} s")
    for epsilon, runs, margin in ((None, 1, 0.01), (8, 3, 0.02)):
        ours = np.array(
            [accuracy(training, test, predicted(learnt(training, epsilon), training, test)) for _ in range(runs)]
        )
        print(f"       {name}, epsilon {epsilon}: {ours.round(3).tolist()}")
        harness.target("explained variance, behind by", theirs[:, 0].max() - ours[:, 0].min(), at_most=margin)
        harness.target("log loss, behind by", ours[:, 1].max() - theirs[:, 1].min(), at_most=2 * margin)


def speed(name, options):
    training, theirs = SETS[name](fold=0)[0], peer(name, "plain", options)["seconds"]
    for settings in ({"method": "direct"}, {"epsilon": 8}, {}):
        seconds = []
        for _ in range(2):  # the first run imports and compiles
            began = time.process_time()
            fedcbt.simulate(training, norms=True, **settings)
            seconds.append(time.process_time() - began)
        what = f"{name}, the whole study with {settings or 'a DGN'}, {seconds[1]:.1f} s, over the plain fit"
        harness.target(what, seconds[1] / theirs, at_most=0.2)


def calibration_and_lesions(name, epsilon):
    z, ages, is_first = [], [], []
    for fold in range(FOLDS if name != "lifespan" else 2):
        training, test = SETS[name](fold=fold)
        result = learnt(training, epsilon)
        deviations = scored(result, test, training).deviations
        z, ages = [*z, *deviations.z], [*ages, *deviations.sample.numbers["age"]]
        is_first += list(lesion_is_first(result, training, test))
    z, what = np.array(z), f"{name}, epsilon {epsilon}"
    cuts = {"people": np.quantile(ages, [1 / 3, 2 / 3]), "the range": np.linspace(min(ages), max(ages), 4)[1:3]}
    for kind, ends in cuts.items():
        for third, own in enumerate(z[np.digitize(ages, ends) == third] for third in range(3)):
            where = f"{what}, third {third + 1} of {kind} ({len(own)} people)"
            harness.target(f"{where}, deviation of z", own.std(), at_least=0.95, at_most=1.05)
            harness.target(f"{where}, % outside", 100 * (np.abs(own) > 1.96).mean(), at_least=3.5, at_most=6.5)
    harness.target(f"{what}, % of lesions that come first", 100 * np.mean(is_first), at_least=80)


def lesion_is_first(result, training, test):
    """One region of each person loses four residual deviations of thickness, as pooled least squares has them."""
    table, random = table_of(training), np.random.default_rng(0)
    design = np.column_stack([pd.get_dummies(table.site), table.sex, *((table.age / 50) ** k for k in (1, 2, 3))])
    values = table.iloc[:, 3:].to_numpy()
    spreads = (values - design @ np.linalg.lstsq(design, values)[0]).std(axis=0)
    everyone = with_sites(test)
    regions = random.integers(len(everyone.regions), size=len(everyone))
    everyone.values[np.arange(len(everyone)), 0, regions] -= 4 * spreads[regions]
    found = fedcbt.score(result, everyone, reference=with_sites(training), site_column="site").summary["first_finding"]
    return found == [f"lh thickness {everyone.regions[each]}" for each in regions]


def new_sites(name, epsilon):
    """Each site of 45 or more people is left out in turn, in three batches, and adapts from ten draws of controls."""
    training, test = SETS[name](fold=0)
    held = {site: pooled([part, test[site]]) for site, part in training.items()}
    large, random, shares = [site for site, part in held.items() if len(part) >= 45], np.random.default_rng(0), []
    for left_out in (large[start::3] for start in range(3)):
        result = learnt({site: part for site, part in held.items() if site not in left_out}, epsilon)
        for part in map(held.get, left_out):
            draws = (random.permutation(len(part)) < CONTROLS for _ in range(10))
            z = [fedcbt.score(result, part.take(~each), reference=part.take(each)).deviations.z for each in draws]
            shares.append(100 * (np.abs(z) > 1.96).mean())
    what = f"{name}, epsilon {epsilon}, % outside at {len(shares)} new sites ({min(shares):.1f} to {max(shares):.1f})"
    harness.target(what, np.mean(shares), at_least=3, at_most=8)


def commands(folder):
    """CPU seconds, with start-up and reading."""
    write_result(learnt(lifespan.hospitals(), None), folder / "result")
    for name, count in (("controls", 50), ("10,000 subjects", 10_000), ("one patient's page", 1)):
        lifespan.table_of(lifespan.hospital(0, count, seed=count)).round(3).to_csv(folder / f"{name}.csv", index=False)
        if name != "controls":
            command = ["score", "result", f"{name}.csv", "--reference", "controls.csv", "--out", "out", "--overwrite"]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(
                [sys.executable, "-m", "fedcbt_secure", *command], cwd=folder, check=True, capture_output=True
            )
            harness.target(
                f"{name}, seconds", sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, at_most=5
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--peer", required=True, metavar="PYTHON")
        parser.add_argument("--keep", type=Path, default=Path(folder), help="a folder for the peer's slow answers")
        parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
        options = parser.parse_args()
        commands(Path(folder))
        for name in options.sets:
            against_the_peer(name, options)
            for epsilon in (None, 8):
                calibration_and_lesions(name, epsilon)
                new_sites(name, epsilon)
        for name in options.sets:
            speed(name, options)
    harness.finish()
