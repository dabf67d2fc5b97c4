"""What a scientist looks at first: the findings, the participants, each contrast, and the templates."""

import pandas as pd

from ..results.folder import SITES_PAGE
from ..results.summary import LEVEL, ContrastSummary, Participants
from ..text import cell_text, listing
from . import prose
from .contents import Contents, measure_label
from .page import Page

_MOST_LISTED = 10
_KEY = "Every test is in contrast.csv. A q under 0.05 passes. A finding needs each hospital without which it fails."
_NO_FIGURES = "To add the figures to this report, and write them to figures/, run: fedcbt report FOLDER"


def add_findings(page: Page, contents: Contents) -> None:
    for paragraph in prose.what_was_found(contents):
        page.add("lead", paragraph)
    if not page.has_figures:
        page.add("text", _NO_FIGURES)
    if page.folder and (page.folder / SITES_PAGE).exists():
        page.add("links", [("Each hospital beside the study, with forest plots. No epsilon covers it", SITES_PAGE)])
    _add_participants(page, contents)
    for number, parts in enumerate(prose.contrasts_by_name(contents).values(), start=1):
        _add_contrast(page, contents, parts, f"-{number}" * (number > 1))
    if page.has_figures:
        from . import study_figures

        study_figures.templates(page, contents)
    if shares := prose.shares_of_views(contents):
        page.add("text", shares)


def _add_participants(page: Page, contents: Contents) -> None:
    page.add("heading", "Participants")
    if participants := contents.summary.participants:
        page.table(list(map(_in_words, participants)))
    page.add("text", f"From {len(contents.hospitals)} hospitals: {listing(contents.hospitals, 48)}.")
    if note := prose.about_participants(contents.summary):
        page.add("text", note)


def _in_words(participants: Participants) -> dict[str, object]:
    """Under DP, each figure with its interval in one cell."""
    row = {name: value for name, value in participants.row.items() if name != "excluded_in_study"}
    if "subjects_low" not in row:
        return row
    cells: dict[str, object] = {"group": participants.group}
    for name in (name for name in row if f"{name}_low" in row and f"{name}_high" in row):
        interval = f"{cell_text(row[f'{name}_low'])}\u00a0to\u00a0{cell_text(row[f'{name}_high'])}"
        cells[name] = interval if pd.isna(row[name]) else f"{cell_text(row[name])} ({interval})"
    return cells


def _add_contrast(page: Page, contents: Contents, parts: list[ContrastSummary], suffix: str) -> None:
    assert contents.contrast is not None
    rows = prose.leading_rows(parts, contents.contrast)
    page.add("heading", f"Contrast: {parts[0].name}")
    if page.has_figures:
        from . import study_figures

        study_figures.contrast(page, contents, rows, suffix, parts[0])
    page.add("list", [each.sentence for each in parts])
    if len(rows):
        page.add("subheading", "The strongest evidence")
        page.table([_listed(row) for _, row in rows.nsmallest(_MOST_LISTED, "p").iterrows()])
        page.add("text", _KEY)


def _listed(row: pd.Series) -> dict[str, object]:
    """Without what a joint test, DP or an earlier release leaves empty."""
    cells: dict[str, object] = {"measure": measure_label(row)}
    if pd.notna(row["effect"]):
        cells |= {
            "effect (95% interval)": prose.with_interval(*row[["effect", "low", "high"]]),
            "d": round(row["d"], 2),
        }
    for name, column in (("q", "q"), ("q, random effects", "q_random")):
        if pd.notna(row.get(column)):
            cells[name] = float(f"{row[column]:.2g}")
    if row["q"] < LEVEL and pd.notna(row.get("falls_without")):
        cells["hospitals it needs"] = int(row["falls_without"])
    return cells
