"""What a result says about a population's DGN: whether it gives the template, its weights, and its rounds."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..analyses.rounds import Fit
from ..analyses.training import may_fall_back
from ..core.course import Outcome
from ..core.study import Study
from ..learning.median import percent_lost
from ..text import listing
from .summary import Round

_FALLS_SHORT = 2.0  # percent of distance


def fit_of(outcome: Outcome, population: int) -> Fit | None:
    return outcome.results.get("training", {}).get(population)


def method_of(study: Study, outcome: Outcome, population: int) -> Literal["dgn", "direct"]:
    behind = _percent_behind(outcome, population)
    return "direct" if behind is None or (may_fall_back(study) and behind > _FALLS_SHORT) else "dgn"


def model_of(outcome: Outcome, population: int) -> dict[str, np.ndarray] | None:
    fit = outcome.results.get("training", {}).get(population)
    return fit and fit.learner.network.state_dict(fit.weights)


def history_of(study: Study, fit: Fit | None, loss_unit: float) -> tuple[Round, ...]:
    return tuple(
        Round(
            number,
            tuple(study.places_of(each.trained)),
            tuple(round(each.alphas.get(name, 0.0), 6) for name in study.names),
            each.loss * loss_unit if fit and fit.is_validated and each.loss is not None else None,
        )
        for number, each in enumerate(fit.history if fit else (), start=1)
    )


def training_cautions(study: Study, outcome: Outcome, population: int) -> Iterator[str]:
    if "training" not in outcome.results:
        return
    if (fit := fit_of(outcome, population)) is None:
        yield "These networks are not distance-like, so the direct method gives the template."
        return
    yield from absence_cautions(fit, "The DGN")
    if (behind := _percent_behind(outcome, population) or 0) > _FALLS_SHORT:
        mend = "so that gives the template" if may_fall_back(study) else "prefer direct.npy, or train for more rounds"
        yield f"The DGN ended {behind:.0f}% farther from the subjects than the direct method: {mend}."


def absence_cautions(fit: Fit, model: str) -> Iterator[str]:
    trained = {name for each in fit.history[: fit.kept_round] for name in each.trained}
    if absent := [name for name in fit.learner.holders if name not in trained]:
        yield f"{model} learnt nothing from {listing(absent, 20)}, who trained in none of its rounds."


def _percent_behind(outcome: Outcome, population: int) -> float | None:
    """As scored on the subjects or, under DP, as the gap between the two templates implies. None with no DGN."""
    results = outcome.results
    if (drawn := results.get("drawing", {}).get(population)) is None:
        return None
    if (scored := results.get("scores", {}).get("training", {}).get(population)) and scored["direct"] > 0:
        return 100 * (scored["dgn"] / scored["direct"] - 1)
    median = results["template"][population]
    distance = median.gap * len(results["scaling"].divisors) ** 0.5  # views' gaps are at about right angles
    return percent_lost(float(np.mean((drawn.template - median.template) ** 2)), distance)
