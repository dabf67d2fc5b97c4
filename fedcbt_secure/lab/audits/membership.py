"""Membership inference: was this subject in the study?

Each study holds a random half of the candidates. The attacker holds every candidate's data, so the
others serve as reference subjects. Shadow studies set its one free parameter; other studies score it.
"""

from typing import Any

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...data.subjects import pooled
from ...learning.median import all_pulls, geometric_median
from ...learning.scaled import Scaled, study_divisors
from ...statistics.pull import Pull
from ..intervals import Record
from ..local_study import LocalStudy
from ..runner import Run, Runner
from ..sites import Sites
from .evidence import Contributions, centred_within, likelihood_ratios
from .transcript import Transcript

_MOST_CANDIDATES = 1000
# Multiples of a candidate's mean squared row.
_RIDGES = np.logspace(-4, 3, 8)
_FALSE_POSITIVES = np.logspace(-3, 0, 61)


def infer_membership(sites: Sites, settings: Settings, runner: Runner, studies: int = 12) -> list[Record]:
    """Records for the released template, the direct one released beside it, and the transcript."""
    sites = candidates_of(sites)
    pairs = max(2, studies // 2)
    task = "membership" + " with DP" * settings.is_private
    runs = runner.map(task, [Run(_study, (sites, settings, pair, half)) for pair in range(pairs) for half in (0, 1)])
    members = np.array([run["members"] for run in runs])
    # Studies come in complementary pairs, so the shadow templates average to that of all candidates.
    shadows = _shadows(len(runs))
    data = Scaled(pooled(sites.parts()), study_divisors(sites.parts()))
    rows = all_pulls(geometric_median(data), data)
    rows = centred_within(rows if settings.is_private else rows * _hospital_weights(sites), sites.parts())
    scores = {}
    for target in ("template", "direct"):
        released = np.array([run[target] for run in runs])
        scores[target] = np.array([ratios_of(rows, each) for each in released - released[:shadows].mean(axis=0)])
    scores["transcript"] = np.array([run["transcript"] for run in runs])
    return [scored(target, each, members, settings) for target, each in scores.items()]


def candidates_of(sites: Sites, multiple: int = 2) -> Sites:
    most = max(4 * multiple, _MOST_CANDIDATES // len(sites.holdings))
    return sites.with_parts([part.take(slice(min(most, len(part)) // multiple * multiple)) for part in sites.parts()])


def scored(target: str, scores: np.ndarray, members: np.ndarray, settings: Settings) -> Record:
    """From scores [studies, ridges, candidates]. The shadow studies choose the ridge, and the others judge it."""
    shadows = _shadows(len(scores))
    best = max(range(len(_RIDGES)), key=lambda ridge: _roc(scores[:shadows, ridge], members[:shadows])[0])
    auc, curve = _roc(scores[shadows:, best], members[shadows:])
    bound = min(1.0, np.exp(min(settings.epsilon, 50)) * 0.01 + settings.delta) if settings.epsilon else 1.0
    return {
        "target": target,
        "epsilon": settings.epsilon,
        "auc": auc,
        "tpr_at_1_percent_fpr": float(np.interp(0.01, _FALSE_POSITIVES, curve)),
        "tpr_bound": float(bound),
        "roc": [_FALSE_POSITIVES.tolist(), curve.tolist()],
    }


def _shadows(studies: int) -> int:
    return 2 * (studies // 6 or 1)


def _study(sites: Sites, settings: Settings, pair: int, half: int) -> dict[str, Any]:
    random = np.random.default_rng([settings.seed, pair])
    masks = [random.permutation(len(part)) % 2 == half for part in sites.parts()]
    local = LocalStudy(
        sites.with_parts([part.take(mask) for part, mask in zip(sites.parts(), masks, strict=True)]),
        settings,
        least_subjects=FEWEST_SUBJECTS,
    )
    transcript = Transcript(local.study)
    outcome = local.run(tap=transcript)
    (learned,) = outcome.populations
    candidates, steps = pooled(sites.parts()), transcript.of("direct")
    if settings.is_private:
        pairs = list(map(Contributions(local.study, candidates).of, steps))
    else:
        data = Scaled(candidates, outcome.scaling.divisors)
        # The last step is the one that the subjects themselves answer.
        question, total = transcript.sums(Pull)[-1]
        pairs = [(all_pulls(question.template, data) * _hospital_weights(sites), total[:-1])]
    rows, totals = (np.concatenate(each, axis=-1) for each in zip(*pairs, strict=True))
    ratios = ratios_of(centred_within(rows, sites.parts()), totals - rows.sum(axis=0) / 2)
    return {
        "members": np.concatenate(masks),
        "template": learned.template,
        "direct": learned.direct.template,
        "transcript": ratios,
    }


def _hospital_weights(sites: Sites) -> np.ndarray:
    """Without DP, a hospital sends the mean over its members."""
    return np.concatenate([np.full((len(part), 1), 2 / len(part)) for part in sites.parts()])


def ratios_of(rows: np.ndarray, residual: np.ndarray) -> np.ndarray:
    return likelihood_ratios(rows, residual, _RIDGES * float((rows**2).sum() / len(rows) or 1))


def _roc(scores: np.ndarray, members: np.ndarray) -> tuple[float, np.ndarray]:
    """The area under the curve, and the true-positive rate at each of `_FALSE_POSITIVES`."""
    inside, outside = scores[members], np.sort(scores[~members])
    beaten = (np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")) / 2 / len(outside)
    return float(beaten.mean()), (1 - beaten[:, None] <= _FALSE_POSITIVES).mean(axis=0)
