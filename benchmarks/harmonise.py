"""Harmonising ABIDE's 20 sites: agreement with neuroCombat, what the transcript shows, and what it does to FD."""

import time
from dataclasses import replace

import harness

import numpy as np
import pandas as pd
from consortia import abide, changed
from fedcbt_secure.hospital.harmonising import Harmoniser, fits_in
from fedcbt_secure.statistics.precise import from_two_words
from scanners import harmonising, neurocombat, values_of

from fedcbt_secure import Settings, Sites, evaluate
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.evaluation import shared_divisors
from fedcbt_secure.lab.harmonised_folds import fold_of
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.scaled import Scaled
from fedcbt_secure.learning.scores import correlation, frobenius_distances

FOLDS = 5


def agreement() -> None:
    for atlas, side, more in (
        ("fs6_desikan", "lh", {}),
        ("fs6_desikan", "rh", {"contrasts": "asd-control"}),
        ("fs6_destrieux", "lh", {}),
    ):
        local = harmonising(abide(atlas, side), **more)
        local.run()
        for view, gap in zip(local.study.views, np.abs(values_of(local) - neurocombat(local)).max((0, 2)), strict=True):
            harness.target(f"{atlas} {side} {more or ''}, {view}, largest gap in its units", gap, at_most=1e-4)
    held = abide()
    local = harmonising(changed(held, held, as_matrices))
    local.run()
    harness.target("matrices, largest gap", np.abs(values_of(local) - neurocombat(local)).max(), at_most=1e-4)


def as_matrices(part):
    thickness = part.narrowed(list(range(len(part.regions))), [0])
    return replace(thickness, values=thickness.edges(), morphological=False)


def transcript() -> None:
    """How well the best row of the opened sum matches a site's shift or scale, beside the same for a site not in it."""
    held = abide()
    halves = [dict(list(held.items())[start::2]) for start in (0, 1)]
    rows, own = [], []
    for half in halves:
        local = harmonising(half)
        outcome = local.run()
        block = from_two_words(outcome.answered["0/pooled-fit/0"].total.values).reshape(3, -1)[0]
        fit = fits_in(outcome)[0][0]
        rows.append(np.vstack([block[-5 * 34 :].reshape(5, 34), fit.slopes, fit.intercept, fit.spread]))
        scanners = [Harmoniser.of(each.held, fits_in(outcome)).scanners[0][0] for each in local.hospitals.values()]
        own.append([values for each in scanners for values in (each.shift, each.scale)])
    for title, pairs in (("in the sum", ((0, 0), (1, 1))), ("not in it", ((0, 1), (1, 0)))):
        best = [max(abs(correlation(row, each)) for row in rows[sums]) for sums, sites in pairs for each in own[sites]]
        print(f"       best correlation with a site {title}: {np.mean(best):.2f}, most {max(best):.2f}")


def share_of_site(sites: Sites) -> np.ndarray:
    """[V]: of the variance within groups, averaged over regions."""
    between = total = 0
    for population in range(len(sites.populations)):
        parts = [part.values for part in sites.parts(population)]
        centre = np.concatenate(parts).mean(axis=0)
        between += sum(len(part) * (part.mean(axis=0) - centre) ** 2 for part in parts)
        total += sum(((part - centre) ** 2).sum(axis=0) for part in parts)
    return np.mean(between / total, axis=1)


def held_out() -> None:
    """All FDs are in the units of the raw training subjects, since harmonising also changes the divisors."""
    sites = Sites.of(abide())
    plain = Settings(method="direct", covariates=sites.covariates)
    settings, rows = plain.changed(harmonise=True), []
    for fold in range(FOLDS):
        split = fold, FOLDS, 0
        (training, raw), (learnt, harmonised) = fold_of(sites, split, None), fold_of(sites, split, settings)
        divisors = shared_divisors(training)
        before, after = (
            LocalStudy(training, each, least_subjects=4, divisors=divisors).run() for each in (plain, settings)
        )
        for index in range(len(sites.populations)):
            for name, outcome, test in (("raw", before, raw), ("raw test", after, raw), ("both", after, harmonised)):
                fd = frobenius_distances(
                    outcome.populations[index].template, Scaled(pooled(test.parts(index)), divisors)
                )
                alike = correlation(outcome.populations[index].template, before.populations[index].template)
                rows.append([name, fold, fd.mean(), *fd.mean(axis=0), alike])
    frame = pd.DataFrame(rows, columns=["what", "fold", "fd", *sites.parts()[0].views, "correlation"])
    print(frame.drop(columns="fold").groupby("what").mean().round(4))
    by_fold = frame.pivot_table("fd", "fold", "what")
    print((100 * (by_fold.div(by_fold["raw"], axis=0) - 1)).agg(["min", "mean", "max"]).round(2))
    print("site's share of the variance in the last training subjects:", *map(share_of_site, (training, learnt)))
    for choice in (False, True):
        summary = evaluate(sites, method="direct", harmonise=choice).summary
        print(
            f"evaluate, harmonise={choice}:", pd.DataFrame(summary).groupby("strategy")[["fd", "excess_percent"]].mean()
        )


def cost() -> None:
    held = abide("fs6_destrieux")
    for kind in ("regions", "edges"):
        seconds = []
        for more in ({"harmonise": False}, {"harmonise_on": kind}):
            local, began = harmonising(held, **more), time.process_time()
            local.run()
            seconds.append(time.process_time() - began)
        print(f"       CPU seconds at 74 regions, without and with harmonising {kind}: {np.round(seconds, 1)}")


if __name__ == "__main__":
    agreement()
    transcript()
    held_out()
    cost()
    harness.finish()
