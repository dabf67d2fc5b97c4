"""A finished study, as arrays and typed summaries."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from ..analyses.scores import templates_of
from ..arguments import checked_fields
from ..core.course import Outcome
from ..core.study import Study
from ..data.subjects import to_matrix
from ..errors import SettingsError
from ..learning.scores import correlation
from ..text import listing, suggestion
from ..version import __version__
from .cautions import cautions
from .consent import is_protected, privacy_account, statement
from .contrasts import contrast_summaries, contrast_table
from .noise import is_noise, template_error
from .norms import Norms
from .participants import participants
from .predictor import TrainedPredictor, predictor_summary, trained_predictor
from .summary import FORMAT, Names, PopulationSummary, Privacy
from .training import fit_of, history_of, method_of, model_of


@dataclass(frozen=True, eq=False)
class PopulationResult:
    """Templates are [R, R], in units of the `divisors` of the views. `summary` is `record` as plain dicts.

    `view_means` [V, R, R] are in each view's own units.
    """

    name: str
    template: np.ndarray
    direct: np.ndarray
    regions: tuple[str, ...]
    views: tuple[str, ...]
    divisors: np.ndarray
    model: dict[str, np.ndarray] | None
    record: PopulationSummary
    findings: dict[str, np.ndarray] = field(default_factory=dict)
    view_means: np.ndarray | None = None
    html: Callable[..., str] | None = None

    @cached_property
    def summary(self) -> dict[str, Any]:
        return msgspec.to_builtins(self.record)

    def to_frame(self) -> pd.DataFrame:
        """The template, with its regions' names."""
        return pd.DataFrame(self.template, list(self.regions), list(self.regions))

    def _repr_html_(self) -> str | None:
        return StudyResult({self.name: self}, html=self.html)._repr_html_()

    def __repr__(self) -> str:
        said = "".join(f" {caution}" for caution in self.record.cautions)
        return f"<template of {self.name!r}: {len(self.regions)} regions, by {self.record.method}.{said}>"


@checked_fields
@dataclass(frozen=True, eq=False)
class StudyResult:
    """Index it by a population's name. `template`, `regions` and `summary` serve a study of one population.

    `contrast` and `participants` are the tables of contrast.csv and participants.csv. A population has `template`,
    `direct`, `view_means`, `divisors`, `model`, `findings` and `summary`.

    Example: `result["cases-lh"].template`
    """

    populations: dict[str, PopulationResult]
    contrast: pd.DataFrame | None = field(default=None, repr=False)
    norms: Norms | None = field(default=None, repr=False)
    predictor: TrainedPredictor | None = field(default=None, repr=False)
    html: Callable[..., str] | None = field(default=None, repr=False, kw_only=True)

    @property
    def participants(self) -> pd.DataFrame:
        return pd.DataFrame([each.row for each in next(iter(self.populations.values())).record.participants])

    def __post_init__(self) -> None:
        if {type(each) for each in self.populations.values()} != {PopulationResult}:
            raise SettingsError("A StudyResult holds the results of populations. Get one from simulate.")

    def __getitem__(self, population: str) -> PopulationResult:
        if not isinstance(population, str) or population not in self.populations:
            raise _NoSuchPopulation(
                f"There is no population '{population}'. {suggestion(str(population), self.populations)}"
            )
        return self.populations[population]

    @property
    def only(self) -> PopulationResult:
        if len(self.populations) > 1:
            raise SettingsError(f"The study has several populations. Pick one by name: {listing(self.populations)}.")
        return next(iter(self.populations.values()))

    @property
    def template(self) -> np.ndarray:
        return self.only.template

    @property
    def regions(self) -> tuple[str, ...]:
        return self.only.regions

    @property
    def summary(self) -> dict[str, Any]:
        return self.only.summary

    def to_frame(self) -> pd.DataFrame:
        return self.only.to_frame()

    def _repr_html_(self) -> str | None:
        return self.html(self) if self.html else None


class _NoSuchPopulation(SettingsError, KeyError):
    __str__ = SettingsError.__str__


def result_of(study: Study, outcome: Outcome, html: Callable[..., str] | None = None) -> StudyResult:
    """`html` is how a notebook shows a result."""
    results, contrast = {}, contrast_table(study, outcome)
    contrasts = contrast_summaries(study, outcome, contrast)
    for index, population in enumerate(study.populations):
        templates, means = templates_of(outcome.results, index), outcome.results.get("view-means", {}).get(index)
        record = msgspec.structs.replace(_summary(study, outcome, index, templates), contrasts=contrasts)
        results[population.name] = PopulationResult(
            name=population.name,
            template=to_matrix(templates[record.method].astype(np.float64)),
            direct=to_matrix(templates["direct"].astype(np.float64)),
            regions=population.regions,
            views=study.views,
            divisors=outcome.results["scaling"].divisors,
            model=model_of(outcome, index),
            record=record,
            findings={name: np.asarray(outcome.results[name][index], float) for name in record.findings_from},
            view_means=None if means is None else to_matrix(means),
            html=html,
        )
    norms = Norms.of(outcome.results["norms"]) if "norms" in outcome.results else None
    return StudyResult(results, contrast, norms=norms, predictor=trained_predictor(study, outcome, record), html=html)


@cache
def versions() -> dict[str, str]:
    libraries = ("numpy", "matplotlib", "numba", "torch", "torch-geometric", "opacus", "cryptography", "pyzmq")
    return {"fedcbt-secure": __version__, "python": platform.python_version()} | {
        name: version(name) for name in libraries
    }


def _summary(study: Study, outcome: Outcome, index: int, templates: dict[str, np.ndarray]) -> PopulationSummary:
    population, results = study.populations[index], outcome.results
    method, fit = method_of(study, outcome, index), fit_of(outcome, index)
    means, scores = results.get("view-means", {}).get(index, ()), results.get("scores", {})
    holdout = scores.get("holdout", {}).get(index)
    if holdout and scores["noise"] and not all(holdout.values()):  # the noise made a distance negative
        holdout = None

    def sources(analysis: str) -> Names:
        return study.coverage.holders(index, outcome.hospitals[analysis]) if analysis in results else ()

    return PopulationSummary(
        format=FORMAT,
        study=study.name,
        fingerprint=study.fingerprint,
        views=study.views,
        divisors=tuple(results["scaling"].divisors.tolist()),
        hospitals=study.names,
        cohorts=study.cohorts,
        settings=msgspec.to_builtins(study.settings) | {"fraction": study.fraction},
        privacy=_privacy(study, outcome, index, templates[method]),
        statement=statement(study),
        verified=True,
        transcript=outcome.head.hex(),
        cautions=tuple(cautions(study, outcome, index)),
        participants=participants(study, outcome),
        predictor=predictor_summary(study, outcome),
        population=population.name,
        hemisphere=population.hemisphere,
        method=method,
        protected=is_protected(study),
        atlas=study.atlas,
        regions=population.regions,
        template_from=sources("drawing" if method == "dgn" else "template"),
        direct_from=sources("template"),
        findings_from={name: sources(name) for name in study.settings.analyses if name in results},
        training_fd=scores.get("training", {}).get(index, {}),
        correlation_with_direct=correlation(templates[method], templates["direct"]),
        rounds_run=len(fit.history) if fit else 0,
        round_kept=fit.kept_round if fit else 0,
        versions=versions(),
        history=history_of(study, fit, (2 * population.edge_count) ** 0.5),
        views_from=_views_from(study, sources("template")),
        view_means_from=sources("view-means"),
        view_influence={
            view: correlation(mean, templates[method])
            for view, mean in zip(study.views, means, strict=False)
            if np.isfinite(mean).all()
        },
        holdout_fd={"template": holdout[method], "direct": holdout["direct"]} if holdout else {},
    )


def _privacy(study: Study, outcome: Outcome, index: int, template: np.ndarray) -> Privacy | None:
    account, median, networks = privacy_account(study), outcome.results["template"][index], outcome.results["scaling"]
    if account is None:
        return None
    return Privacy(
        **msgspec.structs.asdict(account),
        edge_noise=median.average.variance**0.5,
        divisor_relative_error=float(networks.error),
        template_error=template_error(median, networks, template),
        is_noise=is_noise(median),
    )


def _views_from(study: Study, hospitals: Names) -> dict[str, Names]:
    views_of = study.coverage.views_of
    views = () if study.coverage.has_all_views else study.views
    return {view: tuple(name for name in hospitals if view in views_of[name]) for view in views}
