"""`compare` singles out only what passed a test of the study's own subjects."""

import shutil

import pandas as pd
import pytest

from fedcbt_secure import Sites, read, simulate
from fedcbt_secure.lab.demo import write_practice_tables
from fedcbt_secure.results.folder import write_result

GROUPS = ("--group-column", "diagnosis", "--group", "case=case", "--group", "control=control")
FOLDERS = ("study/case-lh", "study/control-lh")


@pytest.fixture
def study(fedcbt, tmp_path):
    def run(sites=("north", "east", "south"), **settings):
        write_practice_tables(tmp_path / "practice")
        dataset = read("practice", hemisphere="lh", select={"site": sites})
        populations = dataset.populations("diagnosis", {"case": "case", "control": "control"})
        held = Sites.by_site(dataset, populations, "site", 10)
        write_result(simulate(held, method="direct", **settings), tmp_path / "study")

    return run


def test_a_studys_own_contrast_is_used_in_either_order(fedcbt, study):
    study(contrast="case-control")
    printed = fedcbt("compare", *reversed(FOLDERS), "--out", "turned")
    assert "Regions that pass the study's contrast" in printed and "bankssts" in printed
    own, turned = pd.read_csv("study/contrast.csv"), pd.read_csv("turned/tests.csv")
    pd.testing.assert_series_equal(turned["low"], -own["high"], check_names=False)
    assert "signs are turned" not in fedcbt("compare", *FOLDERS)
    assert "moved away" in fedcbt("compare", shutil.copytree(FOLDERS[0], "copy"), FOLDERS[1], fails=True)


def test_without_a_test_nothing_is_ranked(fedcbt, study):
    study()
    printed = fedcbt("compare", *FOLDERS)
    assert "no region or edge is singled out" in printed and "bankssts" not in printed


@pytest.mark.parametrize("settings", [{}, {"view_means": False}, {"holdout": 0.2}])
def test_data_must_be_the_studys_own(fedcbt, study, settings):
    study(**settings)
    test = ("compare", *FOLDERS, "--permutations", 99, "--data", "practice", *GROUPS, "--site-column", "site")
    assert "the overall p is" in fedcbt(*test)
    assert "not the subjects" in fedcbt(*test, "--select", "site=west,hill,harbour", fails=True)
    assert "not the subjects" in fedcbt(*test, "--select", "site=north,east,hill", fails=True)


def test_data_cannot_be_matched_to_a_private_study(fedcbt, study):
    study(epsilon=4)
    assert "without DP" in fedcbt("compare", *FOLDERS, "--data", "practice", *GROUPS, "--one-site", fails=True)
