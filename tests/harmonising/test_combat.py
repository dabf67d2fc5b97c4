from dataclasses import replace

import numpy as np
import pytest
from consortia import abide, changed, consortium, with_covariate
from helpers import needs_real_data
from scanners import harmonised, harmonising, neurocombat, people, raw

from fedcbt_secure import FedCBTError, read, simulate
from fedcbt_secure.core.admission import SCANNER
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.results.records import result_of

SITES = [f"site-{number}" for number in range(6)]
QUICK = {"harmonise": True, "method": "direct", "least_subjects": 4}


def as_matrices(held):
    """Full matrices, in which the first edge is empty and the second is the same for everyone."""

    def matrices(part):
        edges = part.edges() + np.random.default_rng(len(part)).random(part.edges().shape, np.float32)
        edges[..., :2] = 0, 0.1
        return replace(part, values=edges, morphological=False)

    return changed(held, held, matrices)


def with_two_scanners(part, name=SCANNER):
    is_new = np.arange(len(part)) % 2 == 0
    labelled = with_covariate(name, lambda _: np.where(is_new, "new", "old"))(part)
    return replace(labelled, values=part.values + 3 * is_new[:, None, None])


def test_regional_measures_equal_neurocombats_and_the_templates_are_made_from_them():
    held = consortium(6, effect=1.0)
    local = harmonising(held)
    outcome = local.run()
    values = harmonised(local, outcome)
    assert np.abs(values - neurocombat(local)).max() < 1e-6 and np.abs(values - raw(local)).max() > 1
    by_id = dict(zip(people(local).id, values, strict=True))
    beforehand = changed(held, held, lambda part: replace(part, values=np.array([by_id[each] for each in part.ids])))
    expected = simulate(beforehand, method="direct", least_subjects=4)["case"].template
    assert np.allclose(result_of(local.study, outcome)["case"].template, expected, atol=1e-4)


@needs_real_data
def test_abide_equals_neurocombats():
    held = abide()
    local = harmonising(changed(held, held, lambda part: part.take(np.isfinite(part.values).all(axis=(1, 2)))))
    assert len(local.hospitals) == 20 and np.abs(harmonised(local) - neurocombat(local)).max() < 1e-4


def test_matrices_equal_neurocombats_and_edges_without_spread_pass_through():
    local = harmonising(as_matrices(consortium()))
    values = harmonised(local)
    assert np.array_equal(values[..., :2], raw(local)[..., :2])
    assert np.abs(values[..., 2:] - neurocombat(local, slice(2, None))).max() < 1e-5


def test_measures_beside_matrices_are_harmonised_as_edges():
    held = consortium()
    converted = changed(held, held, lambda part: replace(part, values=part.edges(), morphological=False))
    mixed = harmonising(held | {"site-0": converted["site-0"]})
    assert np.allclose(harmonised(mixed), harmonised(harmonising(converted)), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    held = consortium()
    other = changed(held, held, lambda part: replace(part, values=part.values * unit))
    assert np.allclose(harmonised(harmonising(held)), harmonised(harmonising(other)) / unit, atol=1e-7)


def test_each_scanner_of_a_hospital_is_a_batch():
    local = harmonising(changed(consortium(), ["site-1"], with_two_scanners))
    assert people(local).site.nunique() == 4 and np.abs(harmonised(local) - neurocombat(local)).max() < 1e-6


def test_the_api_takes_the_scanners_from_a_covariate(tmp_path):
    held = changed(consortium(), ["site-1"], lambda part: with_two_scanners(part, "coil"))
    simulate(held, scanner_column="coil", save_harmonised=tmp_path, **QUICK)
    local, saved = harmonising(changed(consortium(), ["site-1"], with_two_scanners)), read(tmp_path / "site-1").subjects
    expected = dict(zip(people(local).id, neurocombat(local), strict=True))
    assert np.allclose(saved.values, [expected[each] for each in saved.ids], atol=1e-6)
    with pytest.raises(FedCBTError, match="No subject carries 'magnet'"):
        simulate(held, scanner_column="magnet", **QUICK)


@pytest.mark.parametrize("labels", [lambda row: row == 0, lambda row: row])
def test_a_scanner_of_too_few_subjects_stops_its_hospital(labels):
    held = changed(consortium(subjects=40), ["site-1"], with_covariate(SCANNER, lambda p: map(labels, range(len(p)))))
    with pytest.raises(FedCBTError, match=r"site-1.*at least 3 subjects"):
        harmonising(held).run()


def test_fitted_on_controls_it_equals_neurocombat_on_them_and_keeps_the_cases_apart():
    held = consortium(subjects=40)
    local = harmonising(held, harmonise_group="control")
    values, is_control = harmonised(local), (people(local).group == 1).to_numpy()
    assert np.abs(values[is_control] - neurocombat(local, rows=is_control, categories=["sex"])).max() < 1e-6
    sicker = changed(held, held, lambda part: replace(part, values=part.values - 5 * part.ids[0].endswith("-0")))
    gaps = harmonised(harmonising(sicker, harmonise_group="control")) - values
    assert np.abs(gaps[is_control]).max() < 1e-8 and -6 < gaps[~is_control].mean() < -4


def test_a_spline_of_age_is_kept():
    local = harmonising(consortium(subjects=40), harmonise_formula="group + sex + bs(age, knots=[25], degree=1)")
    expected = neurocombat(local, hinge=lambda frame: np.maximum(frame.age - 25, 0))
    assert np.abs(harmonised(local) - expected).max() < 1e-5 and np.abs(expected - neurocombat(local)).max() > 0.01


def test_a_missing_cell_costs_that_cell():
    held, random = consortium(subjects=60, regions=12), np.random.default_rng(0)

    def blanked(part):
        values = np.where(random.random(part.values.shape) < 0.05, np.nan, part.values)
        values[:, 0, 0] += np.nan if part.ids[0].startswith("s0") else 0  # a region that one hospital lacks
        return replace(part, values=values)

    local = harmonising(changed(held, held, blanked))
    outcome = local.run()
    values, frame, pooled_fit = harmonised(local, outcome), people(local), outcome.results["combat"].pooled[0]
    assert np.array_equal(np.isnan(values), np.isnan(raw(local)))
    assert np.nanmean(np.abs(values - harmonised(harmonising(held)))[..., 1:]) < 0.08
    design = np.column_stack([*(frame.site == site for site in held), frame.group, frame.age, frame.sex == "M"]) * 1.0
    for feature, cells in enumerate(raw(local).reshape(len(frame), -1).T):
        terms, cells = design[np.isfinite(cells)], cells[np.isfinite(cells)]
        assert pooled_fit.spread[feature] == pytest.approx((cells - terms @ np.linalg.lstsq(terms, cells)[0]).std())


def test_hospitals_that_lack_a_view_or_a_group_add_only_what_they_hold(tmp_path):
    held = consortium(9, effect=1.0)
    held = changed(held, SITES[:3], lambda part: part.narrowed(list(range(6)), [1]))
    held = changed(held, held, lambda part: replace(part, views=tuple(f"own {view[-1]}" for view in part.views)))
    held |= {site: {key: part for key, part in held[site].items() if key.group == "control"} for site in SITES[3:]}
    simulate(held, save_harmonised=tmp_path, **QUICK)
    for view, holders in (("own 1", list(held)[3:]), ("own 2", list(held))):
        alone = changed(held, holders, lambda part, view=view: part.narrowed(list(range(6)), [part.views.index(view)]))
        local = harmonising({site: alone[site] for site in holders})
        saved = pooled([read(tmp_path / site, views=view).subjects for site in holders])
        assert np.abs(saved.take(list(map(saved.ids.index, people(local).id))).values - neurocombat(local)).max() < 1e-6
    with pytest.raises(FedCBTError, match="site-3, site-4, site-5 do not hold"):
        simulate(held, harmonise_group="case", **QUICK)


def test_the_holdout_shapes_no_parameter_and_is_harmonised_too():
    local = harmonising(consortium(subjects=40), holdout=0.2)
    groups = [group for each in local.hospitals.values() for group in each.groups]
    is_held_out = people(local).id.isin([who for g in groups for who in np.array(g.ids)[g.is_held_out]]).to_numpy()
    values = harmonised(local)
    assert np.abs(values[~is_held_out] - neurocombat(local, rows=~is_held_out)).max() < 1e-6
    assert is_held_out.sum() > 10 and (np.abs(values - raw(local)).max(axis=(1, 2)) > 0.1).all()


def test_a_lone_subject_among_those_fitted_stops_the_study():
    """Women are common among the cases, but harmonising sees only the controls."""
    held = consortium(subjects=40)

    def sexes(part):
        return ["F" if who == "s0-39" or int(who.split("-")[1]) < 6 else "M" for who in part.ids]

    held = changed(held, held, with_covariate("sex", sexes))
    harmonising(held).run()
    with pytest.raises(FedCBTError, match="leverage"):
        harmonising(held, harmonise_group="control").run()


def test_a_covariate_that_differs_only_between_hospitals_is_named():
    held = consortium()
    for site in held:
        held = changed(held, [site], with_covariate("maker", lambda part, site=site: [site] * len(part)))
    cautions = simulate(held, **QUICK)["case"].record.cautions
    assert [("maker" in each) for each in cautions if "varies within no scanner" in each] == [True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 4}, "one subject would move every other's"),
        ({"harmonise": False, "harmonise_group": "control"}, "no effect without --harmonise"),
        ({"harmonise": "yes"}, "True or False"),
        ({"harmonise_group": "controls"}, "Did you mean 'control'"),
        ({"harmonise_group": 3}, "one short line"),
        ({"harmonise_formula": "spline(weight)"}, "neither a covariate"),
    ],
)
def test_wrong_settings_are_explained(settings, message):
    with pytest.raises(FedCBTError, match=message):
        harmonising(consortium(), **settings)


def test_matrices_cannot_be_harmonised_on_regions():
    with pytest.raises(FedCBTError, match="--harmonise-on edges"):
        harmonising(as_matrices(consortium()), harmonise_on="regions")
