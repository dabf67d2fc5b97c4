"""The regions and views of a new study: from an atlas, or from example data."""

import argparse
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..data.atlases import ATLASES, atlas_named, known_region
from ..data.names import view_named, view_order
from ..errors import SettingsError
from ..text import listing, suggestion
from . import data_options
from .console import say, warn_about


class Layout(NamedTuple):
    """`regions` are by hemisphere. Only an example of the data tells whether the views `are_measures`."""

    regions: Mapping[str, Sequence[str]]
    views: Sequence[str]
    atlas: str
    are_measures: bool | None = None


def layout_from(options: argparse.Namespace) -> Layout:
    if options.like:
        return _like(options)
    if not (options.atlas and options.views):
        raise SettingsError("Say what the data will hold: --atlas and --views, or --like DATA.")
    atlas = atlas_named(options.atlas)
    if atlas not in ATLASES:
        raise SettingsError(
            f"The regions of '{options.atlas}' are not built in. {suggestion(atlas, ATLASES)} Or use --like DATA."
        )
    for region in options.skip_regions:
        if known_region(region) not in ATLASES[atlas]:
            raise SettingsError(f"The atlas has no region '{region}'. {suggestion(region, ATLASES[atlas])}")
    names = [name for name in ATLASES[atlas] if name not in map(known_region, options.skip_regions)]
    views = views_named(options.views)
    if options.hemisphere == "whole":
        return Layout({"whole": [f"{side}_{name}" for side in ("lh", "rh") for name in names]}, views, atlas)
    return Layout(dict.fromkeys([options.hemisphere] if options.hemisphere else ["lh", "rh"], names), views, atlas)


def views_named(given: Sequence[str]) -> list[str]:
    return sorted(map(view_named, given), key=view_order)


def _like(options: argparse.Namespace) -> Layout:
    """The study file goes to every hospital, so each name that it takes from the data is checked and shown."""
    from ..data.public_names import check_public_names
    from ..data.reader import read

    dataset = read(*options.like, **data_options.reading_from(options))
    warn_about(dataset.findings)
    check_public_names(dataset, options.views)
    example = next(iter(dataset.hemispheres.values()))
    say("These names go into the study file, which every hospital sees. Check that none is a person's.")
    say(f"Atlas: {example.atlas}")
    say(f"Views: {listing(example.views, len(example.views))}")
    for side, subjects in dataset.hemispheres.items():
        say(f"Regions{f' ({side})' if side else ''}: {listing(subjects.regions, len(subjects.regions))}")
    regions = {side: subjects.regions for side, subjects in dataset.hemispheres.items()}
    return Layout(regions, example.views, example.atlas, example.morphological)
