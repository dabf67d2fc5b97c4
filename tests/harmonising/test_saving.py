from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from consortia import changed, consortium
from pilot import Pilot
from scanners import harmonised, harmonising, people

from fedcbt_secure import Settings, Sites, evaluate, read, simulate, synthetic_hospitals
from fedcbt_secure.data.subjects import pooled
from fedcbt_secure.lab.harmonised_folds import fold_of
from fedcbt_secure.results.harmonised import FIT

QUICK = {"harmonise": True, "method": "direct", "least_subjects": 4}


def by_id(subjects, ids):
    return subjects.values[[subjects.ids.index(each) for each in ids]]


@pytest.mark.parametrize("as_matrices", [False, True])
def test_each_hospitals_subjects_read_back_with_groups_and_covariates(tmp_path, as_matrices):
    held = consortium()
    if as_matrices:
        held = changed(held, held, lambda part: replace(part, values=part.edges(), morphological=False))
    simulate(held, save_harmonised=tmp_path, holdout=0.2, **QUICK)
    local = harmonising(held, holdout=0.2)
    values, frame = harmonised(local), people(local)
    for name in held:
        saved = read(tmp_path / name).populations("group", {"case": "case", "control": "control"}, ["age", "sex"])
        for group, back in enumerate(saved.values()):
            expected = frame[(frame.site == name) & (frame.group == group)]
            assert np.allclose(by_id(back, expected.id), values[expected.index], rtol=1e-9, atol=0)
            assert sorted(map(float, back.covariates["age"])) == sorted(expected.age)


def test_a_missing_cell_reads_back_as_missing(tmp_path):
    held = consortium()
    next(iter(held["site-0"].values())).values[0, 1, 2] = np.nan
    simulate(held, save_harmonised=tmp_path, **QUICK)
    assert np.argwhere(np.isnan(by_id(read(tmp_path / "site-0").subjects, ["s0-0", "s0-1"]))).tolist() == [[0, 1, 2]]


def test_a_volume_that_harmonising_takes_below_zero_reads_back(tmp_path):
    held = consortium(views=1)
    held = changed(held, held, lambda part: replace(part, views=("volume",), values=np.abs(part.values - 27) + 0.01))
    simulate(held, save_harmonised=tmp_path, **QUICK)
    saved = pooled([read(tmp_path / site).subjects for site in held])
    assert len(saved) == 72 and 0 < (saved.values < 0).mean() < 0.04


def test_unnamed_subjects_and_plain_populations_read_back(tmp_path):
    graphs = [each.graphs() for each in synthetic_hospitals(3, 12, regions=6, views=2)]
    simulate([{"a": each[:6], "b": each[6:]} for each in graphs], save_harmonised=tmp_path / "groups", **QUICK)
    assert list(map(len, read(tmp_path / "groups" / "hospital-1").populations("group").values())) == [6, 6]
    twice = [{"a": each, "b": each} for each in synthetic_hospitals(3, 12, regions=6, views=2)]
    simulate(twice, save_harmonised=tmp_path / "plain", **QUICK)
    assert len(read(tmp_path / "plain" / "hospital-2" / "b").subjects) == 12


def test_the_command_saves_both_hemispheres_and_refuses_wrong_places(fedcbt, tmp_path):
    fedcbt("demo", "--tables", "--out", "practice")
    command = ["simulate", "practice", "--site-column", "site", "--method", "direct", "--out", "result"]
    assert "needs a study with --harmonise" in fedcbt(*command, "--save-harmonised", "tables", fails=True)
    assert "epsilon would not bound" in fedcbt(*command, "--harmonise", "--epsilon", 4, fails=True)
    assert "apart from it" in fedcbt(*command, "--harmonise", "--save-harmonised", "practice", fails=True)
    assert "its own folder" in fedcbt(*command, "--harmonise", "--save-harmonised", "result", fails=True)
    assert "needs a study with --harmonise" in fedcbt(*command, "--scanner-column", "sex", fails=True)
    fedcbt(*command, "--harmonise", "--save-harmonised", "tables", "--scanner-column", "sex")
    raw, saved = read(tmp_path / "practice" / "north.csv"), read(tmp_path / "tables" / "north")
    assert saved.hemispheres.keys() == raw.hemispheres.keys() == {"lh", "rh"}
    for before, after in zip(raw.hemispheres.values(), saved.hemispheres.values(), strict=True):
        assert (before.ids, before.regions, before.views) == (after.ids, after.regions, after.views)
        assert before.atlas == after.atlas and 0 < np.abs(after.values / before.values - 1).mean() < 0.1


def test_real_hospitals_save_during_and_after_the_study(fedcbt, tmp_path):
    with Pilot(tmp_path, method="direct", harmonise=True, harmonise_on="edges", regions=4) as pilot:
        pilot.options["hospital-1"] += ["--save-harmonised", "first"]
        pilot.start()
        assert np.allclose(pilot.finish(), pilot.uninterrupted())
    simulate([read(f"{name}.npz").subjects for name in pilot.names], save_harmonised="simulated", **QUICK)
    fedcbt(*pilot.arguments("hospital-2"), "--save-harmonised", "second")
    for folder, name in (("first", "hospital-1"), ("second", "hospital-2")):
        assert np.allclose(read(folder).subjects.values, read(f"simulated/{name}").subjects.values, atol=1e-6)
    fit = tmp_path / "hospital-3" / FIT
    fit.write_bytes(fit.read_bytes()[:-40] + bytes(8) + fit.read_bytes()[-32:])
    assert "damaged" in fedcbt(*pilot.arguments("hospital-3"), "--save-harmonised", "third", fails=True)


def test_test_subjects_of_a_fold_shape_no_parameter():
    sites, split = Sites.of(consortium()), (0, 3, 0)
    settings = Settings(harmonise=True, covariates=["AGE", "sex"], levels={"sex": ["F", "M"]})
    training, test = fold_of(sites, split, settings)
    is_test = {subject for part in test.pooled().values() for subject in part.ids}

    def moved(name, part):
        return replace(part, values=part.values + np.array([f"{name}/{s}" in is_test for s in part.ids])[:, None, None])

    holdings = {name: {key: moved(name, part) for key, part in held.items()} for name, held in sites.holdings.items()}
    same_training, other_test = fold_of(replace(sites, holdings=holdings), split, settings)
    assert np.array_equal(pooled(training.parts()).values, pooled(same_training.parts()).values)
    gaps = pooled(other_test.parts()).values - pooled(test.parts()).values
    assert 0.5 < gaps.min() < gaps.max() < 2 and np.ptp(gaps) > 0.01


def test_evaluate_scores_every_strategy_on_harmonised_subjects():
    held = consortium(subjects=30)
    held = changed(held, ["site-0"], lambda part: replace(part, values=part.values + np.array([6, -6, 0, 0, 4, 0])))
    raw, harmonised = (
        pd.DataFrame(evaluate(held, folds=2, method="direct", harmonise=choice).summary).groupby("strategy").fd.mean()
        for choice in (False, True)
    )
    assert harmonised["federated"] < 0.9 * raw["federated"]
    assert harmonised["federated"] == pytest.approx(harmonised["pooled"], rel=0.02)
