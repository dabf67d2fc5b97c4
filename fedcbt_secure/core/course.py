"""A study's analyses, run one after another. It knows nothing of masks, tags or who is connected.

A `Course` has a `step`, and moves on only when it is given what that step asks for:

    step       is given                              and then
    Begin      the analysis's hospitals              the analysis runs to its first query
    Asked      the opened total                      the analysis goes on
    Proposal   the coordinator's values              the analysis goes on

Own sums and checks need nothing from outside. Each goes to `take_own`, a hospital's gate, as soon as it is yielded.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ..errors import ProtocolError
from .batches import Kept
from .plan import Release
from .queries import Analysis, Check, Context, OwnSum, Proposal, Query, Run
from .study import Study


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Marks a study on one machine, where nothing is released. `given` results replace those analyses."""

    given: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Begin:
    """An analysis waits for the transcript to fix its hospitals."""

    analysis: str


@dataclass(frozen=True, eq=False)
class Asked:
    """A query, as the `step`-th of its release. `shape` is that of its sum."""

    analysis: str
    query: Query
    release: Release
    step: int
    shape: tuple[int, ...]
    if_idle: "Asked | None" = None

    @property
    def label(self) -> str:
        """Unique within a study. Under DP it names a slot of the budget."""
        return f"{self.analysis}/{self.release.name}/{self.step}"


class Progress(NamedTuple):
    """So many of at most so many steps of a task are done."""

    task: str
    done: int
    most: int


@dataclass(eq=False)
class Outcome:
    """Each analysis's result and hospitals, by its name. One that was abandoned has hospitals and no result."""

    results: dict[str, Any] = field(default_factory=dict)
    hospitals: dict[str, tuple[str, ...]] = field(default_factory=dict)
    head: bytes = b""


class Course:
    """`step` is None at the end, or after a `refusal` by an analysis or a check."""

    def __init__(
        self,
        study: Study,
        analyses: Sequence[Analysis],
        rehearsal: Rehearsal | None = None,
        take_own: Callable[[Asked | Check], None] = lambda _: None,
    ) -> None:
        self.study, self._is_rehearsal, self._take_own = study, rehearsal is not None, take_own
        self.outcome = Outcome(dict(rehearsal.given) if rehearsal else {})
        self.hospitals = study.names
        self.progress: Progress | None = None
        self.refusal: ProtocolError | None = None
        self.step: Begin | Asked | Proposal | None = None
        self._waiting = deque(analyses)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._next_analysis()

    @property
    def can_lose_cohorts(self) -> bool:
        """Without DP, the guards vouch for the first set of hospitals, and for each cohort only in and after rounds."""
        guarded = takewhile(lambda each: not any(release.is_round for release in each.releases), self.study.plan)
        begun = self.outcome.hospitals.keys()
        return self.study.settings.is_private or not begun or all(each.name in begun for each in guarded)

    def begin(self, hospitals: tuple[str, ...]) -> None:
        """A cohort that was dropped stays out, so a study has few sets of hospitals, and each query has one."""
        if not set(hospitals) <= set(self.hospitals):
            raise ProtocolError("bad-participants", "A cohort that was dropped from the study cannot come back.")
        if len(hospitals) < len(self.hospitals) and not self.can_lose_cohorts:
            raise ProtocolError("bad-participants", "The study's guards were passed by more hospitals than remain.")
        self.study.coverage.require_all_held(hospitals)
        self.hospitals = self.outcome.hospitals[self.analysis.name] = hospitals
        context = Context(self.study, self.analysis.name, hospitals, self.outcome.results, self._is_rehearsal)
        self._running: Run[Any] = self.analysis.run(context)
        self.give(None)

    def abandon(self) -> None:
        """End the running analysis without a result."""
        if self.analysis.is_essential:
            raise ProtocolError("wrong-step", "The study cannot go on without this analysis.")
        self._next_analysis()

    def give(self, answer: object) -> None:
        if isinstance(step := self.step, Asked):
            self.progress = Progress(step.analysis, step.step + 1, step.release.steps)
        try:
            while isinstance(asked := self._running.send(answer), OwnSum | Check):
                answer = self._own_step(asked)
            self.step = asked if isinstance(asked, Proposal) else self._numbered(asked)
        except StopIteration as finished:
            self.outcome.results[self.analysis.name] = finished.value
            self._next_analysis()
        except ProtocolError as fault:
            self.step, self.refusal = None, fault
        except (ArithmeticError, np.linalg.LinAlgError) as fault:
            raise ProtocolError("impossible-sum", "A sum is not one that honest hospitals could have sent.") from fault

    def _own_step(self, step: OwnSum | Check) -> Kept | None:
        if isinstance(step, Check):
            self._take_own(step)
            return None
        self._take_own(asked := self._numbered(step))
        return Kept(asked.label, self.study.noise_in(asked.analysis, step.release, 1))

    def _numbered(self, query: Query) -> Asked:
        key = self.analysis.name, query.release
        step, if_idle = self._counts[key], getattr(query, "if_idle", None)
        self._counts[key] += 1
        shape = (len(self.study.groups), query.length) if query.by_group else (query.length,)
        return Asked(key[0], query, self.study.release(*key), step, shape, if_idle and self._numbered(if_idle))

    def _next_analysis(self) -> None:
        results, self.step = self.outcome.results, None
        while self._waiting and not self.step:
            self.analysis = self._waiting.popleft()
            if self.analysis.name not in results and results.keys() >= set(self.analysis.needs):
                self.step = Begin(self.analysis.name)
