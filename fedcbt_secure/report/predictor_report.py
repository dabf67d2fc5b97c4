"""A predictor's part of the report: its held-out scores, its calibration and its learning curve."""

from typing import TYPE_CHECKING

import numpy as np

from ..results.predictor import predictor_sentence
from ..results.summary import PredictorSummary
from .page import Page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SMOOTHED_ROUNDS = 10


def add_predictor(page: Page, summary: PredictorSummary | None, *, is_private: bool) -> None:
    if summary is None:
        return
    page.add("heading", f"Predicting {summary.target}")
    page.add("lead", predictor_sentence(summary))
    page.add(
        "text",
        f"The model is {summary.model}, with {summary.weights:,} weights, trained for {len(summary.losses)} rounds at "
        f"{len(summary.hospitals)} hospitals. The holdout comes from the same hospitals, so a new site may fare worse. "
        "`fedcbt score` applies the predictor to new subjects.",
    )
    if summary.scores:
        page.table([summary.scores])
    caption = "The mean loss in each round's sample" + (", which DP noises and caps." if is_private else ".")
    if summary.calibration:
        caption += " Beside it, held-out subjects in bins: a calibrated predictor lies on the diagonal."
    page.figure("predictor", caption, _curves, summary)


def _curves(summary: PredictorSummary) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((7.5, 3.0), layout="constrained")
    axes = figure.add_subplot(1, 1 + bool(summary.calibration), 1, xlabel="rounds trained", ylabel="training loss")
    losses, window = np.array(summary.losses, float), np.ones(_SMOOTHED_ROUNDS)
    sums, counts = (np.convolve(each, window)[: len(losses)] for each in (np.nan_to_num(losses), np.isfinite(losses)))
    axes.plot(losses, ".", markersize=3, alpha=0.5, label="one round")
    axes.plot(sums / np.where(counts > 0, counts, np.nan), label=f"mean of the last {_SMOOTHED_ROUNDS}")
    axes.legend()
    if summary.calibration:
        axes = figure.add_subplot(1, 2, 2, xlabel="predicted probability", ylabel="observed share")
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for level in dict.fromkeys(each.level for each in summary.calibration):
            own = [each for each in summary.calibration if each.level == level]
            axes.plot([each.predicted for each in own], [each.observed for each in own], "o-", label=f" {level[:20]}")
        axes.legend(fontsize=7)
    return figure
