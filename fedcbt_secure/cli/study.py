"""Write a study file, or show its fingerprint and consent sheet."""

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SettingsError
from ..text import listing, printable, suggestion
from . import options as shared
from .console import say

if TYPE_CHECKING:
    from collections.abc import Sequence


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action")
    new = actions.add_parser("new", help="write a study file from the parties' cards")
    new.add_argument("cards", type=Path, nargs="+", metavar="CARD", help="each hospital's card")
    new.add_argument("--coordinator", type=Path, required=True, metavar="CARD", help="the coordinator's card")
    new.add_argument("--name", default="study", help="what the study is called")
    new.add_argument("--groups", type=shared.names, default=[""], metavar="A,B", help="learn a template for each group")
    shared.add_output(new, what="FILE.toml")
    shared.add_cohorts(new)
    shared.add_data(new, "--like")
    shared.add_settings(new)
    new.epilog = "Give --atlas and --views, or --like DATA to take the names of regions and views from an example."
    show = actions.add_parser("show", help="print the fingerprint and the consent sheet")
    show.add_argument("study", type=Path)
    show.add_argument(
        "--subjects", type=shared.count, metavar="N", help="with DP: a rough total, to forecast the noise"
    )


def run(options: argparse.Namespace) -> None:
    (_new if options.action == "new" else _show)(options)


def _new(options: argparse.Namespace) -> None:
    from ..data.names import PopulationKey
    from ..federation.keys import read_card
    from ..federation.study import Population, Study
    from ..federation.study_file import read_study, write_study
    from ..files import refuse_overwrite

    refuse_overwrite(options.out, options.overwrite)
    coordinator = read_card(options.coordinator)
    hospitals = [card for card in map(read_card, options.cards) if card != coordinator]
    regions, views, atlas = _layout(options)
    populations = [
        Population(
            name=PopulationKey(group, side).name,
            group=group,
            hemisphere=side,
            regions=tuple(names),
        )
        for group in options.groups
        for side, names in regions.items()
    ]
    study = Study.new(
        options.name,
        coordinator,
        hospitals,
        populations,
        views,
        atlas,
        shared.settings_from(options),
        options.cohort,
    )
    study.require_protection()
    write_study(options.out, study)
    say(f"Wrote {options.out}. Send it to every hospital.")
    say(f"Fingerprint: {read_study(options.out).fingerprint}")


def _layout(options: argparse.Namespace) -> "tuple[dict[str, Sequence[str]], Sequence[str], str]":
    """The regions of each hemisphere, the views and the atlas."""
    from ..data.atlases import ATLASES, atlas_named, known_region
    from ..data.names import MEASURES, name_key, view_order

    if options.like:
        from ..data.reader import read

        hemispheres = read(*options.like, **shared.reading_from(options)).hemispheres
        example = next(iter(hemispheres.values()))
        return (
            {side: subjects.regions for side, subjects in hemispheres.items()},
            example.views,
            example.atlas,
        )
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
    views = sorted((MEASURES.get(name_key(view), view) for view in options.views), key=view_order)
    if options.hemisphere == "whole":
        return {"whole": [f"{side}_{name}" for side in ("lh", "rh") for name in names]}, views, atlas
    return dict.fromkeys([options.hemisphere] if options.hemisphere else ["lh", "rh"], names), views, atlas


def _show(options: argparse.Namespace) -> None:
    from ..federation.consent import expected_noise, statement
    from ..federation.study_file import read_study

    study = read_study(options.study)
    settings = study.settings
    say(f"Study: {study.name}")
    say(f"Fingerprint: {study.fingerprint}")
    say("Compare the fingerprint by phone with the other hospitals, not only with the coordinator.")
    sheet = {
        "What is learnt": [
            f"Coordinator: {study.coordinator.name}. Hospitals: {listing(study.names, len(study.names))}.",
            *(
                f"A template of {each.name}, over {len(each.regions)} regions ({study.atlas} atlas)."
                for each in study.populations
            ),
            f"Views: {listing(study.views, len(study.views))}.",
            f"Method {settings.method}, recipe {settings.recipe}, at most {study.rounds} rounds, protocol "
            f"{settings.protocol}.",
        ]
    } | statement(study)
    if settings.is_private:
        sheet["How noisy"] = [
            expected_noise(study, size) for size in ([options.subjects] if options.subjects else (100, 300, 1000))
        ]
    for heading, sentences in sheet.items():
        print(f"\n{heading}")
        for sentence in sentences:
            print(
                textwrap.fill(
                    printable(sentence),
                    100,
                    initial_indent="  - ",
                    subsequent_indent="    ",
                    break_on_hyphens=False,
                )
            )
