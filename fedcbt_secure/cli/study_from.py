"""`study new --from`: whatever the options leave open is taken from an earlier study."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.settings import ALL_MEANINGS, ONLY_WITH_DP, Settings
from ..data.atlases import ATLASES, known_region
from ..data.names import name_key
from ..errors import SettingsError
from ..text import printable, suggestion
from . import options as shared
from .study_layout import Layout, layout_from, views_named

if TYPE_CHECKING:
    from ..core.parts import Member
    from ..core.study import Study

_SKIPPED = "skip-region"


def add_earlier_study(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("following an earlier study").add_argument
    add("--from", dest="earlier", type=Path, metavar="OLD.toml", help="keep all of it that is not given here")
    for flag, meaning in (("--without", "hospitals of it that leave"), ("--reset", "settings of it to drop")):
        add(flag, type=shared.names, action="extend", default=[], metavar="A,B", help=meaning)


def hospitals_after(earlier: "Study", cards: Sequence["Member"], without: Sequence[str]) -> list["Member"]:
    """A card replaces the earlier one of its name."""
    for name in without:
        if name not in earlier.names:
            raise SettingsError(f"The earlier study has no '{printable(name)}'. {suggestion(name, earlier.names)}")
    given = {card.name: card for card in cards}
    if len(given) < len(cards) or not given.keys().isdisjoint(without):
        raise SettingsError("A hospital is named twice among the cards and --without. Name each once.")
    return list(({each.name: each for each in earlier.hospitals if each.name not in without} | given).values())


def settings_after(earlier: "Study", options: argparse.Namespace) -> Settings:
    """A setting goes when what it belongs to goes."""
    known, before = ALL_MEANINGS, earlier.settings
    dropped = [name.replace("-", "_") for name in options.reset if name != _SKIPPED]
    for name in dropped:
        if name == "epsilon":
            raise SettingsError("To turn DP off, say so with --no-dp.")
        if name not in known:
            raise SettingsError(f"There is no setting '{printable(name)}' to reset. {suggestion(name, known)}")
    if options.no_dp or not before.is_private:
        dropped += ["epsilon", *ONLY_WITH_DP, *(["protocol"] if options.protocol else [])]
    for switch in ("harmonise", "norms"):
        if getattr(options, switch) is False or switch in dropped:
            dropped += [name for name in known if name.partition("_")[0] == switch]
    if options.contrasts == [] or "contrasts" in dropped:
        dropped.append("contrast_on")
    base = before.changed(**{name: getattr(Settings(), name) for name in dropped})
    settings = shared.settings_from(options, base.changed(levels=(), ranges=()))
    still_open = set(settings.covariates) - settings.variables.keys()

    def kept(declarations: Sequence[str]) -> list[str]:
        return [each for each in declarations if each.partition("=")[0] in still_open]

    return settings.changed(
        levels=[*kept(base.levels), *settings.levels], ranges=[*kept(base.ranges), *settings.ranges]
    )


def layout_after(earlier: "Study", options: argparse.Namespace) -> Layout:
    """A region that the earlier study skipped stays out, wherever the new regions come from."""

    def in_atlas(name: str) -> str | None:
        return known_region(re.sub("^[lr]h_", "", name))

    layout = _layout(earlier, options)
    if layout.atlas != earlier.atlas or _SKIPPED in options.reset:
        return layout
    held = {in_atlas(name) for population in earlier.populations for name in population.regions}
    skipped = set(ATLASES.get(earlier.atlas, ())) - held
    kept = {side: [name for name in names if in_atlas(name) not in skipped] for side, names in layout.regions.items()}
    return layout._replace(regions=kept)


def _layout(earlier: "Study", options: argparse.Namespace) -> Layout:
    regions: dict[str, Sequence[str]] = {each.hemisphere: each.regions for each in earlier.populations}
    if options.like:
        return layout_from(options)
    if options.atlas or _SKIPPED in options.reset or options.hemisphere not in (None, *regions):
        side = next(iter(regions)) if len(regions) == 1 else None
        return layout_from(shared.filled(options, atlas=earlier.atlas, views=earlier.views, hemisphere=side or None))
    every = [name for names in regions.values() for name in names]
    for region in options.skip_regions:
        if name_key(region) not in map(name_key, every):
            raise SettingsError(f"The earlier study has no region '{printable(region)}'. {suggestion(region, every)}")
    regions = {
        side: [name for name in names if name_key(name) not in map(name_key, options.skip_regions)]
        for side, names in regions.items()
        if options.hemisphere in (None, side)
    }
    return Layout(regions, views_named(options.views) if options.views else earlier.views, earlier.atlas)
