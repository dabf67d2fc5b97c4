"""With DP, a contrast is adjusted for what it says, counts its subjects, and keeps real effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from consortia import blanked, changed, consortium, grouped, local_study, rehearsed, run, with_covariate

from fedcbt_secure import Subjects
from fedcbt_secure.core import randomness
from fedcbt_secure.report.detectable import forecast, power

SUBJECTS = 2000


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    monkeypatch.setattr(randomness, "with_noise", np.random.default_rng(0).normal)


def confounder(kind, random, is_case):
    """Its cells, and what it adds to ten regions."""
    if kind in ("scanners", "eight"):
        levels = 2 if kind == "scanners" else 8
        level = np.where(random.random(SUBJECTS) < 0.3, levels - 1 - is_case, random.integers(0, levels, SUBJECTS))
        return [f"Prisma{each}" for each in level], 0.3 * (level == levels - 1) - 0.3 * (level == levels - 2)
    age = random.normal(50, 6, SUBJECTS) + 6 * is_case
    days = np.datetime64("2020-01-01") - (age * 365).astype("timedelta64[D]")
    return {"age": age.round(), "born": (2020 - age).round(), "date": days.astype(str)}[kind], -0.03 * (age - 53)


@pytest.mark.parametrize(
    ("kind", "declared"),
    [("scanners", ()), ("eight", ()), ("age", "x=0:1000"), ("born", "x=1900:2020"), ("date", ())],
)
def test_a_confounder_gives_no_finding(kind, declared):
    random = np.random.default_rng(1)
    is_case = random.random(SUBJECTS) < 0.5
    cells, shift = confounder(kind, random, is_case)
    values = np.linspace(2, 3.2, 34) + random.normal(0, 0.12, (SUBJECTS, 34)) + random.normal(0, 0.05, (SUBJECTS, 1))
    values[:, :10] += shift[:, None]
    everyone = Subjects.from_measures(values[..., None], covariates={"x": cells})
    parts = np.split(np.arange(SUBJECTS), 4)
    held = {f"site-{site}": grouped(everyone.take(rows), is_case[rows]) for site, rows in enumerate(parts)}
    assert (rehearsed(held, covariates=[], epsilon=4)["q"][:10] < 0.05).all()
    exact = rehearsed(held, covariates=["x"], contrast_on="regions")
    for epsilon in (4, 50):
        table = rehearsed(held, covariates=["x"], ranges=declared, epsilon=epsilon)
        assert not (table["q"] < 0.05).any()
        assert abs(((table["effect"] - exact["effect"]) / exact["se"])[:10].mean()) < 0.75
        assert (table["se"] / exact["se"]).mean() < 1.3


def test_with_little_noise_everything_is_near_the_exact_answer():
    held = blanked(consortium(5, 300, 8, effect=0.5, age_gap=2), 0.1)
    held = changed(held, held, with_covariate("hand", lambda part: np.resize(list("ALRRR"), len(part))))
    settings = {"formula": "group * age + sex + hand", "covariates": ["age", "sex", "hand"], "contrast_on": "regions"}
    contrasts = ["case-control", "age", "group:age", "hand"]
    exact, table = (rehearsed(held, contrasts, epsilon=epsilon, **settings) for epsilon in (None, 200))
    for column, unit in (("effect", exact["se"]), ("effect_random", exact["se_random"]), ("mean_case", 0.1)):
        assert ((table[column] - exact[column]).abs() / unit).mean() < 0.5, column
    assert 0.9 < (table["se"] / exact["se"]).mean() < 1.15 and table["effect_random"].notna().sum() == 48
    assert (table["f"] - exact["f"])[exact["df"] == 2].abs().mean() < 0.6
    np.testing.assert_allclose(table["subjects"], exact["subjects"], rtol=0.05)


def test_a_study_under_masks_counts_its_subjects_and_says_what_noise_hides():
    result = run(consortium(10, 60, 12, effect=0.8), covariates=["age", "sex"], epsilon=4)
    summary = result["case"].record.contrasts[0]
    assert abs(summary.subjects - 600) < 60 and summary.hospitals == 10
    assert (result.contrast["q"][[0, 1, 12, 13]] < 0.05).all() and set(result.contrast["kind"]) == {"region"}
    assert "random effects and leaving one out are not given" in summary.sentence
    assert result.contrast["effect_random"].isna().all()


def test_what_does_not_vary_within_hospitals_is_not_tested():
    held = consortium(8, 100)
    for site in held:
        held = changed(held, [site], with_covariate("field", lambda part, site=site: [site[-1]] * len(part)))
    assert rehearsed(held, "field", covariates=["field"], epsilon=8)["p"].isna().all()


def test_a_subset_is_counted_and_tested():
    table = rehearsed(consortium(4, 400), "age", subset="group=case", epsilon=8)
    assert (table["subjects"] - 800).abs().max() < 60 and (table["effect"] + 0.08).abs().max() < 0.05


def test_the_forecast_follows_epsilon():
    held = consortium(20, 16, 34, 3)
    studies = [local_study(held, epsilon=epsilon).study for epsilon in (1, 4, 8)]
    low, middle, high = (power(study, 1000)["case-control"] for study in studies)
    assert low < 0.1 and 0.45 < middle < high < power(studies[0], 1000, noised=False)["case-control"] < 0.85
    assert "raise epsilon" in next(forecast(studies[0], 300))


@pytest.mark.parametrize("epsilon", [None, 0.05])
def test_a_study_with_next_to_nobody_ends_and_finds_nothing(epsilon):
    result = run(consortium(4, 12), ["group", "age"], covariates=["age"], subset="age=90:99", epsilon=epsilon)
    assert not (result.contrast["q"] < 0.05).any()
    assert sum("could not be tested" in each or "hides" in each for each in result["case"].record.cautions) == 2


def confounded(seed, kind):
    """600 subjects whose first four of eight regions follow the covariate 'x', and not the group."""
    random, site = np.random.default_rng(seed), np.arange(600) // 150
    is_case = random.random(600) < 0.5
    spread = random.normal(size=600) + is_case
    x = {
        "rare dose": 0.04 * random.lognormal(5.5, 0.7, 600) * (random.random(600) < 0.04 + 0.06 * is_case),
        "children and the old": np.where(site, 72 + 5 * spread, 8 + 1.5 * spread),
        "age": 50 + 6 * spread,
    }[kind]
    values = np.linspace(2, 3, 8) + random.normal(0, 0.12, (600, 8)) + np.outer(x / 80, np.arange(8) < 4)
    everyone = Subjects.from_measures(values[..., None], covariates={"x": x})
    return {f"site-{own}": grouped(everyone.take(site == own), is_case[site == own]) for own in range(4)}


@pytest.mark.parametrize("kind", ["rare dose", "children and the old"])
def test_an_awkward_confounder_leaves_errors_true(kind):
    tables = [rehearsed(confounded(seed, kind), covariates=["x"], ranges="x=0:150", epsilon=8) for seed in range(8)]
    z = np.array([table["effect"] / table["se"] for table in tables])
    assert abs(z[:, :4].mean()) < 0.6 and np.sqrt((z**2).mean()) < 1.25


def small_study_with(kind, seed):
    """600 subjects. Covariates move every region, by about its own spread, and the group moves none."""
    random, site = np.random.default_rng(seed), np.arange(600) // 150
    is_case = random.random(600) < np.linspace(0.3, 0.7, 4)[site]
    if kind == "field strength":
        shift, covariates = 3.0 * (site > 1), {"x": np.where(site > 1, "3T", "1.5T")}
    else:
        level = random.integers(0, kind * 3 // 4, 600) + kind // 4 * is_case
        shift, covariates = level / level.std(), {"x": [f"Prisma{each}" for each in level]}
    values = np.linspace(2, 3, 34) + 0.12 * (random.normal(size=(600, 34)) + shift[:, None])
    everyone = Subjects.from_measures(values[..., None], covariates=covariates)
    return {f"site-{own}": grouped(everyone.take(site == own), is_case[site == own]) for own in range(4)}


@pytest.mark.parametrize(("levels", "epsilon"), [(8, 4), (16, 8)])
def test_many_levels_in_few_subjects_are_adjusted_for(levels, epsilon):
    tables = [rehearsed(small_study_with(levels, seed), covariates=["x"], epsilon=epsilon) for seed in range(5)]
    z = np.array([table["effect"] / table["se"] for table in tables])
    assert abs(z.mean()) < 0.6 and np.sqrt((z**2).mean()) < 1.2


def test_a_term_that_varies_only_between_sites_costs_no_power():
    for seed in range(3):
        table = rehearsed(small_study_with("field strength", seed), covariates=["x"], epsilon=50)
        assert table["se"].mean() < 1.25 * 0.12 * 2 / 600**0.5


def with_ages(sizes, seed, drawn):
    """`drawn(random, site, is_case)` gives the ages, and what is added to each of 34 regions."""
    random, site = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    ages, shift = drawn(random, site, is_case := random.random(len(site)) < 0.5)
    values = np.linspace(2, 3, 34) + 0.12 * (random.normal(size=(len(site), 34)) + shift)
    everyone = Subjects.from_measures(values[..., None], covariates={"age": ages})
    return {f"site-{own}": grouped(everyone.take(site == own), is_case[site == own]) for own in range(len(sizes))}


def test_small_hospitals_of_other_ages_lend_a_slope_none_of_their_site_effect():
    def drawn(random, site, _):
        return (16 + 11 * site + random.normal(0, 4, len(site))).clip(1), site[:, None]

    held = (with_ages([600, 120, 60, 40, 30, 30], seed, drawn) for seed in range(8))
    tables = [rehearsed(each, "age", covariates=["age"], epsilon=4) for each in held]
    assert abs(np.nanmean([table["effect"] / table["se"] for table in tables])) < 0.6


def test_measures_that_one_group_mostly_lacks_give_no_finding():
    def drawn(random, site, is_case):
        ages = 45 + 10 * is_case + random.normal(0, 10, len(site))
        is_missing = random.random((len(site), 34)) < 0.7 * np.outer(is_case, np.arange(34) < 8)
        return ages, np.where(is_missing, np.nan, (ages[:, None] - 50) / 7)

    tables = [rehearsed(with_ages([225] * 4, seed, drawn), covariates=["age"], epsilon=8) for seed in range(20)]
    assert np.mean([table["p"][:8] < 0.05 for table in tables]) < 0.1


def with_rare_women(seed):
    """A fifth of the controls and a tenth of the cases. Sex has an effect, and the group has none."""
    random, site = np.random.default_rng(seed), np.arange(900) // 150
    is_case = random.random(900) < 0.5
    is_male = random.random(900) < 0.8 + 0.1 * is_case
    values = np.linspace(2, 3, 34) + 0.12 * (random.normal(size=(900, 34)) + is_male[:, None])
    everyone = Subjects.from_measures(values[..., None], covariates={"sex": np.where(is_male, "M", "F")})
    return {f"site-{own}": grouped(everyone.take(site == own), is_case[site == own]) for own in range(6)}


@pytest.mark.parametrize(("epsilon", "widest"), [(8, 1.6), (50, 1.15)])
def test_an_interaction_with_a_rare_level_has_true_and_narrow_errors(epsilon, widest):
    settings = {"contrast": "group:sex", "formula": "group * sex", "covariates": ["sex"], "contrast_on": "regions"}
    exact, noised = (
        pd.concat(rehearsed(with_rare_women(seed), epsilon=each, **settings) for seed in range(8))
        for each in (None, epsilon)
    )
    assert (noised["effect"] / noised["se"]).std() < 1.05 * (exact["effect"] / exact["se"]).std()
    assert noised["p"].notna().all() and 1 < noised["se"].median() / exact["se"].median() < widest


def test_a_narrow_subset_is_adjusted_for_its_own_ages():
    def drawn(random, site, is_case):
        is_child = random.random(len(site)) < 0.15
        ages = np.where(is_child, random.uniform(6, 14, len(site)) + 4 * is_case, random.uniform(19, 85, len(site)))
        return ages, -0.3 * ages.clip(0, 18)[:, None]

    settings = {"covariates": ["age"], "ranges": "age=0:100", "subset": "age=6:18", "epsilon": 3}
    table = pd.concat(rehearsed(with_ages([400] * 6, seed, drawn), **settings) for seed in range(8)).dropna(subset="p")
    assert len(table) >= 4 * 34 and abs((table["effect"] / table["se"]).mean()) < 0.6


def test_errors_are_steady_with_few_measures():
    held, settings = confounded(0, "age"), {"covariates": ["x"], "contrast_on": "regions"}
    errors = [rehearsed(held, epsilon=8, **settings)["se"].mean() for _ in range(6)]
    np.testing.assert_allclose(errors, rehearsed(held, **settings)["se"].mean(), rtol=0.15)


@pytest.mark.parametrize(("epsilon", "declared"), [(2, "x=0:3000"), (4, "x=0:100000"), (8, "x=0:3000000")])
def test_a_range_that_is_too_wide_for_the_epsilon_gives_no_finding(epsilon, declared):
    tables = [
        rehearsed(confounded(seed, "age"), covariates=["x"], ranges=declared, epsilon=epsilon) for seed in range(6)
    ]
    assert sum((table["q"] < 0.05).any() for table in tables) <= 1


@pytest.mark.parametrize(("spread", "epsilon"), [(0.6, 4), (0.6, 12), (2, 4), (2, 12)])
def test_ages_that_differ_far_more_between_hospitals_than_within_give_no_finding(spread, epsilon):
    def drawn(random, site, is_case):
        own = random.normal(size=len(site)) + 0.75 * is_case
        return 10 + 12 * site + spread * own, 0.6 * own[:, None]

    held = [with_ages([150] * 6, seed, drawn) for seed in range(5)]
    tables = [rehearsed(each, covariates=["age"], ranges="age=0:100", epsilon=epsilon) for each in held]
    assert sum((table["q"] < 0.05).any() for table in tables) <= 1
    assert (spread, epsilon) != (2, 12) or all(table["p"].notna().all() for table in tables)


def with_years(seed, spread=0.6, apart=12):
    """Age confounds, and varies little within hospitals. They hold the years of scan and birth instead."""

    def drawn(random, site, is_case):
        own = random.normal(size=len(site)) + 0.75 * is_case
        return 10 + apart * site + spread * own, 0.6 * own[:, None]

    def years(part):
        scans = np.resize([2010, 2014, 2018], len(part))
        born = scans - np.array(part.covariates["age"], float)
        return replace(part, covariates={"scan": tuple(map(str, scans)), "born": tuple(map(str, born))})

    return changed(held := with_ages([150] * 6, seed, drawn), held, years)


@pytest.mark.parametrize("formula", ["group + I(scan - born)", "group + scan + born"])
def test_a_difference_of_two_numbers_is_watched_as_a_number_is(formula):
    settings = {"formula": formula, "covariates": ["scan", "born"], "epsilon": 8}
    assert sum((rehearsed(with_years(seed), **settings)["q"] < 0.05).any() for seed in range(5)) <= 1


def test_ages_that_differ_by_days_between_dates_that_differ_by_years_give_no_finding():
    held = (with_years(seed, spread=0.03, apart=0) for seed in range(5))
    assert sum((rehearsed(each, covariates=["scan", "born"], epsilon=4)["q"] < 0.05).any() for each in held) <= 1


def test_numbers_that_hide_each_other_are_both_named():
    sentence = run(with_years(0), covariates=["scan", "born"], epsilon=4)["case"].record.contrasts[0].sentence
    assert "DP noise hides how scan, born vary within hospitals" in sentence


def with_waves(seed):
    """Age confounds, and varies by 0.6 years within a hospital's wave of recruitment."""

    def drawn(random, site, is_case):
        own = random.normal(size=len(site)) + 0.75 * is_case
        return 10 + 10 * site + 10 * random.integers(0, 3, len(site)) + 0.6 * own, 0.6 * own[:, None]

    def waves(part):
        decades = (np.array(part.covariates["age"], float) / 10).round().astype(int)
        return np.array(list("abc"))[decades - decades.min()]

    return changed(held := with_ages([150] * 6, seed, drawn), held, with_covariate("wave", waves))


def test_a_number_that_a_category_nearly_sets_gives_no_finding():
    tables = [rehearsed(with_waves(seed), covariates=["age", "wave"], epsilon=8) for seed in range(5)]
    assert sum((table["q"] < 0.05).any() for table in tables) <= 1


def test_a_difference_of_numbers_that_a_category_nearly_sets_gives_no_finding():
    def drawn(seed):
        random, site = np.random.default_rng(seed), np.arange(900) // 150
        is_case, is_late, first = random.random(900) < 0.5, random.random(900) < 0.5, random.uniform(20, 60, 900)
        own = random.normal(size=900) + 0.75 * is_case
        values = np.linspace(2, 3, 34) + 0.12 * (random.normal(size=(900, 34)) + 0.6 * own[:, None])
        ages = {"first": first, "second": first + 2 + 4 * is_late + 0.1 * own, "wave": np.where(is_late, "b", "a")}
        everyone = Subjects.from_measures(values[..., None], covariates=ages)
        return {f"site-{at}": grouped(everyone.take(site == at), is_case[site == at]) for at in range(6)}

    tables = [rehearsed(drawn(seed), covariates=["first", "second", "wave"], epsilon=8) for seed in range(5)]
    assert sum((table["q"] < 0.05).any() for table in tables) <= 1


def test_a_number_given_twice_is_named_as_one_to_drop():
    months = with_covariate("months", lambda part: 12 * np.array(part.covariates["x"], float))
    result = run(changed(held := confounded(0, "age"), held, months), covariates=["x", "months"], epsilon=8)
    sentence = result["case"].record.contrasts[0].sentence
    assert result.contrast["p"].isna().all() and "x, months vary" in sentence and "follows from other terms" in sentence


def test_a_small_study_with_several_numbers_is_tested():
    random, held = np.random.default_rng(0), consortium(4, 50)
    held = changed(held, held, with_covariate("icv", lambda part: random.normal(1.5e6, 1.5e5, len(part))))
    table = rehearsed(held, covariates=["age", "sex", "icv"], ranges=["age=0:100", "icv=500000:2500000"], epsilon=16)
    assert table["p"].notna().all()


def test_a_number_lost_in_its_range_is_named_and_gives_no_finding():
    table = rehearsed(confounded(0, "age"), covariates=["x"], ranges="x=0:5000", epsilon=8)
    exact = rehearsed(confounded(0, "age"), covariates=["x"], contrast_on="regions")
    assert abs(((table["effect"] - exact["effect"]) / exact["se"])[:4].mean()) < 0.6
    result = run(confounded(0, "age"), covariates=["x"], ranges="x=0:3000000000", epsilon=8)
    assert result.contrast["p"].isna().all()
    assert "DP noise hides how x varies within hospitals" in result["case"].record.contrasts[0].sentence
