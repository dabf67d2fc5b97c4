"""Say on a hospital's card which views and groups it holds."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..text import listing
from . import data_options
from . import options as shared
from .console import say
from .study_layout import layout_from

if TYPE_CHECKING:
    from ..core.parts import Member


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("card", type=Path, metavar="CARD", help="the card to rewrite; its keys stay as they are")
    parser.add_argument("--groups", type=shared.names, default=[], metavar="A,B", help="the groups that it holds")
    data_options.add_data(parser, "--like")
    parser.epilog = (
        "Name the views with --views, or take them from data with --like DATA. Naming only views keeps the card's "
        "groups, and the other way round. Naming neither says that it holds everything."
    )


def run(options: argparse.Namespace) -> None:
    from ..core.keys import read_card, write_card

    card = read_card(options.card)
    views = layout_from(options).views if options.like else options.views
    card = (
        card.holding(views or card.views, options.groups or card.groups) if views or options.groups else card.holding()
    )
    write_card(options.card, card)
    say(f"{what_it_says(card)} Send {options.card} to whoever writes the study file.")


def what_it_says(card: "Member") -> str:
    views, groups = listing(card.views, 32) or "every view", listing(card.groups, 64) or "every group"
    return f"The card says that {card.name} holds {views}, for {groups}. It has no counts and no ids."
