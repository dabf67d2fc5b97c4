"""The files and the report of a comparison."""

from pathlib import Path

import numpy as np

from ..files import write_array, write_atomically, write_json, write_records
from ..lab.comparison import Comparison
from ..results.tables import table_bytes
from . import brain_figures
from .page import Page
from .study_figures import EDGE_UNITS

FORMAT = 1
_MOST_LISTED = 20
_TESTS = "tests.csv"


def save_comparison(comparison: Comparison, out: Path) -> Path:
    difference, names = np.subtract(*comparison.templates), comparison.region_names
    write_array(out / "difference.npy", difference)
    write_records(out / "regions.csv", comparison.regions)
    write_records(out / "edges.csv", comparison.edges)
    (out / _TESTS).unlink(missing_ok=True)
    if comparison.contrast is not None:
        write_atomically(out / _TESTS, table_bytes(comparison.contrast))
    p_overall = comparison.test and comparison.test.p_overall
    about = {"names": comparison.names, "findings": comparison.findings, "p_overall": p_overall}
    write_json(out / "comparison.json", {"format": FORMAT, **about})
    page = Page(out, " against ".join(comparison.names), comparison.publishing)
    page.add("list", comparison.findings)
    for heading, records in comparison.beyond_chance.items():
        page.add("heading", heading)
        page.table(records[:_MOST_LISTED])
    page.add("heading", "The difference between the templates, chance included")
    reach, caption = float(np.abs(difference).max()) or 1.0, " minus ".join(comparison.names)
    page.figure("difference", caption, brain_figures.heat_map, difference, names, "difference", (-reach, reach))
    page.add("heading", "Both templates, on one colour scale")
    limits = (float(np.min(comparison.templates)), float(np.max(comparison.templates)))
    for file, name, template in zip(("first", "second"), comparison.names, comparison.templates, strict=True):
        page.figure(file, name, brain_figures.heat_map, template, names, EDGE_UNITS, limits)
    return page.save()
