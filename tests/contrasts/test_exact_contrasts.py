"""Without DP, a study gives what statsmodels gives on the pooled subjects."""

from dataclasses import replace

import numpy as np
import pytest
from consortia import (
    abide,
    as_matrices,
    blanked,
    changed,
    consortium,
    fitted_by_statsmodels,
    local_study,
    pooled_table,
    rehearsed,
    run,
    sites_holding,
    with_covariate,
)
from helpers import SHARED
from scipy.stats import false_discovery_control

from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.errors import StudyStopped
from fedcbt_secure.results.contrasts import contrast_table, own_effects

HANDED = with_covariate("hand", lambda part: np.resize(list("ALRRR"), len(part)))
HELD = changed(HELD := consortium(5, 40, 3, effect=0.55, age_gap=2), HELD, HANDED)
REGIONS = {"contrast_on": "regions", "covariates": ["age", "sex", "hand"]}


def fits_of(held, formula, where=None):
    frame, values = pooled_table(held)
    frame = frame.query(where) if where else frame
    return [fitted_by_statsmodels(frame, each[frame.index], formula) for each in values.T]


def assert_equal(table, fits, term):
    expected = [(f.params[term], f.bse[term], f.pvalues[term], *f.conf_int().loc[term], f.nobs) for f in fits]
    np.testing.assert_allclose(table[["effect", "se", "p", "low", "high", "subjects"]], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "contrast", "term", "missing"),
    [
        ("group * age + I(age**2) + sex", "group:age", "first:age", 0),
        ("group * age + I(age**2) + sex", "I(age**2)", "I(age ** 2)", 0.02),
        ("group + bs(age, knots=[25], degree=2)", "case-control", "first", 0.2),
        ("group + age + hand", "R-A", "hand[T.R]", 0.2),
        ("group * sex + age", "group:sex", "first:sex[T.M]", 0),
    ],
)
def test_effects_are_those_of_pooled_least_squares(formula, contrast, term, missing):
    table = rehearsed(held := blanked(HELD, missing), contrast, formula=formula, **REGIONS)
    assert_equal(table, fits_of(held, "C(site) + " + formula.replace("group", "first")), term)


def test_a_factor_has_a_joint_test():
    table = rehearsed(held := blanked(HELD, 0.1), "hand", **REGIONS)
    fits = fits_of(held, "C(site) + first + age + sex + hand")
    np.testing.assert_allclose(table["p"], [f.f_test("hand[T.L] = hand[T.R] = 0").pvalue for f in fits], rtol=1e-8)
    assert table["effect"].isna().all() and (table["df"] == 2).all()


def test_a_subset_has_its_own_fit():
    table = rehearsed(HELD, "age", subset="group=case & age=20:60", **REGIONS)
    assert_equal(table, fits_of(HELD, "C(site) + age + sex + hand", "first == 1 and age >= 20"), "age")


def test_adjusted_means_are_marginal_and_a_main_effect_is_at_the_mean_age():
    table, (frame, _) = rehearsed(HELD, formula="age * group + sex", **REGIONS), pooled_table(HELD)
    means = [[f.predict(frame.assign(first=g)).mean() for g in (1, 0)] for f in fits_of(HELD, "C(site)+first*age+sex")]
    np.testing.assert_allclose(table[["mean_case", "mean_control"]], means, rtol=1e-9)
    np.testing.assert_allclose(table["effect"], table["mean_case"] - table["mean_control"], rtol=1e-7)


def test_random_effects_and_leaving_one_out_are_those_of_the_sites_own_fits():
    from statsmodels.stats.meta_analysis import combine_effects

    held = blanked(HELD, 0.1)
    local = local_study(held, contrast_on="regions")
    table = contrast_table(local.study, outcome := local.run_unmasked())
    own = [fits_of(held, "first + age + sex", f"site == '{site}'") for site in held]
    for row, fits in zip(table.itertuples(), zip(*own, strict=True), strict=True):
        meta = combine_effects(*np.array([(f.params["first"], f.bse["first"] ** 2) for f in fits]).T, method_re="dl")
        expected = (meta.mean_effect_re, meta.sd_eff_w_re) if meta.tau2 > 0 else (meta.mean_effect_fe, meta.sd_eff_w_fe)
        np.testing.assert_allclose((row.effect_random, row.se_random), expected, rtol=1e-8)
        np.testing.assert_allclose((row.tau2, row.i2), np.maximum((meta.tau2, meta.i2), 0), atol=1e-9)
    without = [fits_of(held, "C(site) + first + age + sex", f"site != '{site}'") for site in held]
    fails = sum(false_discovery_control([f.pvalues["first"] for f in fits]) >= 0.05 for fits in without)
    assert list(table["falls_without"]) == list(fails * (table["q"] < 0.05))
    assert table["falls_without"].any() and (table["tau2"] > 0).any()
    effects = own_effects(outcome, local.gates[0].subjects)
    np.testing.assert_allclose(effects[["own_effect", "own_se"]], [(f.params["first"], f.bse["first"]) for f in own[0]])


def test_hemispheres_asymmetries_and_outcomes_under_masks():
    random, held = np.random.default_rng(1), {site: {} for site in HELD}
    sizes = {"ICV": 1.5e6, "Left-Putamen": 5e3, "Right-Putamen": 5e3}
    for site, parts in HELD.items():
        for key, part in parts.items():
            outcomes = {name: size * random.uniform(0.8, 1.2, len(part)) for name, size in sizes.items()}
            for side, factor in (("lh", 1), ("rh", random.uniform(0.9, 1.1, part.values.shape))):
                own = replace(part, values=part.values * factor, outcomes=outcomes)
                held[site][PopulationKey(key.group, side)] = own
    result = run(held, formula="regions + asymmetry + outcomes ~ group + age", covariates=["age"], outcomes=list(sizes))
    table = result.contrast
    assert table["kind"].value_counts().to_dict() == {"region": 12, "asymmetry": 7, "outcome": 3}
    regional = table[table["kind"] == "region"]
    np.testing.assert_allclose(regional["q"], false_discovery_control(regional["p"]))
    left, right = ([p for own in held.values() for k, p in own.items() if k.hemisphere == s] for s in ("lh", "rh"))
    icv, *putamen = (np.concatenate([part.outcomes[name] for part in left]) for name in sizes)
    cortex = [np.concatenate([part.values[:, 0, 0] for part in parts]) for parts in (left, right)]
    for kind, region, values in (
        ("outcome", "ICV", icv),
        ("asymmetry", "putamen", 2 * np.subtract(*putamen) / np.add(*putamen)),
        ("asymmetry", "region_1", 2 * np.subtract(*cortex) / np.add(*cortex)),
    ):
        fit = fitted_by_statsmodels(pooled_table(HELD)[0], values, "C(site) + first + age")
        assert_equal(table[(table["kind"] == kind) & (table["region"] == region)][:1], [fit], "first")
    summary = result["case-lh"].record.contrasts[0]
    assert summary.by_group == {"case": 100, "control": 100} and summary.adjusted_for == ("site", "age")
    assert "over both hemispheres" in summary.sentence and "random effects" in summary.sentence


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e3)])
def test_units_cost_no_precision(factor, offset):
    held = changed(HELD, HELD, lambda part: replace(part, values=(part.values + offset) * factor))
    np.testing.assert_allclose(run(held, **REGIONS).contrast["p"], rehearsed(HELD, **REGIONS)["p"], rtol=1e-5)


def test_edges_are_the_same_from_matrices_and_from_measures():
    mixed = rehearsed(changed(HELD, ["site-0", "site-1"], as_matrices))
    edges = mixed[mixed["kind"] == "edge"]
    np.testing.assert_allclose(edges["effect"], rehearsed(HELD, contrast_on="edges")["effect"], atol=1e-5)
    assert set(edges["subjects"]) == {200}


def test_no_result_is_one_hospitals_own():
    held = changed(HELD, list(HELD)[1:], as_matrices)
    with pytest.raises(StudyStopped, match=r"One hospital alone.*--contrast-on edges"):
        run(held, formula="regions + edges ~ group")
    assert set(run(held, formula="edges ~ group").contrast["subjects"]) == {200}


def test_a_view_that_some_hospitals_lack_is_tested_at_the_rest():
    sites = sites_holding(*[((), ())] * 3, *[(("a",), ())] * 3)
    table = run(sites, covariates=["age"], contrast_on="regions").contrast
    assert table.groupby("view")["subjects"].max().to_dict() == {"a": 144, "b": 72}


def test_a_test_with_no_information_says_so():
    held = HELD
    for site in HELD:
        held = changed(held, [site], with_covariate("field", lambda part, site=site: [site[-1]] * len(part)))
    result = run(held, ["field", "case-control"], covariates=["field"], contrast_on="regions")
    untested, tested = result["case"].record.contrasts
    assert "could not be tested" in untested.sentence and not untested.tested and tested.tested == {"region": 6}
    assert any("field could not be tested" in caution for caution in result["case"].record.cautions)


def test_a_measure_that_does_not_vary_is_not_tested():
    def flattened(part):
        return replace(part, values=np.where(np.arange(3) == 0, 2.5, part.values))

    assert list(run(changed(HELD, HELD, flattened), **REGIONS).contrast["p"].isna()) == [True, False, False] * 2


def with_odd(name, usual, odd, count=1):
    """`count` cases of one hospital have an `odd` value."""
    held = changed(HELD, HELD, with_covariate(name, usual))
    key, part = next(iter(held["site-2"].items()))
    cells = [odd(cell) for cell in part.covariates[name][:count]] + list(part.covariates[name][count:])
    return held | {"site-2": held["site-2"] | {key: with_covariate(name, lambda _: cells)(part)}}


def men(part):
    return ["M"] * len(part)


def only_cases_are_men(part):
    return men(part) if part.ids[0].endswith("-0") else part.covariates["sex"]


@pytest.mark.parametrize(
    ("held", "settings"),
    [
        (with_odd("sex", men, lambda _: "F"), {}),
        (with_odd("sex", men, lambda _: "F", 2), {"contrast": ()}),
        (with_odd("age", lambda part: part.covariates["age"], lambda _: "999"), {"ranges": "age=0:1000"}),
        (with_odd("x", lambda part: part.covariates["sex"], {"F": "M", "M": "F"}.get), {"covariates": ["sex", "x"]}),
        (with_odd("sex", only_cases_are_men, lambda _: "F"), {"subset": "group=case", "contrast": "age"}),
        (with_odd("sex", only_cases_are_men, lambda _: "F"), {"formula": "group * sex"}),
    ],
    ids=["a lone woman", "two women and no model", "an age of 999", "two factors", "in a subset", "in a cell"],
)
def test_hospitals_stop_before_a_sum_shows_one_subject(held, settings):
    local, asked = local_study(held, **settings), []
    with pytest.raises(StudyStopped, match=r"\[leverage\]"):
        local.run_unmasked(lambda step: asked.append(step.analysis))
    assert set(asked) == {"design"}


def test_a_few_women_are_enough():
    assert rehearsed(with_odd("sex", men, lambda _: "F", 4))["p"].notna().all()


@pytest.mark.skipif(not SHARED.exists(), reason="needs ABIDE")
def test_abide_passes_the_guard_with_a_spline():
    table = rehearsed(abide(), "asd-control", formula="group * spline(age) + sex", contrast_on="regions")
    assert table["subjects"].max() > 1030 and table["p"].notna().all()


def test_three_groups_have_a_joint_test_and_pairs():
    def split(case, control):
        parts = case.take(slice(0, None, 2)), case.take(slice(1, None, 2)), control
        return dict(zip(map(PopulationKey, ("mild", "severe", "control")), parts, strict=True))

    held = {site: split(*parts.values()) for site, parts in HELD.items()}
    table, (frame, values) = rehearsed(held, ["group", "mild-severe"], **REGIONS), pooled_table(held)
    frame["severe"] = (
        np.concatenate([[key.group == "severe"] * len(p) for own in held.values() for key, p in own.items()]) * 1.0
    )
    fit = fitted_by_statsmodels(frame, values[:, 0], "C(site) + first + severe + age + sex + hand")
    expected = fit.f_test("first = severe = 0").pvalue, fit.t_test("first - severe").pvalue
    np.testing.assert_allclose(table.groupby("contrast")["p"].first(), expected, rtol=1e-8)
    np.testing.assert_allclose((table["mean_mild"] - table["mean_severe"])[6:], table["effect"][6:], rtol=1e-7)
