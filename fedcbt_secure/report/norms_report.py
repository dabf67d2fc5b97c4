"""Norms in a study's report and exports: centile curves, and the template at several ages."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data.subjects import edge_ends, to_edges, to_matrix
from ..results.deviations import USUAL_Z
from ..results.folder import Saved
from ..results.norms import OUTCOME, Norms
from ..text import listing
from .brain_figures import shortened, side_by_side
from .contents import Contents, region_label
from .page import Page

Array = np.ndarray

# The 2.5th, 25th, 50th, 75th and 97.5th centiles.
BANDS = (-USUAL_Z, -0.6745, 0.0, 0.6745, USUAL_Z)
_COLUMNS, _MOST_CURVES, _AGES_SHOWN = 4, 12, 4


class Chart(NamedTuple):
    """One measure's `bands` [BANDS, ages] by the label of whom they are for, and perhaps one person's `point`."""

    title: str
    label: str
    ages: Array
    bands: dict[str, Array]
    point: tuple[float, float] | None

    @classmethod
    def of(cls, measure: pd.Series, ages: Array, bands: dict[str, Array], point: tuple[float, float] | None) -> "Chart":
        return cls(measure_title(measure), measure["view"] * (measure["view"] != OUTCOME), ages, bands, point)


def add_norms(page: Page, contents: Contents) -> None:
    if not (norms := contents.norms):
        return
    about, (low, high) = norms.about, norms.about.ages
    page.add("heading", "Norms")
    page.add(
        "text",
        f"{norms.has_norm.sum():,} measures have norms, from {'about ' * bool(contents.summary.privacy)}"
        f"{about.subjects:,} subjects{f' in the group {about.group}' if about.group else ''}, aged about {low:.3g} to "
        f"{high:.3g}. After a power transform, a measure's mean and spread follow {about.formula}, with an intercept "
        "for each hospital. Hold a person against them with fedcbt score.",
    )
    if not norms.has_norm.any():
        return
    caption = (
        "The measures that change most with age, at the study's average scanner. The line is the median, and the "
        "bands hold 50% and 95% of people."
    )
    page.figure("norms", caption, centile_charts, _steepest(norms))
    for number, (saved, ages, templates) in enumerate(templates_by_age(contents), 1):
        panels = {f"age {age:g}": (each, saved.summary.regions) for age, each in zip(ages, templates, strict=True)}
        caption = (
            f"The template of {listing([saved.summary.population])} at several ages: the study's, moved as the norms "
            "move each edge from the average person."
        )
        page.figure(f"norms-templates-{number}", caption, side_by_side, panels, "edge weight")


def templates_by_age(contents: Contents) -> list[tuple[Saved, Array, Array]]:
    """For each template of the norms' group: some ages, and the template [ages, R, R] at those."""
    assert contents.norms
    about, found = contents.norms.about, []
    ages = np.array([float(f"{age:.2g}") for age in np.linspace(*about.ages, 2 * _AGES_SHOWN + 1)[1::2]])
    terms = np.vstack([np.zeros(len(about.typical)), contents.norms.terms_at(ages, {})])
    for saved in contents.groups.get(about.group, contents.populations):
        side = saved.summary.hemisphere if saved.summary.hemisphere in about.panels else saved.summary.population
        edges = np.array([_mean_edges(contents.norms, terms, side, view) for view in about.views])
        edges /= np.array(saved.summary.divisors)[:, None, None]
        moved = to_edges(saved.template) + np.ma.masked_invalid(edges[:, 1:] - edges[:, :1]).mean(axis=0).filled(0)
        found.append((saved, ages, to_matrix(np.maximum(moved, 0 if saved.template.min() >= 0 else -np.inf))))
    return found


def centiles_by_level(norms: Norms) -> pd.DataFrame:
    people = [{each.name: level} for each in norms.variables.values() if each.levels for level in each.levels]
    people = [person for person in people if person.keys() == people[0].keys()]
    return pd.concat([norms.centiles(covariates=person) for person in people or [{}]], ignore_index=True)


def measure_title(measure: pd.Series) -> str:
    return " to ".join(region_label(measure["hemisphere"], name) for name in measure.iloc[2:] if name)


def centile_charts(charts: Sequence[Chart]) -> Figure:
    rows = -(-len(charts) // _COLUMNS)
    figure = Figure((9, 2.1 * rows + 0.25 * (len(charts[0].bands) > 1)), layout="constrained")
    for place, chart in enumerate(charts):
        axes = figure.add_subplot(rows, _COLUMNS, place + 1, xlabel="age", ylabel=shortened(chart.label, 20))
        axes.set_title(shortened(chart.title, 30), size=9)
        axes.yaxis.set_major_locator(MaxNLocator(5))
        for number, (whom, bands) in enumerate(chart.bands.items()):
            for edge in (0, 1):
                axes.fill_between(chart.ages, bands[edge], bands[-1 - edge], color=f"C{number}", alpha=0.16, lw=0)
            axes.plot(chart.ages, bands[2], color=f"C{number}", label=None if place else shortened(whom))
        if chart.point:
            axes.plot(*chart.point, "o", color="#b3261e", markeredgecolor="white", markersize=7)
    if len(charts[0].bands) > 1:
        figure.legend(loc="outside upper center", ncols=len(charts[0].bands))
    return figure


def _steepest(norms: Norms) -> list[Chart]:
    """The steepest of each view and outcome in turn. A category of two levels, such as sex, gets curves for each."""
    ages = np.linspace(*norms.about.ages, 60)
    change = np.ptp(norms.curves.means(norms.terms_at(ages, {})), axis=0) / np.exp(norms.curves.log_spread[0])
    table = norms.measures.assign(change=change)[norms.has_norm].sort_values("change", ascending=False)
    table["turn"] = table.groupby([table["view"], table["other_region"] == ""]).cumcount()
    chosen = table.sort_values("turn", kind="stable")[:_MOST_CURVES].sort_values("view", kind="stable").index.to_numpy()
    people: dict[str, dict[str, float]] = {"": {}}
    for each in [each for each in norms.variables.values() if len(each.levels) == 2][:1]:
        people = {f"{each.name} {level}": {each.name: place} for place, level in enumerate(each.levels)}
    bands = {whom: norms.values_at(norms.terms_at(ages, own), BANDS, chosen) for whom, own in people.items()}
    return [
        Chart.of(norms.measures.iloc[place], ages, {whom: own[..., number] for whom, own in bands.items()}, None)
        for number, place in enumerate(chosen)
    ]


def _mean_edges(norms: Norms, terms: Array, side: str, view: str) -> Array:
    """[n, E]: each edge's own median or, from two regions' norms, about the mean size of their difference."""
    measures = norms.measures
    is_own = (measures["hemisphere"] == side) & (measures["view"] == view)
    chosen = np.flatnonzero(is_own & ((measures["other_region"] != "") == norms.about.has_edges))
    low, median, high = norms.values_at(terms, (-1, 0, 1), chosen)
    if norms.about.has_edges:
        return median
    (later, earlier), variances = edge_ends(len(chosen)), ((high - low) / 2) ** 2
    # Regions correlate at about 0.4, and the mean of a normal value's size is near the root of mean^2 + 0.64 variance.
    return np.sqrt(
        (median[:, later] - median[:, earlier]) ** 2 + 0.64 * 0.6 * (variances[:, later] + variances[:, earlier])
    )
