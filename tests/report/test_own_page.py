"""The page that never leaves a hospital exposes that hospital's mistakes, and nobody else's."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import PHENOTYPES, SHARED, needs_real_data

from fedcbt_secure import Settings, Sites, read, synthetic_hospitals
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.lab.own_fit import own_fit
from fedcbt_secure.report.own_page import save_own_page
from fedcbt_secure.results.contrasts import contrast_table


def fits(held, mirrored=None, **settings):
    local = LocalStudy(Sites.of(held), Settings(method="direct", view_means=False, **settings))
    table = contrast_table(local.study, outcome := local.run())
    return {
        name: own_fit(each, outcome, table, lambda name=name: mirrored and mirrored[name])
        for name, each in local.hospitals.items()
    }


def warned(found, words=""):
    return [name for name, fit in found.items() if any(words in warning for warning in fit.warnings)]


@pytest.mark.parametrize("settings", [{}, {"contrast_on": "edges"}, {"epsilon": 50}])
def test_swapped_group_codes_show_at_that_hospital_alone(settings, tmp_path):
    groups = [synthetic_hospitals(6, 40, regions=6, views=2, group=group, group_effect=1.5) for group in (1, 0)]
    held = {
        f"site-{site}": dict(
            zip(map(PopulationKey, ("case", "control")), parts[:: -1 if site == 2 else 1], strict=True)
        )
        for site, parts in enumerate(zip(*groups, strict=True))
    }
    found = fits(held, contrasts="case-control", **settings)
    assert warned(found) == warned(found, "codes are swapped") == ["site-2"]
    page = save_own_page(found["site-2"], tmp_path).read_text()
    assert "codes are swapped" in page and "<circle" in page and "synthetic-" not in page
    assert [path.name for path in tmp_path.iterdir()] == ["this-hospital.html"]


def test_regions_under_wrong_names_show():
    hospitals = synthetic_hospitals(6, 20, regions=12, views=2)
    hospitals[3] = replace(hospitals[3], values=np.roll(hospitals[3].values, 1, axis=2))
    assert warned(fits(hospitals), "names of regions") == ["hospital-4"]


@cache
def abide(atlas):
    dataset = read(SHARED / "abide" / atlas, phenotypes=PHENOTYPES)
    return Sites.by_site(dataset, dataset.populations(), "SITE_ID", 10).holdings


def held_with(atlas, sides, sites=None, wrong=""):
    def source(site, side):
        return {"lh": "rh", "rh": "lh"}[side] if site == wrong else side

    return {
        site: {PopulationKey("", side): abide(atlas)[site][source(site, side)] for side in sides}
        for site in sites or abide(atlas)
    }


@needs_real_data
def test_no_real_site_is_warned():
    assert warned(fits(held_with("fs6_desikan", ["lh", "rh"]))) == []


@needs_real_data
def test_the_wrong_hemisphere_shows_even_at_the_largest_hospital():
    held = held_with("fs6_desikan", ["lh"], ["NYU", "CMU", "SBL"], wrong="NYU")
    assert warned(fits(held)) == warned(fits(held), "hemispheres seem to be swapped") == ["NYU"]


@needs_real_data
def test_without_known_regions_the_other_hemisphere_tells():
    sites = ["CALTECH", "KKI", "PITT", "TRINITY", "YALE"]
    assert warned(fits(held_with("fs6_destrieux", ["lh", "rh"], sites, "PITT")), "swapped") == ["PITT"]
    mirrored = {site: held.popitem()[1] for site, held in held_with("fs6_destrieux", ["rh"], sites, "PITT").items()}
    assert warned(fits(held_with("fs6_destrieux", ["lh"], sites, "PITT"), mirrored), "swapped") == ["PITT"]
