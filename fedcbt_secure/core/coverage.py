"""Which hospital holds which views and groups, and the cohorts that this allows.

A sum over a cohort hides a hospital only among those who add something to it. So whatever a value can be about,
a view, a group, a view of a group or two groups compared, is held by none of a cohort or by at least three.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ..errors import ProtocolError, SettingsError
from ..secagg.protocol import LEAST_PARTIES
from ..text import listing

Array = np.ndarray
Names = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Coverage:
    """`views_of` and `groups_of` are by hospital. `groups` has each population's, and `compared` each contrast's."""

    views: Names
    groups: Names
    compared: tuple[Names, ...]
    views_of: dict[str, Names]
    groups_of: dict[str, Names]

    @cached_property
    def has_all_views(self) -> bool:
        return all(own == self.views for own in self.views_of.values())

    @cached_property
    def is_complete(self) -> bool:
        return self.has_all_views and all(self.has_all_groups(name) for name in self.groups_of)

    def has_all_groups(self, name: str) -> bool:
        return set(self.groups_of[name]) >= set(self.groups)

    def holds(self, name: str, population: int | None) -> bool:
        """None stands for whichever population the hospital has."""
        return population is None or self.groups[population] in self.groups_of[name]

    def holders(self, population: int | None, among: Iterable[str] | None = None) -> Names:
        names = tuple(self.views_of if among is None else among)
        return names if self.is_complete else tuple(name for name in names if self.holds(name, population))

    def can_test(self, name: str, groups: Names) -> bool:
        """Whether a hospital holds all that a contrast compares."""
        return set(groups) <= set(self.groups_of[name])

    def view_counts(self, names: Iterable[str]) -> Array:
        """[V]: how many of these hospitals hold each view."""
        held = [view for name in names for view in self.views_of[name]]
        return np.array([held.count(view) for view in self.views])

    def require_all_held(self, names: Sequence[str]) -> None:
        """Raise unless each view and group has a holder among these hospitals."""
        groups = {group for name in names for group in self.groups_of[name]}
        if not (self.view_counts(names).all() and groups >= set(self.groups)):
            raise ProtocolError("bad-participants", "A cohort that alone holds a view or a group cannot be dropped.")

    def description(self, name: str) -> str:
        """What a hospital holds, as in 'thickness, area of control'."""
        views = "all views" if self.views_of[name] == self.views else listing(self.views_of[name], len(self.views))
        return views if self.has_all_groups(name) else f"{views} of {listing(self.groups_of[name], len(self.groups))}"

    def sentences(self) -> list[str]:
        """One for each set of hospitals that hold the same. None if everyone holds everything."""
        return [
            f"{listing(alike, len(alike))} {'hold' if alike[1:] else 'holds'} {self.description(alike[0])}."
            for alike in ([] if self.is_complete else self._alike(self.views_of))
        ]

    def fewest_holders(self, cohort: Sequence[str]) -> int:
        """Of anything that this cohort holds."""
        return min(len(holders) for _, holders in self._parts(cohort) if holders)

    def standing_out(self, cohort: Sequence[str]) -> Names:
        """Those by whom alone two of a cohort's sums differ. Views, and a site's groups, are partly alike."""
        sets = {frozenset(holders) for _, holders in self._parts(cohort) if holders}
        return tuple(name for name in cohort if any(name in each and each - {name} in sets for each in sets))

    def require_holders(self) -> None:
        """Raise unless some cohorts can keep the rule. If any can, so can one cohort of everyone."""
        for what, holders in self._parts(tuple(self.views_of)):
            if len(holders) < LEAST_PARTIES:
                raise SettingsError(
                    f"No cohorts can be formed: {_who_holds(holders, what)}, and a sum needs at least three real "
                    "contributors. Add hospitals that do, or leave that out of the study, with --views or the groups."
                )

    def require_hidden(self, cohort: Sequence[str], least: int = LEAST_PARTIES) -> None:
        for what, holders in self._exposed(cohort, least):
            raise SettingsError(
                f"In the cohort {listing(cohort)}, {_who_holds(holders, what)}. Each view and group must be held by "
                f"none of a cohort or by at least {least}. Ask for a study with other cohorts."
            )

    def cohorts(self, size: int) -> list[Names]:
        """Cohorts of alike hospitals are split off for as long as the others still make one."""
        rest, cohorts = list(self.views_of), list[Names]()
        for alike in sorted(self._alike(rest), key=len, reverse=True):
            for start in range(0, len(alike) - size + 1, size):
                others = [name for name in rest if name not in alike[start : start + size]]
                if len(others) < size or any(self._exposed(others, LEAST_PARTIES)):
                    break
                rest, cohorts = others, [*cohorts, alike[start : start + size]]
        return [*cohorts, tuple(rest)]

    def _alike(self, names: Iterable[str]) -> list[Names]:
        alike: dict[tuple[Names, Names], list[str]] = {}
        for name in names:
            alike.setdefault((self.views_of[name], self.groups_of[name]), []).append(name)
        return list(map(tuple, alike.values()))

    def _exposed(self, cohort: Sequence[str], least: int) -> Iterator[tuple[str, Names]]:
        return ((what, holders) for what, holders in self._parts(cohort) if 0 < len(holders) < least)

    def _parts(self, names: Sequence[str]) -> Iterator[tuple[str, Names]]:
        """Each thing that a value of a sum can be about, the simplest first, and those who hold it."""
        group_sets = [(), *((group,) for group in dict.fromkeys(self.groups) if group), *self.compared]
        for groups, view in product(group_sets, ("", *self.views)):
            if groups or view:
                of_groups = f"both {groups[0]} and {groups[1]}" if groups[1:] else "".join(groups)
                holders = (name for name in names if view in ("", *self.views_of[name]) and self.can_test(name, groups))
                yield listing([" of ".join(filter(None, (view, of_groups)))]), tuple(holders)


def _who_holds(holders: Names, what: str) -> str:
    if not holders:
        return f"no hospital holds {what}"
    return f"only {listing(holders)} {'hold' if holders[1:] else 'holds'} {what}"
