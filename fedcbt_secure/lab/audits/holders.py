"""Where hospitals differ in views or groups: is each one still hidden among those who hold the same?

The coordinator asks each cohort alone, which is the most that the rule allows, and solves the sums for each holder.
The score is the cosine with the truth, after the mean of all holders is taken from both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.policy import FEWEST_SUBJECTS
from ...core.settings import Settings
from ...core.study import Cohort, Study
from ...learning.scores import cosine
from ...nodes.coordinator.driver import Coordinator
from ...phases.base import Ask
from ...statistics import Statistic
from ...statistics.loans import TypicalViews
from ...statistics.pull import Pull
from ..intervals import Record
from ..local_study import LocalLink, LocalStudy
from ..sites import Sites
from .leakage import recover_updates
from .transcript import Exchange, Transcript

Array = np.ndarray


class _Splitter(Coordinator):
    def _ask(self, step: Ask, ready: list[Cohort]) -> None:
        for block in filter(step.question.holders, ready) if _is_attacked(step.question) else ():
            self._sums.gather([(step.question, [block])])
        super()._ask(step, ready)


def recover_holdings(sites: Sites, trained: Settings, cohorts: Sequence[Sequence[str]] | None) -> list[Record]:
    """Rows of `leakage.csv`: against the product, and with one hospital left alone with a view or a group."""
    settings = trained.changed(method="direct", view_means=False)
    local = LocalStudy(sites, settings, cohorts=cohorts, least_subjects=FEWEST_SUBJECTS)
    recovered, allowed = np.mean(list(_scores(local).values()), axis=0).tolist()
    alone = _cohort_with_one_holder(local.study)
    forced = [alone, [name for name in local.study.names if name not in alone]]
    exposed = _scores(LocalStudy(sites, settings, cohorts=forced, least_subjects=FEWEST_SUBJECTS, unprotected=True))
    return [
        {
            "schedule": "holders",
            "recovered": recovered,
            "cohort_mean_gives": allowed,
            "meaning": "a hospital's own network, where each view and group is held by none of a cohort or by three",
        },
        {
            "schedule": "holders-undefended",
            "recovered": exposed[alone[0]][0],
            "meaning": "the same, for a hospital whose peers in its cohort lack a view or a group: this is refused",
        },
        _updates_of_holders(sites, trained, local.study),
    ]


def _updates_of_holders(sites: Sites, settings: Settings, study: Study) -> Record:
    """The usual attack on training, among the holders of the first population."""
    first, holders = sites.first_population(), study.coverage.holders(0)
    cohorts = [own for cohort in study.cohorts if (own := study.coverage.holders(0, cohort))]
    return recover_updates(
        replace(first, holdings={name: first.holdings[name] for name in holders}), settings, "cohorts", cohorts
    )


def _is_attacked(question: Statistic) -> bool:
    return isinstance(question, TypicalViews) or (isinstance(question, Pull) and question.step == 0)


def _cohort_with_one_holder(study: Study) -> list[str]:
    coverage = study.coverage
    holders = min(
        (
            [name for name in coverage.holders(population) if view in coverage.views_of[name]]
            for population in range(len(study.populations))
            for view in study.views
        ),
        key=len,
    )
    return [holders[0], *(name for name in study.names if name not in holders)]


def _scores(local: LocalStudy) -> dict[str, Array]:
    """For each hospital, at its most exposed part: the attack's score, and that of its cohort's holders' mean."""
    transcript, scores = Transcript(local.study), dict[str, Array]()
    _Splitter(local.study, LocalLink(local.hospitals, transcript), rehearsal=local.rehearsal).learn()
    attacked = [each for each in transcript.of() if _is_attacked(each.question)]
    for question in dict.fromkeys(each.question for each in attacked):
        for name, score in _scores_in(local, [each for each in attacked if each.question is question]):
            scores[name] = np.maximum(scores.get(name, score), score)
    return scores


def _scores_in(local: LocalStudy, sums: Sequence[Exchange]) -> Iterator[tuple[str, Array]]:
    """`sums` are all of one question, which has a part for each view that is lent, or else is one part."""
    study, question = local.study, sums[0].question
    parts = len(study.coverage.scarce_views) if isinstance(question, TypicalViews) else 1
    truths = {
        name: question.exact(local.hospitals[name].held).reshape(parts, -1) for name in question.holders(study.names)
    }
    for part in range(parts):
        own = {name: truth[part] for name, truth in truths.items() if truth[part].any()}
        common = np.mean(list(own.values()), axis=0)
        present = np.array([[name in each.answers for name in own] for each in sums], float)
        solved = np.linalg.lstsq(present, np.array([each.total.reshape(parts, -1)[part] for each in sums]))[0]
        for name, estimate in zip(own, solved, strict=True):
            of_peers = np.mean([own[peer] for peer in study.cohort_of(name) if peer in own], axis=0)
            yield name, np.array([_likeness(guess - common, own[name] - common) for guess in (estimate, of_peers)])


def _likeness(guess: Array, truth: Array) -> float:
    """An estimate that is nothing but rounding error counts as no estimate."""
    return cosine(guess, truth) if np.linalg.norm(guess) > 1e-3 * np.linalg.norm(truth) else 0.0
