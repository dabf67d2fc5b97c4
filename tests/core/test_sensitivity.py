"""Epsilon rests on this: in every query of every kind of plan, one subject moves a sum by at most the clip."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from consortia import consortium, local_study
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fedcbt_secure import Settings, Sites, Subjects, synthetic_hospitals
from fedcbt_secure.analyses import plan
from fedcbt_secure.core import randomness
from fedcbt_secure.core.course import Course
from fedcbt_secure.core.gate import Gate
from fedcbt_secure.core.ledger import Ledger
from fedcbt_secure.core.mechanism import CLIP_NORM
from fedcbt_secure.core.plan import Release
from fedcbt_secure.core.queries import Analysis, OfRows, OpenedTotal, OwnSum, Total, UnboundedTotal
from fedcbt_secure.data.names import PopulationKey
from fedcbt_secure.errors import FedCBTError, SettingsError, StudyStopped
from fedcbt_secure.lab.local_study import LocalStudy

# Settings beside epsilon, the covariates age and sex, the groups case and control, and the outcome icv.
# `data` holds keywords of `sites`.
PLANS = {
    "a DGN": {"method": "dgn", "rounds": 2, "widths": [4, 4], "data": {"differing": True}},
    "a predictor of age": {"predict": "age", "rounds": 2},
    "a graph network for the group": {"predict": "group", "model": "graph", "rounds": 2, "data": {"as_matrices": True}},
    "linear models": {
        "formulas": ["regions + outcomes + asymmetry ~ group * age + sex", "edges ~ spline(age) | group=case"],
        "contrasts": ["case-control", "age"],
        "covariates": ["age", "sex"],
        "outcomes": ["icv"],
    },
    "templates": {"view_means": True, "holdout": 0.4},
    "norms": {"norms": True, "norms_on": "edges", "norms_group": "control", "data": {"differing": True}},
    "matrices": {"view_means": True, "data": {"as_matrices": True}},
    "hospitals that differ": {"holdout": 0.4, "data": {"differing": True}},
}
# These ask nothing under DP.
EXACT_ONLY = {"size", "design", "combat"}
EXTREMES = [0.0, 1e-300, 1e29, -1e29, np.nan]


def sites(as_matrices=False, differing=False):
    random, hospitals = np.random.default_rng(0), [{} for _ in range(6 if differing else 3)]
    for number, group in enumerate(("case", "control")):
        drawn = [
            synthetic_hospitals(len(hospitals), 12, regions=5, views=2, group=number, seed=side) for side in (0, 1)
        ]
        for place, (held, *sides) in enumerate(zip(hospitals, *drawn, strict=True)):
            views = 1 if differing and place > 2 else 2
            columns = {
                "ids": sides[0].ids,
                "views": sides[0].views[:views],
                "covariates": {"age": random.uniform(20, 70, 12), "sex": ["F", "M"] * 6},
                "outcomes": {"icv": random.normal(1.5e6, 1e5, 12)},
            }
            for side, each in zip(("lh", "rh"), sides, strict=True):
                held[PopulationKey(group, side)] = (
                    Subjects.from_graphs(each.graphs()[..., :views], **columns)
                    if as_matrices
                    else Subjects.from_measures(each.values[:, :views].transpose(0, 2, 1), **columns)
                )
    return Sites.of(hospitals)


def study_of(data=(), **chosen):
    declared = {"covariates": ["age", "sex"], "ranges": ["age=0:100"], "levels": ["sex=F,M"], "outcomes": ["icv"]}
    return LocalStudy(sites(**dict(data)), Settings(**{"epsilon": 50} | declared | chosen))


def with_extreme(group, person, value, cells):
    """The group with one person's values replaced: in every `cells`-th cell, the outcomes, and the age."""
    panels = []
    for subjects, row in zip(group.panels, group.rows[person], strict=True):
        values = subjects.values.copy()
        values[row].flat[::cells] = value
        panels.append(replace(subjects, values=values))
    outcomes, ages = group.outcomes.copy(), group.variables["age"].copy()
    outcomes[person], ages[person] = value, 100 * (value > 0)
    return replace(group, panels=tuple(panels), outcomes=outcomes, variables=group.variables | {"age": ages}, kept={})


def without(group, person):
    others = np.arange(len(group.ids)) != person
    return replace(
        group,
        ids=tuple(np.array(group.ids)[others]),
        variables={name: values[others] for name, values in group.variables.items()},
        kept={},
        **{name: getattr(group, name)[others] for name in ("rows", "draws", "is_held_out", "outcomes", "scanners")},
    )


def largest_moves(local, value, cells, monkeypatch):
    """By query: how far the first hospital's sum moves when an ordinary or an extreme subject joins it."""
    monkeypatch.setattr(randomness, "poisson_sample", lambda count, _: np.arange(count))
    first, moves = local.hospitals[local.study.names[0]].groups[0], {}
    # The subjects of the holdout come first, and those for training last.
    neighbours = [
        (without(first, person), [first, *(with_extreme(first, person, each, cells) for each in (*EXTREMES, value))])
        for person in (0, len(first.ids) - 1)
    ]

    def try_query(asked):
        def sum_over(group):
            return Gate(local.study, [group], local.gates[0].own, Ledger(None)).sum_of_rows(asked)

        if isinstance(asked.query, OfRows):
            gaps = [
                sum_over(each) - before for fewer, more in neighbours for before in [sum_over(fewer)] for each in more
            ]
            moves[asked.label] = np.linalg.norm(gaps, axis=1).max()

    local.run_unmasked(try_query)
    return moves


@pytest.mark.parametrize("name", PLANS)
@settings(max_examples=1, phases=[Phase.generate])
@given(value=st.floats(-1e6, 1e6), cells=st.integers(1, 4))
def test_one_subject_moves_no_sum_by_more_than_the_clip(name, value, cells):
    with pytest.MonkeyPatch.context() as monkeypatch:
        moves = largest_moves(study_of(**PLANS[name]), value, cells, monkeypatch)
    assert {label: move for label, move in moves.items() if not move <= CLIP_NORM + 1e-5} == {}
    assert max(moves.values()) > 0.9 * CLIP_NORM


def largest_part_of_the_batch(local, forged, random, monkeypatch):
    """How far a sum is from that of the same subjects one at a time, once a release's totals are `forged`."""
    give, gaps, first = Course.give, [], local.hospitals[local.study.names[0]].groups[0]

    def give_forged(course, total):
        if isinstance(total, OpenedTotal) and course.step.release.name.endswith(forged):
            # As large as hospitals accept, all in one direction, and of nobody.
            signs = random.choice([-1, 1], math.isqrt(total.values.size))
            values = np.resize(
                random.uniform(1e10, 3e10) * np.outer([*signs, course.step.step], signs), total.values.shape
            )
            values.flat[-1] = 0
            total = replace(total, values=values)
        give(course, total)

    def try_query(asked):
        if isinstance(asked.query, OfRows) and asked.query.in_batches:
            gate = Gate(local.study, [replace(first, kept={})], local.gates[0].own, Ledger(None))
            alone = replace(asked, query=replace(asked.query, in_batches=False))
            gaps.append(np.linalg.norm(gate.sum_of_rows(asked) - gate.sum_of_rows(alone)))

    with monkeypatch.context() as patch, suppress(FedCBTError):
        patch.setattr(Course, "give", give_forged)
        local.run_unmasked(try_query)
    return max(gaps)


def test_forged_totals_do_not_magnify_rounding(monkeypatch):
    local = local_study(consortium(3, 20, 4, 1), formula="group * sex + spline(age, 5)", epsilon=8)
    planned = (each for (analysis, _), each in local.study.releases.items() if analysis in ("design", "linear"))
    names, random = [each.name for each in planned if each.kind != "own sum"], np.random.default_rng(0)
    gaps = {name: largest_part_of_the_batch(local, name, random, monkeypatch) for name in names}
    assert len(gaps) > 10 and {name: gap for name, gap in gaps.items() if not gap < 1e-5} == {}


def test_every_analysis_is_in_some_plan_that_is_tried():
    tried = {each.name for chosen in PLANS.values() for each in study_of(**chosen).study.plan}
    assert tried | EXACT_ONLY >= {kind.name for kind in plan.ANALYSES}


def cheating(monkeypatch, query, **planned):
    class Cheat(Analysis):
        name = "cheat"

        def releases(self):
            return [Release(**{"name": "sum", "what": "a sum", "values": 10, "weight": 1} | planned)]

        def run(self, context):
            yield query
            yield query

    monkeypatch.setattr(plan, "ANALYSES", [Cheat])
    return study_of(analyses=["cheat"])


def measures(batch):
    return batch.subjects(0).values.reshape(len(batch), -1)


def from_two_subjects(batch):
    return measures(batch) - measures(batch)[-1]


def test_rows_from_two_subjects_fail_the_property(monkeypatch):
    query = Total(release="sum", length=10, rows=from_two_subjects, in_batches=True)
    assert max(largest_moves(cheating(monkeypatch, query, steps=2), 1.0, 1, monkeypatch).values()) > 5 * CLIP_NORM


def test_a_query_that_promises_nothing_sees_one_subject_at_a_time(monkeypatch):
    query = Total(release="sum", length=10, rows=from_two_subjects)
    assert max(largest_moves(cheating(monkeypatch, query, steps=2), 1.0, 1, monkeypatch).values()) == 0


def test_a_query_cannot_give_a_subject_two_rows(monkeypatch):
    query = Total(release="sum", length=10, rows=lambda batch: np.tile(measures(batch), (2, 1)), in_batches=True)
    with pytest.raises(TypeError, match="one row for each subject"):
        cheating(monkeypatch, query, steps=2).run()


@pytest.mark.parametrize(
    "query, planned",
    [
        (Total(release="other", length=10, rows=measures), {"steps": 2}),
        (Total(release="sum", length=10, rows=measures), {"steps": 1}),
        (Total(release="sum", length=10, rows=measures), {"steps": 2, "values": 9}),
        (Total(release="sum", length=10, rows=measures), {"steps": 2, "kind": "own sum"}),
        (OwnSum(release="sum", length=10, rows=measures), {"steps": 1, "kind": "own sum"}),
        (UnboundedTotal(release="sum", length=10, values=lambda batch: measures(batch)[0]), {"steps": 2}),
    ],
    ids=["unknown", "once too often", "too long", "of another kind", "an own sum too often", "unbounded in disguise"],
)
def test_the_gate_refuses_what_is_not_planned(monkeypatch, query, planned):
    with pytest.raises(Exception, match=r"\[unplanned\]") as refusal:
        cheating(monkeypatch, query, **planned).run_unmasked()
    assert refusal.type is StudyStopped or refusal.value.code == "unplanned"


def test_an_unbounded_total_cannot_be_planned_under_dp(monkeypatch):
    with pytest.raises(SettingsError, match="no bound"):
        cheating(monkeypatch, None, kind="unbounded total")
