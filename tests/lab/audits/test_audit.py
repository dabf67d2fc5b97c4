import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fedcbt_secure.statistics.private.directions import Ruler
from helpers import small_sites

from fedcbt_secure import Settings
from fedcbt_secure.core import mechanism, randomness
from fedcbt_secure.lab.audits import inversion, passive
from fedcbt_secure.lab.audits.canaries import estimate_epsilon, lower_bound
from fedcbt_secure.lab.audits.leakage import SCHEDULES, recover_updates
from fedcbt_secure.lab.audits.membership import infer_membership
from fedcbt_secure.lab.audits.subtraction import subtract_studies
from fedcbt_secure.lab.runner import Runner


@pytest.fixture
def here(monkeypatch):
    """Runs in this process, where a test can break the mechanism."""
    monkeypatch.setenv("FEDCBT_THREADS", "1")
    return Runner()


def test_attacks_recover_updates_except_from_cohorts():
    sites = small_sites(9, subjects=20, regions=10, site_effect=1)
    found = {name: recover_updates(sites, Settings(), name, None) for name in SCHEDULES}
    assert min(found["no-masks"]["recovered"], found["paper"]["recovered"]) >= 0.99
    assert min(found["random-subsets"]["recovered"], found["single-dropouts"]["recovered"]) >= 0.9
    assert found["cohorts"]["recovered"] <= found["cohorts"]["cohort_mean_gives"] + 0.02 < 0.65


def test_only_dp_stops_subtraction():
    sites = small_sites(4, subjects=24, regions=20)
    for settings, low, high in ((Settings(), 0.99, 1.001), (Settings(epsilon=1), -0.3, 0.3)):
        assert low < subtract_studies(sites, settings)[0]["recovered"] < high


def test_membership_is_exposed_without_dp_and_bounded_with_it(here):
    sites = small_sites(subjects=60, regions=20)
    assert all(record["auc"] > 0.9 for record in infer_membership(sites, Settings(method="direct"), here))
    for record in infer_membership(sites, Settings(method="direct", epsilon=1), here):
        assert record["auc"] < 0.65 and record["tpr_bound"] == pytest.approx(np.e / 100, rel=0.01)


def test_the_bound_is_the_binomial_one_and_zero_for_coin_tossing():
    assert lower_bound(100, 100, 100, 0, 0.05) == pytest.approx(-np.log(0.05 ** (-1 / 100) - 1), abs=1e-4)
    assert lower_bound(100, 100, 100, 1e-3, 0.05) < lower_bound(100, 100, 100, 0, 0.05)
    assert lower_bound(1000, 1000, 500, 1e-5, 0.05) == 0


def unclipped(self):
    self.params[0].summed_grad += self.params[0].grad_sample.sum(dim=0)


@pytest.mark.parametrize("fault", ["long rows, which clipping mends", "a tenth of the noise", "long rows, no clipping"])
def test_canaries_catch_a_broken_mechanism_and_only_that(here, monkeypatch, fault):
    if "noise" in fault:
        monkeypatch.setattr(mechanism, "with_noise", lambda values, size: randomness.with_noise(values, size / 10))
    if "long rows" in fault:
        row = Ruler.row
        monkeypatch.setattr(Ruler, "row", lambda *given: 10 * row(*given))
    if "no clipping" in fault:
        read = Ruler.read  # as if rows were meant to be so long, or the study would run away
        monkeypatch.setattr(Ruler, "read", lambda self, total: read(self, replace(total, values=total.values / 10)))
        monkeypatch.setattr(mechanism.GaussianSum, "clip_and_accumulate", unclipped)
    record = estimate_epsilon(small_sites(regions=24), Settings(epsilon=1), here, studies=10)
    assert (record["empirical_epsilon"] > 1) == ("mends" not in fault), record


def test_the_command_writes_a_report_that_admits_its_limits(fedcbt, here, monkeypatch):
    # How far these searches get is tested beside this file.
    monkeypatch.setattr(inversion, "_STEPS", (10, 10))
    monkeypatch.setattr(passive, "_MATCHING_STEPS", 6)
    fedcbt("demo", "--tables", "--out", "practice")
    data = ["practice", "--hemisphere", "lh", "--views", "thickness", "--hospitals", 3, "--group-column", "diagnosis"]
    fedcbt(
        "audit",
        *data,
        "--method",
        "direct",
        "--rounds",
        6,
        "--epsilons",
        0.5,
        50,
        "--methods",
        "direct",
        "--repeats",
        2,
        "--out",
        "all",
    )
    noisy, clean = json.loads(Path("all/audit.json").read_text())["tradeoff"]
    assert (
        noisy["excess_percent"] > clean["excess_percent"]
        and noisy["group_difference_kept"] < clean["group_difference_kept"]
    )
    assert "A failed attack proves nothing" in Path("all/report.html").read_text()
    rows = csv.DictReader(Path("all/leakage.csv").read_text().splitlines())
    recovered = {row["schedule"]: float(row["recovered"]) for row in rows}
    assert recovered["no-masks"] > 0.99 and recovered["cohorts"] < 0.6
    for attack in ("copied-key", "crafted-model", "rebuild-subjects"):
        assert recovered[attack] <= 0.1 and recovered[f"{attack}-undefended"] >= 0.99
    fedcbt("audit", "epsilon", *data, "--out", "one")
    assert Path("one/epsilon.csv").exists() and not Path("one/leakage.csv").exists()
