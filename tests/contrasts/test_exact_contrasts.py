"""Exact contrasts against statsmodels, and what a hospital keeps to itself."""

from dataclasses import replace

import numpy as np
import pytest
from consortia import abide, as_matrices, changed, consortium, grouped, pooled_effects, run, shuffled, with_covariate
from helpers import Puppeteer, needs_real_data, refused
from scipy import stats

from fedcbt_secure import FedCBTError, Settings, Sites
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.local_study import LocalStudy

BY_GROUP = "first + C(site) * (age + C(sex))"


def assert_equal_to_pooled(result, held, formula=BY_GROUP, term="first"):
    np.testing.assert_allclose(result.contrast["effect"], pooled_effects(held, formula, term), rtol=1e-6)


@needs_real_data
def test_abide_gives_pooled_least_squares():
    held = abide()
    result = run(held, "asd-control")
    assert_equal_to_pooled(result, held)
    (summary,) = result["asd"].record.contrasts
    assert (summary.subjects, summary.hospitals, summary.tested["region"]) == (1031, 20, 102)
    assert summary.found["region"] == 9


def test_several_contrasts_in_one_study():
    held = consortium(6, effect=1.0)
    table = run(held, ["case-control", "control-case", "age"]).contrast
    effects = {name: rows["effect"].to_numpy() for name, rows in table.groupby("contrast")}
    np.testing.assert_allclose(effects["case-control"], pooled_effects(held, BY_GROUP, "first"), rtol=1e-6)
    np.testing.assert_allclose(effects["control-case"], -effects["case-control"], rtol=1e-9)
    np.testing.assert_allclose(effects["age"], pooled_effects(held, "age + C(site) * (first + sex)", "age"), rtol=1e-6)


@pytest.mark.parametrize(("factor", "offset", "days"), [(1e-12, 0, 1e-6), (1e15, 0, 1e7), (1, 1e5, 1)])
def test_units_do_not_cost_precision(factor, offset, days):
    held = consortium()
    scaled = changed(held, held, lambda part: replace(part, values=part.values * factor + offset))
    scaled = changed(scaled, held, with_covariate("age", lambda part: np.array(part.covariates["age"], float) * days))
    usual, result = run(held, "age").contrast, run(scaled, "age").contrast
    np.testing.assert_allclose(result[["effect", "se"]] / factor * days, usual[["effect", "se"]], rtol=1e-6)
    np.testing.assert_allclose(result[["d", "p"]], usual[["d", "p"]], rtol=1e-6)


def test_errors_intervals_and_rates_follow_their_definitions():
    import statsmodels.api as sm

    held, fits = consortium(5, effect=0.8), []
    for parts in held.values():
        everyone = pooled(list(parts.values()))
        is_case = np.arange(len(everyone)) < len(next(iter(parts.values())))
        terms = [is_case, np.array(everyone.covariates["age"], float), np.equal(everyone.covariates["sex"], "M")]
        fits.append(sm.OLS(everyone.values[:, 0, 0], sm.add_constant(np.column_stack(terms))).fit())
    weights = np.array([1 / fit.normalized_cov_params[1, 1] for fit in fits])
    effects, variance = np.array([fit.params[1] for fit in fits]), np.average([f.scale for f in fits], weights=weights)
    effect, error = np.average(effects, weights=weights), np.sqrt(variance / weights.sum())
    freedom, between = sum(fit.df_resid for fit in fits), weights @ (effects - effect) ** 2 / variance
    table = run(held).contrast
    expected = [effect, error, *stats.t.interval(0.95, freedom, effect, error), effect / variance**0.5]
    expected += [2 * stats.t.sf(abs(effect / error), freedom), max(0, 1 - 4 / between), stats.chi2.sf(between, 4)]
    columns = ["effect", "se", "low", "high", "d", "p", "i2", "p_heterogeneity"]
    np.testing.assert_allclose(table.loc[0, columns].astype(float), expected, rtol=1e-6)
    for _, family in table.groupby("kind"):
        np.testing.assert_allclose(family["q"], stats.false_discovery_control(family["p"]))


def test_sites_that_differ_give_no_false_findings_and_intervals_cover():
    held = consortium(6, 40, regions=40, views=4, effect=0.5, age_gap=2)
    regions = run(held, contrast_on="regions").contrast
    planted = 0.5 * regions["region"].isin(["region 1", "region 2"])
    assert ((regions["low"] < planted) & (planted < regions["high"])).mean() > 0.9
    mixed = [shuffled(held, seed) for seed in range(8)]
    assert 0.03 < np.mean([run(each, contrast_on="regions").contrast["p"] < 0.05 for each in mixed]) < 0.07
    groups = [np.concatenate([part.values for part in parts]) for parts in zip(*map(dict.values, mixed[0].values()))]  # noqa: B905
    assert (stats.ttest_ind(*groups).pvalue < 0.05).mean() > 0.15


def test_covariates_may_be_constant_collinear_or_coded_differently():
    held = changed(consortium(4), ["site-0"], with_covariate("sex", lambda part: ["M"] * len(part)))
    held = changed(held, ["site-1"], with_covariate("age", lambda part: 9 + np.equal(part.covariates["sex"], "M")))
    recoded = with_covariate("sex", lambda part: [{"M": 1, "F": 2}[cell] for cell in part.covariates["sex"]])
    assert_equal_to_pooled(run(changed(held, ["site-2"], recoded)), held)


def test_a_hospital_at_which_the_contrast_does_not_vary_sits_out():
    held = changed(consortium(4), ["site-0"], with_covariate("age", lambda part: [len(part)] * len(part)))
    result = run(held)
    assert_equal_to_pooled(result, held)
    assert any("has 3 of 4 hospitals" in caution for caution in result["case"].record.cautions)


def test_matrices_and_measures_in_one_study():
    held = consortium(6)
    table = run(changed(held, list(held)[:3], as_matrices)).contrast
    is_edge = table["kind"] == "edge"
    np.testing.assert_allclose(table["effect"][is_edge], pooled_effects(held, BY_GROUP, "first")[is_edge], atol=1e-5)
    measured = pooled_effects({site: held[site] for site in list(held)[3:]}, BY_GROUP, "first")
    np.testing.assert_allclose(table["effect"][~is_edge], measured[~is_edge], rtol=1e-6)
    assert set(run(changed(held, held, as_matrices)).contrast["kind"]) == {"edge"}


def answer_of(held, name, site="site-0", cohorts=None, **settings):
    """What one hospital adds to a sum, before it is masked."""
    settings = Settings(**{"contrasts": "case-control", "covariates": ["age", "sex"], "method": "direct"} | settings)
    local = LocalStudy(Sites.of(held), settings, cohorts=cohorts, least_subjects=4, divisors=np.ones(2))
    return Puppeteer(local).until(name).question.exact(local.hospitals[site].held)


def with_women(held, cases, controls, codes="FM"):
    first, second = held["site-0"].values()
    women = {first: cases, second: controls}
    sexes = with_covariate("sex", lambda part: [codes[row >= women[part]] for row in range(len(part))])
    return changed(held, ["site-0"], sexes)


def test_a_sites_only_woman_shapes_no_number():
    held = with_women(consortium(), 1, 0)
    before = answer_of(held, "contrast")
    next(iter(held["site-0"].values())).values[0] += np.arange(6) * 9
    np.testing.assert_allclose(answer_of(held, "contrast")[: len(before) // 2], before[: len(before) // 2], atol=2e-5)


@pytest.mark.parametrize(("women", "takes_part"), [(1, False), (2, False), (3, True)])
def test_a_contrast_needs_a_whole_cell_on_each_side(women, takes_part):
    held = consortium(4)
    held = changed(held, held, with_covariate("sex", lambda part: np.arange(len(part)) % 2))
    assert answer_of(with_women(held, 0, women, "10"), "contrast", contrasts="sex").any() == takes_part


def test_cases_that_a_covariate_absorbs_do_not_count_towards_the_cell():
    held = consortium(4)
    everyone = pooled(list(held["site-0"].values()))
    held["site-0"] = grouped(everyone, np.arange(len(everyone)) < 4)
    assert answer_of(with_women(held, 0, 0), "contrast").any()
    assert not answer_of(with_women(held, 2, 0), "contrast").any()


def test_heterogeneity_needs_five_in_every_cohort():
    held = consortium(6)
    assert run(held).contrast["i2"].notna().all()
    assert run(held, cohorts=[list(held)[:3], list(held)[3:]]).contrast["i2"].isna().all()
    fewer = changed(held, ["site-0", "site-1"], with_covariate("age", lambda part: [len(part)] * len(part)))
    assert run(fewer).contrast["i2"].isna().all()
    assert np.count_nonzero(answer_of(fewer, "contrast", "site-2")) < 0.7 * len(answer_of(held, "contrast"))


def test_edges_heterogeneity_needs_more_subjects_than_their_effects():
    table = run(consortium(5, 14, regions=50)).contrast
    assert table["effect"].notna().all() and (table["i2"].notna() == (table["kind"] == "region")).all()


def test_hospitals_refuse_a_contrast_whose_sum_could_be_solved():
    sites = Sites.of(consortium(3, 14, regions=44, views=3))
    local = LocalStudy(sites, Settings(contrasts="case-control", method="direct"), least_subjects=4)
    local.rehearsal = None
    for name, hospital in local.hospitals.items():
        local.hospitals[name] = local.new_hospital(name, hospital.ledger)
    with refused("too-few-subjects"):
        Puppeteer(local).until("contrast")


def test_a_feature_without_spread_is_not_tested():
    held = consortium()
    for parts in held.values():
        for part in parts.values():
            part.values[:, 0, 0] = 7
    table = run(held).contrast
    assert table.loc[0, "effect"] == 0 and table["q"].isna().tolist() == [True] + [False] * (len(table) - 1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"contrast": "case-contrl"}, "Did you mean 'case-control'"),
        ({"contrast": "sex"}, "needs numbers"),
        ({"covariates": ["iq"]}, "lacks iq"),
        ({"contrast": ["age", "age"]}, "named once"),
        ({"contrast": (), "contrast_on": "edges"}, "no effect"),
        ({"holdout": 0.9}, "from 0.05 to 0.5"),
    ],
)
def test_wrong_questions_are_explained(settings, words):
    with pytest.raises(FedCBTError, match=words):
        run(consortium(), **settings)


def test_a_word_among_numbers_is_refused():
    spoilt = with_covariate("age", lambda part: [">89", *part.covariates["age"][1:]])
    with pytest.raises(FedCBTError, match="holds numbers, but text for s0-0"):
        run(changed(consortium(), ["site-0"], spoilt))
