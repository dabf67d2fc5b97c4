"""Contrasts under DP. Whole studies draw the system's own noise, so their limits are far from what is usual."""

import json

import msgspec
import numpy as np
import pytest
from consortia import abide, as_matrices, changed, consortium, grouped, private_table, run, with_covariate
from fedcbt_secure.statistics import Holding, Scaling, kept_back
from fedcbt_secure.statistics.holdout import Holdout
from fedcbt_secure.statistics.panels import panel_of, panels_of
from fedcbt_secure.statistics.private.coding import CodingHistogram, NoisedCoding, Quantity
from fedcbt_secure.statistics.private.contrast import OWN_MEANS, NoisedContrast
from fedcbt_secure.statistics.private.design import Design
from fedcbt_secure.statistics.private.participants import NoisedParticipants
from fedcbt_secure.statistics.private.profile import Profile, Standard
from fedcbt_secure.statistics.view_means import ViewMeans
from helpers import ROOT, needs_real_data

from fedcbt_secure import FedCBTError, Settings, Sites, Subjects
from fedcbt_secure.core import mechanism
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.report.detectable import forecast, smallest_effect

VECTORS = ROOT / "protocols" / "vectors" / "contrasts.json"
SETTINGS = Settings(epsilon=4, contrasts="case-control", covariates=["age", "sex"], holdout=0.5, view_means=True)


@needs_real_data
def test_abide_at_epsilon_4_follows_the_exact_contrast_and_the_forecast():
    held = abide()
    exact = run(held, "asd-control", contrast_on="regions").contrast
    tables = [private_table(held, "asd-control", epsilon=4, seed=seed) for seed in range(5)]
    assert np.mean([np.corrcoef(t["effect"] / t["se"], exact["effect"] / exact["se"])[0, 1] for t in tables]) > 0.75
    study = LocalStudy(Sites.of(held), Settings(epsilon=4, contrasts="asd-control", covariates=["age", "sex"])).study
    reached = 2.8 * np.median([table["se"] * table["d"] / table["effect"] for table in tables])
    assert 1 / 1.4 < smallest_effect(study, 515) / reached < 1.4
    assert "against 0.17 without DP" in forecast(study, 515) and "Few effects are so large" in forecast(study, 40)


def test_sites_that_differ_give_no_false_findings_and_a_planted_effect_is_found():
    false, covered, sizes = [], [], []
    for seed in range(16):
        table = private_table(consortium(8, 150, regions=30, views=3, effect=1.0, seed=seed), epsilon=4, seed=seed)
        planted = table["region"].isin(["region 1", "region 2"])
        false += list(table["p"][~planted] < 0.05)
        covered += list(((table["low"] < planted) & (planted < table["high"]))[planted])
        sizes += list(table["effect"][planted & (table["q"] < 0.05)])
    assert np.mean(false) <= 0.07 and np.mean(covered) >= 0.93
    assert len(sizes) == 96 and np.mean(sizes) == pytest.approx(1, abs=0.05)


def test_with_little_noise_everything_is_near_the_exact_answer():
    held = consortium(4, 200, effect=1.0, age_gap=3)
    recoded = with_covariate("sex", lambda part: [{"M": 1, "F": 2}[cell] for cell in part.covariates["sex"]])
    asked = {"contrast": ["case-control", "age"], "holdout": 0.3, "view_means": True}
    exact = run(held, **asked, contrast_on="regions")
    noised = run(changed(held, ["site-0", "site-1"], recoded), **asked, epsilon=500)
    assert (np.abs(noised.contrast["effect"] - exact.contrast["effect"]) < 2.5 * exact.contrast["se"]).all()
    assert (noised.contrast["se"] < 4 * exact.contrast["se"]).all()
    assert not noised["case"].record.cautions and len(set(noised["case"].record.holdout_fd.values())) == 1
    columns = ["subjects", "age_mean", "age_sd"]
    np.testing.assert_allclose(noised.participants[columns], exact.participants[columns], rtol=0.1)
    np.testing.assert_allclose(noised["case"].view_means, exact["case"].view_means, atol=0.6)
    assert noised["case"].record.holdout_fd == pytest.approx(exact["case"].record.holdout_fd, rel=0.1)


def test_regions_are_tested_where_there_are_any_and_view_means_only_if_asked_for():
    held = consortium(3, 40)
    result = run(held, epsilon=4)
    assert set(result.contrast["kind"]) == {"region"} and result["case"].view_means is None
    assert any("finding nothing says little" in caution for caution in result["case"].record.cautions)
    assert set(run(changed(held, ["site-0"], as_matrices), epsilon=4).contrast["kind"]) == {"edge"}
    with pytest.raises(FedCBTError, match="--contrast-on edges"):
        run(changed(held, ["site-0"], as_matrices), epsilon=4, contrast_on="regions")


def subjects_of(given):
    covariates = {name: given[name] for name in ("age", "sex")}
    everyone = Subjects.from_measures(given["measures"], ids=given["ids"], covariates=covariates)
    return list(grouped(everyone, np.array(given["is_case"])).values())


def rows_of(given, parts):
    """Each new kind of row, for the public values of the frozen vectors."""
    study = LocalStudy(Sites.of(consortium(regions=3)), SETTINGS, least_subjects=4).study
    held, scaling = Holding(study, study.names[0], parts), Scaling(np.array(given["divisors"]))
    coding = NoisedCoding(tuple(Quantity(*each) for each in given["quantities"]), np.zeros(2))
    standard, template = Standard(np.array(given["centres"]), np.array(given["spreads"])), np.array(given["template"])
    contrast = NoisedContrast(
        study=study, design=Design.of(study, panel_of(study, 0), coding.covariates), standard=standard
    )
    batches = {
        "coding": CodingHistogram(study=study, scaling=scaling).rows(held),
        "participants": NoisedParticipants(study=study, coding=coding).rows(held),
        "profile/0": Profile(study=study, standard=standard).rows(held),
        "profile/2": Profile(study=study, step=2, standard=standard).rows(held),
        "own means": contrast.own_rows(held),
        "contrast": contrast.rows_given(held, np.array(given["own_sums"])),
        "view-means": ViewMeans(study=study, scaling=scaling, template=template, among=()).rows(held),
        "holdout": Holdout(study=study, scaling=scaling, template=template, direct=template / 2).rows(held),
    }
    return {name: np.concatenate(list(each)) for name, each in batches.items()}, contrast, held


def sparse_sums(rows):
    return {
        name: {str(place): round(value, 9) for place, value in enumerate(each.sum(axis=0).tolist()) if value}
        for name, each in rows.items()
    }


def plan_of(study):
    names = ("coding", "participants", "profile", "contrast", "view-means", "holdout")
    return {
        kind.name: {"allotments": [list(each) for each in kind.allotments(study)], "constants": kind.constants(study)}
        for kind in study.statistics
        if kind.name in names
    }


def test_rows_and_plan_are_those_of_the_frozen_vectors():
    frozen = json.loads(VECTORS.read_text())
    rows, contrast, _ = rows_of(frozen["given"], subjects_of(frozen["given"]))
    for name, sums in sparse_sums(rows).items():
        assert sums == pytest.approx(frozen["sums"][name], abs=1e-6)
    assert plan_of(contrast.study) == frozen["plan"]


def test_a_row_needs_no_clipping_and_depends_on_no_other_subject():
    given = json.loads(VECTORS.read_text())["given"]
    cases, controls = subjects_of(given)
    rows = rows_of(given, [cases, controls])[0]
    fewer = rows_of(given, [cases.take(slice(1, None)), controls.take(slice(1))])[0]
    for name, each in fewer.items():
        assert all((row == rows[name]).all(axis=1).any() for row in each), name
        assert name in ("view-means", "holdout") or np.linalg.norm(rows[name], axis=1).max() <= 1 + 1e-12


def test_a_study_file_that_repeats_a_group_gets_no_more_than_it_is_charged_for():
    local = LocalStudy(Sites.of(consortium()).as_groups(), Settings(epsilon=4, covariates=["sex"]), least_subjects=4)
    copies = tuple(msgspec.structs.replace(local.study.populations[0], name=f"copy {each}") for each in range(8))
    study = msgspec.structs.replace(local.study, populations=copies)
    one_person = Holding(study, "site-0", [local.hospitals["site-0"].data[0].take([0])] * len(copies))
    questions = (
        CodingHistogram(study=study, population=panel.populations[0], scaling=Scaling(np.ones(2)))
        for panel in panels_of(study)
    )
    moved = [np.concatenate(list(each.rows(one_person))).sum(axis=0) for each in questions]
    assert np.sum(np.square(moved)) == pytest.approx(study.budget.repeats)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the simulation's own check of units
@pytest.mark.parametrize("is_test", [True, False])
def test_no_error_shows_that_all_of_a_hospitals_subjects_fell_on_one_side(is_test, monkeypatch):
    def sides(study, subjects, least_cell):
        return np.full(len(subjects), is_test) if subjects.ids[0].startswith("s0") else np.arange(len(subjects)) < 4

    monkeypatch.setattr(kept_back, "are_held_out", sides)
    local = LocalStudy(Sites.of(consortium()), SETTINGS.changed(method="dgn", rounds=2), least_subjects=4)
    assert local.run().answered["0/contrast/0"].total.contributors == local.study.names


def test_a_hospitals_own_means_are_noised_at_full_strength_and_charged(monkeypatch):
    given = json.loads(VECTORS.read_text())["given"]
    _, contrast, held = rows_of(given, subjects_of(given))
    deviations, with_noise = [], mechanism.with_noise
    monkeypatch.setattr(mechanism, "with_noise", lambda total, sd: deviations.append(sd) or with_noise(total, sd))
    first, second = (np.concatenate(list(contrast.rows(held))) for _ in range(2))
    budget = contrast.study.budget
    assert deviations == [budget.noise("contrast", OWN_MEANS)] * 2 and not np.allclose(first, second)
    assert budget.epsilon() <= 4 and sum(release.share for release in budget.releases) == pytest.approx(1)
