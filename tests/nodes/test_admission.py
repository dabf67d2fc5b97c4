"""Which data may enter a study, and go on in it."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import Puppeteer, refused, small_sites, small_study
from unreliable import FIRST, run

from fedcbt_secure import Settings, Sites, Subjects, simulate, synthetic_hospitals
from fedcbt_secure.core.entries import Summed
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.data.subjects import numbered
from fedcbt_secure.errors import DataError, SettingsError, StudyStopped
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.hospital import Hospital


def real(local):
    """The same study with the rules that real hospitals keep."""
    local.rehearsal = None
    local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
    return local


def data_of(hospital):
    return [group.panels[0] for group in hospital.groups]


def give(local, name, change):
    """Restart a hospital, on its own ledger, with changed data."""
    data = {
        each.name: change(part)
        for each, part in zip(local.study.populations, data_of(local.hospitals[name]), strict=True)
    }
    local.hospitals[name] = Hospital(
        local.study, local.keys[name], data, Policy(), local.hospitals[name].ledger, no_dp=True
    )


def times(factor):
    return lambda part: replace(part, values=part.values * np.array([1, factor])[:, None])


def unknown_measures(hospitals):
    return Sites.of([replace(part, views=("a", "b")) for part in small_sites(hospitals).parts()])


@pytest.mark.parametrize(
    ("regions", "views", "is_enough"), [(7, 1, True), (8, 1, False), (12, 2, True), (14, 2, False)]
)
@pytest.mark.parametrize("as_matrices", [False, True])
def test_hospitals_refuse_an_exact_study_that_could_be_solved(regions, views, is_enough, as_matrices):
    """The results are a template, its steps and each view's mean, and 30 subjects have 30 unknowns a cell."""
    parts = synthetic_hospitals(3, 10, regions=regions, views=views)
    parts = [Subjects.from_graphs(part.graphs().round(2)) for part in parts] if as_matrices else parts
    liar = Puppeteer(real(LocalStudy(Sites.of(parts), Settings(method="direct")))).until("size/unknowns/0")
    opened = Summed((liar.open(),))
    with contextlib.nullcontext() if is_enough else refused("too-few-subjects"):
        liar.tell(FIRST, opened)
    cautions = simulate(parts, method="direct").summary["cautions"]
    assert any("would refuse" in each for each in cautions) != is_enough


def test_with_rounds_the_smallest_cohort_counts_and_stops_the_study_before_any_release():
    parts = synthetic_hospitals(6, 40, regions=30, views=1)
    sites = Sites.of([part.take(slice(10)) for part in parts[:3]] + parts[3:])
    local = real(LocalStudy(sites, Settings(rounds=1)))
    with pytest.raises(StudyStopped, match=r"73 subjects in each group of each cohort.*too-few-subjects"):
        run(local)
    assert all(each.ledger.studies()[0].answered == 1 for each in local.hospitals.values())
    assert len(run(real(LocalStudy(sites, Settings(method="direct"))))[0].record.template_from) == 6


def test_a_study_without_dp_needs_each_hospitals_own_consent_and_policy_overrides_it():
    local = small_study(method="direct")
    joining = partial(Hospital, local.study, local.keys[FIRST], {"all": data_of(local.hospitals[FIRST])[0]})
    with pytest.raises(SettingsError, match="pass --no-dp"):
        joining(Policy(), Ledger(None))
    with pytest.raises(SettingsError, match="requires DP"):
        joining(Policy(require_dp=True), Ledger(None), no_dp=True)
    assert joining(Policy(), Ledger(None), no_dp=True).hello()


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"age": ["999"] * 12}, "numbers from 5 to 90 years.*--missing"),
        ({"sex": ["1", "2"] * 6}, "--code sex=F:CODE,M:CODE"),
    ],
)
def test_an_undeclared_value_stops_its_hospital_before_any_message(cells, words):
    usual = {"age": tuple(map(str, range(20, 32))), "sex": ("F", "m") * 6}
    sites = Sites.of([replace(part, covariates=usual) for part in small_sites().parts()])
    local = LocalStudy(sites, Settings(epsilon=4, covariates=["age", "sex"], ranges="age=5:90 years", levels="sex=F,M"))
    with pytest.raises(DataError, match=words):
        give(
            local,
            FIRST,
            lambda part: replace(part, covariates=usual | {name: tuple(each) for name, each in cells.items()}),
        )


def test_full_matrices_and_dp_need_no_more_subjects():
    graphs = np.random.default_rng(0).random((3, 10, 70, 70, 1))
    run(real(LocalStudy(Sites.of(list(graphs + graphs.swapaxes(2, 3))), Settings(method="direct"))))
    run(real(LocalStudy(small_sites(subjects=10, regions=70, views=1), Settings(method="direct", epsilon=4))))


@pytest.mark.parametrize("factor", [10, 0.1, 1000, 1e-9])
@pytest.mark.parametrize(("hospitals", "faulty"), [(3, 1), (5, 1), (5, 2)])
def test_only_hospitals_in_other_units_stop_and_the_study_then_finishes(factor, hospitals, faulty):
    local = real(LocalStudy(unknown_measures(hospitals), Settings(method="direct")))
    expected, checkpoint, names = run(real(local))[0], Checkpoint(local.study), local.study.names
    right = dict(real(local).hospitals)
    for name in names[:faulty]:
        give(local, name, times(factor))
    with pytest.raises(StudyStopped, match="other-units") as stop:
        run(local, checkpoint=checkpoint)
    assert f"without {', '.join(names[:faulty])}." in str(stop.value)
    for name in names:
        give(local, name, lambda _, name=name: data_of(right[name])[0])
    np.testing.assert_allclose(run(local, checkpoint=checkpoint)[0].template, expected.template, atol=1e-6)


def test_subjects_without_ids_can_come_back_in_other_units():
    local = real(LocalStudy(Sites.of([part.graphs() for part in small_sites().parts()]), Settings(method="direct")))
    checkpoint = Checkpoint(local.study)
    give(local, FIRST, times(1000))
    with pytest.raises(StudyStopped, match="other-units"):
        run(local, checkpoint=checkpoint)
    give(local, FIRST, times(1e-3))
    assert len(run(local, checkpoint=checkpoint)[0].record.template_from) == 3
    with pytest.raises(DataError, match="began here with other"):
        give(local, FIRST, times(1.01))


def test_a_far_hospital_cannot_hide_among_those_slightly_on_its_side():
    local = real(
        LocalStudy(unknown_measures(13), Settings(method="direct"), cohorts=[[f"hospital-{n + 1}" for n in range(13)]])
    )
    for name, factor in zip(local.study.names, [10, *[0.65] * 6], strict=False):
        give(local, name, times(factor))
    with pytest.raises(StudyStopped, match=r"without hospital-1\. .*other-units"):
        run(local)
    # Mending it would otherwise show its own mean, as the difference of two such sums.
    assert "scaling/mean/0" not in {entry["purpose"] for entry in local.hospitals[FIRST].ledger.verified_log()}


@pytest.mark.parametrize("settings", [{}, {"epsilon": 4}])
def test_a_known_measure_in_other_units_is_refused_before_any_message(settings):
    with pytest.raises(DataError, match="thickness"):
        give(small_study(**settings), FIRST, lambda part: replace(part, values=part.values * 10))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda part: replace(part, values=part.values[::-1]), "other values"),
        (times(1.01), "other values"),
        (lambda part: part.take(slice(11)), "other subjects"),
    ],
)
@pytest.mark.parametrize("stop", ["template", None])
def test_a_study_goes_on_only_with_the_data_that_it_began_with(change, words, stop):
    liar = Puppeteer(small_study(method="direct")).until(stop)
    give(liar.local, FIRST, lambda part: part.take(slice(None, None, -1)))
    with pytest.raises(DataError, match=words):
        give(liar.local, FIRST, change)


def in_groups(first, second):
    return Sites.of(
        [{PopulationKey("a"): one, PopulationKey("b"): other} for one, other in zip(first, second, strict=True)]
    )


def test_a_restart_with_the_groups_swapped_is_refused():
    local = LocalStudy(in_groups(small_sites().parts(), small_sites(group=1).parts()), Settings(method="direct"))
    Puppeteer(local).until("scaling/mean/0")
    swapped = iter(data_of(local.hospitals[FIRST])[::-1])
    with pytest.raises(DataError, match="other values or groups"):
        give(local, FIRST, lambda _: next(swapped))


@pytest.mark.parametrize(
    "disguise",
    [
        lambda part: part,
        lambda part: replace(part, ids=tuple(f"other {each}" for each in part.ids)),
        times(1.01),
    ],
)
def test_the_same_people_in_two_groups_are_refused(disguise):
    parts = small_sites().parts()
    with pytest.raises(DataError, match="one group only"):
        simulate(in_groups(parts, map(disguise, parts)), epsilon=4)


@pytest.mark.parametrize(("name", "words"), [("row", "Give the subjects' ids"), ("scan", "one id in all files")])
def test_hemispheres_that_cannot_be_matched_are_refused(name, words):
    def both(part):
        right = replace(part, values=1.01 * part.values, ids=numbered(name, len(part)))
        return {PopulationKey("", "lh"): part, PopulationKey("", "rh"): right}

    with pytest.raises(DataError, match=words):
        LocalStudy(Sites.of(list(map(both, small_sites().parts()))), Settings(epsilon=4))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"colluders": 0}, "colluders"),
        ({"reply_interval": 0}, "reply_interval"),
        ({"reply_interval": 1e-6}, "--reply-interval 1 "),
    ],
)
def test_require_dp_refuses_dp_that_would_not_hold(settings, words):
    local = small_study(epsilon=4, **settings)
    data = {"all": data_of(local.hospitals[FIRST])[0]}
    Hospital(local.study, local.keys[FIRST], data, Policy(), Ledger(None))
    with pytest.raises(SettingsError, match=words):
        Hospital(local.study, local.keys[FIRST], data, Policy(require_dp=True), Ledger(None))


def test_a_hospital_too_large_for_the_default_interval_asks_for_a_longer_one():
    local = LocalStudy(small_sites(regions=148, views=3), Settings(epsilon=4, method="dgn"))
    assert real(local)
    (large,) = synthetic_hospitals(1, 2000, regions=148, views=3)
    with pytest.raises(SettingsError, match="--reply-interval"):
        give(local, FIRST, lambda _: large)
