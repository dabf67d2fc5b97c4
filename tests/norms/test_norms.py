from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifespan import DECLARED, hospital, hospitals

import fedcbt_secure as fedcbt
from fedcbt_secure import FedCBTError, Settings, Sites
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.learning.norms import Transform
from fedcbt_secure.report.contents import Contents
from fedcbt_secure.report.norms_report import templates_by_age
from fedcbt_secure.results.records import result_of

REGIONS = 12


def learnt(held, **settings):
    sites = Sites.of(held)
    chosen = {"norms": True, "method": "direct", "covariates": sites.covariates, "outcomes": sites.outcomes}
    local = LocalStudy(sites, Settings(**chosen | DECLARED | settings))
    return result_of(local.study, local.run_unmasked())


@pytest.fixture(scope="module")
def result():
    return learnt(hospitals(8, 200, REGIONS, missing=0.05))


def scored(result, site=0, controls=200, subjects=1500, **more):
    people = hospital(site, subjects, REGIONS, seed=1)
    reference = hospital(site, controls, REGIONS, **more) if controls else None
    return people, fedcbt.score(result, people, reference=reference)


@given(value=st.floats(-1e4, 1e4), centre=st.floats(-50, 50), power=st.floats(1e-3, 2 - 1e-3))
def test_a_transform_can_be_undone(value, centre, power):
    transform = Transform(*np.array([[centre], [2.0], [power]]))
    assert transform.inverse(transform(np.array([value])))[0] == pytest.approx(value, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("epsilon", [None, 8])
def test_new_peoples_z_is_standard_at_every_age(result, epsilon):
    result = learnt(hospitals(8, 200, REGIONS, missing=0.05), epsilon=epsilon) if epsilon else result
    people, scores = scored(result)
    z, thirds = scores.deviations.z, np.digitize(np.array(people.covariates["age"], float), [33, 62])
    for own in (z[thirds == third] for third in range(3)):
        assert abs(own.mean()) < 0.15 and 0.9 < own.std() < 1.1 and 0.025 < (np.abs(own) > 1.96).mean() < 0.075


def test_skewed_ventricles_have_both_tails(result):
    z = scored(result, subjects=4000)[1].deviations.z[:, -1]
    assert 0.012 < (z < -1.96).mean() < 0.04 and 0.012 < (z > 1.96).mean() < 0.04


def test_the_centiles_curve_and_widen_as_the_truth_does(result):
    table = result.norms.centiles([8, 45, 85], covariates={"sex": "F"}).query("view == 'thickness'")
    medians = table.groupby("age")["centile_50"].mean().to_numpy()
    widths = (table["centile_97.5"] - table["centile_2.5"]).groupby(table["age"]).mean().to_numpy()
    assert np.diff(medians) == pytest.approx([-0.27, -0.22], abs=0.07)
    assert widths / widths[1] == pytest.approx([1.16, 1, 1.54], abs=0.13)


def test_intervals_widen_as_controls_get_fewer_and_stay_honest(result):
    widths, outside = [], []
    for controls in (0, 3, 25):
        each = [scored(result, site, controls, 100)[1].deviations for site in range(20, 60)]
        widths.append(np.mean([own.offsets[0].variance[:REGIONS] for own in each]))
        outside.append(np.mean([np.abs(own.z) > 1.96 for own in each]))
    assert widths[0] > widths[1] > 3 * widths[2] and all(0.03 < share < 0.08 for share in outside)
    assert "mixes the person with the scanner" in scored(result, 20, 0, 5)[1].notes[-1]
    assert "intervals are wider" in scored(result, 20, 3, 5)[1].notes[-1]


def test_a_scanner_far_from_all_of_the_studys_is_adapted_to(result):
    people, controls = (hospital(9, count, REGIONS, seed=count) for count in (500, 25))
    people, controls = (replace(each, values=each.values * 1.5) for each in (people, controls))
    assert abs(fedcbt.score(result, people, reference=controls).deviations.z[:, :-1].mean()) < 0.35


def test_a_lesion_comes_first_also_in_a_brain_that_is_thin_all_over(result):
    people, scores = scored(result, subjects=200)
    norms, deviations = result.norms, scores.deviations
    means, spreads = deviations.offsets[0].predictive(norms.curves, deviations.sample.terms)
    z = deviations.z - np.where(np.arange(len(norms.blocks)) == 3, 4, 0) - 1.5 * (norms.blocks == 0)
    values = norms.curves.transform.inverse(means + z * spreads)[:, :-1].reshape(people.values.shape)
    found = fedcbt.score(result, replace(people, values=values), reference=hospital(0, 200, REGIONS)).summary
    assert (found["first_finding"] == f"lh thickness {people.regions[3]}").mean() > 0.85


def test_a_missing_cell_costs_that_cell(result):
    people = hospital(0, 30, REGIONS, seed=1, missing=0.1)
    z = fedcbt.score(result, people, reference=hospital(0, 40, REGIONS, missing=0.1)).deviations.z
    assert np.array_equal(np.isnan(z[:, :-1]), np.isnan(people.values).reshape(30, -1))


def test_norms_of_one_group_owe_nothing_to_the_others_measures():
    def consortium(factor):
        cases = (replace(each, values=each.values * factor) for each in hospitals(4, 40, 6, seed=3).values())
        groups = zip(cases, hospitals(4, 80, 6).values(), strict=True)
        return [dict(zip(map(PopulationKey, ("case", "control")), each, strict=True)) for each in groups]

    one, two, everyone = (
        learnt(consortium(factor), norms_group=group).norms.centiles([40]).iloc[:, 5:].to_numpy()
        for factor, group in ((1, "control"), (0.8, "control"), (0.8, None))
    )
    assert np.allclose(one, two, rtol=1e-6) and not np.allclose(one, everyone, rtol=0.03)


@pytest.mark.parametrize("as_matrices", [False, True])
def test_edges_get_norms_if_asked_or_if_they_are_all_there_is(as_matrices):
    def form(part):
        return replace(part, values=part.edges(), morphological=False) if as_matrices else part

    result = learnt([form(each) for each in hospitals(4, 150, 6).values()], norms_on=None if as_matrices else "edges")
    table = fedcbt.score(result, form(hospital(0, 400, 6, seed=1)), reference=form(hospital(0, 150, 6))).table
    edges = table[table["other_region"] != ""]
    assert len(edges) == 400 * 30 and len(table) - len(edges) == 400 * (1 if as_matrices else 13)
    assert 0.9 < edges["z"].std() < 1.1


def test_a_measure_that_never_varies_has_no_norm():
    held = hospitals(4, 60, 6)
    for each in held.values():
        each.values[:, 0, 2] = 2.5
    table = fedcbt.score(learnt(held), held["site-0"]).table
    assert len(table) == 60 * 12 and np.isfinite(table["z"]).all()


def test_the_template_at_an_age_is_near_that_of_people_of_that_age():
    """At scanners that see all ages, so that age alone tells the templates apart."""

    def thickness(count, seed):
        return [hospital(site, count, REGIONS, seed=seed).narrowed(list(range(REGIONS)), [0]) for site in (0, 4, 8)]

    result = learnt(thickness(500, 0))
    contents = Contents.of(result)
    ((_, ages, templates),) = templates_by_age(contents)
    everyone = thickness(2000, 2)
    for age, template in zip(ages[[0, -1]], templates[[0, -1]], strict=True):
        near = [each.take(np.abs(np.array(each.covariates["age"], float) - age) < 5) for each in everyone]
        sites, settings = Sites.of(near), Settings(method="direct")
        local = LocalStudy(sites, settings, divisors=result.only.divisors)
        theirs = result_of(local.study, local.run_unmasked()).template
        assert np.linalg.norm(template - theirs) < 0.6 * np.linalg.norm(result.template - theirs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"covariates": ["sex"], "ranges": ()}, "numeric covariate named age"),
        ({"norms_group": "control"}, "no group 'control'"),
        ({"norms_formula": "spline(age) + weight"}, "neither a covariate"),
        ({"norms": False, "norms_on": "edges"}, "no effect without --norms"),
    ],
)
def test_wrong_settings_are_explained(settings, message):
    with pytest.raises(FedCBTError, match=message):
        learnt(hospitals(3, 20, 4), **settings)
