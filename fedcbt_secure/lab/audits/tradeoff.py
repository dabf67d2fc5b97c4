"""What each epsilon costs, by method and number of hospitals."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...data.subjects import pooled, to_edges
from ...learning.median import geometric_median
from ...learning.scaled import Scaled
from ...learning.scores import correlation, frobenius_distances
from ...results.records import result_of
from ..evaluation import check_folds, shared_divisors
from ..intervals import Record, summarised
from ..local_study import LocalStudy
from ..predictor_folds import prediction_scores
from ..runner import Run, Runner
from ..sites import Sites

EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
_FOLDS = 4


def sweep(
    sites: Sites,
    settings: Settings,
    runner: Runner,
    *,
    epsilons: Sequence[float] = (),
    methods: Sequence[str] = (),
    hospital_counts: Sequence[int] = (),
    repeats: int = 3,
) -> list[Record]:
    """Each repeat holds out another random quarter. Other numbers of hospitals share out the same subjects."""
    layouts = {
        count: sites if count == len(sites.holdings) else sites.redealt(count, settings.seed)
        for count in sorted(set(hospital_counts or (3, len(sites.holdings))))
    }
    for layout in layouts.values():
        check_folds(layout, settings, _FOLDS)
    epsilons = tuple(epsilons or sorted({*EPSILONS, settings.epsilon or EPSILONS[-1]}))
    cases = list(product(layouts, methods or ["dgn" if settings.method == "dgn" else "direct"], range(repeats)))
    runs = [
        Run(_costs, (layouts[count], settings.changed(method=method), settings.seed + repeat, epsilons))
        for count, method, repeat in cases
    ]
    records = [
        {"hospitals": count, "method": method} | record
        for (count, method, _), each in zip(cases, runner.map("trade-off", runs), strict=True)
        for record in each
    ]
    keys = ("hospitals", "method", "epsilon")
    return summarised(records, keys, [name for name in records[0] if name not in keys])


def _costs(sites: Sites, settings: Settings, seed: int, epsilons: Sequence[float]) -> list[Record]:
    (training, test), populations = sites.fold(0, _FOLDS, seed), range(len(sites.populations))
    divisors = shared_divisors(training)
    tests = [Scaled(pooled(test.parts(index)), divisors) for index in populations]
    floors = [geometric_median(Scaled(pooled(training.parts(index)), divisors)) for index in populations]
    pairs = [
        (first, second)
        for (first, one), (second, other) in combinations(enumerate(sites.populations), 2)
        if one.hemisphere == other.hemisphere and one.group != other.group
    ]

    def learnt(epsilon: float | None) -> tuple[list[np.ndarray], Record]:
        """Each population's template, and the predictor's scores."""
        chosen = settings.changed(epsilon=epsilon, protocol=settings.protocol if epsilon else "pairwise", seed=seed)
        local = LocalStudy(training, chosen, least_subjects=FEWEST_SUBJECTS)
        result = result_of(local.study, local.run_unmasked())
        templates = [to_edges(each.template) for each in result.populations.values()]
        return templates, prediction_scores(local.study, result.predictor, test) if result.predictor else {}

    def distances(templates: list[np.ndarray]) -> np.ndarray:
        return np.array([frobenius_distances(*pair).mean() for pair in zip(templates, tests, strict=True)])

    (exact, exact_scores), floor_fd, records = learnt(None), distances(floors), []
    for epsilon in epsilons:
        noisy, scores = learnt(epsilon)
        record: Record = {
            "epsilon": epsilon,
            "excess_percent": 100 * np.mean(distances(noisy) / floor_fd - 1),
            "correlation_with_exact": np.mean([correlation(*pair) for pair in zip(noisy, exact, strict=True)]),
        }
        if pairs:
            kept = [correlation(noisy[a] - noisy[b], exact[a] - exact[b]) for a, b in pairs]
            record["group_difference_kept"] = np.mean(kept)
        for name in scores.keys() & {"r_squared", "auc"}:
            record |= {name: scores[name], f"{name}_without_dp": exact_scores[name]}
        records.append(record)
    return records
