"""A simulation infers what ordinary covariates mean, and stops at what cannot be meant."""

import re
import shlex

import numpy as np
import pytest
from consortia import rehearsed

from fedcbt_secure import Settings, Sites, Subjects
from fedcbt_secure.core.variables import year_in
from fedcbt_secure.data.codes import Codebook
from fedcbt_secure.errors import DataError, SettingsError
from fedcbt_secure.lab.declarations import with_declarations

ROWS = np.arange(160)
SITE, IS_CASE, TWO = ROWS // 40, ROWS % 2 == 0, ROWS // 2 % 2
AGE = np.random.default_rng(0).uniform(21, 59, len(ROWS)).round(1)
SEX = np.where(TWO, "F", "M")


def held_with(name, cells, shift=0):
    """Each group's rows are numbered from 1, as the API does for subjects without ids."""
    values = np.random.default_rng(1).normal(3, 0.1, (len(ROWS), 4)) + np.reshape(shift, (-1, 1))

    def part(rows):
        return Subjects.from_measures(values[rows, :, None], covariates={name: np.asarray(cells)[rows]})

    groups = {"case": IS_CASE, "control": ~IS_CASE}
    return {f"s{site}": {group: part((site == SITE) & own) for group, own in groups.items()} for site in range(4)}


def inferred(name, cells, **settings):
    settings = with_declarations(Sites.of(held_with(name, cells)), Settings(covariates=(name,), **settings))
    return [*settings.levels, *settings.ranges][0].partition("=")[2]


def at_first(odd, usual):
    return np.where(SITE == 0, odd, usual)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("age", np.where(ROWS == 0, 78, AGE), "20:80"),
        ("age", at_first(AGE / 8, AGE / 4 + 60), "0:80"),
        ("age", 6 + ROWS % 4, "6:9"),
        ("born", (2020 - AGE).round(), "1960:2000"),
        ("icv", 1e6 + 1e4 * AGE, "1200000:1600000"),
        ("dose", np.where((SITE == 0) | (ROWS % 3 == 0), 10 * AGE, 0), "0:600"),
        ("scanned", np.where(TWO, "2018-12-30", "2019-03-04"), "2018-01-01:2019-12-31"),
        ("scanned", np.where(TWO, 20181230, 20190304), "2018-01-01:2019-12-31"),
        ("scanned", np.where(TWO, "2018-12-30 00:00:00", "2019-03-04T09:30"), "2018-01-01:2019-12-31"),
        ("genotype", np.array(["AA", "Aa", "aa"])[ROWS % 3], "AA,Aa,aa"),
        ("stage", np.array(["I", "II", "ii"])[ROWS % 3], "I,II"),
        ("machine", 1 + ROWS % 3, "1,2,3"),
        ("scanner", 10 * SITE + TWO * (SITE < 2), "0,1,10,11,20,30"),
        ("unit", np.char.add(np.array(list("abcd"))[SITE], np.where(TWO & (SITE < 2), "2", "")), "a,a2,b,b2,c,d"),
        ("hiv", np.where(TWO, "HIV+", "HIV-"), "HIV+,HIV-"),
        ("smokes", at_first(TWO.astype(float).astype(str), TWO.astype(str)), "0,1"),
        ("sex", at_first(np.char.lower(SEX), SEX), "F,M"),
        ("sex", at_first("M", SEX), "F,M"),
        ("field", np.full(len(ROWS), 3), "3"),
    ],
)
def test_ordinary_covariates_are_declared(name, cells, expected):
    assert inferred(name, cells) == expected


@pytest.mark.parametrize(
    "asked",
    [{"contrasts": ["stage"]}, {"formulas": ["group + I(stage**2)"]}, {"predict": "stage"}],
)
def test_a_score_is_a_number_where_the_question_needs_one(asked):
    assert inferred("stage", 1 + ROWS % 4, **asked) == "1:4"
    assert inferred("stage", 1 + ROWS % 4, formulas=["group + C(stage)"], contrasts=["stage"]) == "1,2,3,4"
    assert inferred("stage", 1 + ROWS % 3, contrasts=["stage"]) == "1,2,3"


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("age", np.where(ROWS == 0, 999, AGE), "is 999 for row 1 at s0"),
        ("age", np.where(ROWS % 5 == 0, 999, AGE), "is 999 for"),
        ("iq", np.where(ROWS % 5 == 0, -99, AGE + 60), "is -99 for"),
        ("age", np.where(ROWS == 0, -1, AGE), "is negative for row 1 at s0"),
        ("education", np.where(ROWS % 20 == 0, -1, 8 + ROWS % 13), "is negative for"),
        ("ados", np.where(ROWS % 10 == 0, -9, ROWS % 23), "is negative for"),
        ("sex", np.where(ROWS % 20 == 0, 999, TWO + 1), "is 999 for"),
        ("scanned", np.where(ROWS == 0, 19000101, 20190301 + ROWS % 28), "is 19000101 for row 1 at s0"),
        ("age", at_first(12 * AGE, AGE), "at s0, and"),
        ("age", at_first(2 * AGE, AGE / 6), "at s0, and"),
        ("sex", at_first(TWO, TWO + 1), "is 0, 1 at s0, but 1, 2 elsewhere"),
        ("sex", at_first("Male", SEX), "is male at s0, but f, m elsewhere"),
        ("hiv", np.full(len(ROWS), "+"), "'-' is read as missing"),
        ("smokes", at_first(TWO == 1, np.where(TWO, "yes", "no")), "is false, true at s0"),
    ],
)
def test_what_cannot_be_meant_is_refused_with_a_declaration_to_paste(name, cells, cause):
    with pytest.raises(DataError, match=cause) as refusal:
        inferred(name, cells)
    option, declaration = shlex.split(re.search(r"add --(.*)\.$", str(refusal.value))[1])
    settings = Settings.given(None, {"covariates": [name], option: declaration})
    assert np.isfinite(settings.variables[name].coded(list(map(str, cells)), list(map(str, ROWS)))).all()


def test_numbered_scanners_and_compact_dates_give_no_false_finding():
    random = np.random.default_rng(2)
    is_second = random.random(len(ROWS)) < 0.2 + 0.6 * IS_CASE
    days = np.datetime64("2019-01-01") + (random.integers(0, 330, len(ROWS)) + 150 * IS_CASE)
    dates = np.char.replace(days.astype(str), "-", "")
    for cells, shift in ((np.where(is_second, 2, 1 + 2 * TWO), is_second), (dates, list(map(year_in, dates)))):
        held = held_with("x", cells, shift - np.mean(shift))
        table = rehearsed(held, covariates=["x"], contrast_on="regions")
        assert table["q"].min() > 0.05 and table["se"].max() < 0.025


def test_a_range_of_dates_is_named_in_dates():
    variable = Settings(covariates=("day",), ranges=("day=20150101:2020-12-31",)).variables["day"]
    with pytest.raises(DataError, match="declares dates from 2015-01-01 to 2020-12-31"):
        variable.coded(["20210101"], ["a"])


def test_a_code_that_means_missing_is_refused():
    with pytest.raises(SettingsError, match="The code - is read as missing"):
        Codebook.of("hiv=positive:+,negative:-")


def test_a_formula_is_told_how_to_quote_a_name():
    with pytest.raises(SettingsError, match=r"`Age \(years\)`"):
        rehearsed(held_with("Age (years)", AGE), covariates=["Age (years)"], formula="group + Age (years)")


@pytest.mark.parametrize("icv", [at_first(1500 + AGE, 1.5e6 + AGE), np.where(ROWS % 20, 1.5e6 + AGE, 0)])
def test_a_loose_range_lets_in_no_impossible_head(icv):
    with pytest.raises(DataError, match="no head is under 200,000"):
        rehearsed(held_with("eTIV", icv), covariates=["eTIV"], ranges="eTIV=0:3000000 mm3", epsilon=8)


@pytest.mark.parametrize(
    ("icv", "declared"),
    [(1500 + AGE, "0:3000"), (1e4 * (AGE - 40), "-1e6:1e6"), (AGE / 30, "0:3"), (5e3 * AGE, "1e5:3e6")],
)
def test_head_sizes_may_be_in_any_unit_that_all_share(icv, declared):
    assert rehearsed(held_with("icv", icv), covariates=["icv"], ranges=f"icv={declared}")["p"].notna().all()


def test_local_dates_are_told_how_to_be_written():
    with pytest.raises(DataError, match="Write dates as YYYY-MM-DD"):
        inferred("scanned", [f"{1 + row % 28}/{1 + row % 12}/2018" for row in ROWS])


def test_a_contrast_of_genotypes_is_of_the_pair_that_it_names():
    held = held_with("gene", np.array(["AA", "Aa", "aa"])[ROWS % 3], ROWS % 3 == 2)
    effects = [rehearsed(held, name, covariates=["gene"])["effect"][0] for name in ("AA-Aa", "aa-AA", "Aa-aa")]
    np.testing.assert_allclose(effects, [0, 1, -1], atol=0.07)
