"""Cross-validation of ways to learn a template, and scores of a saved one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..analyses.predict import with_model
from ..analyses.scores import templates_of
from ..arguments import checked
from ..core.course import Outcome
from ..core.policy import FEWEST_SUBJECTS
from ..core.settings import HARMONISING, QUESTIONS, RANGES, Settings
from ..core.study import Study
from ..data.subjects import MAX_MAGNITUDE, pooled, to_edges
from ..errors import DataError, SettingsError
from ..learning import scores
from ..learning.median import geometric_median
from ..learning.own_model import is_own
from ..learning.scaled import Scaled, study_divisors
from ..nodes.observer import Observer
from ..results.folder import read_result
from ..results.records import result_of
from ..results.training import method_of
from .absences import Absences
from .declarations import with_declarations
from .harmonised_folds import fold_of
from .intervals import Record, summarised
from .kept_runs import Lasting, Run
from .local_study import LocalStudy
from .predictor_folds import fold_settings, prediction_scores
from .runner import Runner
from .saved_templates import subjects_like
from .sites import Hospitals, Sites

_FEWEST_SCORED = 3
MEASURES = ("fd", "excess_percent", "correlation", *(f"kl_{name}" for name in scores.CENTRALITIES))


@dataclass(frozen=True)
class Strategy:
    """`who` learns: 'cohorts' (a secure study), 'singles' (the paper's schedule), 'alone' or 'pooled'.

    A baseline cannot harmonise, so it learns from subjects that a study with the settings `harmonised_by` has.
    """

    name: str
    settings: Settings
    who: str = "cohorts"
    harmonised_by: Settings | None = None
    absences: Absences | None = None


@dataclass(frozen=True)
class Evaluation:
    """`results` has a row for each population, strategy, seed, fold and hospital; `summary` averages them.

    `inherited` counts the learning runs that an earlier release had left in the folder, by release.
    """

    results: list[Record]
    summary: list[Record]
    inherited: dict[str, int] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.results)

    def _repr_html_(self) -> str:
        return pd.DataFrame(self.summary).to_html(index=False)


@checked(data=["hospitals"], keywords=Settings)
def evaluate(
    hospitals: Hospitals,
    settings: Settings | None = None,
    *,
    folds: int = 5,
    seeds: int = 1,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    observer: Observer | None = None,
    slow: Mapping[str, int] | None = None,
    absent: float = 0.0,
    **changes: Any,
) -> Evaluation:
    """Cross-validate a configuration beside its baselines: the direct method, each hospital alone, and pooled data.

    Args:
        hospitals, settings: as for `simulate`. Any setting may also be a keyword. With `predict`, the predictor is
            scored in place of the templates.
        slow, absent: as for `simulate`. With them, or a `fraction`, temporal and plain weighting are both run.
        folds, seeds: the folds within each hospital, and the repeats of them all.
        out: a folder that keeps finished runs, so that the same call resumes. `overwrite` starts afresh.
        scheduler: the address of a Dask scheduler, in place of the local cores.
        observer: hears the progress.

    Example: `evaluate(synthetic_hospitals(3), folds=2, method="direct").to_frame()`
    """
    settings, sites = Settings.given(settings, with_model(settings, changes)), Sites.of(hospitals)
    if (settings.harmonise or settings.predict) and not settings.covariates and "covariates" not in changes:
        settings = settings.changed(covariates=sites.covariates)
    settings = with_declarations(sites, settings)
    strategies = [Strategy("federated", settings, absences=Absences.given(slow, absent))]
    if strategies[0].absences or (settings.fraction or 1) < 1:
        other = "plain" if settings.aggregation == "temporal" else "temporal"
        strategies.append(
            replace(strategies[0], name=f"federated, {other}", settings=settings.changed(aggregation=other))
        )
    strategies += _predictor_baselines(settings) if settings.predict else _template_baselines(settings)
    with Runner(out, scheduler=scheduler, observer=observer, has_workers=not is_own(settings.model)) as runner:
        return cross_validate(sites, strategies, folds, seeds, runner, overwrite)


def _template_baselines(settings: Settings) -> list[Strategy]:
    """They learn templates and nothing else: one hospital alone could answer no other question."""
    unasked = {name: getattr(Settings(), name) for name in QUESTIONS | HARMONISING}
    exact = settings.changed(epsilon=None, protocol="pairwise", **unasked)
    baselines = [Strategy(who, exact, who, settings if settings.harmonise else None) for who in ("alone", "pooled")]
    return [Strategy("direct", settings.changed(method="direct")), *baselines]


def _predictor_baselines(settings: Settings) -> list[Strategy]:
    """What the study gives up: by DP and by not pooling, and against the simplest model."""
    exact = settings.changed(epsilon=None, protocol="pairwise", fraction=None)
    strategies = [Strategy("pooled, without DP", exact, "pooled")]
    if settings.model not in ("", "linear"):
        linear = settings.changed(model="", model_sha256="", model_weights=None, widths=(), learning_rate=None)
        strategies.append(Strategy("linear", linear))
    return strategies


@checked(data=["hospitals"])
def reproduce(
    hospitals: Hospitals,
    *,
    rounds: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> Evaluation:
    """The experiment of Bayram & Rekik 2021 in three folds, with the secure default beside it.

    `rounds` and `seed` are the settings of those names. The other parameters are those of `evaluate`.

    Example: `reproduce(synthetic_hospitals(3), rounds=5).summary`
    """
    paper = Settings(recipe="paper", method="dgn", rounds=rounds, seed=seed, protocol="plain")
    strategies = [
        Strategy("no federation (unprotected)", paper, "alone"),
        Strategy("plain (unprotected)", paper.changed(aggregation="plain", fraction=0.91), "singles"),
        Strategy("temporal (unprotected)", paper.changed(fraction=1 / 3), "singles"),
        Strategy("secure default", Settings(rounds=rounds, seed=seed)),
        Strategy("secure direct", Settings(method="direct", seed=seed)),
    ]
    with Runner(out, scheduler=scheduler, observer=observer) as runner:
        return cross_validate(Sites.of(hospitals), strategies, 3, 1, runner, overwrite)


def check_folds(sites: Sites, settings: Settings, folds: int) -> None:
    """Find bad data now, in this process, and not in the middle of the runs."""
    sites.require_same("cross-validation")
    LocalStudy(sites, settings, least_subjects=FEWEST_SUBJECTS)
    fewest = min(map(len, sites.every_part))
    if fewest < folds or fewest - -(-fewest // folds) < FEWEST_SUBJECTS:
        raise DataError(
            f"A hospital has {fewest} subjects in a population, too few for {folds} folds. Use fewer folds, "
            "or leave small sites out with --least-subjects or --exclude."
        )


def cross_validate(
    sites: Sites, strategies: Sequence[Strategy], folds: int, seeds: int, runner: Runner, overwrite: bool
) -> Evaluation:
    if not (2 <= folds <= 100 and 1 <= seeds <= 100):
        raise SettingsError("Choose 2 to 100 folds and 1 to 100 seeds.")
    first_seed = strategies[0].settings.seed
    if first_seed + seeds - 1 > RANGES["seed"][2]:
        raise SettingsError(f"Repeats count up from the seed, and {first_seed} leaves no room. Choose a smaller one.")
    check_folds(sites, strategies[0].settings, folds)
    runner.claim(overwrite, sites, strategies, folds, seeds)
    splits = [(fold, folds, first_seed + seed) for seed in range(seeds) for fold in range(folds)]
    if strategies[0].settings.predict:
        rows = runner.map(
            "learning", [Run(_predict_fold, (sites, split, each)) for split in splits for each in strategies]
        )
        return Evaluation(rows, summarised(rows, ("target", "strategy"), list(rows[0])[4:]))
    learnt = iter(runner.map("learning", [_learning(sites, split, each) for split in splits for each in strategies]))
    harmonising = [each.settings for each in strategies[:1] if each.settings.harmonise]
    runs = [
        Run(_score_fold, (sites, split, {each.name: next(learnt) for each in strategies}, *harmonising))
        for split in splits
    ]
    evaluation = _evaluation([row for rows in runner.map("scoring", runs) for row in rows])
    return replace(evaluation, inherited=dict(runner.inherited))


def _learning(sites: Sites, split: tuple[int, int, int], strategy: Strategy) -> Run:
    """Releases agree closely on exact templates, but spend a DP budget differently."""
    count = len(sites.holdings) if strategy.who == "alone" else 1
    shapes = [(count, population.edge_count) for population in sites.populations]
    lasting = Lasting(partial(_are_templates, shapes), mix=not strategy.settings.is_private)
    return Run(learn_fold, (sites, split, strategy), lasting)


def _are_templates(shapes: Sequence[tuple[int, int]], learnt: Any) -> bool:
    try:
        arrays = [np.array(each, np.float64) for each in learnt]
    except (TypeError, ValueError, OverflowError):
        return False
    return [each.shape for each in arrays] == shapes and all((np.abs(each) < MAX_MAGNITUDE).all() for each in arrays)


def shared_divisors(sites: Sites) -> np.ndarray:
    return study_divisors(sites.every_part)


def learn_fold(sites: Sites, split: tuple[int, int, int], strategy: Strategy) -> list[list[np.ndarray]]:
    """Templates by population: one for all hospitals, or one for each. Test subjects are dropped first."""
    training, _ = fold_of(sites, split, strategy.harmonised_by)
    studies = list(_studies(training, strategy, strategy.settings.changed(seed=split[2])))
    return [
        [templates_of(outcome.results, index)[method_of(study, outcome, index)] for study, outcome in studies]
        for index in range(len(sites.populations))
    ]


def _studies(training: Sites, strategy: Strategy, settings: Settings) -> Iterator[tuple[Study, Outcome]]:
    if strategy.who == "alone":
        studies = [replace(training, holdings={name: held}) for name, held in training.holdings.items()]
    elif strategy.who == "pooled":
        studies = [replace(training, holdings={"pool": training.pooled()})]
    else:
        studies = [training]
    divisors = None if strategy.who == "cohorts" else shared_divisors(training)
    for each in studies:
        local = LocalStudy(
            each,
            settings,
            cohorts=None if strategy.who == "cohorts" else [[name] for name in each.holdings],
            least_subjects=FEWEST_SUBJECTS,
            unprotected=strategy.who != "cohorts",
            divisors=divisors,
        )
        yield local.study, local.run(schedule=strategy.absences.schedule(local.study) if strategy.absences else None)


def _predict_fold(sites: Sites, split: tuple[int, int, int], strategy: Strategy) -> Record:
    training, test = sites.as_groups().fold(*split)
    ((study, outcome),) = _studies(training, strategy, fold_settings(strategy.settings).changed(seed=split[2]))
    predictor = result_of(study, outcome).predictor
    assert predictor
    names = {"target": study.settings.predict, "strategy": strategy.name, "seed": split[2], "fold": split[0] + 1}
    return names | prediction_scores(study, predictor, test)


def _score_fold(
    sites: Sites, split: tuple[int, int, int], learnt: Mapping[str, Any], harmonising: Settings | None = None
) -> list[Record]:
    training, test = fold_of(sites, split, harmonising)
    divisors, rows = shared_divisors(training), []
    for index, population in enumerate(sites.populations):
        floor = geometric_median(Scaled(pooled(training.parts(index)), divisors))
        for place, (hospital, subjects) in enumerate(zip(test.holdings, test.parts(index), strict=True)):
            templates = {name: np.array(each[index][place % len(each[index])]) for name, each in learnt.items()}
            rows += _scored(templates, floor, Scaled(subjects, divisors), population.name, hospital, split[2], split[0])
    return rows


@checked(data=["hospitals"])
def score_saved(template: str | Path, hospitals: Hospitals) -> Evaluation:
    """Score the `template` in a result's folder, in its own units, on the subjects of `hospitals`.

    The floor is theirs, so it is a hard one. Of several groups or hemispheres, the template's own are scored.

    Example: `score_saved("result", {"new": synthetic_hospitals(4)[3]}).summary`
    """
    saved = read_result(Path(template))
    summary, divisors = saved.summary, np.array(saved.summary.divisors)
    aligned = subjects_like(Sites.of(hospitals), summary)
    everyone = pooled(list(aligned.values()))
    if len({values.tobytes() for values in everyone.values}) < _FEWEST_SCORED:
        raise DataError(
            f"A template is judged against its subjects' own best one, which takes {_FEWEST_SCORED} different subjects "
            "at the least. To hold a person against a study, use `fedcbt score`."
        )
    floor = geometric_median(Scaled(everyone, divisors))
    templates = {"template": to_edges(saved.template), "direct": to_edges(saved.direct)}
    rows = [
        _scored(templates, floor, Scaled(part, divisors), summary.population, name) for name, part in aligned.items()
    ]
    return _evaluation([row for each in rows for row in each])


def _scored(
    templates: Mapping[str, np.ndarray],
    floor: np.ndarray,
    test: Scaled,
    population: str,
    hospital: str,
    seed: int = 0,
    fold: int = 0,
) -> list[Record]:
    def by_view_of(template: np.ndarray) -> np.ndarray:
        """Over the subjects who have each view."""
        return np.ma.masked_invalid(scores.frobenius_distances(template, test)).mean(axis=0)

    floor_fd, centralities, rows = by_view_of(floor).mean(), scores.mean_centralities(test, floor), []
    for strategy, template in templates.items():
        by_view = by_view_of(template)
        measures = (
            by_view.mean(),
            100 * (by_view.mean() / floor_fd - 1) if floor_fd else 0,
            scores.correlation(template, floor),
            *scores.topology_divergence(template, centralities),
        )
        rows.append(
            {"population": population, "strategy": strategy, "seed": seed, "fold": fold + 1, "hospital": hospital}
            | dict(zip(MEASURES, map(float, measures), strict=True))
            | {"floor_fd": float(floor_fd)}
            | {f"fd_{view}": float(fd) for view, fd in zip(test.subjects.views, by_view, strict=True) if fd >= 0}
        )
    return rows


def _evaluation(results: list[Record]) -> Evaluation:
    # Hospitals of one fold share a template, so folds, not hospitals, are the repeats.
    by_fold = summarised(results, ("population", "strategy", "seed", "fold"), MEASURES)
    return Evaluation(results, summarised(by_fold, ("population", "strategy"), MEASURES))
