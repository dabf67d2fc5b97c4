"""What an analysis is, and all that it can ask of a hospital.

An analysis is a generator. Every party runs it over the same transcript, so it must decide by public values alone:

    yield Total(...)              gives an `OpenedTotal`: the sum of one row a subject, over all hospitals
    yield OwnSum(...)             gives a `Kept`: the name of such a sum that stays at each hospital
    yield TotalOfOwnSums(...)     gives an `OpenedTotal` of a function of those
    yield UnboundedTotal(...)     gives an `OpenedTotal` of any function of the subjects. Never under DP
    yield Check(...)              stops a hospital whose own sums show a mistake
    yield Proposal(...)           gives public values that machines would compute differently
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from ..errors import ProtocolError
from .batches import Batch, Own
from .plan import Kind, Release
from .study import Study

Array = np.ndarray
Result = TypeVar("Result")

# Machines agree on a margin to far better than this.
_TOO_CLOSE_TO_CALL = 1e-6


class Outer(NamedTuple):
    """Rows that are each the flattened outer product of `left` [n, a] and `right` [n, b]. They are never formed."""

    left: Array
    right: Array


# [n, length], or several such parts that stand side by side.
Rows = Array | Outer | Sequence[Array | Outer]


@dataclass(frozen=True, kw_only=True, eq=False)
class Query:
    """`release` names its entry in the plan. With `by_group`, each group gets a sum of `length` values of its own.

    `at` is for the audit: the public values that the query was made from, such as a round's weights.
    """

    release: str
    length: int
    by_group: bool = False
    at: Any = None

    kind: ClassVar[Kind]


@dataclass(frozen=True, kw_only=True, eq=False)
class OfRows(Query):
    """A sum of one row a subject. Under DP the gate clips each row to norm 1, so scale rows by public values.

    `rows` gets one subject at a time under DP, unless it is `in_batches`. It then promises that each row depends on
    its own subject, public values and own sums alone. `values_a_subject` bounds the memory of a batch, if rows and
    networks are not the largest thing in it. Without DP, `sample_rate` replaces the plan's, and the subjects that
    `always` marks are added to the sample.
    """

    rows: Callable[[Batch], Rows]
    subjects: Literal["all", "training", "holdout"] = "all"
    in_batches: bool = False
    values_a_subject: int = 0
    sample_rate: float | None = None
    always: Callable[[Batch], Array] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Total(OfRows):
    """Each hospital adds its share of the noise, and sends its sum under masks.

    In a round of training, hospitals that the schedule leaves out answer `if_idle`, in the same round trip.
    """

    if_idle: "Total | UnboundedTotal | None" = None

    kind = "total"


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnSum(OfRows):
    """Each hospital adds the full noise, and keeps its sum: site means, offsets, effects."""

    kind = "own sum"


@dataclass(frozen=True, kw_only=True, eq=False)
class TotalOfOwnSums(Query):
    """Own sums hold their noise already, so any function of them and of public values is sent with no more."""

    values: Callable[[Own], Array]

    kind = "total of own sums"


@dataclass(frozen=True, kw_only=True, eq=False)
class UnboundedTotal(Query):
    """`values` gets all of a hospital's subjects of one group.

    `when_summed` is called for each group once the hospital's answer is in the transcript, and again whenever a
    restarted hospital replays it.
    """

    values: Callable[[Batch], Array]
    subjects: Literal["all", "training", "holdout"] = "all"
    when_summed: Callable[[Batch], None] | None = None
    if_idle: "Total | UnboundedTotal | None" = None

    kind = "unbounded total"


@dataclass(frozen=True, eq=False)
class Check:
    """A hospital stops with `fault`, before it sends anything more, if `is_failed` by its own sums."""

    is_failed: Callable[[Own], bool]
    fault: ProtocolError


@dataclass(frozen=True, eq=False)
class Proposal:
    """The coordinator makes `length` values, and each hospital checks that it `agrees` with them."""

    name: str
    length: int
    make: Callable[[], Array]
    agrees: Callable[[Array], bool]


@dataclass(frozen=True, eq=False)
class OpenedTotal:
    """`values` is [length], or [groups, length]. `noise` is each value's standard deviation, and zero without DP."""

    values: Array
    hospitals: tuple[str, ...]
    noise: float = 0.0
    idle: "OpenedTotal | None" = None


Run = Generator[Query | Check | Proposal, Any, Result]


def is_positive(name: str, margin: Callable[[], float]) -> Run[bool]:
    """A decision that all machines take alike. Only where it is too close to call does the coordinator's word count."""

    def agrees(values: Array) -> bool:
        own = margin()
        return values[0] in (0, 1) and (abs(own) < _TOO_CLOSE_TO_CALL or bool(values[0]) == (own > 0))

    values = yield Proposal(name, 1, lambda: np.array([margin() > 0], float), agrees)
    return bool(values[0])


@dataclass(frozen=True, eq=False)
class Context:
    """What a running analysis knows: its `hospitals`, and the `results` of those before it, by name."""

    study: Study
    analysis: str
    hospitals: tuple[str, ...]
    results: Mapping[str, Any]
    is_rehearsal: bool = False

    def noise(self, release: str) -> float:
        """The standard deviation that each value of this release will have, if all take part. Zero without DP."""
        return self.study.noise_in(self.analysis, release, len(self.hospitals))


class Analysis(ABC):
    """One question that a study can ask, written once for studies with and without DP.

    It is left out if an analysis that it `needs` has no result. A study cannot go on without one that `is_essential`.
    Raise `version` whenever its releases change.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    needs: ClassVar[tuple[str, ...]] = ()
    is_essential: ClassVar[bool] = False

    def __init__(self, study: Study) -> None:
        self.study = study

    @property
    def is_wanted(self) -> bool:
        """Whether the study's settings ask for it."""
        return self.name in self.study.settings.analyses

    @property
    def numbers(self) -> int:
        """How many numbers about brains its results have."""
        return 0

    @property
    def needs_measures(self) -> bool:
        """Whether it reads regional measures, which a hospital with matrices lacks."""
        return False

    @abstractmethod
    def releases(self) -> Sequence[Release]:
        """All that `run` may ask."""

    @abstractmethod
    def run(self, context: Context) -> Run[Any]:
        """Yield queries, and return the result. To refuse the study at every party, raise a `ProtocolError`."""

    def warm_up(self, device: str) -> None:  # noqa: B027
        """Import, compile and check the device, so that none of it happens within a hospital's timed reply."""
