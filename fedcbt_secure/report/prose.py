"""A study in sentences: what was found, and a methods paragraph for a paper."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from ..data.subjects import to_edges
from ..learning.scores import correlation
from ..results.contrasts import FOR_POWER, LARGE
from ..results.folder import Saved
from ..results.summary import LEVEL, PLURALS, ContrastSummary, Kind, PopulationSummary
from ..text import cell_text
from .contents import Contents, mean_edge_weights, measure_label, region_label, view_shares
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


def leading_rows(parts: Sequence[ContrastSummary], table: pd.DataFrame) -> pd.DataFrame:
    """The tests that could be made. Regions are easier to read than edges, so they replace those."""
    rows = table[table["contrast"] == parts[0].name].dropna(subset="q")
    return rows[rows["kind"] != "edge"] if (rows["kind"] == "region").any() else rows


def with_interval(*values: float) -> str:
    return "{}\u00a0({}\u00a0to\u00a0{})".format(*(cell_text(float(f"{value:.3g}")) for value in values))


def about_participants(summary: PopulationSummary) -> str:
    if not summary.participants:
        return ""
    if summary.privacy:
        intervals = ", and has its 95% interval" if "subjects_low" in summary.participants[0].summaries else ""
        is_hidden = any(pd.isna(cell) for each in summary.participants for cell in each.row.values())
        hidden = " One that the noise pushed out of its range has only that." * is_hidden
        return (
            f"Each figure carries DP noise{intervals}.{hidden} No epsilon could cover a count of the people who were "
            "left out, so that stays on each hospital's own page."
        )
    if not (total := summary.participants[0].summaries.get("excluded_in_study")):
        return ""
    unknown = total - sum(each.summaries["excluded"] for each in summary.participants)
    return (
        f"{total:,} more were excluded: by --exclude, or for unusable data, a missing covariate or too small a site."
        + (f" Of those, {unknown:,} were in no group, or were left out before their group was read." if unknown else "")
    )


def about_views(saved: Saved) -> str:
    scaled = "Each view was divided by its mean edge weight."
    if len(saved.summary.views) < 2:
        return scaled
    return (
        f"{scaled} That gives them one size, but not one say: a view whose edges differ more from each other shapes "
        "more of the template. "
        + (
            "Its share is the part of the template's variance over edges that its mean network accounts for."
            if saved.view_means is not None
            else "To learn each one's share, and its own template, run the study with --view-means."
        )
    )


def shares_of_views(contents: Contents) -> str:
    every = [shares for each in contents.populations if len(shares := view_shares(each)) > 1]
    if not every:
        return ""
    means = {view: np.mean([shares[view] for shares in every]) for view in every[0]}
    parts = [f"{means[view]:.0%} from {view}" for view in sorted(means, key=lambda view: -means[view])]
    return f"The pattern of the fused template{'s' * (len(every) > 1)} comes {joined(parts)}."


def methods_paragraph(contents: Contents) -> str:
    return " ".join(
        [*_data(contents), *_template_method(contents), *_contrast_method(contents), *_protection(contents)]
    )


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _about_contrast(parts: list[ContrastSummary], table: pd.DataFrame) -> str:
    first, rows = parts[0], leading_rows(parts, table)
    if rows.empty:
        return first.sentence
    found, among = rows[rows["q"] < LEVEL], f" among {first.subset}" * bool(first.subset)
    model, _, term = first.name.rpartition("/")
    subject = f"between {joined(first.groups)}{among}" if first.groups else f"with {term}{among}"
    level = f"at a false discovery rate of {LEVEL:.0%}" + f", in the model {model}" * bool(model)
    kinds = rows.groupby("kind", sort=False)["q"]
    if found.empty:
        tested = joined([f"{len(q):,} {PLURALS[kind]}" for kind, q in kinds])
        least = FOR_POWER * (rows["se"] * rows["d"] / rows["effect"]).median()
        what = f"{'difference' if first.groups else 'change'} {subject}"
        if first.groups and least > LARGE:
            return f"The study has too little information to show a {what}: it could miss even a d of {least:.1f}."
        missed = f"A d under about {least:.2g}" if least > 0 else "A small one"
        return f"No {what} was found in {tested}, {level}. {missed} may have been missed."
    counts = joined([f"{(q < LEVEL).sum():,} of {len(q):,} {PLURALS[kind]}" for kind, q in kinds])
    sentences = [f"{counts} {'differ' if first.groups else 'change'} {subject}, {level}."]
    if "q_random" in rows and rows["q_random"].notna().any():
        sentences.append(f"With random effects for hospitals, {(rows['q_random'] < LEVEL).sum():,} pass.")
    if "falls_without" in found and found["falls_without"].notna().any():
        holding = int((found["falls_without"] == 0).sum())
        sentences.append(
            f"Of the {len(found):,}, {holding:,} still pass{'es' * (holding == 1)} whichever one hospital is left out."
        )
    if found["d"].notna().any():
        top = found.loc[found["d"].abs().idxmax()]
        ways = [f"is {way} in {first.groups[0]}" for way in ("lower", "higher")] if first.groups else None
        way = (ways or [f"falls with {term}", f"rises with {term}"])[int(top["d"] > 0)]
        sentences.append(f"The largest effect: {measure_label(top)} {way} (d = {top['d']:.2f}).")
    return " ".join(sentences)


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
    # Format 2 has a row for each population, and a result of one of several populations has all the study's rows.
    names = {*contents.groups, *(each.summary.population for each in contents.populations), "all"}
    rows = [each for each in summary.participants if (each.group or each.population) in names]
    if rows and all(each.subjects for each in rows):  # DP noise can hide a whole group
        sizes = [f"{each.subjects:,} {each.group or each.population}".removesuffix(" all") for each in rows]
        yield f"We studied {'about ' if summary.privacy else ''}{joined(sizes)} subjects {held_at}."
    else:
        yield f"Data were held {held_at}."
    if summary.participants and (excluded := summary.participants[0].summaries.get("excluded_in_study")):
        yield f"Another {excluded:,} were excluded."
    sides = [SIDES[side] for side in SIDES if any(side == own for own, _ in contents.regions)]
    where = f" in the {joined(sides)} hemisphere" if sides else ""
    yield (
        f"Each subject had a network over {len(summary.regions)} regions"
        f"{_ATLASES.get(summary.atlas, f' of the {summary.atlas} atlas')}{where}, with "
        f"{'one view' if len(summary.views) == 1 else f'{len(summary.views)} views'} ({joined(summary.views)})."
    )
    declared = [summary.settings.get(name) for name in ("ranges", "levels")]
    if texts := [str(text) for each in declared if isinstance(each, tuple) for text in each]:
        yield f"The covariates were declared as {'; '.join(texts)}."
    if norms := contents.norms:
        yield (
            f"Norms modelled the mean and the log spread of each Yeo-Johnson transformed measure as "
            f"{norms.about.formula}, with an intercept for each hospital."
        )
    if summary.settings.get("harmonise"):
        yield "The templates' data were harmonised with distributed ComBat (Johnson et al. 2007; Chen et al. 2022)."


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
    summary, contrasts = contents.summary, contrasts_by_name(contents).values()
    for parts in contrasts:
        yield from _test(parts, is_private=bool(summary.privacy))
    if not any(each.tested for parts in contrasts for each in parts):
        return
    is_earlier = summary.format < 3
    if is_earlier and not summary.privacy:
        yield "Each hospital had its own intercept, covariate slopes and residual variance."
    family = ", hemisphere and kind of measure" if is_earlier else " and kind of measure"
    both = ", over both hemispheres" * (not is_earlier and len({side for side, _ in contents.regions}) > 1)
    held = f"held at {LEVEL:.0%} (Benjamini & Hochberg 1995)"
    yield f"The false discovery rate was {held} within each contrast{family}{both}."
    if any(each.found_random for parts in contrasts for each in parts):
        yield "Random effects pooled the hospitals' own estimates (DerSimonian & Laird 1986)."
    if any(each.falling for parts in contrasts for each in parts):
        yield "Each test was repeated without each hospital in turn."


def _test(parts: list[ContrastSummary], *, is_private: bool) -> Iterator[str]:
    """With the counts of this test, which may have fewer subjects than the study."""
    first, tested = parts[0], sum((Counter(each.tested) for each in parts), Counter[Kind]())
    what = f"difference between {joined(first.groups)}" if first.groups else f"term {first.name}"
    if not tested:
        yield f"The {what} could not be tested."
        return
    counted = [each for each in parts if each.tested]
    most, least = max(each.subjects for each in counted), min(each.least_subjects or each.subjects for each in counted)
    subjects = f"about {most:,}" if is_private else f"{least:,} to " * (least < most) + f"{most:,}"
    groups = ", ".join(f"{count:,} {group}" for group, count in first.by_group.items() if count)
    yield (
        f"The {what} was tested{f' jointly, on {first.df} degrees of freedom,' * (first.df > 1)} in "
        f"{joined([f'{count:,} {PLURALS[kind]}' for kind, count in tested.items()])}, by least squares"
        f"{' on clipped and noised sums' * is_private}, in {subjects} subjects{f' ({groups})' * bool(groups)}"
        f"{f' with {first.subset}' * bool(first.subset)} at {first.hospitals} hospitals."
    )
    if first.formula:
        yield f"The model had an intercept for each hospital, and the terms {first.formula}."
    else:
        yield f"It was adjusted for {joined(first.adjusted_for)}."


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
