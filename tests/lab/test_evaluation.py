import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from helpers import small_sites

from fedcbt_secure import Settings, Sites, evaluate, permutation_test, score_saved, simulate, synthetic_hospitals
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.errors import DataError, StorageError
from fedcbt_secure.lab import runner
from fedcbt_secure.lab.evaluation import Strategy, learn_fold
from fedcbt_secure.lab.intervals import summarised
from fedcbt_secure.lab.provenance import is_made_from
from fedcbt_secure.results.folder import read_result, write_result


@pytest.mark.slow
def test_local_dask_and_resumed_runs_agree(tmp_path):
    sites, options = small_sites(), {"folds": 2, "rounds": 3}
    local = evaluate(sites, out=tmp_path, **options)
    assert len(local.results) == 4 * 2 * 3
    assert all(abs(row["excess_percent"]) < 0.2 for row in local.summary if row["strategy"] == "direct")
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        assert evaluate(sites, scheduler=cluster.scheduler_address, **options) == local

    lost, *kept = sorted((tmp_path / ".runs").glob("*.json"))
    lost.unlink()
    stamps = [path.stat().st_mtime_ns for path in kept]
    assert evaluate(sites, out=tmp_path, **options) == local
    assert lost.exists() and [path.stat().st_mtime_ns for path in kept] == stamps
    (tmp_path / "results.csv").touch()
    with pytest.raises(StorageError, match="--overwrite"):
        evaluate(sites, out=tmp_path, folds=3)


@pytest.mark.parametrize("who", ["cohorts", "alone", "pooled"])
def test_test_subjects_never_steer_training(who):
    sites, split = small_sites(), (0, 3, 0)
    spoiled = []
    for part, test in zip(sites.parts(), sites.fold(*split)[1].parts(), strict=True):
        is_test = np.isin(part.ids, test.ids)
        assert is_test.sum() == 4
        spoiled.append(replace(part, values=np.where(is_test[:, None, None], 50 * part.values, part.values)))
    strategy = Strategy("", Settings(rounds=3), who)
    np.testing.assert_array_equal(learn_fold(sites, split, strategy), learn_fold(Sites.of(spoiled), split, strategy))


def test_intervals_are_t_intervals():
    (record,) = summarised([{"key": "a", "x": x} for x in (1, 2, 3)], ["key"], ["x"])
    assert (record["x"], record["x_ci"]) == (2, pytest.approx(4.3027 / 3**0.5, rel=1e-4))


def groups(effect, seed):
    """Site 0 holds mostly one group and site 1 mostly the other, and the sites differ greatly."""
    drawn = [
        synthetic_hospitals(2, 50, regions=12, views=3, site_effect=2, group=g, group_effect=effect, seed=seed)
        for g in (0, 1)
    ]
    first, second = (
        pooled([drawn[0][0], drawn[0][1].take(slice(15))]),
        pooled([drawn[1][0].take(slice(15)), drawn[1][1]]),
    )
    return first, second, [subject.split("-")[1] for subject in first.ids + second.ids]


def test_a_planted_difference_is_found_where_it_was_planted():
    test = permutation_test(*groups(1.5, 0), permutations=500)
    assert test.p_overall < 0.01 and test.p_regions.argmin() < 3 and test.p_edges.min() < 0.05


def test_sites_alone_raise_no_alarm_unless_they_are_ignored():
    cases = [groups(0, seed) for seed in range(20)]
    assert sum(permutation_test(*case, permutations=199).p_overall <= 0.05 for case in cases) <= 3
    assert permutation_test(*cases[0][:2], ["one site"] * 130, permutations=199).p_overall <= 0.05
    with pytest.raises(DataError, match="No site holds both"):
        permutation_test(*cases[0][:2], ["a"] * 65 + ["b"] * 65)


def test_the_commands_write_their_files(fedcbt):
    fedcbt("demo", "--tables", "--out", "practice")
    data = ["practice", "--hemisphere", "lh", "--group-column", "diagnosis"]
    fedcbt("reproduce", *data, "--sample", "diagnosis_case=30", "--rounds", 2, "--out", "paper")
    rows = list(csv.DictReader(Path("paper/results.csv").read_text().splitlines()))
    assert (
        len({tuple(row[key] for key in ("population", "strategy", "fold", "hospital")) for row in rows})
        == 2 * 5 * 3 * 3
    )
    assert all(float(row["fd"]) > 0 for row in rows) and Path("paper/figures/hospitals.svg").exists()

    fedcbt("simulate", *data, "--site-column", "site", "--method", "direct", "--out", "study")
    folders = ["study/diagnosis_case-lh", "study/diagnosis_control-lh"]
    assert "--site-column" in fedcbt("compare", *folders, "--data", *data, fails=True)
    fedcbt("compare", *folders, "--data", *data, "--site-column", "site", "--out", "difference")
    assert json.loads(Path("difference/comparison.json").read_text())["p_overall"] < 0.01
    np.testing.assert_allclose(
        np.load("difference/difference.npy"), np.subtract(*(np.load(f"{each}/template.npy") for each in folders))
    )

    copies = [shutil.copy(f"{folder}/template.csv", f"{number}.csv") for number, folder in enumerate(folders)]
    assert fedcbt("compare", *copies).splitlines()[0] == fedcbt("compare", *folders).splitlines()[0]

    fedcbt("evaluate", "practice", "--select", "diagnosis=case", "--template", folders[0], "--out", "score")
    assert abs(json.loads(Path("score/evaluation.json").read_text())["summary"][0]["excess_percent"]) < 0.01


def test_missing_cells_cost_no_experiment(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "available_cores", lambda: 1)
    whole, random = synthetic_hospitals(3, 30, regions=8, views=2), np.random.default_rng(0)
    gappy = [
        replace(each, values=np.where(random.random(each.values.shape) < 0.05, np.nan, each.values)) for each in whole
    ]
    gappy[0].values[0, 1] = np.nan
    found, expected = (
        evaluate(each, folds=2, method="direct").to_frame().mean(numeric_only=True) for each in (gappy, whole)
    )
    assert np.isfinite(found).all() and found["fd"] == pytest.approx(expected["fd"], rel=0.05)
    write_result(simulate(gappy, method="direct"), tmp_path)
    assert abs(score_saved(tmp_path, {"all": pooled(gappy)}).summary[0]["excess_percent"]) < 0.01
    assert is_made_from(read_result(tmp_path), pooled(gappy), ["a"] * 90)
    assert not is_made_from(read_result(tmp_path), pooled(gappy[:2]), ["a"] * 60)
    assert permutation_test(gappy[0], gappy[1], ["a"] * 60, permutations=99).p_overall > 0
