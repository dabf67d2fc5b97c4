"""`sparse-mask`: `double-mask` among neighbours only (SecAgg+, Bell et al. 2020). For benchmarks.

It holds against a coordinator that follows the protocol, and not against one that lies about who dropped out. So no
study can name it.
"""

import os
from collections.abc import Sequence
from functools import lru_cache

from ..arguments import checked
from .double_mask import DoubleMask, Graph
from .neighbours import Bounds, neighbourhoods
from .protocol import Sum


class SparseMask(DoubleMask):
    """Masks among neighbours. All need the same `bounds`, and a public `seed` drawn after the parties are named."""

    name = "sparse-mask"
    round_trips = 4
    # Neighbours each see another part of the list, so their signatures would prove nothing about the whole.
    signs_survivors = False

    @checked()
    def __init__(self, bounds: Bounds | None = None, seed: bytes | None = None) -> None:
        self.bounds = bounds or Bounds()
        self.seed = os.urandom(32) if seed is None else seed

    def peers(self, participants: tuple[str, ...], name: str) -> Sequence[str]:
        me = participants.index(name) + 1
        neighbourhood = _graph(participants, self.bounds, self.seed).neighbourhoods[me]
        return [participants[peer - 1] for peer in neighbourhood if peer != me]

    def graph(self, task: Sum) -> Graph:
        graph = _graph(task.participants, self.bounds, self.seed)
        return Graph(graph.neighbourhoods, graph.shares_needed, max(graph.answers_needed, task.threshold))


@lru_cache(4)
def _graph(participants: tuple[str, ...], bounds: Bounds, seed: bytes) -> Graph:
    parties = len(participants)
    design = bounds.design(parties)
    return Graph(
        neighbourhoods(participants, seed, design.degree), design.threshold, parties - bounds.dropouts(parties)
    )
