"""A saved template is scored only on subjects of its own kind."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import table_of

from fedcbt_secure import read, score_saved, simulate, synthetic_hospitals
from fedcbt_secure.errors import DataError
from fedcbt_secure.lab.sites import Sites
from fedcbt_secure.results.folder import write_result

GROUPS = ["--group-column", "dx", "--group", "case=1", "--group", "control=2"]


@pytest.fixture(autouse=True)
def study(fedcbt):
    # With fewer subjects than regions at a hospital, the direct template is rounded, and so a little above its floor.
    left, right = (synthetic_hospitals(1, 216, views=1, seed=seed)[0] for seed in (0, 1))
    table = pd.merge(table_of(left), table_of(right, "rh")).assign(dx=[1, 2] * 108)
    table.to_csv("data.csv", index=False)
    populations = read("data.csv").populations("dx", {"case": ["1"], "control": ["2"]})
    write_result(simulate(Sites.dealt(populations, 3), method="direct"), Path("study"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--hemisphere", "rh"], "hemisphere lh, and the data of rh"),
        (["--group-column", "dx", "--group", "control=2"], "group 'case', and the data has control"),
        (["--epsilon", 4], "no effect with --template"),
        (["--folds", 3], "no effect with --template"),
    ],
)
def test_the_command_refuses_other_subjects_and_idle_options(fedcbt, arguments, words):
    assert words in fedcbt("evaluate", "data.csv", "--template", "study/case-lh", *arguments, "--out", "o", fails=True)
    assert not Path("o").exists()


def test_its_own_population_is_picked_from_richer_data(fedcbt):
    fedcbt("evaluate", "data.csv", "--template", "study/control-rh", *GROUPS, "--out", "o")
    summary = json.loads(Path("o/evaluation.json").read_text())["summary"][0]
    assert summary["population"] == "control-rh" and abs(summary["excess_percent"]) < 0.01


def test_the_api_refuses_another_hemisphere_atlas_or_unit():
    left = read("data.csv", hemisphere="lh").subjects
    assert score_saved("study/case-lh", {"a": left}).summary[0]["correlation"] > 0.9
    for data, words in [
        (read("data.csv", hemisphere="rh"), "hemisphere"),
        (read("data.csv", hemisphere="rh").subjects, "hemisphere"),
        (replace(left, atlas="dkt"), "atlas"),
        (replace(left, values=left.values * 10), "units"),
        (left.take(np.arange(0)), "no subject"),
    ]:
        with pytest.raises(DataError, match=words):
            score_saved("study/case-lh", {"a": data})


def test_subjects_remember_their_hemisphere():
    left, right = (read("data.csv", hemisphere=side).subjects for side in ("lh", "rh"))
    hospitals = [left.take(slice(20)), left.take(slice(20, 40)), left.take(slice(40, 60))]
    write_result(simulate(hospitals, method="direct"), Path("left"))
    with pytest.raises(DataError, match="hemisphere lh, and the data of rh"):
        score_saved("left", {"a": right})
    with pytest.raises(DataError, match="hospital-3: It holds the hemisphere rh"):
        simulate([*hospitals[:2], right.take(slice(40, 60))])
