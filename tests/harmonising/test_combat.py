from dataclasses import replace

import numpy as np
import pytest
from consortia import abide, changed, consortium, run, with_covariate
from fedcbt_secure.hospital.harmonising import small_cell_notes
from fedcbt_secure.phases.entries import Summed
from fedcbt_secure.statistics.headcount import least_subjects
from fedcbt_secure.statistics.precise import from_two_words
from helpers import Puppeteer, needs_real_data, refused
from scanners import harmonising, neurocombat, values_of

from fedcbt_secure import FedCBTError, read, simulate
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.learning.combat import Moments
from fedcbt_secure.learning.scaled import study_divisors
from fedcbt_secure.results.consent import statement
from fedcbt_secure.results.records import result_of

SITES = [f"site-{number}" for number in range(6)]


def as_matrices(held, sites=None):
    """Full matrices, in which the first edge is empty and the second is the same for everyone."""

    def matrices(part):
        edges = part.edges() + np.random.default_rng(len(part)).random(part.edges().shape, np.float32)
        edges[..., :2] = 0, 0.1
        return replace(part, values=edges, morphological=False)

    return changed(held, sites or held, matrices)


def with_women(held, counts):
    """So many women among each site's cases, and none among its controls."""

    def sexes(part, count):
        return with_covariate("sex", lambda _: ["F" if row < count else "M" for row in range(len(part))])(part)

    return {
        site: {key: sexes(part, count * (key.group == "case")) for key, part in held[site].items()}
        for site, count in zip(held, counts, strict=True)
    }


def sums_of(local):
    """Both of harmonising's sums, with features in their own units."""
    local.rehearsal = replace(local.rehearsal, divisors=np.ones(2))
    local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
    answered = local.run().answered
    fit = from_two_words(answered["0/pooled-fit/0"].total.values) * 2**17
    return np.append(answered["0/full-cells/0"].total.values, fit)


def shapes_a_sum(held, row=0, **settings):
    """Whether the measures of this one of the first site's cases do."""
    key, part = next(iter(held["site-0"].items()))
    other = replace(part, values=part.values + (np.arange(len(part)) == row)[:, None, None])
    one, two = (harmonising(held | {"site-0": held["site-0"] | {key: each}}, **settings) for each in (part, other))
    return not np.array_equal(sums_of(one), sums_of(two))


def test_regional_measures_equal_neurocombats():
    local = harmonising(consortium(6, effect=1.0))
    outcome = local.run()
    assert np.abs(values_of(local) - neurocombat(local)).max() < 1e-6
    assert np.abs(values_of(local) - values_of(local, "measured")).max() > 1
    harmonised = [part for each in local.hospitals.values() for part in each.held.data]
    assert np.allclose(outcome.scaling.divisors, study_divisors(harmonised), rtol=1e-7)
    assert np.allclose(outcome.populations[0].template, plain_template(local), atol=1e-4)


def plain_template(local):
    held = {name: dict(zip("ab", each.held.data, strict=True)) for name, each in local.hospitals.items()}
    return simulate(held, method="direct", least_subjects=4)["a"].template[np.tril_indices(6, -1)]


@needs_real_data
def test_abide_equals_neurocombats():
    local = harmonising(abide())
    local.run()
    assert len(local.hospitals) == 20 and np.abs(values_of(local) - neurocombat(local)).max() < 1e-4


def test_matrices_equal_neurocombats_and_edges_without_spread_pass_through():
    local = harmonising(as_matrices(consortium()))
    local.run()
    assert np.array_equal(values_of(local)[..., :2], values_of(local, "measured")[..., :2])
    assert np.abs(values_of(local)[..., 2:] - neurocombat(local, slice(2, None))).max() < 1e-5


def test_an_edge_of_one_or_two_subjects_of_a_cohort_shows_no_covariates():
    def sparse(part):
        values = part.values.copy()
        values[..., 2] = np.isin(part.ids, ["s0-0", "s1-1"])[:, None]
        values[..., 3] = np.isin(part.ids, ["s0-0", "s1-1", "s2-2"])[:, None]
        return replace(part, values=values)

    held = as_matrices(consortium())
    local = harmonising(changed(held, held, sparse))
    sums = from_two_words(local.run().answered["0/pooled-fit/0"].total.values).reshape(2, -1)
    products = Moments.from_flat(sums[0], 3).xy
    assert not products[:, 2].any() and products[:, 3].all()


def test_measures_beside_matrices_are_harmonised_as_edges():
    held = consortium()
    converted = changed(held, held, lambda part: replace(part, values=part.edges(), morphological=False))
    mixed, uniform = harmonising(held | {"site-0": converted["site-0"]}), harmonising(converted)
    mixed.run(), uniform.run()
    assert np.allclose(values_of(mixed), values_of(uniform), atol=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    held = consortium()
    other = changed(held, held, lambda part: replace(part, values=part.values * unit))
    other = changed(other, held, with_covariate("age", lambda part: np.array(part.covariates["age"], float) * unit))
    one, two = harmonising(held), harmonising(other)
    one.run(), two.run()
    assert np.allclose(values_of(one), values_of(two) / unit, atol=1e-8)


def test_no_shift_or_scale_can_be_read_from_the_sums():
    """Two consortia whose scanners differ give the same sums, so nothing computed from those can tell them apart."""
    held = consortium()
    residuals = {}
    for site in SITES[:2]:
        everyone = pooled(list(held[site].values()))
        is_case, cells = np.arange(24) < len(next(iter(held[site].values()))), everyone.covariates
        design = np.column_stack([np.ones(24), is_case, np.array(cells["age"], float), np.array(cells["sex"]) == "F"])
        residuals[site] = np.tensordot(np.eye(24) - design @ np.linalg.pinv(design), everyone.values, 1)
    first, second = ((each**2).sum(axis=0) for each in residuals.values())
    shift = np.random.default_rng(1).normal(size=first.shape)
    other = dict(held)
    for site, sign, scale in zip(residuals, (1, -1), (0.5, np.sqrt(1 + 0.75 * first / second)), strict=True):
        moves = np.split(sign * shift + (scale - 1) * residuals[site], [len(next(iter(held[site].values())))])
        other[site] = {
            key: replace(part, values=part.values + move)
            for (key, part), move in zip(held[site].items(), moves, strict=True)
        }
    one, two = harmonising(held), harmonising(other)
    sums = sums_of(one), sums_of(two)
    assert np.abs(sums[0] - sums[1]).max() < 1e-6 and np.abs(sums[0]).max() > 100
    assert np.abs(values_of(one, "measured") - values_of(two, "measured")).max() > 1


def test_a_small_cell_enters_beside_a_full_one_of_its_cohort():
    local = harmonising(with_women(consortium(), [1, 2, 3]))
    outcome = local.run()
    assert np.abs(values_of(local) - neurocombat(local)).max() < 1e-6
    assert not any(small_cell_notes(each.held, outcome) for each in local.hospitals.values())


@pytest.mark.parametrize("codes", ["FM", "21"])
def test_a_small_cell_by_itself_shapes_no_sum(codes):
    """Also where the codes are numbers, and where only another cohort has a full cell."""

    held = with_women(consortium(6), [1, 2, 0, 4, 0, 0])
    held = changed(held, held, with_covariate("sex", lambda part: [codes[c == "M"] for c in part.covariates["sex"]]))
    assert not shapes_a_sum(held) and shapes_a_sum(held, row=1)
    local = harmonising(held)
    outcome = local.run()
    notes = [small_cell_notes(each.held, outcome) for each in local.hospitals.values()]
    assert list(map(len, notes)) == [1, 1, 0, 0, 0, 0] and "2 of its subjects" in notes[1][0]
    # The count, and the totals of the group and the age, are everyone's; that of the women is the full cell's.
    fit = outcome.answered["0/pooled-fit/0"]
    count, *totals = from_two_words(fit.total.values)[:4] * 2**17 * [1, *fit.question.cells.units]
    ages = [float(age) for parts in held.values() for part in parts.values() for age in part.covariates["age"]]
    assert [count, *totals] == pytest.approx([144, 72, sum(ages), 140 if codes == "FM" else 148])


def test_a_cell_that_is_full_only_with_someone_who_is_left_out_is_small():
    held = with_women(consortium(), [3, 0, 0])
    assert shapes_a_sum(held)
    hands = with_covariate("hand", lambda part: ["LR"[each != "s0-2"] for each in part.ids])
    assert not shapes_a_sum(changed(held, held, hands))


def test_beside_a_contrast_a_small_cell_needs_a_second_full_one():
    """With one, the contrast and the pooled fit would be two equations for two cells."""
    assert not shapes_a_sum(with_women(consortium(), [1, 3, 0]), contrasts="case-control")
    assert shapes_a_sum(with_women(consortium(), [1, 3, 3]), contrasts="case-control")


def test_a_full_cell_covers_only_beside_the_other_hospitals_commonest():
    """A hospital of women alone, or of women and others, adds nothing to the comparison of women with men."""

    held = with_women(consortium(), [1, 0, 0])
    held = changed(held, ["site-1"], with_covariate("sex", lambda part: ["F"] * len(part)))
    assert not shapes_a_sum(changed(held, ["site-2"], with_covariate("sex", lambda part: ("FX" * 12)[: len(part)])))


def test_hospitals_that_lack_a_view_or_a_group_add_only_what_they_hold(tmp_path):
    held = consortium(9, effect=1.0)
    held = changed(held, SITES[:3], lambda part: part.narrowed(list(range(6)), [1]))
    held = changed(held, held, lambda part: replace(part, views=tuple(f"own {view[-1]}" for view in part.views)))
    held |= {site: {key: part for key, part in held[site].items() if key.group == "control"} for site in SITES[3:]}
    simulate(held, harmonise=True, rounds=2, least_subjects=4, save_harmonised=tmp_path)
    for view, holders in (("own 1", list(held)[3:]), ("own 2", list(held))):
        alone = changed(held, holders, lambda part, view=view: part.narrowed(list(range(6)), [part.views.index(view)]))
        local = harmonising({site: alone[site] for site in holders})
        ids = [subject for each in local.hospitals.values() for part in each.data for subject in part.ids]
        saved = pooled([read(tmp_path / site, views=view).subjects for site in holders])
        assert np.abs(saved.take(list(map(saved.ids.index, ids))).values - neurocombat(local)).max() < 1e-6


def test_one_hospital_alone_never_compares_two_groups():
    held = consortium(5)
    for sites, group in ((SITES[:2], "case"), (SITES[2:4], "control")):
        held |= {site: {key: part for key, part in held[site].items() if key.group == group} for site in sites}
    harmonising(held, harmonise=False)
    with pytest.raises(FedCBTError, match="only site-4 holds both case and control"):
        harmonising(held)


def test_contrasts_keep_the_raw_values():
    held = consortium(effect=1.0)
    raw, harmonised = run(held), run(held, harmonise=True)
    assert np.allclose(raw.contrast.effect, harmonised.contrast.effect, atol=1e-9)
    assert not np.allclose(raw["case"].template, harmonised["case"].template, atol=1e-3)


def test_test_subjects_shape_no_parameter_and_are_harmonised_too():
    held = consortium(subjects=40)
    local = harmonising(held, holdout=0.2)
    local.run()
    assert np.abs(values_of(local) - neurocombat(local)).max() < 1e-6
    # A test subject who is the twin of one to learn from must come out as that one does.
    own, (key, part) = local.hospitals["site-0"].held, next(iter(held["site-0"].items()))
    rows = np.arange(len(part))
    rows[part.ids.index(own.test[0].ids[0])] = part.ids.index(own.data[0].ids[0])
    twinned = harmonising(
        held | {"site-0": held["site-0"] | {key: replace(part.take(rows), ids=part.ids)}}, holdout=0.2
    )
    twinned.run()
    assert np.array_equal(values_of(twinned), values_of(local))
    assert np.allclose(values_of(twinned, "test")[0], values_of(local)[0], atol=1e-12)


def test_a_restarted_and_a_late_hospital_harmonise_from_the_transcript():
    local = harmonising(consortium(6))
    puppeteer = Puppeteer(local).until("pooled-fit")
    puppeteer.record(Summed((puppeteer.open(SITES[:3]),)))
    puppeteer.until("direct")
    before = values_of(local)
    assert (np.abs(before - values_of(local, "measured")).max(axis=(1, 2)) > 0.01).all()
    for name in ("site-0", "site-5"):
        puppeteer.restart(name)
    puppeteer.until(None)
    assert np.array_equal(values_of(local), before)
    (caution,) = result_of(local.study, puppeteer.finish("site-5"))["case"].record.cautions[:1]
    assert "does not include site-3, site-4, site-5" in caution


def test_a_covariate_that_differs_only_between_hospitals_is_named():
    held = consortium()
    for site in held:
        held = changed(held, [site], with_covariate("maker", lambda part, site=site: [site] * len(part)))
    cautions = simulate(held, harmonise=True, method="direct", least_subjects=4)["case"].record.cautions
    assert [("maker" in each) for each in cautions if "varies within no hospital" in each] == [True]


def test_the_size_rule_covers_the_pooled_fit():
    assert least_subjects(harmonising(consortium(subjects=14, regions=8)).study, 0) < 10
    local = harmonising(consortium(subjects=14, regions=24), harmonise_on="edges")
    assert least_subjects(local.study, 0) == 30
    local.rehearsal = None
    local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
    with refused("too-few-subjects"):
        Puppeteer(local).until(None)


def test_the_consent_sheet_lists_both_sums():
    leaves = statement(harmonising(consortium()).study)["What leaves a hospital"]
    assert sum(each.startswith("For harmonising") for each in leaves) == 2 and "(sex=F,M)" in str(leaves)
    assert "armonising" not in str(statement(harmonising(consortium(), harmonise=False).study))


def test_plainly_named_populations_are_groups_unless_they_share_subjects():
    held = consortium()
    named = {site: {key.group: part for key, part in parts.items()} for site, parts in held.items()}
    assert [each.group for each in harmonising(named).study.populations] == ["case", "control"]
    sides = {site: {"a": parts["case"], "b": parts["case"]} for site, parts in named.items()}
    assert [each.group for each in harmonising(sides).study.populations] == ["", ""]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": 4}, "one subject would move every other's"),
        ({"harmonise": False, "levels": "sex=F,M"}, "no effect without --harmonise"),
        ({"harmonise": "yes"}, "True or False"),
        ({"levels": ["sex"]}, "as in sex=F,M"),
        ({"levels": ["sex=F,f"]}, "all different"),
        ({"levels": 3}, "as in sex=F,M"),
        ({"levels": {"sxe": ["F", "M"]}}, "no covariate"),
        ({"levels": {"sex": [1, 2]}}, "levels of 'sex' are 1, 2, and the data has F, M"),
    ],
)
def test_wrong_settings_are_explained(settings, message):
    with pytest.raises(FedCBTError, match=message):
        harmonising(consortium(), **settings)


def test_data_that_does_not_fit_is_explained():
    with pytest.raises(FedCBTError, match="--harmonise-on edges"):
        harmonising(as_matrices(consortium()), harmonise_on="regions")
    held = as_matrices(consortium(subjects=14))
    with pytest.raises(FedCBTError, match="could be solved for them"):
        harmonising(changed(held, held, with_covariate("id", lambda part: [f"n{n}" for n in range(len(part))])))


def test_a_hospital_that_could_add_nothing_to_the_fit_does_not_join():
    held = consortium()
    held = changed(held, held, with_covariate("coil", lambda part: ["a"] * len(part)))
    held = changed(held, ["site-0"], with_covariate("coil", lambda part: [f"c{row}" for row in range(len(part))]))
    with pytest.raises(FedCBTError, match=r"At site-0: .* could add nothing to harmonising"):
        run(held, (), harmonise=True)
