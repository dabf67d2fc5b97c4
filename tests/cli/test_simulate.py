import csv
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import DKT, PHENOTYPES, needs_real_data, table_of

from fedcbt_secure import Settings, Sites, synthetic_hospitals
from fedcbt_secure.errors import SettingsError
from fedcbt_secure.lab.local_study import LocalStudy

HOSPITALS = synthetic_hospitals(3, 12, regions=6, views=2)
FILES = ["a.npy", "b.npy", "c.npy"]


@pytest.fixture
def tensors(fedcbt):
    for name, subjects in zip(FILES, HOSPITALS, strict=True):
        np.save(name, subjects.graphs())


def changed(index, value):
    graphs = HOSPITALS[2].graphs()
    graphs[index] = value
    return graphs


def test_outputs_are_complete_and_never_overwritten_unasked(fedcbt, tensors):
    fedcbt("simulate", *FILES, "--out", "out", "--rounds", 3)
    template, summary = np.load("out/template.npy"), json.loads(Path("out/summary.json").read_text())
    rows = list(csv.reader(Path("out/template.csv").read_text().splitlines()))
    assert rows[0][1:] == [row[0] for row in rows[1:]] == summary["regions"]
    assert np.array_equal(np.array([row[1:] for row in rows[1:]], float), template) and np.array_equal(
        template, template.T
    )
    np.testing.assert_allclose(
        summary["divisors"], np.mean([each.graphs() for each in HOSPITALS], axis=(0, 1, 2, 3)), rtol=1e-5
    )

    assert "--overwrite" in fedcbt("simulate", *FILES, "--out", "out", "--method", "direct", fails=True)
    assert np.array_equal(np.load("out/template.npy"), template) and Path("out/model.safetensors").exists()
    Path("out/notes.txt").write_text("mine")
    fedcbt("simulate", *FILES, "--out", "out", "--method", "direct", "--overwrite")
    assert not Path("out/model.safetensors").exists() and Path("out/notes.txt").exists()


@pytest.mark.parametrize(
    ("graphs", "words"),
    [
        (changed((3, 1, 2, 0), 99), "--symmetrise"),
        (changed((..., 1), 0), "Every edge weight is zero or missing in view 2"),
        (HOSPITALS[2].graphs().transpose(0, 3, 1, 2), "[subjects, regions, regions, views]"),
        (HOSPITALS[2].graphs()[:, :5, :5], "5 regions differ"),
        (HOSPITALS[2].graphs()[..., :1], "1 views differ"),
        (HOSPITALS[2].graphs()[..., ::-1], "same units"),
        (HOSPITALS[2].graphs()[:9], "at least 10"),
        (HOSPITALS[2].graphs()[:0], "No subject"),
        (np.array([{"a": 1}]), "Python objects"),
    ],
)
def test_bad_data_is_a_clear_error_before_anything_is_written(fedcbt, tensors, graphs, words):
    np.save("c.npy", graphs)
    assert words in fedcbt("simulate", *FILES, "--out", "out", fails=True)
    assert not Path("out").exists()


def test_a_missing_edge_costs_that_edge(fedcbt, tensors):
    np.save("c.npy", changed((3, [1, 2], [2, 1], 0), np.nan))
    assert "Kept 1 with 1 missing" in fedcbt("simulate", *FILES, "--method", "direct", "--out", "out")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (FILES[:2], "subtract its own share"),
        (["a.npy", "--hospitals", 0], "3 to 255"),
        ([*FILES, "missing.npy"], "Cannot read missing.npy"),
        ([*FILES, "--fraction", "nan"], "fraction must be"),
        ([*FILES, "--epsilon", 0], "epsilon must be"),
        ([*FILES, "--delta", 1e-6], "Add --epsilon"),
        ([*FILES, "--cohort", "hospital-1", "--cohort", "hospital-2,hospital-3"], "at least three"),
        ([*FILES, "--site-column", "site"], "no column 'site'"),
    ],
)
def test_bad_options_are_clear_errors(fedcbt, tensors, arguments, words):
    assert words in fedcbt("simulate", *arguments, "--out", "out", fails=True)


def test_hospitals_with_different_atlases_are_not_intersected(fedcbt):
    for name, regions in zip("abc", (34, 34, 31), strict=True):
        table_of(synthetic_hospitals(1, 10, regions=regions, views=1)[0]).to_csv(f"{name}.csv", index=False)
    assert "dkt atlas" in fedcbt("simulate", "a.csv", "b.csv", "c.csv", "--out", "out", fails=True)


def test_convert_keeps_names_and_values(fedcbt):
    (subjects,) = synthetic_hospitals(1, 36, views=2)
    table_of(subjects).to_csv("table.csv", index=False)
    fedcbt("convert", "table.csv", "--out", "graphs.npz")
    with np.load("graphs.npz", allow_pickle=False) as content:
        assert [tuple(content[name]) for name in ("subjects", "regions", "views")] == [
            subjects.ids,
            subjects.regions,
            subjects.views,
        ]
        np.testing.assert_allclose(content["graphs"], subjects.graphs(), rtol=1e-6)
    for source in ("table.csv", "graphs.npz"):
        fedcbt("simulate", source, "--hospitals", 3, "--method", "direct", "--out", source[:5])
    np.testing.assert_allclose(np.load("table/template.npy"), np.load("graph/template.npy"), atol=1e-5)
    assert "no rh hemisphere" in fedcbt("inspect", "graphs.npz", "--hemisphere", "rh", fails=True)


def test_dp_summaries_and_reports_list_every_release(fedcbt, tensors):
    assert "mostly noise" in fedcbt("simulate", *FILES, "--out", "out", "--epsilon", 0.1, "--rounds", 2)
    privacy = json.loads(Path("out/summary.json").read_text())["privacy"]
    assert privacy["epsilon"] <= 0.1 < privacy["epsilon_if_all_peers_collude"]
    assert all(
        f"<td>{release['purpose']}</td>" in Path("out/report.html").read_text() for release in privacy["releases"]
    )
    assert not list(Path().rglob("*ledger*"))


@needs_real_data
@pytest.mark.slow
def test_nine_hospitals_on_abide(fedcbt):
    fedcbt("simulate", DKT, "--hospitals", 9, "--hemisphere", "lh", "--fraction", 0.33, "--out", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    assert summary["protected"] and {len(entry["trained"]) for entry in summary["history"]} == {3}
    assert summary["training_fd"]["dgn"] < 1.01 * summary["training_fd"]["direct"]


@needs_real_data
@pytest.mark.slow
def test_real_sites_give_four_templates_with_shared_divisors(fedcbt):
    groups = ["--group-column", "DX_GROUP", "--group", "asd=1", "--group", "control=2"]
    printed = fedcbt(
        "simulate",
        DKT,
        "--phenotypes",
        PHENOTYPES,
        "--site-column",
        "SITE_ID",
        *groups,
        "--least-subjects",
        27,
        "--rounds",
        2,
        "--out",
        "out",
    )
    assert "915 of 915" in printed and "Sites left out" in printed
    summaries = {path.parent.name: json.loads(path.read_text()) for path in Path("out").glob("*/summary.json")}
    assert summaries.keys() == {"asd-lh", "asd-rh", "control-lh", "control-rh"}
    assert len({tuple(summary["divisors"]) for summary in summaries.values()}) == 1


@pytest.fixture
def planned(fedcbt):
    fedcbt("demo", "--tables", "--out", "practice")
    for name in ("lead", "north", "east", "south"):
        fedcbt("keygen", name)
    study = "--name trial --atlas desikan --views thickness,area --hemisphere lh --method direct --groups case,control"
    question = "--covariates age --range age=0:100 --contrast case-control --epsilon 8 --out study.toml"
    fedcbt(
        "study",
        "new",
        "north.card",
        "east.card",
        "south.card",
        "--coordinator",
        "lead.card",
        *f"{study} {question}".split(),
    )
    return [
        "--group-column",
        "diagnosis",
        "--group",
        "case=case",
        "--group",
        "control=control",
        "--study",
        "study.toml",
    ]


def test_a_study_file_is_rehearsed_as_it_is_written(fedcbt, planned):
    printed = fedcbt("simulate", "practice", "--site-column", "site", *planned, "--out", "out")
    summary = json.loads(Path("out/case-lh/summary.json").read_text())
    assert summary["hospitals"] == ["north", "east", "south"] and summary["views"] == ["thickness", "area"]
    assert summary["settings"]["ranges"] == ["age=0:100"] and summary["privacy"]["epsilon"] <= 8
    assert "Contrast case minus control" in printed and "inferred" not in printed
    assert "study has 3 hospitals" in fedcbt(
        "simulate", "practice", "--hospitals", 4, *planned, "--out", "o", fails=True
    )
    assert "--group-column" in fedcbt("simulate", "practice", *planned[-2:], "--out", "o", fails=True)


def test_inferred_declarations_are_printed_to_paste(fedcbt):
    fedcbt("demo", "--tables", "--out", "practice")
    data = ["practice", "--hospitals", 3, "--hemisphere", "lh", "--covariate", "age", "--covariate", "sex"]
    assert "--range age=10:60 --levels sex=F,M" in fedcbt("simulate", *data, "--method", "direct", "--out", "out")


def test_a_users_protocol_is_simulated_but_no_study_file_can_name_one(fedcbt, tensors, planned, monkeypatch, tmp_path):
    Path("mine.py").write_text(
        "from fedcbt_secure.secagg import Pairwise\nopen('imported', 'w').close()\n"
        "class Mine(Pairwise):\n    name = 'mine'\n    def collect(self, task):\n"
        "        open('used', 'w').close()\n        return super().collect(task)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    Path("study.toml").write_text(Path("study.toml").read_text().replace('"pairwise"', '"mine:Mine"'))
    assert "protocol" in fedcbt("study", "show", "study.toml", fails=True) and not Path("imported").exists()
    printed = fedcbt("simulate", *FILES, "--method", "direct", "--protocol", "mine:Mine", "--out", "out")
    assert Path("used").exists() and "only its author's claim" in printed
    with pytest.raises(SettingsError, match="protocol of your own"):
        LocalStudy(Sites.of(HOSPITALS), Settings(protocol="mine:Mine")).study.require_protection()
