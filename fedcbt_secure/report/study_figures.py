"""A study's figures, with their captions. Only a page that has figures imports this, and matplotlib with it."""

import numpy as np
import pandas as pd

from ..data.atlases import SUBCORTICAL, standard_name
from ..results.folder import Saved
from ..results.summary import LEVEL, ContrastSummary, PopulationSummary
from . import brain_figures, charts
from .contents import Contents, mean_edge_weights, measure_label, view_shares
from .cortex_figures import Patch, cortex
from .page import Page

EDGE_UNITS = "edge weight (1 = the mean of a view)"
_MOST_ROWS, _MOST_VIEWS, _MOST_INTERVALS = 6, 11, 40
_FAMILIES = {"subcortical": "Subcortical volumes", "global": "Global and other measures", "asymmetry": "Asymmetries"}
_NO_CORTEX = (
    "These regions are not drawn on a cortex, since their places are unknown. If you have the atlas on fsaverage, "
    "run: fedcbt report FOLDER --annot lh.ATLAS.annot rh.ATLAS.annot"
)


def contrast(page: Page, contents: Contents, rows: pd.DataFrame, suffix: str, summary: ContrastSummary) -> None:
    """Regions, or else edges, on the cortex. Outcomes and asymmetries have no place there, so each has its interval."""
    _on_cortex(page, contents, rows[rows["kind"].isin(["region", "edge"])], f"contrast{suffix}", summary)
    rows = rows[rows["kind"].isin(["outcome", "asymmetry"])].dropna(subset="d")
    is_subcortical = (rows["kind"] == "outcome") & rows["region"].map(standard_name).isin(SUBCORTICAL)
    families = rows["kind"].map({"outcome": "global", "asymmetry": "asymmetry"}).mask(is_subcortical, "subcortical")
    for family, own in rows.groupby(families, sort=False):
        shown = (
            own.nsmallest(_MOST_INTERVALS, "p").sort_index().sort_values("q", key=lambda q: q < LEVEL, kind="stable")
        )
        lines = [
            (
                measure_label(row).removeprefix("asymmetry of "),
                *(row[["effect", "low", "high"]] * row["d"] / (row["effect"] or 1)),
            )
            for _, row in shown.iterrows()
        ]
        caption = "Effect sizes with their 95% intervals. Orange ones pass the false discovery rate."
        if family == "asymmetry":
            caption += " An asymmetry is left minus right, over their mean."
        if len(shown) < len(own):
            caption += f" These are the {len(shown)} of {len(own)} with the strongest evidence."
        panel, plain = {_FAMILIES[family]: lines}, int((shown["q"] >= LEVEL).sum())
        page.figure(f"outcomes{suffix}-{family}", caption, charts.forests, panel, "effect size d", plain)


def _on_cortex(page: Page, contents: Contents, rows: pd.DataFrame, file: str, contrast: ContrastSummary) -> None:
    if rows["d"].isna().all() or not contents.parcellation:
        return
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
    caption = " ".join([caption, *contents.notes_on_places])
    page.figure(file, caption, cortex, patches, contents.parcellation, "effect size d", (-reach, reach))


def templates(page: Page, contents: Contents) -> None:
    populations = contents.populations
    page.add("heading", "Template" if len(populations) == 1 else "Templates")
    if contents.parcellation is None:
        page.add("text", _NO_CORTEX)
    elif not any(name.startswith("contrast") for name in page.figures):
        _edge_weights(page, contents)
    if len(populations) == 1:
        template(page, populations[0])
        return
    by_side = sorted(populations, key=lambda each: each.summary.hemisphere)
    panels = {each.summary.population: (each.template, each.summary.regions) for each in by_side}
    caption = "All templates on one colour scale. Known regions are ordered by lobe."
    page.figure("templates", caption, brain_figures.side_by_side, panels, EDGE_UNITS)


def template(page: Page, saved: Saved) -> None:
    caption = "The template. Known regions are ordered by lobe."
    page.figure("template", caption, brain_figures.heat_map, saved.template, saved.summary.regions, EDGE_UNITS)


def details(page: Page, saved: Saved) -> None:
    _views(page, saved)
    page.add("heading", "The strongest edges")
    caption = (
        "Twice as many edges as there are regions. In a morphological network they join the regions that differ most."
    )
    page.figure("circle", caption, brain_figures.connectome_circle, saved.template, saved.summary.regions)
    _training(page, saved.summary)


def _views(page: Page, saved: Saved) -> None:
    """Each view's own template beside the fused one."""
    summary, shares = saved.summary, view_shares(saved)
    if saved.view_means is None or len(shares) < 2:
        return
    panels = {"all views, fused": (saved.template, summary.regions)}
    for view, mean, divisor in list(zip(summary.views, saved.view_means, summary.divisors, strict=True))[:_MOST_VIEWS]:
        panels[f"{view} ({shares[view]:.0%})"] = np.nan_to_num(mean / divisor), summary.regions
    caption = "Each view's own template, its mean network over its divisor, with its share of the fused one's pattern."
    page.figure("views", caption, brain_figures.side_by_side, panels, EDGE_UNITS)


def _training(page: Page, summary: PopulationSummary) -> None:
    history = summary.history
    if len(history) > 1 and history[0].validation_fd is not None:
        caption = "Distance from validation subjects' own templates to their views."
        page.figure("learning", caption, charts.learning_curve, history, summary.round_kept)
    if len({each.trained for each in history}) > 1:
        shown = f"the first {min(60, len(history))} of {len(history)} rounds"
        caption = f"Who trained (dots), and each hospital's weight, in {shown}."
        page.figure("schedule", caption, charts.schedule, history, summary.hospitals)


def _edge_weights(page: Page, contents: Contents) -> None:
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
    caption, limits = " ".join([caption, *contents.notes_on_places]), (np.min(weights), np.max(weights))
    page.figure("cortex", caption, cortex, patches, contents.parcellation, "mean edge weight", limits)
