"""The subjects under attack, and how to tell whether one was rebuilt.

Everyone's network looks much like the mean, so a guess is scored on a subject's own deviation: what is left of the
network once the hospitals' mean networks are projected out. People from the same hospitals who were not in the study
are the control.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...core.batches import Batch, Group, Own
from ...data.subjects import Subjects, numbered, pooled
from ...errors import DataError
from ...secagg.protocol import LEAST_PARTIES
from ..sites import Sites

Array = np.ndarray

# A subject is rebuilt if a guess correlates this well with its own deviation. On a coarse atlas chance goes far, so
# the guess must also be nearer to a correlation of 1 than to the best of the control.
REBUILT = 0.9
# The fewest that a hospital's default policy allows, and so the worst case.
SMALLEST_HOSPITAL = 10
# For time. The size guard asks for more subjects as regions are added.
MOST_REGIONS, TRAINED_REGIONS = 74, 36
_FEWEST, _MOST_OUTSIDERS = 4, 30


@dataclass(frozen=True, eq=False)
class Victims:
    """Three hospitals' `members`, and for each hospital people who are not in the study."""

    members: list[Subjects]
    outsiders: list[Subjects]

    @classmethod
    def among(cls, sites: Sites, each: int, regions: int | None = None) -> Self:
        """From the three largest hospitals. Those too small to spare `each` and a control give fewer."""
        parts = sorted(simplest(sites, regions or MOST_REGIONS).values(), key=len, reverse=True)[:LEAST_PARTIES]
        count = min(each, len(parts[-1]) - _FEWEST)
        return cls(
            [part.take(slice(count)) for part in parts],
            [part.take(slice(count, count + _MOST_OUTSIDERS)) for part in parts],
        )

    @property
    def sites(self) -> Sites:
        return Sites.of(self.members)

    def usual(self, divisor: float) -> Subjects:
        """What the attacker knows of such people, in a study's units."""
        everyone = pooled(self.outsiders)
        return replace(everyone, values=everyone.values / divisor)

    def judge(self, guesses: Sequence[Array] | Array, among: slice = slice(None)) -> tuple[float, float, float]:
        """The share rebuilt of the members, or of those `among` them; the best likeness to one; and to a control.

        Guesses are networks [E], in any unit.
        """
        if not len(guesses):
            return 0.0, 0.0, 0.0
        means = [pooled(pair).edges()[:, 0].mean(axis=0) for pair in zip(self.members, self.outsiders, strict=True)]
        common = np.linalg.qr(np.column_stack([np.ones(len(means[0])), *means]))[0]
        guessed = _own_direction(np.nan_to_num(np.array(guesses, float)), common)
        members, controls = (
            np.minimum((_own_direction(pooled(parts).edges()[:, 0], common) @ guessed.T).max(axis=1), 1)
            for parts in (self.members, self.outsiders)
        )
        is_rebuilt = members[among] >= max(REBUILT, (1 + controls.max()) / 2)
        return float(is_rebuilt.mean()), float(members[among].max()), float(controls.max())


def simplest(sites: Sites, regions: int) -> dict[str, Subjects]:
    """What is easiest to attack: each hospital's complete subjects in one hemisphere, and in the commonest view."""
    first, held = sites.populations[0], {}
    view = max(sites.views, key=lambda view: sum(view in sites.views_of(name) for name in sites.holdings))
    alike = [each for each in sites.populations if each.group and each.hemisphere == first.hemisphere] or [first]
    for name, own in sites.holdings.items():
        if view in sites.views_of(name):
            everyone = pooled([own[each.name] for each in alike])
            part = everyone.narrowed(list(range(len(first.regions)))[:regions], [everyone.views.index(view)])
            complete = np.flatnonzero(np.isfinite(part.values).all(axis=(1, 2)))
            if len(complete) >= 2 * _FEWEST:
                held[name] = replace(part, covariates={}, outcomes={}).take(
                    np.random.default_rng(0).permutation(complete)
                )
    if len(held) < LEAST_PARTIES:
        raise DataError(
            f"The attacks need three hospitals with {2 * _FEWEST} complete subjects each. Use fewer hospitals."
        )
    return held


def made_up(networks: Array) -> Batch:
    """Subjects of the attacker's own making, from networks [n, E], to be shown to a query."""
    count, regions = len(networks), round((1 + (1 + 8 * networks.shape[1]) ** 0.5) / 2)
    ids, zeros = numbered("made up", count), np.zeros(count, np.int64)
    subjects = Subjects(networks[:, None], False, numbered("region", regions), ("view",), ids)
    rows = np.arange(count)[:, None]
    group = Group(0, subjects.views, np.arange(1), (subjects,), rows, ids, zeros, zeros > 0, {}, rows[:, :0], zeros)
    return Batch(group, Own(0, 0))


def _own_direction(networks: Array, common: Array) -> Array:
    """What is nothing but rounding error has no direction."""
    own = networks - networks @ common @ common.T
    floor = 1e-5 * np.linalg.norm(networks, axis=1, keepdims=True) + 1e-300
    return own / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), floor)
