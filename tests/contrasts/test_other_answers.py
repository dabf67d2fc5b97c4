"""Participants, each view's mean, test scores, and their files."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from consortia import changed, consortium, run, with_covariate
from fedcbt_secure.phases.entries import Summed
from fedcbt_secure.statistics.kept_back import are_held_out
from helpers import Puppeteer

from fedcbt_secure import FedCBTError, Settings, Sites, Subjects, simulate, synthetic_hospitals
from fedcbt_secure.core.admission import admitted
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.data.subjects import pooled, to_edges
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.results.folder import read_contrasts, read_result, write_result
from fedcbt_secure.results.records import result_of


def cases_of(held):
    return pooled([next(iter(parts.values())) for parts in held.values()])


def test_participants_and_view_means_are_those_of_the_pooled_subjects():
    held = consortium(3, 40)
    result, cases = run(held), cases_of(held)
    ages, row = np.array(cases.covariates["age"], float), result.participants.iloc[0]
    assert (row["population"], row["subjects"], row["sex_f"]) == ("case", 60, cases.covariates["sex"].count("F"))
    np.testing.assert_allclose([row["age_mean"], row["age_sd"]], [ages.mean(), ages.std(ddof=1)], rtol=1e-9)
    np.testing.assert_allclose(result["case"].view_means, cases.graphs().mean(axis=0).transpose(2, 0, 1), rtol=1e-5)
    assert list(result["case"].record.view_influence) == list(cases.views)


@pytest.mark.parametrize("codes", ["MF", "12", ("10", "20")])
def test_a_cohorts_only_woman_is_not_counted(codes):
    held = consortium()
    men = changed(held, held, with_covariate("sex", lambda part: [codes[0]] * len(part)))
    one = changed(men, ["site-0"], with_covariate("sex", lambda part: [codes[1], *[codes[0]] * (len(part) - 1)]))
    pd.testing.assert_frame_equal(run(one, ()).participants, run(men, ()).participants)


def test_a_quantity_on_which_two_people_differ_does_not_give_their_values():
    none = changed(consortium(), consortium(), with_covariate("dose", lambda part: [0] * len(part)))

    def with_doses(*doses):
        return changed(none, ["site-0"], with_covariate("dose", lambda part: [*doses, *[0] * len(part)][: len(part)]))

    assert not run(with_doses(12.5, 40), ()).participants["dose_mean"].any()
    assert run(with_doses(12.5, 40, 19.5), ()).participants["dose_mean"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "cells", "is_given"),
    [
        ("sex", lambda part: [1 + row % 2 for row in range(len(part))], False),
        ("age", lambda part: [8 + row % 2 for row in range(len(part))], True),
        ("age", lambda part: ["adult"] * len(part), False),
    ],
)
def test_a_hospital_that_writes_a_covariate_otherwise_is_never_alone_in_a_value(name, cells, is_given):
    held = changed(consortium(), ["site-0"], with_covariate(name, cells))
    local = LocalStudy(Sites.of(held), Settings(covariates=[name], method="direct"), least_subjects=4)
    question = Puppeteer(local).until("participants").question
    adds = np.array(
        [question.exact(each.held)[: question.layout.length // 2] != 0 for each in local.hospitals.values()]
    )
    assert set(adds.sum(axis=0)) == {0, 3}
    result = run(held, ())
    assert any(column.startswith(name) for column in result.participants) == is_given
    assert any(f"leaves out {name}" in caution for caution in result["case"].record.cautions) != is_given


@pytest.mark.parametrize("ages", [lambda part: [1.5e7] * len(part), lambda part: [99999999, *range(1, len(part))]])
def test_other_units_or_a_stray_code_in_a_covariate_do_not_stop_a_study_at_its_end(ages):
    held = changed(consortium(5), ["site-0"], with_covariate("age", ages))
    expected = np.array(cases_of(held).covariates["age"], float).mean()
    assert run(held).participants.loc[0, "age_mean"] == pytest.approx(expected)


def test_the_means_less_the_contrast_are_not_a_sites_only_woman():
    held = consortium(4, 40, regions=30)
    held = changed(held, held, lambda part: with_covariate("sex", lambda part: ["M"] * 12)(part.take(slice(12))))
    cases, controls = held["site-0"].values()
    sexes = with_covariate("sex", lambda part: ["F" if part is cases else "M", *["M"] * 11])
    result = run(changed(held, ["site-0"], sexes), covariates=["sex"])
    gap = 48 * to_edges(result["case"].view_means - result["control"].view_means)
    effects = result.contrast.query("kind == 'edge'")["effect"].to_numpy().reshape(gap.shape)
    rebuilt = gap - 2 * (3 * 6 + 11 * 12 / 23) * effects
    hers = cases.edges()[0] - pooled([cases, controls]).edges()[1:].mean(axis=0)
    assert np.linalg.norm(rebuilt - hers) > 0.8 * np.linalg.norm(hers)
    scaled = result["case"].view_means.mean(axis=(1, 2))
    np.testing.assert_allclose(scaled, cases_of(held).view_means().mean(axis=0), rtol=1e-5)


def test_three_hospitals_give_no_views_means_beside_a_contrast_of_the_same_networks():
    three, four = (run(consortium(count), covariates=[])["case"] for count in (3, 4))
    assert three.view_means is None and any("each other's mean network" in each for each in three.record.cautions)
    assert four.view_means is not None and not four.record.cautions


def test_no_subjects_side_depends_on_its_place_in_a_file_without_ids():
    study = LocalStudy(Sites.of(consortium()), Settings(epsilon=4, holdout=0.5), least_subjects=4).study
    measures, is_case = np.random.default_rng(0).normal(size=(80, 6, 2)), np.arange(80) % 2 == 1
    cases = (Subjects.from_measures(measures[first:]).take(is_case[first:]) for first in (0, 1))
    np.testing.assert_array_equal(*(are_held_out(study, each, 3) for each in cases))


def test_the_ledger_tells_studies_apart_that_differ_in_one_test_subject():
    held = consortium(subjects=40)
    study = LocalStudy(Sites.of(held), Settings(holdout=0.2, contrasts="case-control")).study
    cases, controls = held["site-0"].values()
    subsets = [controls.take(np.arange(len(controls)) != row) for row in range(-1, len(controls))]
    entries = [admitted(study, "site-0", Policy(), {"case": cases, "control": each})[1] for each in subsets]
    assert len({entry.subject_sets for entry in entries}) == len(subsets)


def test_a_cohort_too_small_for_a_views_mean_adds_nothing_to_it():
    hospitals = synthetic_hospitals(3, 10, regions=64, views=3) + synthetic_hospitals(6, 12, regions=64, views=3)[3:]
    result = simulate(hospitals, method="direct").only
    assert result.record.view_means_from == ("hospital-4", "hospital-5", "hospital-6")
    np.testing.assert_allclose(result.view_means[0], pooled(hospitals[3:]).graphs().mean(axis=0)[..., 0], atol=1e-5)
    assert simulate(hospitals[:3], method="direct").only.view_means is None


def test_test_subjects_score_the_template_and_do_not_shape_it():
    hospitals = synthetic_hospitals(3, 20, regions=8, views=2)
    local = LocalStudy(Sites.of(hospitals), Settings(holdout=0.2, method="direct"))
    result, held = result_of(local.study, local.run()).only, [each.held for each in local.hospitals.values()]
    assert [(len(each.data[0]), len(each.test[0])) for each in held] == [(16, 4)] * 3
    np.testing.assert_allclose(result.template, simulate([each.data[0] for each in held], method="direct").template)
    gaps = [each.test[0].graphs() / result.divisors - result.template[..., None] for each in held]
    expected = np.mean([np.linalg.norm(each, axis=(1, 2)).mean() for each in gaps])
    assert result.record.holdout_fd["template"] == pytest.approx(expected, rel=1e-5)
    assert result.record.participants[0].subjects == 60


def test_a_cohort_that_comes_back_is_in_every_answer():
    held = consortium(6)
    names, settings = list(held), Settings(contrasts="case-control", covariates=["age", "sex"], method="direct")
    local = LocalStudy(Sites.of(held), settings, cohorts=[names[:3], names[3:]], least_subjects=4)
    coordinator = Puppeteer(local).until("coding")
    while coordinator.question.name != "contrast":
        coordinator.record(Summed((coordinator.open(names[:3]),)))
    result = result_of(local.study, coordinator.until(None).finish(names[-1]))
    whole = run(held, cohorts=[names[:3], names[3:]])
    pd.testing.assert_frame_equal(result.contrast, whole.contrast)
    pd.testing.assert_frame_equal(result.participants, whole.participants)


def test_the_tables_are_stored_as_text_and_checked(tmp_path):
    held = consortium()
    names = ("=SUM(A1)", "NA", "007", 'a,"b"', "-x", "y")
    result = run(changed(held, held, lambda part: replace(part, regions=names)))
    write_result(result, tmp_path)
    assert "'=SUM(A1)" in (tmp_path / "contrast.csv").read_text()
    pd.testing.assert_frame_equal(read_contrasts(tmp_path), result.contrast, check_dtype=False)
    assert (tmp_path / "participants.csv").read_text().startswith("population,subjects,age_mean,age_sd,sex_f,sex_m\n")
    np.testing.assert_array_equal(read_result(tmp_path / "case").view_means, result["case"].view_means)
    (tmp_path / "contrast.csv").write_text("hemisphere")
    with pytest.raises(FedCBTError, match="changed after the study"):
        read_contrasts(tmp_path)
    write_result(run(held, ()), tmp_path)
    assert read_contrasts(tmp_path) is None and not (tmp_path / "contrast.csv").exists()
