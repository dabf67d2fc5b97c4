"""The two DGNs, and how each is trained."""

from typing import NamedTuple


class Schedule(NamedTuple):
    """Validation losses within `tolerance` of the least one tie with it."""

    learning_rate: float
    rounds: int
    patience: int
    tolerance: float


class Recipe(NamedTuple):
    """One that `is_published` is trained as in its paper, unless DP is on. The default schedule then serves it."""

    widths: tuple[int, ...]
    region_features: int
    schedule: Schedule
    is_published: bool


RECIPES = {
    "default": Recipe((16, 16, 16), 16, Schedule(0.012, 100, 50, 0.005), is_published=False),
    # Fed-CBT (Bayram & Rekik 2021).
    "paper": Recipe((36, 24, 5), 0, Schedule(0.00084, 750, 11, 0), is_published=True),
}
