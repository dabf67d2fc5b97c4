"""Consortia with covariates and planted effects, and pooled least squares to judge contrasts by."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from helpers import PHENOTYPES, SHARED

from fedcbt_secure import Settings, Sites, Subjects, read, simulate
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.contrasts import contrast_table

GROUPS = ("case", "control")


def consortium(hospitals=3, subjects=24, regions=6, views=2, *, effect=0.0, seed=0, age_gap=0.0):
    """Each hospital's subjects by group. The more cases a site has, the older they are and the higher it measures.

    A region's spread within a site is 1. Cases are `effect` higher in the first two regions, and `age_gap` years older.
    """
    random, held = np.random.default_rng(seed), {}
    profile = 30 + 5 * np.random.default_rng(0).normal(size=(regions, views))
    for site, share in enumerate(np.linspace(0.3, 0.7, hospitals)):
        is_case = np.arange(subjects) < round(share * subjects)
        age = (30 * share + 3 * random.normal(size=subjects) + age_gap * is_case + 10).round(2)
        sex = np.where(random.permutation(subjects) % 3, "M", "F")
        own = 0.5 * random.normal(size=(subjects, 1, views)) + 0.75**0.5 * random.normal(
            size=(subjects, regions, views)
        )
        values = profile + own + 6 * (share - 0.5) + 0.4 * random.normal(size=(regions, views))
        values += (0.4 * (sex == "M") - 0.08 * (age - 25))[:, None, None]
        values[is_case, :2] += effect
        ids = [f"s{site}-{number}" for number in range(subjects)]
        everyone = Subjects.from_measures(values, ids=ids, covariates={"age": age, "sex": sex})
        held[f"site-{site}"] = grouped(everyone, is_case)
    return held


def sites_holding(*holdings, subjects=24, regions=6, views="ab", **more):
    """A consortium in which each hospital has only some views, named by letters, and some groups. () is all."""
    held = consortium(len(holdings), subjects, regions, len(views), **more)
    held = changed(held, held, lambda part: replace(part, views=tuple(views)))
    return Sites.of(held).restricted(*(dict(zip(held, each, strict=True)) for each in zip(*holdings, strict=True)))


def grouped(everyone, is_first, groups=GROUPS):
    return {
        PopulationKey(group): everyone.take(rows) for group, rows in zip(groups, (is_first, ~is_first), strict=True)
    }


def changed(held, sites, change):
    """The consortium with `change` applied to each group of these sites."""
    return held | {site: {key: change(part) for key, part in held[site].items()} for site in sites}


def with_covariate(name, cells_of):
    return lambda part: replace(part, covariates={**part.covariates, name: tuple(map(str, cells_of(part)))})


def as_matrices(part):
    return Subjects.from_graphs(part.graphs(), ids=part.ids, covariates=part.covariates)


def shuffled(held, seed):
    """Group labels shuffled within each site."""
    random = np.random.default_rng(seed)

    def at_site(parts):
        everyone, first = pooled(list(parts.values())), len(next(iter(parts.values())))
        return grouped(everyone, random.permutation(len(everyone)) < first, [key.group for key in parts])

    return {site: at_site(parts) for site, parts in held.items()}


def abide(atlas="fs6_desikan", hemisphere="lh", covariates=None):
    dataset = read(SHARED / "abide" / atlas, phenotypes=PHENOTYPES, hemisphere=hemisphere)
    covariates = covariates or {"age": "AGE_AT_SCAN", "sex": "SEX"}
    populations = dataset.populations("DX_GROUP", {"asd": ["1"], "control": ["2"]}, covariates)
    sites = Sites.by_site(dataset, populations, "SITE_ID", 10)
    keys = {each.name: PopulationKey(each.group, "" if hemisphere else each.hemisphere) for each in sites.populations}
    return {site: {key: parts[name] for name, key in keys.items()} for site, parts in sites.holdings.items()}


def run(held, contrast="case-control", **settings):
    return simulate(held, contrast=contrast, method="direct", **{"least_subjects": 4} | settings)


def local_study(held, contrast="case-control", **settings):
    """Only its linear models run. The templates keep their share of the budget, but are not learnt."""
    settings = Settings.given(None, {"contrast": contrast, "covariates": ["age", "sex"], "method": "direct"} | settings)
    local = LocalStudy(Sites.of(held), settings, least_subjects=4)
    local.rehearsal.given.update(dict.fromkeys({each.name for each in local.study.plan} - {"design", "linear"}))
    return local


def rehearsed(held, contrast="case-control", **settings):
    """contrast.csv from the study's own gates, with no masks."""
    local = local_study(held, contrast, **settings)
    return contrast_table(local.study, local.run_unmasked())


def cortex(seed, sites=20, subjects=1000, regions=34):
    """Sites that differ in size, mean, age and share of cases, with skewed thickness, area and volume."""
    random, held = np.random.default_rng(seed), {}
    sizes = np.maximum(16, subjects * random.dirichlet(np.full(sites, 4))).astype(int)
    logs = np.array([[2.5], [2000]]) * np.exp(np.random.default_rng(0).normal(size=(2, regions)) * [[0.13], [0.85]])
    for site, (size, share) in enumerate(zip(sizes, random.permutation(np.linspace(0.3, 0.7, sites)), strict=True)):
        is_case = np.arange(size) < round(share * size)
        age = (30 * share * np.exp(0.25 * random.normal(size=size)) + is_case).round(2)
        is_male = random.random(size) < 0.7 + 0.15 * is_case
        own = 0.6 * random.normal(size=(size, 2, 1)) + 0.8 * random.normal(size=(size, 2, regions))
        own *= np.exp(0.15 * random.normal(size=(size, 1, 1)))
        own += [[0.6], [0.25]] * (
            random.normal(size=(2, 1)) + 0.6 * random.normal(size=(2, regions)) + 4 * (share - 0.5)
        )
        own += np.stack([-0.07 * (age - 16), 0.7 * is_male], axis=1)[..., None]
        values = logs * np.exp(own * [[0.06], [0.15]])
        values = np.concatenate([values, values.prod(axis=1, keepdims=True)], axis=1).transpose(0, 2, 1)
        covariates = {"age": age, "sex": np.where(is_male, "M", "F")}
        ids = [f"s{site}-{number}" for number in range(size)]
        held[f"site-{site}"] = grouped(Subjects.from_measures(values, ids=ids, covariates=covariates), is_case)
    return held


def planted(held, effects, by=lambda part: 1):
    """With `effects` [V, R] times `by` added to the first group."""

    def raised(part):
        return replace(part, values=part.values + np.reshape(by(part), (-1, 1, 1)) * effects)

    return {
        site: {key: part if place else raised(part) for place, (key, part) in enumerate(parts.items())}
        for site, parts in held.items()
    }


def blanked(held, share, seed=0):
    """With this share of cells missing at random."""
    random = np.random.default_rng(seed)

    def blank(part):
        return replace(part, values=np.where(random.random(part.values.shape) < share, np.nan, part.values))

    return changed(held, held, blank)


def pooled_table(held):
    """Every subject's covariates, `site` and whether it is of the `first` group; and regional measures [S, V * R]."""
    parts = [(site, place, part) for site, own in held.items() for place, part in enumerate(own.values())]
    frames = [
        pd.DataFrame(dict(part.covariates), range(len(part))).assign(site=site, first=float(place == 0))
        for site, place, part in parts
    ]
    frame = pd.concat(frames, ignore_index=True).astype({"age": float})
    return frame, np.concatenate([part.values for *_, part in parts]).reshape(len(frame), -1)


def fitted_by_statsmodels(frame, values, formula):
    """Least squares of one measure, on the subjects who have it."""
    import statsmodels.formula.api as smf

    with warnings.catch_warnings(action="ignore"):  # a covariate is constant at some sites
        return smf.ols(f"y ~ {formula}", frame.assign(y=values).dropna(subset="y")).fit()


def pooled_effects(held, formula, term):
    """statsmodels' estimates on the pooled subjects, for the regional measures in the order of contrast.csv."""
    frame, values = pooled_table(held)
    return np.array([fitted_by_statsmodels(frame, each, formula).params[term] for each in values.T])
