import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from helpers import ROOT

from fedcbt_secure import evaluate, simulate, synthetic_hospitals
from fedcbt_secure.report.contents import Contents, view_shares
from fedcbt_secure.report.prose import what_was_found
from fedcbt_secure.results import cautions, records
from fedcbt_secure.results.stored_cautions import study_cautions

OUTCOME_FIGURES = ("outcomes-subcortical", "outcomes-global", "outcomes-asymmetry")


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.rpartition("</head>")[2])).split())


def test_the_front_page_tells_the_story_in_order(planted):
    folder = planted[1]
    text = text_of((folder / "report.html").read_text())
    story = (
        "Not safe to publish",
        "With random effects for hospitals",
        " whichever one hospital is left out",
        "The largest effect",
        "Participants",
        "Outlined regions pass",
        "on one colour scale",
        "We studied 48 case and 48 control subjects at 4 hospitals",
        "in 96 subjects (48 case, 48 control) at 4 hospitals",
        "over both hemispheres. Random effects",
    )
    assert sorted(story, key=text.index) == list(story)
    assert {path.stem for path in (folder / "figures").iterdir()} == {
        "contrast",
        "templates",
        "forest",
        *OUTCOME_FIGURES,
    }
    assert "thickness of the right cuneus" in text and "hospitals.html" in (folder / "report.html").read_text()
    assert all(words in (folder / "figures/forest.svg").read_text() for words in ("site3", "random effects"))
    assert "Not safe to publish" in text_of((folder / "case-lh/report.html").read_text())


def test_a_population_s_folder_can_be_reported_by_itself(planted, tmp_path, fedcbt):
    fedcbt("report", shutil.copytree(planted[1] / "case-rh", tmp_path / "alone"))
    assert "We studied 48 case subjects" in text_of((tmp_path / "alone/report.html").read_text())


def test_a_schedule_is_drawn_only_if_hospitals_take_turns(tmp_path):
    hospitals = synthetic_hospitals(6, 10, regions=4, views=1)
    for fraction, is_drawn in ((0.5, True), (1, False)):
        simulate(hospitals, method="dgn", rounds=6, fraction=fraction, out=tmp_path, overwrite=True)
        assert (tmp_path / "figures/schedule.png").exists() == is_drawn


def test_noise_is_said_before_anything_else(monkeypatch):
    for module in (cautions, records):
        monkeypatch.setattr(module, "is_noise", lambda _: True)
    result = simulate(synthetic_hospitals(3, 10, regions=4, views=1), epsilon=0.05, method="direct")
    text = text_of(result._repr_html_())
    assert text.index("mostly DP noise") < text.index("Safe to publish") < text.index("too much noise to read")
    noisy = result.only.record
    privacy = msgspec.structs.replace(noisy.privacy, is_noise=False)
    sound = msgspec.structs.replace(noisy, population="first", privacy=privacy, cautions=("Something else.",))
    assert study_cautions([sound, noisy])[0].startswith("all: This template is mostly DP noise")


@pytest.mark.parametrize("has_faults", [False, True])
def test_results_of_the_first_release_keep_their_cautions(tmp_path, fedcbt, has_faults):
    folder = shutil.copytree(ROOT / "tests/stored/1/result", tmp_path / "result")
    faults = {"protected": False, "template_from": ["a", "b"]} if has_faults else {}
    (folder / "summary.json").write_text(json.dumps(json.loads((folder / "summary.json").read_text()) | faults))
    fedcbt("report", folder)
    text = text_of((folder / "report.html").read_text())
    assert ("was unprotected" in text) == ("does not include c" in text) == has_faults
    assert "Not safe to publish" in text and "stand-ins" not in text and "checked every sum" not in text
    assert "study.mat" in fedcbt("export", folder, "--out", "exported")


@pytest.mark.parametrize("kind", ["exact", "dp"])
def test_results_of_the_second_release_report_and_export(tmp_path, fedcbt, kind):
    folder = shutil.copytree(ROOT / f"tests/stored/2/{kind}/result", tmp_path / "result")
    fedcbt("report", folder)
    assert re.search("We studied (about )?30 subjects", text_of((folder / "report.html").read_text()))
    assert "study.mat" in fedcbt("export", folder, "--out", "exported")


def test_a_test_with_no_information_does_not_claim_to_have_found_nothing(planted):
    contents = Contents.of(planted[0])
    nothing = contents.contrast.assign(q=0.9)
    assert what_was_found(replace(contents, contrast=nothing))[0].startswith("No difference between case and control")
    (said,) = what_was_found(replace(contents, contrast=nothing.assign(se=10 * nothing["se"])))
    assert "too little information" in said and "was found" not in said


def test_a_flat_view_has_no_share_of_the_template(planted):
    saved = Contents.of(planted[0]).populations[0]
    assert sum(view_shares(saved).values()) == pytest.approx(1)
    means = np.stack([np.ones_like(saved.template), saved.view_means[1]])
    assert view_shares(replace(saved, view_means=means)) == pytest.approx({"thickness": 0, "area": 1})
    assert (planted[1] / "case-lh/figures/views.svg").read_text().count("%)") == 2


def test_a_hospitals_report_needs_no_matplotlib(planted, tmp_path):
    folder = shutil.copytree(planted[1], tmp_path / "own", ignore=shutil.ignore_patterns("figures"))
    script = (
        "import sys, pathlib, fedcbt_secure.report.own_page, fedcbt_secure.report.study_report as report\n"
        f"report.build_report(pathlib.Path({str(folder)!r}), has_figures=False); assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    text = text_of((folder / "report.html").read_text())
    assert "fedcbt report" in text and "thickness of the right cuneus" in text and not (folder / "figures").exists()


def test_results_show_themselves_in_a_notebook(planted):
    result = planted[0]
    shown = result._repr_html_()
    assert "right cuneus" in shown and shown.count("<img") == 5 and "<style" not in shown
    assert "Contrast:" not in result["case-lh"]._repr_html_()
    frame = result["case-lh"].to_frame()
    assert list(frame) == list(frame.index) == list(result["case-lh"].regions)
    assert np.array_equal(frame, result["case-lh"].template)
    evaluation = evaluate(synthetic_hospitals(3, 12, regions=4, views=1), folds=2, method="direct")
    assert evaluation.to_frame().to_dict("records") == evaluation.results and "<table" in evaluation._repr_html_()
