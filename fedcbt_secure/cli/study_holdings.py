"""`study new --holds`: what a hospital holds, where its card does not say so."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..data.names import name_key
from ..errors import SettingsError
from ..text import printable, suggestion
from . import options as shared

if TYPE_CHECKING:
    from ..core.parts import Member


def add_holdings(parser: argparse.ArgumentParser) -> None:
    meaning = "the views or groups of a hospital that lacks some, in place of its card's; repeat for each"
    shared.repeatable(parser)("--holds", type=shared.assignment, metavar="NAME=A,B", help=meaning)


def with_holdings(
    cards: Sequence["Member"], options: argparse.Namespace, views: Sequence[str], groups: Sequence[str]
) -> list["Member"]:
    stated, names = shared.merged(options.holds), [card.name for card in cards]
    for name in stated.keys() - names:
        raise SettingsError(f"--holds names '{printable(name)}', which has no card here. {suggestion(name, names)}")

    def is_view(word: str) -> bool:
        as_view, as_group = name_key(word) in map(name_key, views), word.casefold() in map(str.casefold, groups)
        if as_view == as_group:
            choices = suggestion(word, [*views, *filter(None, groups)])
            raise SettingsError(f"In --holds, '{printable(word)}' must be either a view or a group. {choices}")
        return as_view

    def restated(card: "Member") -> "Member":
        words = stated.get(card.name, [])
        own_views = list(filter(is_view, words))
        return card.holding(own_views or card.views, [word for word in words if word not in own_views] or card.groups)

    return list(map(restated, cards))
