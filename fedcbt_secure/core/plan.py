"""A study's plan: every release that its hospitals approve."""

from typing import Literal

import msgspec

Kind = Literal["total", "own sum", "total of own sums", "unbounded total"]
# The kinds that read subjects under DP, and so take a share of the budget.
CHARGED: tuple[Kind, ...] = ("total", "own sum")


class Release(msgspec.Struct, frozen=True, kw_only=True):
    """Up to `steps` queries of one kind, of at most `values` numbers each.

    Under DP the steps share `weight`, a part of mu squared, equally. A study that only learns templates has weights
    that add up to about 1. Only a release that `is_round` may be taken over fewer than its analysis's hospitals.
    `what` is for the consent sheet, and `seconds` is about what one subject's row costs on one core.
    """

    name: str
    what: str
    values: int
    kind: Kind = "total"
    steps: int = 1
    weight: float = 0.0
    sample_rate: float = 1.0
    is_round: bool = False
    seconds: float = 2e-5


class Planned(msgspec.Struct, frozen=True, kw_only=True):
    """One analysis in a plan. `numbers` counts what its results say about brains, for the guard on size."""

    name: str
    version: int
    releases: tuple[Release, ...]
    numbers: int = 0
    needs_measures: bool = False
