"""Which data may enter a study, and go on in it."""

from dataclasses import replace

import numpy as np
import pytest
from fedcbt_secure.phases.course import Course
from helpers import Puppeteer, refused, small_sites, small_study
from unreliable import FIRST, Faulty, answering, run

from fedcbt_secure import Settings, Sites, Subjects, simulate, synthetic_hospitals
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.policy import Policy
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.errors import DataError, SettingsError, StudyStopped
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.nodes.coordinator.attendance import Patience
from fedcbt_secure.nodes.coordinator.checkpoint import Checkpoint
from fedcbt_secure.nodes.hospital import Hospital


def real(local):
    """The same study with the rules that real hospitals keep."""
    local.rehearsal = None
    local.hospitals = {name: local.new_hospital(name, Ledger(None)) for name in local.hospitals}
    return local


def give(local, name, change):
    """Restart a hospital, on its own ledger, with changed data."""
    data = {
        each.name: change(part) for each, part in zip(local.study.populations, local.hospitals[name].data, strict=True)
    }
    local.hospitals[name] = Hospital(local.study, local.keys[name], data, Policy(), local.hospitals[name].ledger)


def times(factor):
    return lambda part: replace(part, values=part.values * np.array([1, factor])[:, None])


def unknown_measures(hospitals):
    return Sites.of([replace(part, views=("a", "b")) for part in small_sites(hospitals).parts()])


@pytest.mark.parametrize(
    ("regions", "views", "is_enough"), [(60, 1, True), (61, 1, False), (120, 2, True), (122, 2, False)]
)
@pytest.mark.parametrize("as_matrices", [False, True])
def test_hospitals_refuse_an_exact_study_that_could_be_solved(regions, views, is_enough, as_matrices):
    parts = synthetic_hospitals(3, 10, regions=regions, views=views)
    parts = [Subjects.from_graphs(part.graphs().round(2)) for part in parts] if as_matrices else parts
    liar = Puppeteer(real(LocalStudy(Sites.of(parts), Settings(method="direct"))))
    liar.take_step()
    if is_enough:
        assert liar.ask().any()
    else:
        with refused("too-few-subjects"):
            liar.ask()
    cautions = simulate(parts, method="direct").summary["cautions"]
    assert any("would refuse" in each for each in cautions) != is_enough


def test_full_matrices_and_dp_need_no_more_subjects():
    graphs = np.random.default_rng(0).random((3, 10, 70, 70, 1))
    run(real(LocalStudy(Sites.of(list(graphs + graphs.swapaxes(2, 3))), Settings(method="direct"))))
    run(real(LocalStudy(small_sites(subjects=10, regions=70, views=1), Settings(method="direct", epsilon=4))))


def test_the_smallest_cohort_counts_and_stops_the_study_before_any_release():
    parts = synthetic_hospitals(6, 20, regions=70, views=1)
    sites = Sites.of([part.take(slice(10)) for part in parts[:3]] + parts[3:])
    local = real(LocalStudy(sites, Settings(method="direct")))
    with pytest.raises(SettingsError, match=r"hospital-1, hospital-2, hospital-3: .*too-few-subjects"):
        run(local)
    assert all(each.ledger.studies()[0].answered == 1 for each in local.hospitals.values())
    learned, _ = run(real(local), patience=Patience(5, 20, start_with_any=True))
    assert learned.contributors == local.study.names[3:]


@pytest.mark.parametrize("factor", [10, 0.1, 1000, 1e-9])
@pytest.mark.parametrize(("hospitals", "faulty"), [(3, 1), (5, 1), (5, 2), (4, 2)])
def test_only_hospitals_in_other_units_stop_and_the_study_then_finishes(factor, hospitals, faulty):
    local = real(LocalStudy(unknown_measures(hospitals), Settings(method="direct")))
    (expected,), checkpoint, names = real(local).run().populations, Checkpoint(local.study), local.study.names
    right = dict(real(local).hospitals)
    for name in names[:faulty]:
        give(local, name, times(factor))
    with pytest.raises(StudyStopped, match="other-units") as stop:
        run(local, checkpoint=checkpoint)
    # With as many on each side, nobody can tell who is right.
    assert f"without {', '.join(names if 2 * faulty == hospitals else names[:faulty])}." in str(stop.value)
    for name in names:
        give(local, name, lambda _, name=name: right[name].data[0])
    np.testing.assert_allclose(run(local, checkpoint=checkpoint)[0].template, expected.template, atol=1e-6)


def test_subjects_without_ids_can_come_back_in_other_units():
    local = real(LocalStudy(Sites.of([part.graphs() for part in small_sites().parts()]), Settings(method="direct")))
    checkpoint = Checkpoint(local.study)
    give(local, FIRST, times(1000))
    with pytest.raises(StudyStopped, match="other-units"):
        run(local, checkpoint=checkpoint)
    give(local, FIRST, times(1e-3))
    assert len(run(local, checkpoint=checkpoint)[0].contributors) == 3
    with pytest.raises(DataError, match="began here with other"):
        give(local, FIRST, times(1.01))


def test_a_restart_during_the_vote_lets_no_other_units_through():
    class Restarting(Faulty):
        def deliver(self, addressed):
            reply = super().deliver(addressed)
            if addressed[0] == FIRST and answering(self, "sides", 0) and not self.count:
                self.count += 1
                return self.restart()
            return reply

    local = real(LocalStudy(unknown_measures(6), Settings(method="direct")))
    give(local, "hospital-2", times(1000))
    learned, notes = run(local, link=Restarting)
    assert "hospital-2 is left out" in notes and learned.contributors == local.study.names[3:]


def test_a_far_hospital_cannot_hide_among_those_slightly_on_its_side():
    local = real(
        LocalStudy(unknown_measures(13), Settings(method="direct"), cohorts=[[f"hospital-{n + 1}" for n in range(13)]])
    )
    for name, factor in zip(local.study.names, [10, *[0.65] * 6], strict=False):
        give(local, name, times(factor))
    with pytest.raises(StudyStopped, match=r"without hospital-1\. .*other-units"):
        run(local)
    # Mending it would otherwise show its own mean, as the difference of two such sums.
    assert "scale" not in {entry["purpose"] for entry in local.hospitals[FIRST].ledger.verified_log()}


def test_a_headcount_does_not_split_by_the_kind_of_data():
    graphs = np.random.default_rng(0).random((31, 8, 8, 2))
    full = Subjects.from_graphs(graphs + graphs.swapaxes(1, 2))
    lines = Subjects.from_graphs(np.abs(graphs[:11, 0, :, None] - graphs[:11, 0, None]) * 3)
    local = LocalStudy(Sites.of([lines, full.take(slice(14)), full.take(slice(14, None))]), Settings(method="direct"))
    assert Puppeteer(local).ask().tolist() == [42, 2]


def test_a_late_hospital_in_other_units_stops_before_it_answers():
    class Late(Faulty):
        def receive(self, timeout):
            if not self.coordinator.course.outcome.scaling_state.is_done and self._inbox and self._inbox[0][0] == FIRST:
                self.hello = self._inbox.popleft()
            elif self.coordinator.course.outcome.scaling_state.is_done and self.hello:
                self._inbox.append(self.hello)
                self.hello = None
            return super().receive(timeout)

    local = real(LocalStudy(unknown_measures(6), Settings(method="direct")))
    give(local, FIRST, times(10))
    learned, notes = run(local, link=Late, patience=Patience(5, 20, start_with_any=True))
    assert "hospital-1 is left out" in notes and "[other-units]" in notes and FIRST not in learned.contributors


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
@pytest.mark.parametrize("stop", ["direct", None])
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
    Puppeteer(local).until("scale")
    swapped = iter(local.hospitals[FIRST].data[::-1])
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
    data = {"all": local.hospitals[FIRST].data[0]}
    Hospital(local.study, local.keys[FIRST], data, Policy(), Ledger(None))
    with pytest.raises(SettingsError, match=words):
        Hospital(local.study, local.keys[FIRST], data, Policy(require_dp=True), Ledger(None))


def test_a_hospital_too_large_for_the_default_interval_asks_for_a_longer_one():
    local = LocalStudy(small_sites(regions=148, views=3), Settings(epsilon=4, method="dgn"))
    assert Course(local.study).step and real(local)
    (large,) = synthetic_hospitals(1, 2000, regions=148, views=3)
    with pytest.raises(SettingsError, match="--reply-interval"):
        give(local, FIRST, lambda _: large)
