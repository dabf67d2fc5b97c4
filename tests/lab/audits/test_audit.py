"""The audit as its users meet it: an officer's report, a researcher's attack, and a hospital's own audit."""

import json
import re
import socket
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
from consortia import consortium, sites_holding
from helpers import small_sites, table_of

from fedcbt_secure import Settings, Sites, audit, audit_own, simulate, synthetic_hospitals
from fedcbt_secure.errors import DataError, SettingsError
from fedcbt_secure.lab.audits import Attack, Score, canaries, membership
from fedcbt_secure.lab.local_study import LocalStudy
from fedcbt_secure.report.audit_report import save_own_audit
from fedcbt_secure.report.audit_verdict import plain_findings
from fedcbt_secure.results.folder import write_result

DATA = ["a.csv", "b.csv", "c.csv"]
PEOPLE = synthetic_hospitals(3, 90, views=4, site_effect=0.1)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setenv("FEDCBT_THREADS", "1")
    monkeypatch.setattr(membership, "STUDIES", 4)
    monkeypatch.setattr(canaries, "CANARIES", 2**14)


@pytest.fixture
def tables(fedcbt):
    for name, part in zip(DATA, PEOPLE, strict=True):
        table_of(part.take(slice(24))).to_csv(name, index=False)
    table_of(PEOPLE[0].take(slice(60, None))).to_csv("others.csv", index=False)


class Peek(Attack):
    name, how, mend = "peek", "is handed a subject", "Hand out nobody."

    def run(self, target):
        victims = target.victims()
        return Score(*victims.judge(victims.members[0].edges()[:3, 0]))


def test_membership_shows_in_each_exact_result_and_is_bounded_with_dp():
    asked = Settings(method="direct", contrasts="case-control", view_means=True, covariates=["age"], epsilon=1)
    records = audit(consortium(subjects=24, regions=24), asked, parts=["membership"]).results["membership"]
    for epsilon, low, high in ((None, 0.9, 1), (1, 0.3, 0.72)):
        aucs = {each["target"]: each["auc"] for each in records if each["epsilon"] == epsilon}
        assert aucs.keys() == {"template", "direct", "view-means", "contrast", "transcript"}
        assert all(low <= auc <= high for auc in aucs.values()), aucs


@pytest.mark.slow
def test_a_predictor_has_its_membership_and_its_cost():
    asked = Settings(predict="age", covariates=["age"], rounds=12, learning_rate=0.05, epsilon=1, sample_rate=1)
    sweep = {"epsilons": [0.3], "hospital_counts": [3], "repeats": 1}
    found = audit(consortium(subjects=40, regions=40), asked, parts=["membership", "tradeoff"], **sweep).results
    exact, private = (each["auc"] for each in found["membership"] if each["target"] == "model")
    (cost,) = found["tradeoff"]
    assert exact > 0.65 and private < exact and cost["r_squared"] < cost["r_squared_without_dp"]


def test_the_report_of_a_study_without_dp_opens_with_its_verdict_and_claims_no_epsilon(fedcbt, tables):
    options = "--method direct --views thickness --attack copied-key --attack subtraction-hospital --repeats 2"
    printed = fedcbt("audit", *DATA, *options.split(), "--epsilons", 0.5, 8, "--out", "audit")
    summary, details = re.sub("<style>.*</style>", "", Path("audit/report.html").read_text(), flags=re.S).split(
        "break-before: page"
    )
    said = ["has no differential privacy", "The worst finding: Someone who holds", "--epsilon 8", "two masks cancel"]
    assert sorted(said, key=summary.index) == said and said[0] in printed
    assert f"{date.today()}, on 72 subjects at 3 hospitals" in summary and "hospital-2 (24)" in summary
    assert "claim" not in summary + printed and "copied-key" not in summary and "copied-key-undefended" in details
    noisy, clean = json.loads(Path("audit/audit.json").read_text())["tradeoff"]
    assert noisy["excess_percent"] > clean["excess_percent"]


def test_a_false_epsilon_is_the_verdict_and_an_error(fedcbt, tables, monkeypatch):
    assert "exposed no subject to the part" in fedcbt("audit", "epsilon", *DATA, "--epsilon", 2, "--out", "true")
    monkeypatch.setattr("fedcbt_secure.core.randomness.with_noise", lambda values, size: values)
    fedcbt("audit", "epsilon", *DATA, "--epsilon", 2, "--out", "true")  # its kept runs serve
    assert "disproved" in fedcbt("audit", "epsilon", *DATA, "--epsilon", 2, "--out", "false", fails=True)
    assert "Do not run this study" in Path("false/report.html").read_text()


def test_a_researchers_attack_is_one_class(fedcbt, tables):
    printed = fedcbt("audit", "leakage", *DATA, "--attack", f"{__name__}:Peek", "--out", "audit")
    assert "is handed a subject: 10% of those attacked were rebuilt" in printed and "Hand out nobody." in printed
    assert list(pd.read_csv("audit/leakage.csv")["schedule"]) == ["peek", "peek-dp"]
    for wrong, said in (
        ("peak", "no attack 'peak'"),
        ("nowhere:Peek", "PYTHONPATH"),
        (dict, "not a subclass"),
        (Attack, "needs a name"),
    ):
        with pytest.raises(SettingsError, match=said):
            audit(small_sites(), attacks=[wrong])


@pytest.mark.slow
def test_hospitals_that_differ_are_audited_too():
    sites = sites_holding(*[((), ())] * 3, ("a", ["case"]), regions=14)
    found = audit(sites, Settings(method="direct"), parts=["leakage", "membership"], attacks=["subtraction"])
    assert "exposed subjects" in plain_findings(found)[0] and found.results["leakage"][0]["recovered"] == 1


def test_a_hospital_audits_a_finished_study_and_sends_nothing(fedcbt, tables, monkeypatch):
    fedcbt("simulate", *DATA, "--method", "direct", "--out", "result")
    monkeypatch.setattr(socket, "socket", None)
    printed = fedcbt("audit", "own", "result", "a.csv", "--non-members", "others.csv", "--out", "own")
    assert "its 24 members can be told from 30 non-members" in printed and "synthetic-" not in printed
    naming = {path.name for path in Path("own").iterdir() if "synthetic-" in path.read_text()}
    assert naming == {"exposed-DO-NOT-SEND.csv", "report-DO-NOT-SEND.html"}
    assert "Not for sending on" in Path("own/report-DO-NOT-SEND.html").read_text()
    assert set(pd.read_csv("own/exposed-DO-NOT-SEND.csv")["subject"]) == set(PEOPLE[0].ids[:24])
    assert "--non-members" in fedcbt("audit", "own", "result", "a.csv", "--out", "none", fails=True)
    assert "outside its folder" in fedcbt("audit", "own", "result", "a.csv", "--out", "result/own", fails=True)
    with pytest.raises(DataError, match="among the study's subjects too"):
        audit_own("result", PEOPLE[0].take(slice(24)), PEOPLE[0].take(slice(20, 40)))
    # People who were never in the study cannot be told from each other.
    assert (
        audit_own("result", PEOPLE[0].take(slice(24, 60)), PEOPLE[0].take(slice(60, None))).results[-1]["auc_low"] < 0.5
    )


def test_a_hospitals_holdout_serves_as_its_non_members(tmp_path):
    settings = Settings(method="direct", holdout=0.4, seed=5)
    write_result(simulate(PEOPLE, settings), tmp_path / "result")
    found = audit_own(tmp_path / "result", PEOPLE[1])
    (group,) = LocalStudy(Sites.of(PEOPLE), settings).hospitals["hospital-2"].gate.subjects
    assert set(found.exposed["subject"]) == set(group.among("training").ids) and found.results[-1]["auc"] > 0.6


@pytest.mark.parametrize(
    ("asked", "untried"),
    [
        ({"contrast": "case-control"}, []),
        ({"contrast": ["case-control", "group:age"], "formula": "group * age"}, ["some of the contrasts"]),
        ({"contrast": "case-control", "predict": "age", "rounds": 1}, ["the predictor", "the contrasts"]),
        ({"norms": True, "norms_formula": "age", "method": "dgn", "rounds": 1}, ["the norms", "the DGN's weights"]),
    ],
)
def test_a_hospitals_audit_names_the_results_that_it_did_not_try(tmp_path, asked, untried):
    *hospitals, others = consortium(4, subjects=30).values()
    write_result(simulate(hospitals, **{"method": "direct"} | asked), tmp_path / "result")
    found = audit_own(tmp_path / "result", hospitals[0], others)
    assert found.untried == [*untried, "the table of participants"]
    assert f"did not try {found.untried[0]}" in save_own_audit(found, tmp_path / "own").read_text()


def test_the_column_to_predict_is_read_as_in_simulate(fedcbt):
    for name, part in zip(DATA, PEOPLE, strict=True):
        table_of(part.take(slice(24))).assign(age=range(20, 44)).to_csv(name, index=False)
    fedcbt("audit", "leakage", *DATA, "--predict", "age", "--attack", f"{__name__}:Peek", "--out", "audit")
    assert json.loads(Path("audit/audit.json").read_text())["settings"]["covariates"] == ["age"]
