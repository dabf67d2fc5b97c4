"""A hospital's audit of a finished study against its own subjects. It reads files, and sends nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ...arguments import checked
from ...core.admission import draws_of
from ...core.parts import Population
from ...data.names import name_key
from ...data.subjects import Subjects, pooled
from ...errors import DataError
from ...results.folder import Saved, population_folders, read_contrasts, read_result, read_summary
from ...results.norms import NORMS
from ...results.summary import FORMAT, StudySummary
from ...text import listing
from ..intervals import Record
from ..saved_templates import agree, population_of
from ..sites import HospitalData, Sites
from .evidence import CONTRAST_PART, published_rows, roc

Array = np.ndarray

FALSE_POSITIVES = 0.1
_FEWEST, _MOST = 5, 4000
_RIDGE = 0.01
# Where everything else is published too, the DGN's template adds only its own error.
_COMBINED = ("direct", "view-means", "contrast")


@dataclass(frozen=True, eq=False)
class OwnAudit:
    """`results` has a record for each result that was attacked, and one for 'all'. `untried` names the other results.

    `exposed` has a row for each member, the most exposed first. It names subjects, and must stay at the hospital.
    """

    summary: StudySummary
    non_members: int
    results: list[Record]
    exposed: pd.DataFrame
    untried: list[str]


@checked(data=["subjects", "non_members"])
def audit_own(result: str | Path, subjects: HospitalData, non_members: HospitalData | None = None) -> OwnAudit:
    """How well a finished study's results tell one hospital's members from its non-members.

    `result` is the study's folder, and `subjects` are all that the hospital gave it. `non_members` are other people
    from the same scanners; the study's holdout, if it had one, counts among them. It attacks templates, the
    views' means and plain contrasts. `untried` names what else the study published, such as a predictor.

    Example: `audit_own("result", my_subjects, other_subjects).exposed.head()`
    """
    folder = Path(result)
    summary = read_summary(folder)
    saved = saved_results(folder)
    given, others = _aligned(subjects, saved), {} if non_members is None else _aligned(non_members, saved)
    populations = tuple(population_of(saved[name].summary) for name in given)
    held_out = _holdout(populations, given, summary)
    held = {each.name: _labelled(each, given[each.name], others.get(each.name)) for each in populations}
    ids = pd.Index(dict.fromkeys(who for part in held.values() for who in part.ids))
    is_member = np.array([who.startswith("in/") and who not in held_out for who in ids])
    if not _FEWEST <= min(is_member.sum(), (~is_member).sum()) <= len(ids) <= _MOST:
        raise DataError(
            f"There are {is_member.sum()} members and {(~is_member).sum()} non-members. The audit needs at least "
            f"{_FEWEST} of each, and takes {_MOST:,} in all. Name others from the same scanners with --non-members."
        )
    contrasts, candidates = read_contrasts(folder), Sites({"own": held}, populations)
    unread = 0 if contrasts is None else len(contrasts.drop_duplicates(CONTRAST_PART))
    scores: dict[str, Array] = {}
    # The holdout is kept from templates and means, but not from contrasts.
    for target, who, rows in published_rows(saved, None if held_out else contrasts, candidates):
        scores.setdefault(target, np.zeros(len(ids)))[ids.get_indexer(pd.Index(who))] += _weights_in_result(rows)
        unread -= target == "contrast"
    scores["all"] = np.sum([scores[target] for target in _COMBINED if target in scores], axis=0)
    results = [_scored(target, each, is_member) for target, each in scores.items()]
    others_published = {
        "the predictor": summary.predictor,
        "the norms": NORMS in summary.checksums,
        "the DGN's weights": any(each.summary.rounds_run for each in saved.values()),
        "some of the contrasts" if "contrast" in scores else "the contrasts": unread,
        "the added analyses": any(each.findings for each in saved.values()),
        "the table of participants": summary.participants,
    }
    untried = [name for name, is_there in others_published.items() if is_there]
    return OwnAudit(summary, int((~is_member).sum()), results, _most_exposed(ids, scores["all"], is_member), untried)


def saved_results(folder: Path) -> dict[str, Saved]:
    results = map(read_result, population_folders(folder).values() or [folder])
    return {each.summary.population: each for each in results}


def _weights_in_result(rows: Array) -> Array:
    """Each candidate's weight in the mix of rows that cancels best, in standard deviations. It knows no labels."""
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30).astype(float)
    if not (is_there := rows.any(axis=1)).sum() > 1:
        return np.zeros(len(rows))
    weights = np.linalg.solve(rows @ rows.T + _RIDGE * np.eye(len(rows)), is_there)
    return is_there * (weights - weights[is_there].mean()) / (weights[is_there].std() or 1)


def _scored(target: str, scores: Array, is_member: Array) -> Record:
    """The interval is Hanley and McNeil's (1982)."""
    auc, (found,) = roc(scores, is_member, np.array([FALSE_POSITIVES]))
    members, others = is_member.sum(), (~is_member).sum()
    spread = 1 + (members - 1) * (1 - auc) / (2 - auc) + (others - 1) * auc / (1 + auc)
    reach = ndtri(0.975) * (auc * (1 - auc) * spread / members / others) ** 0.5
    interval = {"auc_low": float(max(0, auc - reach)), "auc_high": float(min(1, auc + reach))}
    return {"target": target, "auc": auc, **interval, "tpr_at_10_percent_fpr": float(found)}


def _most_exposed(ids: pd.Index, scores: Array, is_member: Array) -> pd.DataFrame:
    table = pd.DataFrame([who.split("/", 2)[1:] for who in ids[is_member]], columns=["group", "subject"])
    table["score"] = scores[is_member]
    table["non_members_below"] = (scores[is_member, None] > scores[~is_member]).mean(axis=1)
    return table.sort_values("score", ascending=False, ignore_index=True)


def _aligned(data: HospitalData, saved: Mapping[str, Saved]) -> dict[str, Subjects]:
    """By the study's populations. A hospital may lack some of its groups and views."""
    sites, held = Sites.of([data]), {}
    if len({each.summary.hemisphere for each in saved.values()}) > 1 and not sites.populations[0].hemisphere:
        raise DataError("The study has several hemispheres, and the data names none. Give it by hemisphere.")
    for name, each in saved.items():
        summary, wanted = each.summary, population_of(each.summary)
        views = [view for view in summary.views if name_key(view) in map(name_key, sites.views)] or summary.views
        for index, own in enumerate(sites.populations):
            if own.name == name or (own.group == wanted.group and agree(own.hemisphere, wanted.hemisphere)):
                held[name] = sites.parts(index)[0].aligned(summary.regions, views, summary.atlas, "the study")
    if not held:
        raise DataError(
            f"The study is of {listing(saved)}, and the data of {listing(each.name for each in sites.populations)}. "
            "Give the data options that this hospital joined with, such as --group-column and --group."
        )
    return held


def _holdout(populations: Sequence[Population], given: Mapping[str, Subjects], summary: StudySummary) -> set[str]:
    share, seed = summary.settings.get("holdout"), summary.settings["seed"]
    if not (isinstance(share, float) and isinstance(seed, int)):
        return set()
    if summary.format < FORMAT:
        raise DataError("This study's holdout was drawn by an earlier release, in a way that cannot be repeated here.")
    by_group = {each.group: [given[one.name] for one in populations if one.group == each.group] for each in populations}
    return {
        f"in/{group}/{who}"
        for group, panels in by_group.items()
        for who, draw in draws_of(panels, seed).items()
        if draw < share
    }


def _labelled(population: Population, given: Subjects, others: Subjects | None) -> Subjects:
    """Under ids that say whence each subject came."""
    others = others or given.take(slice(0))
    others = others.aligned(given.regions, given.views, given.atlas, "the members")
    if {row.tobytes() for row in others.values} & {row.tobytes() for row in given.values}:
        raise DataError("Some of the non-members are among the study's subjects too. Name only people who were not.")
    sides = ((f"in/{population.group}/", given), (f"out/{population.group}/", others))
    return pooled([replace(part, ids=tuple(side + who for who in part.ids)) for side, part in sides])
