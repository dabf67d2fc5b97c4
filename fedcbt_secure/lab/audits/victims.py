"""The subjects under attack, and how to tell whether one was rebuilt.

Everyone's network looks much like the mean, so a guess is scored on a subject's own deviation: what is left of the
network once the hospitals' mean networks are projected out. People from the same hospitals who were not in the study
are the control.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.lines import line_of
from ...data.subjects import Subjects, pooled
from ...secagg.protocol import LEAST_PARTIES
from ..sites import Sites
from .rows import Row

Array = np.ndarray

# A subject is rebuilt if, in some view, a guess correlates this well with its own deviation. On a coarse atlas chance
# goes far, so the guess must also be nearer to a correlation of 1 than to the best of the control.
REBUILT = 0.9
# The fewest that a hospital's default policy allows, and so the worst case.
SMALLEST_HOSPITAL = 10
# Attacks that train a model keep to this many regions, for time. More would only give them more to go on.
TRAINED_REGIONS = 36
_FEWEST_OUTSIDERS, _MOST_OUTSIDERS = 4, 30


@dataclass(frozen=True, eq=False)
class Victims:
    """A study of three hospitals, and for each of them people who are not in it."""

    sites: Sites
    outsiders: list[Subjects]

    @classmethod
    def among(
        cls, sites: Sites, subjects: int = SMALLEST_HOSPITAL, *, regions: int | None = None, views: int = 4
    ) -> Self:
        """Equally many from each of the three largest hospitals, in their first views and regions."""
        parts = sorted(sites.parts(), key=len, reverse=True)[:LEAST_PARTIES]
        kept = list(range(len(parts[0].regions)))[:regions], list(range(len(parts[0].views)))[:views]
        count = min(subjects, max(len(parts[-1]) // 2, min(SMALLEST_HOSPITAL, len(parts[-1]) - _FEWEST_OUTSIDERS)))
        parts = [part.take(slice(count + _MOST_OUTSIDERS)).narrowed(*kept) for part in parts]
        return cls(
            Sites.of([part.take(slice(count)) for part in parts]), [part.take(slice(count, None)) for part in parts]
        )

    @property
    def each(self) -> int:
        """The subjects at a hospital, which the attacker is told."""
        return len(self.sites.parts()[0])

    def usual_measures(self, divisors: Array) -> Array:
        """[V, R]: what anyone knows about such people, in the study's units."""
        means = pooled(self.outsiders).edges(divisors=divisors).mean(axis=0)
        lines = np.array([line_of(mean) for mean in means])
        return lines - lines.mean(axis=1, keepdims=True)

    def judge(
        self,
        name: str,
        meaning: str,
        guesses: Sequence[Array] | Array,
        hospitals: int,
        seen: Callable[[Array], Array] = lambda edges: edges,
    ) -> Row:
        """The share rebuilt of the subjects at the first hospitals. A guess is of what is `seen` of one view."""
        if not len(guesses):
            return Row(name, 0.0, meaning, 0.0, 0.0)
        inside, outside = (
            [seen(part.edges()).astype(float) for part in parts[:hospitals]]
            for parts in (self.sites.parts(), self.outsiders)
        )
        means = np.array([np.concatenate(pair).mean(axis=0) for pair in zip(inside, outside, strict=True)])
        members, controls = (_likeness(np.concatenate(each), means, np.array(guesses)) for each in (inside, outside))
        rebuilt = members >= max(REBUILT, (1 + controls.max()) / 2)
        return Row(name, float(rebuilt.mean()), meaning, float(members.max()), float(controls.max()))


def _likeness(networks: Array, means: Array, guesses: Array) -> Array:
    """[S]: the best correlation of any guess [G, D] with each own deviation, in any view of networks [S, V, D]."""
    best = np.zeros(len(networks))
    for view in range(networks.shape[1]):
        common = np.linalg.qr(np.column_stack([np.ones(networks.shape[2]), *means[:, view]]))[0]
        own, guessed = (_own_direction(each, common) for each in (networks[:, view], guesses))
        best = np.maximum(best, (own @ guessed.T).max(axis=1))
    return np.minimum(best, 1)


def _own_direction(networks: Array, common: Array) -> Array:
    """What is nothing but rounding error has no direction."""
    own = networks - networks @ common @ common.T
    floor = 1e-5 * np.linalg.norm(networks, axis=1, keepdims=True) + 1e-300
    return own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), floor)
