"""What an attack is: one class, which becomes rows of `leakage.csv`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from ...core.settings import Settings
from ..sites import Sites
from .victims import SMALLEST_HOSPITAL, Victims
from .watching import Defence, Watched

USE_DP = "Give the study an --epsilon."


class Score(NamedTuple):
    """`recovered` runs from 0, nothing, to 1, all.

    `closest` is the best likeness of any guess to a subject. `control` is what comes of no leak: the best likeness to
    someone outside the study, or the score of a sum that the attacker is meant to see.
    """

    recovered: float
    closest: float | None = None
    control: float | None = None


@dataclass(frozen=True)
class Target:
    """The audited hospitals, and settings with or without DP. The defences that are `off` are taken out."""

    sites: Sites
    settings: Settings
    cohorts: Sequence[Sequence[str]] | None = None
    off: Defence | None = None

    def victims(self, each: int = SMALLEST_HOSPITAL, regions: int | None = None) -> Victims:
        """Three hospitals of `each` subjects, with one view of at most so many `regions`, and people outside them."""
        return Victims.among(self.sites, each, regions)

    def study(self, sites: Sites, cohorts: Sequence[Sequence[str]] | None = None, **changes: Any) -> Watched:
        """A study of these hospitals that has not begun. `changes` are to its settings."""
        return Watched(sites, self.settings.changed(**changes), cohorts, self.off)


class Attack(ABC):
    """It runs without DP, with DP if it `meets_noise`, and once more without its `defence`, to show its strength.

    `who` and `how` make its sentence in the report, and `mend` says what to change if it succeeds. An attack on
    'subjects' scores the share of them that it rebuilds. One on a 'hospital' scores a likeness to that hospital's own
    vector. A `baseline` meets a design that no real hospital accepts, and so takes no part in the verdict.

    >>> class Peek(Attack):
    ...     name, who, how = "peek", "The coordinator", "takes the template for a subject"
    ...     def run(self, target):
    ...         victims = target.victims()
    ...         template = target.study(victims.sites).run().results["template"][0].template
    ...         return Score(*victims.judge([template]))
    """

    name: ClassVar[str]
    who: ClassVar[str] = "The coordinator"
    how: ClassVar[str] = ""
    mend: ClassVar[str] = ""
    on: ClassVar[Literal["subjects", "hospital"]] = "subjects"
    defence: ClassVar[Defence | None] = None
    meets_noise: ClassVar[bool] = True
    is_baseline: ClassVar[bool] = False

    @abstractmethod
    def run(self, target: Target) -> Score | None:
        """None if the attack does not apply to such data."""
