"""Harmonised studies, and neuroCombat on the pooled subjects to judge them by."""

import contextlib
import io
import warnings

import numpy as np
import pandas as pd

from fedcbt_secure import Settings, Sites
from fedcbt_secure.lab.local_study import LocalStudy


def harmonising(held, cohorts=None, **settings):
    sites = Sites.of(held)
    chosen = Settings(**{"harmonise": True, "method": "direct", "covariates": sites.covariates} | settings)
    return LocalStudy(sites, chosen, cohorts=cohorts, least_subjects=4)


def values_of(local, which="data"):
    """[S, V, F] of all hospitals and populations, as the hospitals now hold them."""
    return np.concatenate([part.values for each in local.hospitals.values() for part in getattr(each.held, which)])


def neurocombat(local, features=slice(None)):
    """As `values_of`, from the subjects that the hospitals learn from."""
    from neuroCombat import neuroCombat

    frame = pd.concat(
        [
            pd.DataFrame(dict(part.covariates), range(len(part))).assign(site=site, group=place)
            for site, each in local.hospitals.items()
            for place, part in enumerate(each.held.measured)
        ],
        ignore_index=True,
    )
    quantities = ["age"] if "age" in frame else []
    categories = [name for name in frame if name not in ("site", *quantities)]
    raw = values_of(local, "measured")[..., features].astype(np.float64)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        views = [neuroCombat(view, frame, "site", categories, quantities)["data"] for view in raw.transpose(1, 2, 0)]
    return np.array(views).transpose(2, 0, 1)
