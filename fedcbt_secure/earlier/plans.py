"""How earlier releases divided a DP budget. Fingerprints and ledgers rest on every number here, so none may change."""

import math
from collections.abc import Collection
from typing import NamedTuple


class Allotment(NamedTuple):
    """`steps` releases for each population, which share `weight`: a part of mu squared."""

    name: str
    first_step: int
    steps: int
    weight: float
    sample_rate: float | None = None


_OF_GAPS = {"count_weight": 0.15, "turn": 0.4, "shortest": 1e-06}
# The numbers that shaped each release of format 2. Its fingerprints cover them.
CONSTANTS: dict[str, dict[str, float]] = {
    "shares": {"count_weight": 0.4},
    "magnitude": {"lowest_bin": -21, "highest_bin": 30, "bins": 35},
    "scale": {"most_gain_0": 1.2, "most_gain_1": 2.5, "most_gain_2": 2.5, "least_gain": 0.3, "wanted_error": 0.08}
    | {"count_weight": 0.55, "far_weight": 0.83, "longest_excess": 0.75, "spread_gain": 0.7, "tolerated_error": 0.05}
    | {"narrowest_spread": 0.05, "widest_spread": 0.5, "farthest_divisor": 4},
    "direct": _OF_GAPS,
    "train": _OF_GAPS,
    "holdout": {"usual": 0.65, "count_weight": 0.5},
    "view-means": {"reach": 1, "count_weight": 0.5},
    "coding": {"lowest_power": -30, "highest_power": 40},
    "participants": {"reach": 3},
    "profile": {"direction": 0.88, "distance": 0.38, "count": 0.28, "octaves": 3},
    "contrast": {"products": 0.83, "terms": 0.13, "instruments": 0.01, "squares": 0.025, "counts": 0.005}
    | {"others_in_products": 0.12, "others_in_means": 0.2, "count_in_means": 0.25, "score_reach": 0.9}
    | {"square_reach": 1.8, "term_reach": 1.5, "winsor": 1.25},
}


def allotments(
    version: int, *, views: int, regions: int, rounds: int, sample_rate: float, asked: Collection[str]
) -> list[Allotment]:
    """Of a study file of this format. `asked` names what it wanted besides templates."""
    if version == 1:
        weights = {"magnitude": [0.06], "scale": [0.04, 0.1], "direct": [0.8 * step / 21 for step in range(1, 7)]}
        training = [Allotment("train", 0, rounds, 0.1, sample_rate), Allotment("template", 0, 1, 0.03)]
        return _one_step_each(weights) + (training if rounds else [])
    ramp = [math.sqrt(step + 1) for step in range(2 if rounds else 8)]
    unit = (min(max(0.003 * regions, 0.08), 0.3) if rounds else 0.8) / math.fsum(ramp)
    optional = {"shares": [0.03], "holdout": [0.2], "view-means": [0.8], "coding": [0.25], "contrast": [8.0, 1.2]}
    weights = {
        "magnitude": [round(min(0.008 + 0.012 * views, 0.25), 4)],
        "scale": [round(0.01 * math.sqrt(views), 4), round(0.02 * math.sqrt(views), 4), 0.03],
        "direct": [round(unit * rise, 4) for rise in ramp],
        "participants": [0.3 if "covariates" in asked else 0.015],
    } | {name: each for name, each in optional.items() if name in asked}
    training = [Allotment("train", 0, rounds, 0.7, sample_rate)] if rounds else []
    return _one_step_each(weights) + training + ([Allotment("profile", 0, 3, 3 * 0.22)] if "contrast" in asked else [])


def _one_step_each(weights: dict[str, list[float]]) -> list[Allotment]:
    return [Allotment(name, step, 1, weight) for name, each in weights.items() for step, weight in enumerate(each)]
