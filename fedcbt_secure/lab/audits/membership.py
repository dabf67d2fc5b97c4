"""Membership inference: was this subject in the study?

Each study is the planned one, on a random half of the candidates. The attacker holds every candidate's data, so the
others serve as reference subjects. Shadow studies set its one free parameter; other studies score it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ...core.batches import Batch
from ...core.budget import gaussian_mu
from ...core.queries import Total
from ...core.settings import Settings
from ...core.study import Study
from ...data.subjects import Subjects
from ...results.folder import Saved
from ...results.records import result_of
from ..intervals import Record
from ..runner import Run, Runner
from ..sites import Sites
from .evidence import Evidence, published_rows, roc, some_of
from .watching import Opened, Watched, rows_of

Array = np.ndarray

STUDIES = 12
_MOST_CANDIDATES = 1000
# For time, only so many rounds of training are read. A short sum cannot tell hundreds of candidates apart.
_MOST_ROUNDS, _SHORTEST = 20, 16
_RIDGES = np.logspace(-4, 3, 8)
_FALSE_POSITIVES = np.logspace(-3, 0, 61)


def infer_membership(
    sites: Sites, settings: Settings, cohorts: Sequence[Sequence[str]] | None, runner: Runner
) -> list[Record]:
    """A record for each published result, and one for the sums that the coordinator and the hospitals see."""
    task, arguments = "membership" + " with DP" * settings.is_private, (_candidates(sites), settings, cohorts)
    runs = runner.map(task, [Run(_guess_members, (*arguments, *divmod(number, 2))) for number in range(STUDIES)])
    is_member, shadows = np.array([run["members"] for run in runs]), 2 * (STUDIES // 6 or 1)
    records = []
    for target in runs[0]["scores"]:
        scores = np.array([run["scores"][target] for run in runs]).swapaxes(0, 1)
        best = max(scores, key=lambda each: roc(each[:shadows], is_member[:shadows], _FALSE_POSITIVES)[0])
        auc, curve = roc(best[shadows:], is_member[shadows:], _FALSE_POSITIVES)
        records.append(
            {
                "target": target,
                "epsilon": settings.epsilon,
                "candidates": is_member.shape[1],
                "auc": auc,
                "tpr_at_1_percent_fpr": float(np.interp(0.01, _FALSE_POSITIVES, curve)),
                "tpr_bound": most_found(settings.epsilon, settings.delta, 0.01),
                "roc": [_FALSE_POSITIVES.tolist(), curve.tolist()],
            }
        )
    return records


def most_found(epsilon: float | None, delta: float, false_positives: float) -> float:
    """The share of the members that the best attack finds, against Gaussian noise with this guarantee."""
    return float(ndtr(ndtri(false_positives) + gaussian_mu(epsilon, delta))) if epsilon else 1.0


def _candidates(sites: Sites) -> Sites:
    """The same share of each hospital's people, under ids that no two hospitals or groups share."""
    people = sum(len({who for part in held.values() for who in part.ids}) for held in sites.holdings.values())

    def some(name: str, group: str, part: Subjects) -> Subjects:
        part = part.take(np.argsort(part.ids)[: max(16, len(part) * _MOST_CANDIDATES // people)])
        return replace(part, ids=tuple(f"{name}/{group}/{who}" for who in part.ids))

    holdings = {
        name: {each.name: some(name, each.group, held[each.name]) for each in sites.populations}
        for name, held in sites.holdings.items()
    }
    return replace(sites, holdings=holdings)


def _guess_members(
    sites: Sites, settings: Settings, cohorts: Sequence[Sequence[str]] | None, pair: int, half: int
) -> Any:
    """Studies come in pairs, each with the half that the other lacks. The holdout is neither in nor out."""
    everyone = Watched(sites, settings, cohorts)
    local = Watched(sites.fold(half, 2, settings.seed + pair)[0], everyone.study.settings, cohorts, off="own-checks")
    # The attacker is handed each hospital's own sums, which its subjects' rows depend on.
    batches = {
        name: [Batch(group, local.hospitals[name].gate.own) for group in each.groups]
        for name, each in everyone.hospitals.items()
    }
    candidates = [batch for own in batches.values() for batch in own]
    ids = [who for batch in candidates for who in batch.ids]
    evidence = defaultdict[str, Evidence](lambda: Evidence(ids))
    for opened in filter(_is_read, local.sums()):
        _add_sum(
            evidence["transcript"], local.study, opened, [each for name in opened.hospitals for each in batches[name]]
        )
    outcome = local.coordinator.course.outcome
    result = result_of(local.study, outcome)
    saved = {
        name: Saved(each.template, each.direct, each.record, {}, each.view_means)
        for name, each in result.populations.items()
    }
    for target, *rows in published_rows(saved, result.contrast, sites):
        evidence[target].add(*rows)  # type: ignore[arg-type]
    if trained := outcome.results.get("predict"):
        gradients = [trained.fit.learner.gradients(trained.fit.weights, batch)[1] for batch in candidates if len(batch)]
        evidence["model"].add(ids, np.nan_to_num(np.concatenate(gradients))[:, some_of(trained.fit.learner.size)])
    members = {who for each in local.hospitals.values() for group in each.groups for who in group.ids}
    is_judged = ~np.concatenate([batch.is_held_out for batch in candidates])
    return {
        "members": np.array([who in members for who in ids])[is_judged],
        "scores": {target: each.ratios(_RIDGES)[:, is_judged] for target, each in evidence.items()},
    }


def _is_read(opened: Opened) -> bool:
    release, query = opened.asked.release, opened.asked.query
    is_due = not release.is_round or opened.asked.step % -(-release.steps // _MOST_ROUNDS) == 0
    return isinstance(query, Total) and query.length >= _SHORTEST and is_due


def _add_sum(evidence: Evidence, study: Study, opened: Opened, batches: Sequence[Batch]) -> None:
    asked, query = opened.asked, opened.asked.query
    assert isinstance(query, Total)
    chosen, rate = some_of(query.length), asked.release.sample_rate
    if not study.settings.is_private and (query.sample_rate or 1) < 1:
        return  # beside exact sums, one over an unknown sample only blurs
    for group, total in enumerate(opened.values.reshape(-1, query.length)):
        among = [each.among(query.subjects) for each in batches if each.group == group or not query.by_group]
        if among := [each for each in among if len(each)]:
            rows = np.concatenate([rows_of(study, asked, each, chosen) for each in among])
            noise = study.noise_in(asked.analysis, asked.release.name, len(opened.hospitals))
            evidence.add([who for each in among for who in each.ids], rate * rows, total[chosen], noise)
