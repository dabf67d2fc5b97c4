"""What each epsilon costs, by method and number of hospitals."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from ...core.settings import Settings
from ...data.subjects import pooled
from ...learning.embedding import Embedding
from ...learning.median import geometric_median
from ...learning.scaled import Scaled
from ...learning.scores import correlation, frobenius_distances
from ...nodes.coordinator.driver import Coordinator
from ...phases.base import Proposal
from ...phases.descent import START
from ...phases.entries import Proposed
from ..evaluation import FEWEST_SUBJECTS, Strategy, check_folds, learn_fold, shared_divisors
from ..intervals import Record, summarised
from ..local_study import LocalLink, LocalStudy
from ..runner import Run, Runner
from ..sites import Sites

EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
METHODS = ("direct", "dgn")
# Beside `dgn`, whose DP-SGD starts from a coarse direct template: the same steps, from a flat one.
DATA_FREE = "dgn-data-free"
_FOLDS = 4


def sweep(
    sites: Sites,
    settings: Settings,
    runner: Runner,
    *,
    epsilons: Sequence[float] = EPSILONS,
    methods: Sequence[str] = METHODS,
    hospital_counts: Sequence[int] = (),
    repeats: int = 3,
) -> list[Record]:
    """Each repeat holds out another random quarter. Other numbers of hospitals share out the same subjects."""
    counts = sorted(set(hospital_counts or (3, len(sites.holdings))))
    layouts = {
        count: sites if count == len(sites.holdings) else sites.redealt(count, settings.seed) for count in counts
    }
    for layout in layouts.values():
        check_folds(layout, settings, _FOLDS)
    cases = list(product(counts, methods, range(repeats)))
    runs = [
        Run(
            _sweep_epsilon,
            (layouts[count], settings.changed(method=method), settings.seed + repeat, tuple(epsilons)),
        )
        for count, method, repeat in cases
    ]
    records = [
        {"hospitals": count, "method": method} | record
        for (count, method, _), each in zip(cases, runner.map("trade-off", runs), strict=True)
        for record in each
    ]
    keys = ("hospitals", "method", "epsilon")
    return summarised(records, keys, [name for name in records[0] if name not in keys])


class _DataFreeStart(Coordinator):
    def take_step(self) -> None:
        step = self.course.step
        if isinstance(step, Proposal) and step.name == START:
            regions = len(self._study.populations[self._started].regions)
            start = Embedding.data_free(regions, step.length // regions)
            self.record(Proposed(START, start.values.astype("<f8").tobytes()))
        else:
            super().take_step()

    @property
    def _started(self) -> int:
        return sum(each.training.descent is not None for each in self.course.outcome.populations)


def from_data_free_start(sites: Sites, settings: Settings) -> list[np.ndarray]:
    """Each population's template, if DP-SGD has to learn all of it."""
    local = LocalStudy(sites, settings, least_subjects=FEWEST_SUBJECTS)
    outcome = _DataFreeStart(local.study, LocalLink(local.hospitals), rehearsal=local.rehearsal).learn()
    return [each.template for each in outcome.populations]


def _sweep_epsilon(sites: Sites, settings: Settings, seed: int, epsilons: Sequence[float]) -> list[Record]:
    split, populations = (0, _FOLDS, seed), range(len(sites.populations))
    training, test = sites.fold(*split)
    divisors = shared_divisors(training)
    tests = [Scaled(pooled(test.parts(index)), divisors) for index in populations]
    floors = [geometric_median(Scaled(pooled(training.parts(index)), divisors)) for index in populations]
    contrasts = [
        (first, second)
        for (first, one), (second, other) in combinations(enumerate(sites.populations), 2)
        if one.hemisphere == other.hemisphere and one.group != other.group
    ]

    def learnt(**changes: Any) -> list[np.ndarray]:
        return [each[0] for each in learn_fold(sites, split, Strategy("", settings.changed(**changes)))]

    def distances(templates: list[np.ndarray]) -> np.ndarray:
        return np.array([frobenius_distances(*pair).mean() for pair in zip(templates, tests, strict=True)])

    exact, floor_fd, records = learnt(epsilon=None), distances(floors), []
    methods = (settings.method, DATA_FREE) if settings.method == "dgn" else (settings.method,)
    for method, epsilon in product(methods, epsilons):
        if method == DATA_FREE:
            noisy = from_data_free_start(training, settings.changed(epsilon=epsilon, seed=seed))
        else:
            noisy = learnt(epsilon=epsilon)
        record: Record = {
            "method": method,
            "epsilon": epsilon,
            "excess_percent": 100 * np.mean(distances(noisy) / floor_fd - 1),
            "correlation_with_exact": np.mean([correlation(*pair) for pair in zip(noisy, exact, strict=True)]),
        }
        if contrasts:
            record["group_difference_kept"] = np.mean(
                [correlation(noisy[a] - noisy[b], exact[a] - exact[b]) for a, b in contrasts]
            )
        records.append(record)
    return records
