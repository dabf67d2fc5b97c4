"""What a linear model explains: regional measures, edges, left-right asymmetries, and outcomes with no network."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Literal, NamedTuple, Self

import numpy as np

from ..core.batches import Batch
from ..core.queries import Array
from ..core.study import Study
from ..data.names import HEMISPHERES, camel_words, name_key
from ..data.subjects import edge_ends
from ..errors import SettingsError
from ..text import shown, suggestion
from .features import Features

Kind = Literal["region", "edge", "asymmetry", "outcome"]
_KINDS: dict[str, Kind] = {"regions": "region", "edges": "edge", "asymmetry": "asymmetry", "outcomes": "outcome"}
_WITHIN = re.compile(rf"({'|'.join(_KINDS)})\s*\((.*)\)")
_OUTCOMES = -1  # in the place of a view


class Pair(NamedTuple):
    """A name without its side, and the places of its left and right among all panels' regions, or the outcomes."""

    name: str
    left: int
    right: int


class Block(NamedTuple):
    """Features of one unit. `place` is their panel's, or that of the one outcome."""

    kind: Kind
    view: int
    place: int


@dataclass(frozen=True, eq=False)
class Measures:
    """Blocks of one kind stand together, and are one family for the false discovery rate."""

    study: Study
    blocks: tuple[Block, ...]

    @classmethod
    def parse(cls, study: Study, text: str) -> Self:
        """From the left side of a formula, as in 'thickness + edges(area) + asymmetry + outcomes'."""
        named = [part.strip(" `") for part in text.split("+") if part.strip()]
        blocks = {block for part in named or [""] for block in _blocks(study, part)}
        order = list(_KINDS.values())
        return cls(study, tuple(sorted(blocks, key=lambda each: (order.index(each.kind), each.place, each.view))))

    @cached_property
    def sizes(self) -> list[int]:
        return [self._size(block) for block in self.blocks]

    @cached_property
    def families(self) -> dict[Kind, slice]:
        kinds, ends = [block.kind for block in self.blocks], np.cumsum([0, *self.sizes])
        return {kind: slice(ends[kinds.index(kind)], ends[kinds.index(kind) + kinds.count(kind)]) for kind in kinds}

    def features(self, name: str) -> Features:
        return Features(name, self.values, np.repeat(np.arange(len(self.blocks)), self.sizes))

    def values(self, batch: Batch) -> Array:
        """[n, F]. They are never harmonised, since each hospital has an intercept."""
        return self._values(batch) if "edge" in self.families else batch.cached(self, self._values, sum(self.sizes))

    def _values(self, batch: Batch) -> Array:
        panels = [batch.subjects(panel) for panel in range(len(self.study.panels))]
        regional = [
            each.values if each.morphological else np.full((len(batch), len(each.views), len(each.regions)), np.nan)
            for each in panels
        ]
        values = np.empty((sum(self.sizes), len(batch)))  # features first: whole rows are quicker to gather
        for (kind, view, place), part in zip(self.blocks, np.split(values, np.cumsum(self.sizes)), strict=False):
            if kind == "region":
                part[:] = regional[place][:, view].T
            elif kind == "outcome":
                part[:] = batch.outcomes[:, place]
            elif kind == "asymmetry":
                every = batch.outcomes if view == _OUTCOMES else np.hstack([each[:, view] for each in regional])
                left, right = (every[:, places].T for places in list(zip(*_pairs(self.study, view), strict=True))[1:])
                sizes = np.abs(left) + np.abs(right)
                part[:] = 2 * (left - right) / np.where(sizes > 0, sizes, np.nan)
            elif panels[place].morphological:
                own, (later, earlier) = regional[place][:, view].T.copy(), edge_ends(len(panels[place].regions))
                np.abs(np.subtract(own.take(later, 0), own.take(earlier, 0), out=part), out=part)
            else:
                part[:] = panels[place].values[:, view].T
        return values.T

    def labels(self) -> dict[str, Array]:
        """Each feature's hemisphere, kind, view, region and other region."""
        rows = [np.broadcast_arrays(*(np.array(each, object) for each in self._labels(block))) for block in self.blocks]
        names = ("hemisphere", "kind", "view", "region", "other_region")
        return {name: np.concatenate(parts) for name, parts in zip(names, zip(*rows, strict=True), strict=True)}

    def _labels(self, block: Block) -> tuple[object, ...]:
        study, (kind, view, place) = self.study, block
        name = "outcomes" if view == _OUTCOMES else study.views[view]
        if kind == "outcome":
            return "", kind, name, [study.settings.outcomes[place]], ""
        if kind == "asymmetry":
            return "", kind, name, [pair.name for pair in _pairs(study, view)], ""
        panel = study.panels[place]
        regions, (later, earlier) = np.array(panel.regions, object), edge_ends(len(panel.regions))
        side = (
            panel.hemisphere
            if panel.hemisphere or len(study.panels) == 1
            else study.populations[panel.populations[0]].name
        )
        return (
            (side, kind, name, regions, "")
            if kind == "region"
            else (side, kind, name, regions[earlier], regions[later])
        )

    def _size(self, block: Block) -> int:
        if block.kind in ("outcome", "asymmetry"):
            return 1 if block.kind == "outcome" else len(_pairs(self.study, block.view))
        panel = self.study.panels[block.place]
        return len(panel.regions) if block.kind == "region" else panel.edge_count


def _blocks(study: Study, text: str) -> Iterator[Block]:
    settings, views = study.settings, list(range(len(study.views)))
    usual = [settings.contrast_on] if settings.contrast_on else ["regions"] + ["edges"] * (not settings.is_private)
    within = _WITHIN.fullmatch(text)
    kinds, name = ([within[1]], within[2].strip(" `")) if within else ([text], "") if text in _KINDS else (usual, text)
    if not text and not settings.contrast_on and settings.outcomes:
        kinds = [*kinds, "outcomes"]
    if not within and name and name_key(name) in (outcomes := list(map(name_key, settings.outcomes))):
        yield Block("outcome", _OUTCOMES, outcomes.index(name_key(name)))
        return
    views = [view for view in views if not name or name_key(study.views[view]) == name_key(name)]
    if not views and (kinds, name) != (["asymmetry"], "outcomes"):
        known = [*study.views, *settings.outcomes, *_KINDS]
        raise SettingsError(f"The study has no view or outcome {shown(name)}. {suggestion(name, known)}")
    for kind in map(_KINDS.__getitem__, kinds):
        if kind == "outcome":
            blocks = [Block(kind, _OUTCOMES, place) for place in range(len(settings.outcomes))]
        elif kind == "asymmetry":
            sources = views + [_OUTCOMES] * (name in ("", "outcomes"))
            blocks = [Block(kind, view, 0) for view in sources if _pairs(study, view)]
        else:
            blocks = [Block(kind, view, panel) for view in views for panel in range(len(study.panels))]
        if not blocks:
            lacking = "outcomes. Name them with --outcome" if kind == "outcome" else "both hemispheres. Give both"
            raise SettingsError(f"A model of {kind} needs a study with {lacking}.")
        yield from blocks


def _pairs(study: Study, view: int) -> Sequence[Pair]:
    regions = (f"{panel.hemisphere} {region}" for panel in study.panels for region in panel.regions)
    return _pairs_among(tuple(study.settings.outcomes if view == _OUTCOMES else regions))


@lru_cache(8)
def _pairs_among(names: tuple[str, ...]) -> Sequence[Pair]:
    places: dict[str, dict[str, int]] = {}
    for place, name in enumerate(names):
        words = [word for word, _ in groupby(camel_words(name))]
        if sides := [word for word in words if word in HEMISPHERES]:
            stem = "_".join(word for word in words if word != sides[0])
            places.setdefault(stem, {})[HEMISPHERES[sides[0]]] = place
    return [Pair(stem, sides["lh"], sides["rh"]) for stem, sides in places.items() if len(sides) == 2]
