"""Membership inference and canaries against what a study releases besides templates: contrasts and views' means.

The audited subjects are dealt into two groups that the attacker knows, so that any data can carry a contrast.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...data.names import PopulationKey
from ...data.subjects import Subjects, pooled
from ...statistics import Holding, Statistic, Total
from ...statistics.contrast import ExactContrast
from ...statistics.private.contrast import NoisedContrast
from ...statistics.view_means import ViewMeans
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Run, Runner
from ..sites import Sites
from .canaries import CANARY_RIDGES, bound_from, canaries_like
from .evidence import centred_within, likelihood_ratios
from .membership import candidates_of, ratios_of, scored
from .transcript import Exchange, Transcript

Array = np.ndarray
# Each hospital's subjects in the first group, then each one's in the second.
Cells = Sequence[Subjects]

LEAST_CANDIDATES = 4 * FEWEST_SUBJECTS  # at a hospital: half of each group takes part
_TARGETS = {"contrast": ("coding", "participants", "profile", "contrast"), "view-means": ("view-means",)}


def infer_from_releases(sites: Sites, settings: Settings, runner: Runner, studies: int = 12) -> list[Record]:
    """A record for the contrast, with the sums that prepare it, and one for the views' means."""
    if min(map(len, sites.parts())) < LEAST_CANDIDATES:
        return []
    parts, pairs = candidates_of(sites, multiple=4).parts(), max(2, studies // 2)
    cells = [part.take(slice(group, None, 2)) for group in (0, 1) for part in parts]
    task = "membership in contrasts" + " with DP" * settings.is_private
    runs = runner.map(task, [Run(_half, (cells, settings, pair, half)) for pair in range(pairs) for half in (0, 1)])
    members = np.array([run["members"] for run in runs])
    return [
        scored(target, np.array([run[target] for run in runs]), members, settings)
        for target in _TARGETS
        if target in runs[0]
    ]


def epsilon_of_contrast(sites: Sites, settings: Settings, runner: Runner, studies: int = 10) -> Record:
    """Canaries in a contrast of edges, which has room for more of them than one of regions."""
    real = [part.take(slice(group, 2 * FEWEST_SUBJECTS, 2)) for group in (0, 1) for part in sites.parts()]
    runs = runner.map("canaries in contrasts", [Run(_canaries, (real, settings, number)) for number in range(studies)])
    return {"release": "contrast"} | bound_from(runs, settings)


def _half(cells: Cells, settings: Settings, pair: int, half: int) -> dict[str, Any]:
    random = np.random.default_rng([settings.seed, pair])
    masks = [random.permutation(len(cell)) % 2 == half for cell in cells]
    members = [cell.take(mask) for cell, mask in zip(cells, masks, strict=True)]
    # Three hospitals give exact views' means only beside an adjusted contrast. A constant changes no effect.
    constant = [] if settings.is_private else ["constant"]
    members = [replace(each, covariates=dict.fromkeys(constant, ("0",) * len(each))) for each in members]
    transcript = _run(members, settings, view_means=True, covariates=constant)
    found = {"members": np.concatenate(masks)}
    for target, names in _TARGETS.items():
        evidence = [each for exchange in transcript.of(*names) if (each := _evidence(exchange, cells))]
        if evidence:
            rows, totals = (np.concatenate(each, axis=-1) for each in zip(*evidence, strict=True))
            found[target] = ratios_of(centred_within(rows, cells), totals - rows.sum(axis=0) / 2)
    return found


def _canaries(real: Cells, settings: Settings, number: int) -> dict[str, Any]:
    random = np.random.default_rng([settings.seed, number, 1])
    canaries = canaries_like(real, random)
    homes = [canaries.take(slice(place, None, len(real))) for place in range(len(real))]
    coins = [random.random(len(home)) < 0.5 for home in homes]
    present = [pooled([cell, home.take(coin)]) for cell, home, coin in zip(real, homes, coins, strict=True)]
    transcript = _run(present, settings, contrast_on="edges")
    everyone = [pooled([cell, home]) for cell, home in zip(real, homes, strict=True)]
    is_canary = np.concatenate([np.arange(len(each)) >= FEWEST_SUBJECTS for each in everyone])
    evidence = filter(None, (_evidence(exchange, everyone) for exchange in transcript.of(*_TARGETS["contrast"])))
    rows, totals = (np.concatenate(each, axis=-1) for each in zip(*evidence, strict=True))
    residual = totals - np.where(is_canary, 0.5, 1) @ rows
    return {"included": np.concatenate(coins), "scores": likelihood_ratios(rows[is_canary], residual, CANARY_RIDGES)}


def _run(cells: Cells, settings: Settings, **changes: object) -> Transcript:
    hospitals = len(cells) // 2
    sites = Sites.of(
        [{PopulationKey("a"): cells[place], PopulationKey("b"): cells[hospitals + place]} for place in range(hospitals)]
    )
    asked = settings.templates_only().changed(method="direct", contrasts="a-b", **changes)
    local = LocalStudy(sites, asked, least_subjects=FEWEST_SUBJECTS)
    transcript = Transcript(local.study)
    local.run(tap=transcript)
    return transcript


def _evidence(exchange: Exchange, cells: Cells) -> tuple[Array, Array] | None:
    """What each candidate would add to this sum, and the sum. With DP, both are in units of its noise."""
    question, hospitals = exchange.question, len(cells) // 2
    groups = [pooled(cells[:hospitals]), pooled(cells[hospitals:])]
    study, total = question.study, Total(exchange.total, tuple(exchange.answers))
    if study.settings.is_private:
        rows = _private_rows(question, Holding(study, study.names[0], groups))
        noise = study.noise_in_sum(question.name, question.step, hospitals)
        rows, values = rows / np.maximum(1, np.linalg.norm(rows, axis=1, keepdims=True)) / noise, total.values / noise
    elif isinstance(question, ViewMeans):
        divisors, own = question.scaling.divisors, groups[question.population]
        rows = own.edges(divisors=divisors).reshape(len(own), -1)
        is_among = np.repeat(np.isin(study.names, question.among), [len(cell) for cell in cells[:hospitals]])
        rows *= is_among[:, None]
        values = (question.read(total) / divisors[:, None]).ravel() * is_among.sum() / 2
    elif isinstance(question, ExactContrast):
        edges = [each for each in question.read(total) if each.kind == "edge"]
        spreads = np.concatenate([each.spread for each in edges])
        signs = np.repeat([0.5, -0.5], list(map(len, groups)))[:, None]
        rows = np.nan_to_num(signs * pooled(groups).edges().reshape(len(signs), -1) / spreads)
        values = np.nan_to_num(np.concatenate([each.effect * each.weight for each in edges]) / spreads)
    else:
        return None
    if isinstance(question, ViewMeans):  # of one group, to which the other adds nothing
        rows = np.pad(rows, [(len(groups[0]), 0) if question.population else (0, len(groups[1])), (0, 0)])
    return rows, values


def _private_rows(question: Statistic, held: Holding) -> Array:
    """The attacker does not see a hospital's own noised means, and takes its groups to be equal."""
    if isinstance(question, NoisedContrast):
        return np.concatenate(list(question.rows_given(held, np.append(np.zeros(len(question.design.terms)), 1))))
    return np.concatenate(list(question.rows(held)))
