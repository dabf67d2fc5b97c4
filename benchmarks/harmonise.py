"""Harmonising ABIDE's 20 sites: agreement with neuroCombat, what it does to sites' share and to FD, and its cost."""

import time
from dataclasses import replace

import harness

import numpy as np
import pandas as pd
from consortia import abide, changed
from scanners import harmonised, harmonising, neurocombat, people, raw

from fedcbt_secure import Settings, Sites
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.evaluation import shared_divisors
from fedcbt_secure.lab.harmonised_folds import fold_of
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.scaled import Scaled
from fedcbt_secure.learning.scores import correlation, frobenius_distances

FOLDS = 5


def complete(*names):
    """neuroCombat takes no missing cell."""
    held = abide(*names)
    return changed(held, held, lambda part: part.take(np.isfinite(part.values).all(axis=(1, 2))))


def as_matrices(part):
    thickness = part.narrowed(list(range(len(part.regions))), [0])
    return replace(thickness, values=thickness.edges(), morphological=False)


def agreement() -> None:
    held = complete()
    sets = {"Desikan": held, "Destrieux": complete("fs6_destrieux"), "matrices": changed(held, held, as_matrices)}
    for name, each in sets.items():
        local = harmonising(each)
        values = harmonised(local)
        for view, gap in zip(local.study.views, np.abs(values - neurocombat(local)).max((0, 2)), strict=True):
            harness.target(f"{name}, {view}, largest gap in its units", gap, at_most=1e-4)
        shares = (share_of_site(own, people(local)).round(2) for own in (raw(local), values))
        print("       site's share of the variance, before and after:", *shares)


def share_of_site(values: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
    """[V]: of the variance within groups, averaged over features."""
    table = pd.DataFrame(values.reshape(len(values), -1))
    of_group, of_cell = (table.groupby(keys).transform("mean") for keys in (frame.group, [frame.group, frame.site]))
    shares = ((of_cell - of_group) ** 2).sum() / ((table - of_group) ** 2).sum()
    return shares.to_numpy().reshape(values.shape[1:]).mean(axis=1)


def held_out() -> None:
    """All FDs are in the units of the raw training subjects, since harmonising also changes the divisors."""
    sites, rows = Sites.of(complete()), []
    settings = Settings(method="direct", view_means=False)
    harmonising_by = settings.changed(harmonise=True, covariates=sites.covariates)
    for fold in range(FOLDS):
        sides = [fold_of(sites, (fold, FOLDS, 0), each) for each in (None, harmonising_by)]
        divisors = shared_divisors(sides[0][0])
        studies = (LocalStudy(training, settings, least_subjects=4, divisors=divisors) for training, _ in sides)
        learnt = [each.run_unmasked().results["template"] for each in studies]
        for index in range(len(sites.populations)):
            templates = [each[index].template for each in learnt]
            for name, source, tested in (("raw", 0, 0), ("on raw", 1, 0), ("on harmonised", 1, 1)):
                test = Scaled(pooled(sides[tested][1].parts(index)), divisors)
                rows.append([name, fold, frobenius_distances(templates[source], test).mean(), correlation(*templates)])
    frame = pd.DataFrame(rows, columns=["what", "fold", "fd", "correlation"])
    by_fold = frame.pivot_table("fd", "fold", "what")
    print(by_fold.mean().round(2), f"the templates correlate at {frame.correlation.min():.4f} or more", sep="\n")
    print((100 * (by_fold.div(by_fold["raw"], axis=0) - 1)).agg(["min", "mean", "max"]).round(2))


def cost() -> None:
    held = abide("fs6_destrieux")
    for settings in ({"harmonise": False}, {"harmonise_on": "regions"}, {"harmonise_on": "edges"}):
        local, began = harmonising(held, **settings), time.process_time()
        local.run()
        print(f"       CPU seconds at 74 regions with {settings}: {time.process_time() - began:.1f}")


if __name__ == "__main__":
    agreement()
    held_out()
    cost()
    harness.finish()
