"""The page that never leaves a hospital exposes that hospital's mistakes."""

import numpy as np
import pytest
from consortia import abide, changed, consortium, with_covariate
from helpers import needs_real_data

from fedcbt_secure import Settings, Sites
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.lab.own_fit import own_fit
from fedcbt_secure.report.own_page import save_own_page


def fits(held, mirrored=None, **settings):
    local = LocalStudy(Sites.of(held), Settings(method="direct", **settings), least_subjects=4)
    outcome = local.run()
    return {name: own_fit(each.held, outcome, mirrored and mirrored[name]) for name, each in local.hospitals.items()}


def warned(found, words):
    return [name for name, fit in found.items() if any(words in warning for warning in fit.warnings)]


@pytest.mark.parametrize("settings", [{}, {"contrast_on": "edges"}, {"epsilon": 50}])
def test_swapped_group_codes_show_at_that_hospital_alone(settings, tmp_path):
    held = consortium(6, 60, effect=2)
    held["site-2"] = dict(zip(held["site-2"], reversed(held["site-2"].values()), strict=True))
    found = fits(held, contrasts="case-control", covariates=["age", "sex"], **settings)
    assert warned(found, "codes are swapped") == ["site-2"]
    assert "codes are swapped" in save_own_page(found["site-2"], tmp_path).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["this-hospital.html"]


def test_a_contrast_in_other_units_shows():
    held = changed(
        consortium(6), ["site-1"], with_covariate("age", lambda part: 12 * np.double(part.covariates["age"]))
    )
    assert "site-1" in warned(fits(held, contrasts="age", covariates=["age"]), "units are the same")
    assert not warned(fits(consortium(6), contrasts="age", covariates=["age"]), "units are the same")


@needs_real_data
def test_swapped_hemispheres_show_on_abide():
    sides = {side: abide(hemisphere=side) for side in ("lh", "rh")}
    sites = ["CALTECH", "KKI", "NYU", "PITT", "TRINITY", "USM", "YALE"]

    def held_with(wanted):
        source = {"PITT": {"lh": "rh", "rh": "lh"}}
        return {
            site: {
                PopulationKey("", side): sides[source.get(site, {}).get(side, side)][site][PopulationKey("control")]
                for side in wanted
            }
            for site in sites
        }

    assert warned(fits(held_with(["lh", "rh"])), "hemispheres seem to be swapped") == ["PITT"]
    mirrored = {site: parts[PopulationKey("", "rh")] for site, parts in held_with(["rh"]).items()}
    assert warned(fits(held_with(["lh"]), mirrored), "hemispheres seem to be swapped") == ["PITT"]
