"""The first table: true, over one set of people, and possible under DP."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import table_of

from fedcbt_secure import Settings, Sites, read, simulate, synthetic_hospitals
from fedcbt_secure.analyses.describe import Description
from fedcbt_secure.analyses.held_out import HeldOut
from fedcbt_secure.core.variables import declared
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.report.front_page import _in_words
from fedcbt_secure.results.accuracy import scores_of
from fedcbt_secure.results.participants import participants

DECLARED = {"covariates": ["age", "hand"], "ranges": ["age=0:100"], "levels": ["hand=L,L->R,R,both"]}


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Two lack an age, one a diagnosis, one the right hemisphere. One site has three cases, and one is too small."""
    left, right = (synthetic_hospitals(1, 245, views=1, seed=seed)[0] for seed in (0, 1))
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("people") / "table.csv"
    table = pd.merge(table_of(left), table_of(right, "rh")).assign(
        site=np.repeat(list("abcd"), [80, 80, 80, 5]),
        dx=[*["case", "control"] * 83, *["control"] * 78, None],
        age=random.uniform(8, 60, 245).round(2),
        hand=random.choice(["L", "L->R", "R"], 245, p=[0.2, 0.1, 0.7]),
    )
    table.loc[[0, 2], "age"] = np.nan
    table.loc[4, table.columns.str.startswith("rh_")] = np.nan
    table.to_csv(path, index=False)
    dataset = read(path)
    groups = dataset.populations("dx", {"case": "case", "control": "control"}, ["age", "hand"])
    return Sites.by_site(dataset, groups, "site", 10), table.dropna(subset=["age", "dx"]).query("site != 'd'")


def test_each_group_has_one_true_and_rounded_row(people):
    sites, truth = people
    assert list(sites.holdings) == ["a", "b", "c"]
    table = simulate(sites, method="direct", **DECLARED).participants.set_index("group")
    assert list(table.index) == ["case", "control"]
    for group, own in truth.groupby("dx"):
        row = table.loc[group]
        assert row["subjects"] == len(own)
        assert (row["age_mean"], row["age_sd"]) == (round(own["age"].mean(), 1), round(own["age"].std(), 1))
        assert all(row[f"hand_{level}"] == (own["hand"] == level).sum() for level in ("L", "L->R", "R", "both"))
    assert list(table["excluded"]) == [2, 4] and set(table["excluded_in_study"]) == {7}


def test_other_sites_rows_of_a_pooled_table_are_no_exclusions(tmp_path):
    table = table_of(synthetic_hospitals(1, 12, views=1)[0]).assign(site=list("ab") * 6, qc=["bad"] + ["ok"] * 11)
    table.to_csv(tmp_path / "all.csv", index=False)
    (subjects,) = read(tmp_path / "all.csv", select={"site": "a"}, exclude={"qc": "bad"}).populations().values()
    assert len(subjects) == 5 and len(subjects.left_out) == 1


@pytest.mark.parametrize("epsilon", [0.1, 8])
def test_under_dp_intervals_cover_and_no_value_is_impossible(people, epsilon):
    sites, truth = people
    local = LocalStudy(sites, Settings(epsilon=epsilon, **DECLARED))
    assert not any(part.left_out for each in local.hospitals.values() for part in each.groups[0].panels)
    local.rehearsal.given.update(dict.fromkeys({each.name for each in local.study.plan} - {"design", "describe"}))
    table = pd.DataFrame([each.row for _ in range(15) for each in participants(local.study, local.run_unmasked())])
    assert not (table[["subjects", "age_mean", "age_sd", "hand_L"]] == 0).any(axis=None)
    for name in table.columns[1::3]:  # an empty figure has its interval
        table[name] = table[name].fillna(table[f"{name}_low"])
    figures = table.drop(columns="group")
    assert (
        "excluded" not in table and (figures >= 0).all(axis=None) and (table.filter(like="age_") <= 100).all(axis=None)
    )
    assert (table[["hand_L", "hand_L->R", "hand_R", "hand_both"]].sum(axis=1) == table["subjects"]).all()
    true = truth.groupby("dx").agg(
        subjects=("age", "size"),
        age_mean=("age", "mean"),
        age_sd=("age", "std"),
        hand_L=("hand", lambda x: sum(x == "L")),
    )
    true = true.loc[table["group"]].reset_index(drop=True)
    assert all(
        (table[f"{name}_low"] <= table[name]).all() and (table[name] <= table[f"{name}_high"]).all() for name in true
    )
    assert np.mean([true[name].between(table[f"{name}_low"], table[f"{name}_high"]) for name in true]) > 0.85


def test_a_figure_that_noise_pushed_out_of_its_range_is_only_an_interval():
    """A negative variance and count, a mean beyond the range, and a group that the noise hides."""
    study = SimpleNamespace(groups=["a", "b", "c"], variables=declared(["pay=low,high"], ["age=0:100"]))
    sums = {"pay": np.array([[-3.0, 103], [40, 60], [1, 1]]), "age": np.array([[0.0, -104], [102, 99], [0, 0]])}
    described = Description(np.array([100.0, 100, -2]), sums, 2.0, None)
    a, b, c = groups = participants(study, SimpleNamespace(results={"describe": described}))
    assert list(a.row) == list(b.row) == list(c.row) and len(a.row) == 1 + 3 * 5
    empty = [{name for name, cell in each.row.items() if pd.isna(cell)} for each in groups]
    assert empty[:2] == [{"pay_low", "age_sd"}, {"age_mean", "age_sd"}] and empty[2] == set(list(c.row)[1::3])
    words = {name: cell.replace("\u00a0", " ") for name, cell in _in_words(a).items()}
    assert (words["age_mean"], words["age_sd"], words["pay_low"]) == ("50 (48 to 52)", "0 to 8.5", "0 to 4")


def test_a_score_that_noise_pushed_out_of_its_range_is_a_bound():
    sums = {"subjects": 100, "squared_error": -1, "absolute_error": -1, "observed": 0, "observed_squared": 100}
    sums |= {"predicted": 0, "predicted_squared": 100, "wrong": -1}
    held_out = HeldOut(sums, dict.fromkeys(sums, 1.0), np.array([[[52.0, -2], [0, 50]]]), np.zeros(1), 1.0)
    scores, _ = scores_of(held_out, SimpleNamespace(levels=(), scale=10))
    assert scores == {
        "r_squared_at_least": 0.9804,
        "root_mean_square_error_at_most": 1.4,
        "mean_absolute_error_at_most": 0.196,
        "bias": 0,
        "calibration_slope": 1,
    }
    scores, error = scores_of(held_out, SimpleNamespace(levels=("x", "y")))
    assert scores == pytest.approx({"auc_at_least": 1 - 1.96 * error, "error_rate_at_most": 0.0196}, abs=2e-4)
