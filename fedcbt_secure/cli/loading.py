"""From command-line options to subjects."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..data.names import PopulationKey, name_key
from ..data.phenotypes import having
from ..data.reader import read
from ..data.subjects import Subjects
from ..errors import DataError
from ..lab.draws import sampled
from ..lab.sites import Sites
from .console import warn_about
from .data_options import populations_from as populations_from
from .data_options import reading_from
from .options import changed, filled, merged


def dataset_from(options: argparse.Namespace, paths: Sequence[Path] | None = None, **defaults: Any) -> Dataset:
    """`defaults` fill in the reading options that the user left open."""
    return read(*(paths or options.data), **reading_from(filled(options, **defaults)))


def reading_like(atlas: str, views: Sequence[str], hemispheres: set[str]) -> dict[str, Any]:
    """The reading options that pick a study's part out of richer data."""
    hemisphere = next(iter(hemispheres)) if len(hemispheres) == 1 else ""
    return {"atlas": None if atlas == "custom" else atlas, "views": views, "hemisphere": hemisphere or None}


def with_target(options: argparse.Namespace) -> argparse.Namespace:
    """What is to be predicted is read from the column of its name, unless --covariate gives another."""
    name = getattr(options, "predict", None)
    if name in (None, "group", *dict(options.covariate)):
        return options
    return changed(options, covariate=[*options.covariate, (name, name)])


def sites_from(
    options: argparse.Namespace,
    *,
    hospitals: int | None = None,
    sample: Mapping[str, int] | None = None,
    may_differ: bool = False,
    **defaults: Any,
) -> Sites:
    """`hospitals` is the split to use when the user names none; `defaults` are as for `dataset_from`.

    If hospitals `may_differ`, each needs only some of the views and groups that the options name.
    """
    hospitals, seed = options.hospitals if options.hospitals is not None else hospitals, options.seed or 0
    if hospitals is None and not options.site_column:
        held = []
        for path in options.data:
            dataset = _with_some_views(options, path) if may_differ else dataset_from(options, [path], **defaults)
            held.append(populations_from(with_groups_in(options, dataset) if may_differ else options, dataset))
            warn_about(dataset.findings)
        try:
            sites = Sites.of(held)
        except DataError as fault:
            raise DataError(f"{fault} (Hospitals are numbered in the order of their paths.)") from None
        missing = merged(options.group).keys() - {each.group for each in sites.populations}
        if missing or len(sites.views) < len(set(map(name_key, options.views))):
            # Read strictly, some path then says which name is wrong.
            return sites_from(options)
        return sites
    dataset = dataset_from(options, **defaults)
    populations = sampled(populations_from(options, dataset), sample or {}, seed)
    if options.site_column:
        sites = by_site_column(options, dataset, populations, may_differ=may_differ)
    else:
        sites = Sites.dealt(populations, hospitals or 0, seed)
    warn_about(dataset.findings)
    return sites


def by_site_column(
    options: argparse.Namespace, dataset: Dataset, populations: Mapping[PopulationKey, Subjects], *, may_differ: bool
) -> Sites:
    sites = Sites.by_site(dataset, populations, options.site_column, options.least_subjects, may_lack_groups=may_differ)
    return _with_sites_of_fewer_views(options, dataset, sites) if may_differ else sites


def _with_sites_of_fewer_views(options: argparse.Namespace, dataset: Dataset, sites: Sites) -> Sites:
    """In a pooled table, a site whose columns of some view are all empty holds the other views."""
    column, left_out = options.site_column, dataset.findings.left_out
    if len(sites.views) < 2 or sum(map(len, left_out.values())) < options.least_subjects:
        return sites
    seen, views_at = set(dataset.column(column).values()), dict[str, list[str]]()
    for view in sites.views:
        for site in set(dataset_from(changed(options, views=[view])).column(column).values()) - seen:
            views_at.setdefault(site, []).append(view)
    holdings = dict(sites.holdings)
    for views in {tuple(own) for own in views_at.values() if len(own) < len(sites.views)}:
        fewer = dataset_from(changed(options, views=list(views)))
        found = Sites.by_site(
            fewer, populations_from(options, fewer), column, options.least_subjects, may_lack_groups=True
        )
        holdings |= {site: held for site, held in found.holdings.items() if tuple(views_at.get(site, ())) == views}
    joined = {subject for site in holdings.keys() - seen for part in holdings[site].values() for subject in part.ids}
    for reason, subjects in list(left_out.items()):
        left_out[reason] = [subject for subject in subjects if subject not in joined]
        if not left_out[reason]:
            del left_out[reason]
    keys = {each.name: PopulationKey(each.group, each.hemisphere) for each in sites.populations}
    return Sites.of({site: {keys[name]: part for name, part in holdings[site].items()} for site in sorted(holdings)})


def _with_some_views(options: argparse.Namespace, path: Path) -> Dataset:
    try:
        return dataset_from(options, [path])
    except DataError:
        if len(options.views) < 2:
            raise
        found = next(iter(dataset_from(changed(options, views=[]), [path]).hemispheres.values())).views
        own = [view for view in options.views if name_key(view) in map(name_key, found)]
        return dataset_from(changed(options, views=own or options.views), [path])


def with_groups_in(options: argparse.Namespace, dataset: Dataset) -> argparse.Namespace:
    """The options, without the groups of which this data has nobody."""
    if not (options.group and options.group_column):
        return options
    column, codes = dataset.column(options.group_column), merged(options.group)
    own = [each for each in options.group if having(column, codes[each[0]], options.group_column)]
    return changed(options, group=own or options.group)
