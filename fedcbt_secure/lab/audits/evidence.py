"""Who is in a result? Each result solves an equation: over its members, some row a subject adds up to zero.

For a template that row is the unit vector towards the subject, and for a mean its residual. So whoever holds
candidates' scans looks for those whose rows cancel.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...data.subjects import Subjects, to_edges
from ...learning.median import pulls_on
from ...results.folder import Saved
from ..sites import Sites

Array = np.ndarray

# More values of one kind add little to what is known of a few hundred candidates, and cost time and memory.
_MOST_VALUES = 5000
# The rows of contrast.csv that agree in these columns are attacked together.
CONTRAST_PART = ["contrast", "hemisphere", "kind", "view"]


class Rows(NamedTuple):
    """The candidates' rows [n, d] in one part of a result, such as one view of one population."""

    target: str
    ids: Sequence[str]
    rows: Array


def published_rows(results: Mapping[str, Saved], contrasts: pd.DataFrame | None, candidates: Sites) -> Iterator[Rows]:
    """`results` are by population. The candidates have the study's populations and regions, and any of its views."""
    for index, population in enumerate(candidates.populations):
        saved, parts = results[population.name], candidates.parts(index)
        ids, chosen = [who for part in parts for who in part.ids], some_of(population.edge_count)
        if not ids:
            continue
        divisors = np.array(saved.summary.divisors, np.float32)
        edges = np.stack([_features(parts, view, "edge") for view in saved.summary.views], axis=1) / divisors[:, None]
        for target, template in (("template", saved.template), ("direct", saved.direct)):
            yield Rows(target, ids, pulls_on(to_edges(template)[chosen], edges)[:, :-1])
        means = () if saved.view_means is None else to_edges(saved.view_means)[:, chosen] / divisors[:, None]
        for mean, of_view in zip(means, edges.swapaxes(0, 1), strict=False):
            residuals = np.nan_to_num(of_view - mean)
            spreads = residuals.std(axis=0) + 1e-6
            # An edge between regions that are nearly tied says the most about one person, and the least about a site.
            weights = spreads / (np.nan_to_num(mean) ** 2 + spreads**2) if candidates.are_measures else 1 / spreads
            yield Rows("view-means", ids, residuals * weights)
    if contrasts is not None:
        groups = {each.name: each.groups for saved in results.values() for each in saved.summary.contrasts}
        for labels, table in contrasts.fillna({"hemisphere": ""}).groupby(CONTRAST_PART):
            yield from _contrast_rows(candidates, groups[labels[0]], labels, table["effect"].to_numpy())


def _contrast_rows(candidates: Sites, groups: Sequence[str], labels: Any, effects: Array) -> Iterator[Rows]:
    """The tested term times the residual, within hospitals. It reads plain contrasts of two groups or of a number."""
    name, hemisphere, kind, view = labels
    compared = [
        each
        for each in candidates.populations
        if each.hemisphere == hemisphere and each.group in (groups or [each.group])
    ]
    cells = [(site, each, held[each.name]) for site, held in candidates.holdings.items() for each in compared]
    if not cells or not (kind == "edge" or (kind == "region" and candidates.are_measures)):
        return
    terms = [
        [each.group == groups[0]] * len(part) if groups else part.covariates.get(name, [None] * len(part))
        for _, each, part in cells
    ]
    term = pd.to_numeric(pd.Series(list(chain(*terms)), dtype=object), errors="coerce").to_numpy(float)
    residuals = _features([part for *_, part in cells], view, kind) - np.outer(term, effects[some_of(len(effects))])
    table = pd.DataFrame(np.column_stack([term, residuals]))
    site_means = table.groupby([site for site, _, part in cells for _ in part.ids]).transform("mean")
    centred = (table - site_means).fillna(0).to_numpy()
    if centred[:, 0].any():
        rows = centred[:, :1] * centred[:, 1:] / (centred[:, 1:].std(axis=0) + 1e-300)
        yield Rows("contrast", [who for *_, part in cells for who in part.ids], rows)


def _features(parts: Sequence[Subjects], view: str, kind: str) -> Array:
    """[n, F]: one view's regional measures or edges. NaN for a hospital that lacks the view."""
    count = parts[0].edge_count if kind == "edge" else len(parts[0].regions)
    features = []
    for part in parts:
        for rows in part.batches():
            values = (part.edges(rows) if kind == "edge" else part.values[rows])[..., some_of(count)]
            features.append(values[:, part.views.index(view)] if view in part.views else values[:, 0] * np.nan)
    return np.concatenate(features) if features else np.empty((0, count))[:, some_of(count)]


def some_of(count: int) -> slice:
    return slice(None, None, -(-count // _MOST_VALUES))


class Evidence:
    """A sum is modelled as half of all candidates' rows, plus or minus half of each, plus noise.

    With a Gaussian prior on the signs, each candidate's likelihood ratio has a closed form.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self._places = {subject: place for place, subject in enumerate(ids)}
        self._gram, self._products = np.zeros((len(ids), len(ids))), np.zeros(len(ids))

    def add(self, ids: Sequence[str], rows: Array, total: Array | float = 0.0, noise: float = 0.0) -> None:
        """`total` is the sum of the members' rows. Without a known `noise`, each sum counts alike."""
        places, rows = [self._places[subject] for subject in ids], rows.astype(float)
        scale = noise**2 or float((rows**2).sum() / len(rows)) or 1.0
        self._gram[np.ix_(places, places)] += rows @ rows.T / scale
        self._products[places] += rows @ (total - rows.sum(axis=0) / 2) / scale

    def ratios(self, ridges: Array) -> Array:
        """[ridges, candidates]. A ridge is the noise's variance, in mean squared rows."""
        values, vectors = np.linalg.eigh(self._gram)
        ridges = ridges[:, None] * (values.mean() or 1)
        shrink = 1 / (np.maximum(values, 0) + ridges)
        return (shrink * (vectors.T @ self._products)) @ vectors.T / ((ridges * shrink) @ (vectors**2).T)


def roc(scores: Array, is_member: Array, false_positives: Array) -> tuple[float, Array]:
    """The area under the curve, and the true-positive rate at each of these false-positive rates."""
    inside, outside = scores[is_member], np.sort(scores[~is_member])
    below, at_most = (np.searchsorted(outside, inside, side) / len(outside) for side in ("left", "right"))
    return float((below + at_most).mean() / 2), (1 - below[:, None] <= false_positives + 1e-12).mean(axis=0)
