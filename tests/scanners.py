"""Harmonised studies, and neuroCombat on the pooled subjects to judge them by."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd

from fedcbt_secure import Settings, Sites
from fedcbt_secure.core.admission import SCANNER
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.harmonised import harmonised_populations


def harmonising(held, cohorts=None, **settings):
    sites = Sites.of(held)
    chosen = Settings(**{"harmonise": True, "method": "direct", "covariates": sites.covariates} | settings)
    return LocalStudy(sites, chosen, cohorts=cohorts, least_subjects=4)


def harmonised(local, outcome=None):
    """[S, V, F] of all hospitals and populations, through the real protocol."""
    harmoniser = (outcome or local.run()).results["combat"]
    held = (harmonised_populations(harmoniser, each.groups, each.gate.own) for each in local.hospitals.values())
    return np.concatenate([own[index].values for own in held for index in sorted(own)])


def raw(local):
    return np.concatenate([group.panels[0].values for each in local.hospitals.values() for group in each.groups])


def people(local):
    """In the same order. `site` names the scanner."""
    frames = [
        pd.DataFrame(dict(part.covariates), range(len(part))).assign(site=site, group=group.index, id=part.ids)
        for site, each in local.hospitals.items()
        for group in each.groups
        for part in group.panels[:1]
    ]
    frame = pd.concat(frames, ignore_index=True)
    frame["site"] += frame.pop(SCANNER).fillna("") if SCANNER in frame else ""
    return frame.astype({"age": float})


def neurocombat(local, features=slice(None), rows=slice(None), categories=("group", "sex"), **numbers):
    """As `harmonised`, from the subjects at `rows`. `numbers` are further terms, as functions of `people`."""
    from neuroCombat import neuroCombat

    frame, quantities = people(local).assign(**numbers)[rows], ["age", *numbers]
    frame, values = frame[["site", *categories, *quantities]], raw(local)[rows][..., features]
    values = values.transpose(1, 2, 0).astype(np.float64)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        views = [neuroCombat(view, frame, "site", [*categories], quantities)["data"] for view in values]
    return np.array(views).transpose(2, 0, 1)
