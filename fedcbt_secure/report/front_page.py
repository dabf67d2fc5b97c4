"""What a scientist looks at first: the finding, the participants, the cortex, the templates, and the methods."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..results.folder import Saved
from ..results.summary import LEVEL, ContrastSummary
from ..text import listing
from . import brain_figures, prose
from .contents import Contents, mean_edge_weights, region_label
from .cortex_figures import Patch, cortex
from .page import Page

EDGE_UNITS = "edge weight (1 = the mean of a view)"
_MOST_ROWS, _MOST_LISTED = 6, 10
_NO_CORTEX = (
    "These regions are not drawn on a cortex, since their places are unknown. If you have the atlas on fsaverage, "
    "run: fedcbt report FOLDER --annot lh.ATLAS.annot rh.ATLAS.annot"
)


def add_findings(page: Page, contents: Contents) -> None:
    for paragraph in prose.what_was_found(contents):
        page.add("lead", paragraph)
    _add_participants(page, contents)
    for number, parts in enumerate(prose.contrasts_by_name(contents).values(), start=1):
        _add_contrast(page, contents, parts, "contrast" if number == 1 else f"contrast-{number}")
    _add_templates(page, contents)


def add_methods(page: Page, contents: Contents) -> None:
    page.add("heading", "Methods, for a paper")
    page.add("quote", prose.methods_paragraph(contents))


def draw_template(page: Page, saved: Saved) -> None:
    caption = "The template. Known regions are ordered by lobe."
    page.figure("template", caption, brain_figures.heat_map, saved.template, saved.summary.regions, EDGE_UNITS)


def _add_participants(page: Page, contents: Contents) -> None:
    page.add("heading", "Participants")
    if participants := contents.summary.participants:
        page.table([{name: _rounded(value) for name, value in each.row.items()} for each in participants])
    noised = " The counts carry DP noise." if participants and contents.summary.privacy else ""
    page.add("text", f"From {len(contents.hospitals)} hospitals: {listing(contents.hospitals, 48)}.{noised}")


def _rounded(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _add_contrast(page: Page, contents: Contents, parts: list[ContrastSummary], file: str) -> None:
    first, table = parts[0], contents.contrast
    assert table is not None
    title = " minus ".join(first.groups) or first.name
    page.add("heading", f"Contrast: {title}")
    rows = prose.leading_rows(parts, table)
    if rows["d"].notna().any() and contents.parcellation:
        _draw_contrast(page, contents, rows, file, first)
    page.add("list", [each.sentence for each in parts])
    if len(rows):
        page.add("subheading", "The strongest evidence")
        page.table([_listed(row) for _, row in rows.nsmallest(_MOST_LISTED, "p").iterrows()])
        page.add("text", "Every test is in contrast.csv. A q under 0.05 passes the false discovery rate.")


def _draw_contrast(page: Page, contents: Contents, rows: pd.DataFrame, file: str, contrast: ContrastSummary) -> None:
    is_regional = rows["kind"].iloc[0] == "region"
    ends = rows if is_regional else pd.concat([rows, rows.assign(region=rows["other_region"])])
    regions = ends.groupby(["view", "hemisphere", "region"], sort=False).agg(d=("d", "mean"), q=("q", "median"))
    strongest = rows.groupby("view")["p"].min().nsmallest(_MOST_ROWS)
    patches = {
        view: [Patch(side, region, d, q < LEVEL) for (side, region), d, q in regions.loc[view].itertuples()]
        for view in contents.summary.views
        if view in strongest
    }
    reach = 1.25 * regions["d"].abs().max() or 1.0  # an outline would not show on the darkest colours
    what = "of each region" if is_regional else "averaged over each region's edges"
    red = f"higher in {contrast.groups[0]}" if contrast.groups else f"rising with {contrast.name}"
    if rows["q"].min() >= LEVEL:
        marked = "Nothing passes the false discovery rate, so these colours may be chance."
    else:
        marked = f"Outlined regions pass the false discovery rate{'' if is_regional else ' on most of their edges'}."
    caption = f"Effect size {what}; red is {red}. {marked}"
    if len(patches) < rows["view"].nunique():
        caption += f" These are the {len(patches)} views with the strongest evidence."
    _draw_cortex(page, contents, file, caption, patches, "effect size d", (-reach, reach))


def _listed(row: pd.Series) -> dict[str, object]:
    place = region_label(row["hemisphere"], row["region"])
    return {
        row["kind"]: place if row["kind"] == "region" else f"{place} to {row['other_region']}",
        "view": row["view"],
        "d": round(float(row["d"]), 2),
        "q": float(f"{row['q']:.2g}"),
        "effect": _rounded(row["effect"]),
        "95% interval": f"{_rounded(row['low']):g}\u00a0to\u00a0{_rounded(row['high']):g}",
    }


def _add_templates(page: Page, contents: Contents) -> None:
    populations = contents.populations
    page.add("heading", "Template" if len(populations) == 1 else "Templates")
    if contents.parcellation is None:
        page.add("text", _NO_CORTEX)
    elif contents.contrast is None:
        _draw_edge_weights(page, contents)
    if len(populations) == 1:
        draw_template(page, populations[0])
        return
    by_side = sorted(populations, key=lambda each: each.summary.hemisphere)
    panels = {each.summary.population: (each.template, each.summary.regions) for each in by_side}
    caption = "All templates on one colour scale. Known regions are ordered by lobe."
    page.figure("templates", caption, brain_figures.side_by_side, panels, EDGE_UNITS)


def _draw_edge_weights(page: Page, contents: Contents) -> None:
    patches = {
        group if len(contents.groups) > 1 else "": [
            Patch(each.summary.hemisphere, region, weight)
            for each in members
            for region, weight in zip(each.summary.regions, mean_edge_weights(each.template), strict=True)
        ]
        for group, members in list(contents.groups.items())[:_MOST_ROWS]
    }
    weights = [patch.value for row in patches.values() for patch in row]
    caption = "Each region's mean edge weight. In a morphological network, a heavy region is unlike the others."
    if len(patches) < len(contents.groups):
        caption += f" These are the first {len(patches)} groups."
    _draw_cortex(page, contents, "cortex", caption, patches, "mean edge weight", (np.min(weights), np.max(weights)))


def _draw_cortex(
    page: Page,
    contents: Contents,
    file: str,
    caption: str,
    patches: dict[str, list[Patch]],
    label: str,
    limits: Sequence[float],
) -> None:
    caption = " ".join([caption, *contents.notes_on_places])
    page.figure(file, caption, cortex, patches, contents.parcellation, label, limits)
