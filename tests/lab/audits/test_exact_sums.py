"""Ways in which exact sums, taken together, once gave one subject or one hospital."""

from dataclasses import replace

import numpy as np
import pytest
from consortia import changed, consortium, run, with_covariate

from fedcbt_secure import Settings, Sites, simulate, synthetic_hospitals
from fedcbt_secure.core.admission import SCANNER, draws_of
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.errors import StudyStopped
from fedcbt_secure.lab.audits.watching import Watched
from fedcbt_secure.lab.local_study import LocalStudy

HELD = consortium()


def sums_of(held, **settings):
    return list(Watched(Sites.of(held), Settings(**settings), None).sums())


@pytest.mark.parametrize("cuts", [(25, 60), (15, 40)], ids=["all three hospitals", "a member's two peers"])
def test_no_sum_depends_on_which_hospital_holds_whom(cuts):
    """So neither the coordinator nor a member can solve them for a hospital's size, mean or typical network."""
    everyone = pooled(synthetic_hospitals(3, 25, regions=8, views=2, site_effect=2))

    def totals(order, cuts):
        held = [everyone.take(rows) for rows in np.split(order, cuts)]
        return np.concatenate(
            [
                each.values
                for each in sums_of(held, rounds=1, early_stopping=False)
                if not each.asked.release.is_round
                and each.asked.analysis != "drawing"
                and each.asked.analysis != "scores"
            ]
        )

    mixed = np.r_[:15, 15 + np.random.default_rng(0).permutation(60)]
    np.testing.assert_allclose(totals(mixed, cuts), totals(np.arange(75), (15, 50)), rtol=1e-3, atol=1e-4)


def first_is(cell, others):
    return lambda part: [cell if who == "s0-0" else others(part, row) for row, who in enumerate(part.ids)]


ALONE = {
    "a lone woman": (with_covariate("sex", first_is("F", lambda *_: "M")), {"levels": ["sex=F,M"]}),
    "an age of 999": (
        with_covariate("age", first_is(999, lambda part, row: part.covariates["age"][row])),
        {"ranges": ["age=0:1000"]},
    ),
    "two factors that differ in one person": (
        lambda part: with_covariate(
            "male", first_is("no", lambda part, row: ["no", "yes"][part.covariates["sex"][row] == "M"])
        )(with_covariate("sex", first_is("M", lambda part, row: part.covariates["sex"][row]))(part)),
        {},
    ),
}


@pytest.mark.parametrize("asked", [{"contrast": "case-control"}, {"contrast": (), "harmonise": True}])
@pytest.mark.parametrize("case", ALONE)
def test_a_subject_who_stands_out_stops_a_contrast_and_combat(case, asked):
    change, declared = ALONE[case]
    with pytest.raises(StudyStopped, match="nearly alone"):
        run(changed(HELD, HELD, change), **asked, **declared)


def test_a_covariate_that_varies_at_one_hospital_shows_its_slopes():
    """This remains without DP, as SECURITY.md says. Nobody sits out, so there is no roll for a peer to write in."""
    own, *others = (pooled(list(each.values())) for each in HELD.values())
    held = [own, *map(with_covariate("age", lambda part: [30] * len(part)), others)]
    slopes = np.polyfit(np.array(own.covariates["age"], float), own.values.reshape(24, -1), 1)[0]
    effects = run(held, "age", covariates=["age"], contrast_on="regions").contrast["effect"]
    np.testing.assert_allclose(effects, slopes, atol=1e-8)


def test_combats_products_are_the_contrasts_own_so_nothing_can_be_subtracted():
    sums = sums_of(
        HELD,
        method="direct",
        harmonise=True,
        contrasts="case-control",
        contrast_on="regions",
        covariates=["age", "sex"],
    )
    of_combat, of_contrast = (each.values for each in sums if each.asked.release.name.endswith(": products"))
    np.testing.assert_allclose(of_combat, of_contrast, atol=1e-8)


def test_three_arms_leave_no_remainder_when_one_site_loses_a_subject():
    held = [
        {
            PopulationKey(arm): part.take(slice(place + 3 * (site == place == 0), None, 3))
            for place, arm in enumerate("abc")
        }
        for site, part in enumerate(synthetic_hospitals(3, 19, regions=6, views=1))
    ]
    table = simulate(held, contrast=["a-b", "b-c", "a-c"], method="direct", least_subjects=4).contrast
    first, second, third = (rows["effect"].to_numpy() for _, rows in table.groupby("contrast", sort=False))
    np.testing.assert_allclose(first + second, third, atol=1e-9)


@pytest.mark.parametrize("hospitals", [3, 4])
def test_random_effects_are_not_summed_where_they_could_be_solved_for_each_hospital(hospitals):
    sums = sums_of(consortium(hospitals), method="direct", contrasts="case-control")
    assert any("random effects" in each.asked.label for each in sums) == (hospitals > 3)


@pytest.mark.parametrize("mixed", [2, 4])
def test_random_effects_count_only_the_hospitals_that_can_estimate_an_effect(mixed):
    held = consortium(5)
    held = changed(held, list(held)[mixed:], with_covariate("sex", lambda part: "M" * len(part)))
    sums = sums_of(held, method="direct", contrasts="sex", covariates=["sex"])
    assert any("random effects" in each.asked.label for each in sums) == (mixed > 3)


def test_random_effects_are_not_summed_for_a_measure_of_three_hospitals():
    held = consortium(5)
    lacking = lambda part: replace(part, values=np.where(np.arange(6) == 0, np.nan, part.values))  # noqa: E731
    sums = sums_of(
        changed(held, list(held)[3:], lacking), method="direct", contrasts="case-control", contrast_on="regions"
    )
    for each in (each for each in sums if "random effects" in each.asked.label):
        assert each.values.reshape(-1, 6).any(axis=0).tolist() == [False] + [True] * 5
    assert each.asked.step == 1


def test_a_subject_who_is_alone_in_a_scanner_stops_combat():
    """The slope of sex would be her scanner's men less herself."""

    def scanned(part):
        rooms = ["M" if who == "s0-0" else sex for who, sex in zip(part.ids, part.covariates["sex"], strict=True)]
        return with_covariate(SCANNER, lambda _: rooms)(part)

    held = changed(HELD, HELD, with_covariate("sex", first_is("F", lambda part, row: part.covariates["sex"][row])))
    run(held, (), harmonise=True, covariates=["sex"])
    with pytest.raises(StudyStopped, match="nearly alone"):
        run(changed(held, held, scanned), (), harmonise=True, covariates=["sex"])


def test_a_class_that_the_holdout_leaves_one_member_stops_a_predictor():
    held = [pooled(list(each.values())) for each in HELD.values()]
    by_draw = [sorted(draws := draws_of([part], 0), key=draws.get) for part in held]

    def predicted(women):
        sexes = with_covariate("sex", lambda part: ["F" if who in women else "M" for who in part.ids])
        return simulate(list(map(sexes, held)), predict="sex", covariates=["sex"], rounds=1)

    assert predicted({ids[-1] for ids in by_draw}).predictor
    with pytest.raises(StudyStopped, match="nearly alone"):
        predicted({by_draw[0][0], by_draw[1][0], by_draw[2][-1]})


def test_no_norm_is_one_hospitals_own():
    def tested(site, key, part):
        is_known = site == "site-0" or key.group == "case"
        return replace(part, outcomes={"iq": np.where(is_known, 100 + part.values[:, 0, 0], np.nan)})

    held = {site: {key: tested(site, key, part) for key, part in parts.items()} for site, parts in HELD.items()}
    run(held, (), norms=True, norms_formula="sex", norms_group="case")
    with pytest.raises(StudyStopped, match="One hospital alone"):
        run(held, (), norms=True, norms_formula="sex", norms_group="control")


def test_someone_who_lacks_a_hemisphere_does_not_show_in_the_first_table():
    def table(lacking):
        held = [
            {
                PopulationKey("", "lh"): part,
                PopulationKey("", "rh"): replace(part, values=part.values[..., ::-1]).take(
                    slice(lacking * (not site), None)
                ),
            }
            for site, part in enumerate(pooled(list(each.values())) for each in HELD.values())
        ]
        return simulate(held, method="direct").participants

    assert len(table(1)) == 1 and table(1).equals(table(0))


@pytest.mark.parametrize("epsilon", [None, 8, 50])
def test_two_studies_that_differ_in_one_person_give_an_age_only_without_dp(epsilon):
    """Under DP the difference errs by more than ages vary, so the mean age would be a better guess."""
    settings = Settings(method="direct", epsilon=epsilon, covariates=["age"], ranges=["age=0:60"])
    parts = [pooled(list(each.values())) for each in HELD.values()]
    studies = [LocalStudy(Sites.of([parts[0].take(slice(first, None)), *parts[1:]]), settings) for first in (0, 1)]
    whole, fewer = (each.run_unmasked().results["describe"] for each in studies)
    ages = np.array(pooled(parts).covariates["age"], float)
    guess = 30 * (1 + whole.sums["age"][0, 0] - fewer.sums["age"][0, 0])
    error = 30 * 2**0.5 * whole.noise
    assert abs(guess - ages[0]) < 1e-6 + 5 * error and (error > 3 * ages.std()) == bool(epsilon)


def test_three_hospitals_group_sizes_can_be_solved_from_an_unadjusted_contrast():
    """This remains without DP, as SECURITY.md says: an effect's weight is the sum of cases x controls / subjects."""
    held = {
        name: {key: part.take(slice(size)) for (key, part), size in zip(own.items(), sizes, strict=True)}
        for (name, own), sizes in zip(HELD.items(), [(7, 16), (11, 12), (17, 6)], strict=True)
    }
    row = run(held, covariates=[]).contrast.iloc[0]
    first, second, third, fourth = np.mgrid[4:28, 4:28, 4:28, 4:28].reshape(4, -1)
    sizes = np.array([[first, second], [third, fourth], [35 - first - third, 34 - second - fourth]])
    sizes = sizes[..., (sizes >= 4).all(axis=(0, 1))]
    fits = np.abs((sizes.prod(axis=1) / sizes.sum(axis=1)).sum(axis=0) - (row.effect / row.d / row.se) ** 2) < 1e-8
    assert {tuple(sorted(each.sum(axis=1))) for each in sizes[..., fits].transpose(2, 0, 1)} == {(23, 23, 23)}
