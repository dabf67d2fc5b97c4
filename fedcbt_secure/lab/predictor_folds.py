"""One fold of a predictor's cross-validation: train without the test subjects, and score on all of them together."""

import numpy as np

from ..core.settings import RANGES, Settings
from ..core.study import Study
from ..errors import DataError
from ..results.predictor import TrainedPredictor
from .sites import Held, Sites


def fold_settings(settings: Settings) -> Settings:
    """The fold is the test, so the study's own holdout is as small as it can be."""
    widths = settings.widths if settings.model == "graph" else ()
    return settings.changed(
        widths=widths, holdout=RANGES["holdout"][1], view_means=False, method="direct", epochs=1, recipe="default"
    )


def prediction_scores(study: Study, predictor: TrainedPredictor, test: Sites) -> dict[str, float]:
    pairs = [pair for held in test.holdings.values() for pair in _predictions(study, predictor, held)]
    observed, predicted = map(np.concatenate, zip(*pairs, strict=True))
    return {name: float(score) for name, score in _scores(observed, predicted).items()}


def _predictions(study: Study, predictor: TrainedPredictor, held: Held) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each group at one hospital: what was observed [n], and the predictions [n] or probabilities [n, levels]."""
    name, levels, found = predictor.summary.target, predictor.summary.levels, []
    for place in range(len(study.groups)):
        populations = [study.populations[panel.populations[place]].name for panel in study.panels]
        parts = [held[each] for each in populations]
        frame = predictor.predict(dict(zip(predictor.summary.regions, parts, strict=True)))
        observed = np.full(len(frame), float(place))
        if variable := study.variables.get(name):
            cells = {
                subject: cell
                for each in parts
                for own, column in each.covariates.items()
                if own.casefold() == name.casefold()
                for subject, cell in zip(each.ids, column, strict=True)
            }
            observed = variable.coded([cells[subject] for subject in frame.subject], list(frame.subject))
        found.append((observed, frame.iloc[:, 2:].to_numpy() if levels else frame.prediction.to_numpy()))
    return found


def _scores(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    from scipy.stats import mannwhitneyu

    if np.ptp(observed) == 0 or not np.isfinite(predicted).all():
        raise DataError("A fold cannot be scored: all its targets are equal, or the model failed. Use fewer folds.")
    if predicted.ndim == 1:
        errors = predicted - observed
        return {"r_squared": 1 - np.mean(errors**2) / observed.var(), "mean_absolute_error": np.abs(errors).mean()}
    sides = [(own[observed == level], own[observed != level]) for level, own in enumerate(predicted.T)]
    areas = [mannwhitneyu(cases, others).statistic / len(cases) / len(others) for cases, others in sides if len(cases)]
    return {"auc": np.mean(areas), "error_rate": np.mean(predicted.argmax(axis=1) != observed)}
