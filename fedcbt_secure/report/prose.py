"""A study in sentences: what was found, and a methods paragraph for a paper."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ..data.subjects import to_edges
from ..learning.scores import correlation
from ..results.summary import LEVEL, PLURALS, ContrastSummary, Kind, PopulationSummary
from .contents import Contents, mean_edge_weights, region_label
from .parcels import SIDES

_ATLASES = {
    "desikan": " of the Desikan-Killiany atlas",
    "dkt": " of the Desikan-Killiany-Tourville atlas",
    "destrieux": " of the Destrieux atlas",
    "custom": "",
}


def what_was_found(contents: Contents) -> list[str]:
    """A paragraph for each contrast, or one about the templates."""
    if contents.contrast is None:
        return [_about_templates(contents)]
    return [_about_contrast(parts, contents.contrast) for parts in contrasts_by_name(contents).values()]


def contrasts_by_name(contents: Contents) -> dict[str, list[ContrastSummary]]:
    """Each contrast's hemispheres. One population of several comes without them."""
    every = () if contents.contrast is None else contents.summary.contrasts
    return {each.name: [other for other in every if other.name == each.name] for each in every}


def leading_kind(parts: Sequence[ContrastSummary]) -> Kind:
    """Regions are easier to read than edges, where there are both."""
    return "region" if any("region" in each.tested for each in parts) else "edge"


def leading_rows(parts: Sequence[ContrastSummary], table: pd.DataFrame) -> pd.DataFrame:
    """The tests of that kind that could be made."""
    return table[(table["contrast"] == parts[0].name) & (table["kind"] == leading_kind(parts))].dropna(subset="q")


def methods_paragraph(contents: Contents) -> str:
    return " ".join(
        [*_data(contents), *_template_method(contents), *_contrast_method(contents), *_protection(contents)]
    )


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _about_contrast(parts: list[ContrastSummary], table: pd.DataFrame) -> str:
    kind, first = leading_kind(parts), parts[0]
    rows = leading_rows(parts, table)
    if rows.empty:
        return first.sentence
    found = rows[rows["q"] < LEVEL]
    tested, level = f"{len(rows):,} {PLURALS[kind]}", f"a false discovery rate of {LEVEL:.0%}"
    if found.empty:
        sought = f"difference between {joined(first.groups)}" if first.groups else f"change with {first.name}"
        return f"No {sought} was found in {tested}, at {level}. A small one may have been missed."
    relation = f"differ between {joined(first.groups)}" if first.groups else f"change with {first.name}"
    top = found.loc[found["d"].abs().fillna(0).idxmax()]
    place = region_label(top["hemisphere"], top["region"])
    where = f"of the {place}" if kind == "region" else f"on the edge from the {place} to the {top['other_region']}"
    if first.groups:
        way = f"is {'higher' if top['d'] > 0 else 'lower'} in {first.groups[0]}"
    else:
        way = f"{'rises' if top['d'] > 0 else 'falls'} with {first.name}"
    largest = f"{top['view']} {where} {way} (d\u00a0=\u00a0{top['d']:.2f})"
    return f"{len(found):,} of {tested} {relation}, at {level}. The largest effect: {largest}."


def _about_templates(contents: Contents) -> str:
    count = len(contents.populations)
    learnt = f"{len(contents.hospitals)} hospitals learnt {'one template' if count == 1 else f'{count} templates'}."
    if any(each.summary.privacy and each.summary.privacy.is_noise for each in contents.populations):
        return f"{learnt} There is too much noise to read anything from it."
    alike = [
        correlation(to_edges(one.template), to_edges(other.template))
        for one, other in combinations(contents.populations, 2)
        if (one.summary.hemisphere, one.summary.regions) == (other.summary.hemisphere, other.summary.regions)
    ]
    if alike:
        return (
            f"{learnt} The groups' templates correlate at {min(alike):.3f}{' or more' if len(alike) > 1 else ''}. "
            "Whether they differ by more than chance was not tested: that takes a contrast."
        )
    weights = np.concatenate([mean_edge_weights(each.template) for each in contents.populations])
    names = [
        region_label(each.summary.hemisphere, name) for each in contents.populations for name in each.summary.regions
    ]
    return f"{learnt} The regions with the heaviest edges are {joined([names[at] for at in np.argsort(-weights)[:3]])}."


def _data(contents: Contents) -> Iterator[str]:
    summary, held_at = contents.summary, f"at {len(contents.hospitals)} hospitals"
    if counts := {each.population: each.subjects for each in summary.participants}:
        sizes = []
        for group, members in contents.groups.items():
            fewest, *others = sorted({counts.get(each.summary.population, 0) for each in members})
            most = f" to {others[-1]:,}" if others else ""  # hemispheres may lack different subjects
            sizes.append(f"{fewest:,}{most} {group}".rstrip())
        yield f"We studied {'about ' if summary.privacy else ''}{joined(sizes)} subjects {held_at}."
    else:
        yield f"Data were held {held_at}."
    sides = [SIDES[side] for side in SIDES if any(side == own for own, _ in contents.regions)]
    where = f" in the {joined(sides)} hemisphere" if sides else ""
    yield (
        f"Each subject had a network over {len(summary.regions)} regions"
        f"{_ATLASES.get(summary.atlas, f' of the {summary.atlas} atlas')}{where}, with "
        f"{'one view' if len(summary.views) == 1 else f'{len(summary.views)} views'} ({joined(summary.views)})."
    )
    if summary.settings.get("harmonise"):
        yield "Hospitals were harmonised with distributed ComBat (Johnson et al. 2007; Chen et al. 2022)."


def _template_method(contents: Contents) -> Iterator[str]:
    for method in ("dgn", "direct"):
        if records := [each.summary for each in contents.populations if each.summary.method == method]:
            names = joined([each.population for each in records])
            which = "A connectional brain template" + (
                f" of {names}" if len(records) < len(contents.populations) else ""
            )
            which = "Each connectional brain template" if len(records) == len(contents.populations) > 1 else which
            yield f"{which} was {_by_network(records) if method == 'dgn' else _directly(records[0])}."


def _directly(summary: PopulationSummary) -> str:
    what = "a denoised estimate of the geometric median" if summary.privacy else "the geometric median"
    return f"{what} of the subjects' views, after each view was divided by its mean edge weight"


def _by_network(records: Sequence[PopulationSummary]) -> str:
    first = records[0]
    by = " by DP-SGD (Abadi et al. 2016)" if first.privacy else ""
    rounds = f"{'up to ' if len(records) > 1 else ''}{max(each.rounds_run for each in records)} rounds"
    return (
        "learnt with a deep graph normaliser (Gurbuz & Rekik 2020), trained across hospitals as in Fed-CBT (Bayram & "
        f"Rekik 2021){by} for {rounds}"
    )


def _contrast_method(contents: Contents) -> Iterator[str]:
    contrasts = contrasts_by_name(contents)
    for parts in contrasts.values():
        first = parts[0]
        features = joined([name for kind, name in PLURALS.items() if any(kind in each.tested for each in parts)])
        what = f"difference between {joined(first.groups)}" if first.groups else f"slope on {first.name}"
        how = "from clipped and noised sums" if contents.summary.privacy else "by least squares"
        if features:
            yield f"In {features}, the {what} was estimated {how}, adjusted for {joined(first.adjusted_for)}."
    if contrasts:
        if not contents.summary.privacy:
            yield "Each hospital had its own intercept, covariate slopes and residual variance."
        yield (
            f"The false discovery rate was held at {LEVEL:.0%} (Benjamini & Hochberg 1995) within each contrast, "
            "hemisphere and kind of feature."
        )


def _protection(contents: Contents) -> Iterator[str]:
    summary = contents.summary
    if summary.protected:
        checked = ", and checked every sum" if summary.verified else ""
        yield f"Hospitals shared only sums under secure aggregation (Bonawitz et al. 2017){checked}."
    if privacy := summary.privacy:
        yield (
            "All results together are differentially private for adding or removing one subject, with epsilon "
            f"{privacy.epsilon:.3g} and delta {privacy.delta:g}."
        )
    yield f"The software was fedcbt-secure {summary.versions.get('fedcbt-secure', '')}."
