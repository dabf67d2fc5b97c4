import csv
import getpass
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from fedcbt_secure import simulate, synthetic_hospitals
from fedcbt_secure.data.atlases import ATLASES
from fedcbt_secure.report import brain_figures

HOSTILE = ("<script>alert(1)</script>", "=1+1", "$\\bad{$", "@cmd", "a,b", "\u4e2d")


def test_hostile_names_stay_text_and_nothing_private_appears(tmp_path, fedcbt):
    parts = [replace(part, regions=HOSTILE) for part in synthetic_hospitals(3, 10, regions=6, views=2)]
    simulate(
        {name: {"../up": part, "<b>": part} for name, part in zip(HOSTILE, parts, strict=False)},
        rounds=2,
        method="dgn",
        out=tmp_path / "out",
    )
    assert {path.name for path in tmp_path.iterdir()} == {"out"}
    report = tmp_path / "out" / "up" / "report.html"
    html = report.read_text()
    prose = re.sub(r'"data:[^"]*"', "", html)
    assert "<script" not in html and "&lt;script&gt;alert(1)" in prose and not re.search(r"https?:|src=\"", prose)
    assert "<b>" not in (tmp_path / "out" / "report.html").read_text()
    for text in (prose, (tmp_path / "out" / "up" / "summary.json").read_text()):
        assert (
            "synthetic-" not in text and str(tmp_path) not in text and not re.search(rf"\b{getpass.getuser()}\b", text)
        )
    header = next(csv.reader((tmp_path / "out" / "up" / "template.csv").read_text().splitlines()))
    assert header[1:] == [HOSTILE[0], "'=1+1", HOSTILE[2], "'@cmd", *HOSTILE[4:]]
    assert len(list(report.parent.glob("figures/*.svg"))) == len(list(report.parent.glob("figures/*.png"))) == 4

    report.unlink()
    fedcbt("report", tmp_path / "out")
    assert report.read_text() == html
    assert "Cannot read" in fedcbt("report", tmp_path, fails=True)


@pytest.mark.parametrize(
    "regions", [ATLASES["desikan"], [f"{side}_{name}" for side in ("lh", "rh") for name in ATLASES["destrieux"]]]
)
@pytest.mark.parametrize(
    "draw", [lambda *given: brain_figures.heat_map(*given, "weight"), brain_figures.connectome_circle]
)
def test_every_region_is_named_inside_the_figure(regions, draw):
    (subjects,) = synthetic_hospitals(1, 1, regions=len(regions), views=1)
    figure = draw(subjects.graphs()[0, ..., 0], regions)
    renderer = FigureCanvasAgg(figure).get_renderer()
    labels = figure.axes[0].texts
    assert {label.get_text() for label in labels if label.get_size() <= 8} == set(regions)  # the keys' are larger
    assert all(
        figure.bbox.contains(*corner) for label in labels for corner in label.get_window_extent(renderer).corners()
    )


def test_a_colour_bars_ticks_lie_at_their_values():
    figure = brain_figures.heat_map(np.array([[0, -0.3], [0.1, 0]]), ["a", "b"], "gap")
    (matrix, bar), places = figure.axes[0].images, {each.get_text(): each for each in figure.axes[0].texts}
    *_, bottom, top = bar.get_extent()
    shares = [(places[name].get_position()[1] - bottom) / (top - bottom) for name in ("\u22120.3", "0", "0.1")]
    assert shares == pytest.approx([0, 1 / 2, 2 / 3])
    assert np.array_equal(matrix.get_array()[0, 1], bar.get_array()[-1, 0])
