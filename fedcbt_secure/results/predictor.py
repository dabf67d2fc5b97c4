"""A study's trained predictor: its summary, its two files, and its predictions for new subjects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from ..analyses.predict import Trained, predictor_of
from ..arguments import checked
from ..core.course import Outcome
from ..core.study import Study
from ..data.subjects import Subjects, batches
from ..errors import DataError, SettingsError, StorageError
from ..learning.inputs import Inputs, Shape
from ..learning.own_model import is_loaded, is_own, load_model
from ..learning.predictors import Examples, predictor_for, probabilities
from ..text import listing
from .accuracy import BOUNDS, LEAST_SCORED, calibration_of, scores_of
from .people import Data, People
from .summary import PopulationSummary, PredictorSummary
from .training import absence_cautions

WEIGHTS, INPUTS = "predictor.safetensors", "predictor-inputs.safetensors"
_USELESS_SCORE_ERROR = 0.15


@dataclass(frozen=True, eq=False)
class TrainedPredictor:
    """`weights` is the model's `state_dict`. A party that replays a study without its own model has none.

    `centres` and `scales` [V, features] standardise the inputs, once each view is divided by its `divisors`.
    """

    record: PopulationSummary
    weights: dict[str, np.ndarray]
    divisors: np.ndarray
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def from_bytes(cls, record: PopulationSummary, weights: bytes, inputs: bytes) -> Self:
        return cls(record, safetensors.numpy.load(weights), **safetensors.numpy.load(inputs))

    @property
    def summary(self) -> PredictorSummary:
        assert self.record.predictor
        return self.record.predictor

    @property
    def scores(self) -> dict[str, float]:
        """On the holdout. One that DP noise pushed out of its range is given by a bound, such as `auc_at_least`."""
        return self.summary.scores

    def files(self) -> dict[str, bytes]:
        inputs = {name: np.ascontiguousarray(getattr(self, name)) for name in ("divisors", "centres", "scales")}
        contents = {WEIGHTS: self.weights, INPUTS: inputs}
        return {name: safetensors.numpy.save(each, {"format_version": "1"}) for name, each in contents.items() if each}

    @checked(data=["subjects"])
    def predict(self, subjects: Data, *, model: str | Path | type | None = None, device: str = "cpu") -> pd.DataFrame:
        """The columns `subject` and `prediction`, and for a category `probability_LEVEL` for each level.

        Args:
            subjects: what `read` returned, `Subjects`, or a mapping from 'lh' and 'rh' to those.
            model: the study's own model, if it had one: its class, or 'FILE.py:CLASS'.
            device: 'cpu' or 'cuda'.

        Example: `result.predictor.predict(fedcbt.read("new.csv"))`
        """
        summary, panels = self.summary, self._panels(subjects)
        if model is not None:
            if not is_own(summary.model):
                raise SettingsError("This study ran no model from a file. Leave out --model.")
            load_model(model if isinstance(model, type) else str(model), (summary.model, summary.model_sha256))
        sizes, outputs = tuple(map(len, summary.regions.values())), len(summary.levels) or 1
        shape = Shape(sizes, len(self.record.views), outputs, summary.is_on_edges)
        predictor = predictor_for(summary.model, summary.model_sha256, shape, summary.widths, summary.seed, device)
        inputs = Inputs(shape, self.divisors, self.centres, self.scales)
        try:
            change = predictor.change_to(self.weights)
        except (KeyError, ValueError):
            raise StorageError("The weights do not fit the model. Install the study's versions of torch.") from None

        def of_batch(rows: slice) -> np.ndarray:
            some = [replace(each, values=each.values[rows], ids=each.ids[rows]) for each in panels]
            return predictor.outputs(change, Examples(inputs.features(some), lambda: inputs.edges(some)))

        with np.errstate(all="ignore"):
            found = np.concatenate(list(map(of_batch, batches(len(panels[0]), 8 * sum(shape.edges)))), dtype=float)
            return pd.DataFrame({"subject": panels[0].ids} | self._columns(found))

    def _columns(self, outputs: np.ndarray) -> dict[str, object]:
        summary = self.summary
        if not summary.levels:
            return {"prediction": summary.centre + summary.scale * outputs[:, 0]}
        chances = probabilities(outputs)
        best = np.where(np.isfinite(chances).all(axis=1), np.array(summary.levels)[chances.argmax(axis=1)], "")
        return {"prediction": best} | {f"probability_{each}": chances[:, at] for at, each in enumerate(summary.levels)}

    def _panels(self, subjects: Data) -> list[Subjects]:
        panels = People.of(subjects, self.summary.regions, self.record, {}, {}).panels
        if lacking := [name for name, each in panels.items() if np.isnan(each.values).all()]:
            raise DataError(f"The predictor reads {listing(panels)}, and the data lacks {listing(lacking)}. Add it.")
        if not (self.summary.is_on_edges or all(each.morphological for each in panels.values())):
            raise DataError("The predictor reads regional measures, and this data holds matrices. Give the measures.")
        return list(panels.values())


def trained_predictor(study: Study, outcome: Outcome, record: PopulationSummary) -> TrainedPredictor | None:
    trained: Trained | None = outcome.results.get("predict")
    if not (trained and (summary := record.predictor)):
        return None
    has_model = not is_own(summary.model) or is_loaded(summary.model, summary.model_sha256)
    weights = predictor_of(study).state_dict(trained.fit.weights) if has_model else {}
    return TrainedPredictor(record, weights, trained.inputs.divisors, trained.inputs.centres, trained.inputs.scales)


def predictor_summary(study: Study, outcome: Outcome) -> PredictorSummary | None:
    trained: Trained | None = outcome.results.get("predict")
    if not trained:
        return None
    settings, target = study.settings, trained.target
    scores, error = scores_of(trained.held_out, target)
    return PredictorSummary(
        target=target.name,
        unit=study.variables[target.name].unit if target.name in study.variables else "",
        levels=target.levels,
        centre=target.centre,
        scale=target.scale,
        model=settings.model or "linear",
        model_sha256=settings.model_sha256,
        widths=tuple(settings.widths),
        seed=settings.seed,
        weights=trained.fit.learner.size,
        is_on_edges=trained.inputs.shape.is_on_edges,
        regions={each.hemisphere or study.populations[each.populations[0]].name: each.regions for each in study.panels},
        hospitals=outcome.hospitals["predict"],
        holdout_subjects=max(0, round(trained.held_out.sums["subjects"])),
        scores=scores,
        score_error=error,
        calibration=tuple(calibration_of(trained.held_out, target)) if scores else (),
        losses=tuple(None if each.loss is None else round(each.loss, 4) for each in trained.fit.history),
    )


def predictor_cautions(outcome: Outcome) -> Iterator[str]:
    if not (trained := outcome.results.get("predict")):
        return
    yield from absence_cautions(trained.fit, "The predictor")
    scores, error = scores_of(trained.held_out, trained.target)
    if all(each.loss is None for each in trained.fit.history):
        yield "The predictor may have learnt nothing: its model failed on the subjects, or DP noise hides them."
    if not any(name.startswith(("r_squared", "auc")) for name in scores):
        yield (
            f"The holdout is too small to score the predictor: it needs {LEAST_SCORED} subjects that differ in the "
            "target, and more under DP. Add subjects, or raise --holdout."
        )
    elif error > _USELESS_SCORE_ERROR:
        yield f"DP noise leaves the predictor's score uncertain by {error:.2f}. Judge it on other subjects."
    elif scores.get("r_squared", 1) <= 0 or scores.get("auc", scores.get("auc_at_most", 1)) <= 0.5:
        yield "On the holdout, the predictor does no better than a guess that ignores the brain."


def predictor_sentence(summary: PredictorSummary) -> str:
    names = {"r_squared": "R squared", "auc": "AUC", "mean_absolute_error": "mean error", "error_rate": "error rate"}
    labels = {name + end: f"{words} {bound}" for name, words in names.items() for end, bound in BOUNDS.items()}
    parts = [f"{words}{summary.scores[name]:.2f}" for name, words in labels.items() if name in summary.scores]
    if not parts:
        return f"A predictor of {summary.target} was trained, but could not be scored."
    parts[0] += f" (DP noise: {summary.score_error:.2f})" if summary.score_error else ""
    return (
        f"Predicting {summary.target} for {'about ' * bool(summary.score_error)}{summary.holdout_subjects} held-out "
        f"subjects: {', '.join(parts)} {'' if summary.levels else summary.unit}".strip()
        + "."
    )
