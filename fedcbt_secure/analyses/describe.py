"""The sums behind a paper's first table: how many people each group has, and their covariates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Analysis, Array, Context, Run, Total, UnboundedTotal
from ..core.variables import Variable

# For each unit of a row's squared length. Models take a far larger weight than templates, so beside them it is more.
_WEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Description:
    """Sums over each group's people, all with the standard error `noise`.

    `sums` has [groups, levels] counts for a category. For a number it has [groups, 2]: the sums of z and of
    2 z^2 - 1, where z runs from -1 to 1 over the declared range. `left_out` [groups + 1] ends with those whose group
    is unknown, and is None under DP.
    """

    subjects: Array
    sums: dict[str, Array]
    noise: float
    left_out: Array | None


class Describe(Analysis):
    """A person has one row, whatever their hemispheres. No row is longer than 1, so nothing is ever clipped."""

    name = "describe"
    is_wanted = True

    def releases(self) -> list[Release]:
        groups, variables = len(self.study.groups), self.study.variables
        more = ", the sums and sums of squares of numeric covariates, and the count of each level" if variables else ""
        people = Release(
            name="people",
            what=f"how many subjects it has in each group{more}",
            values=groups * sum(self._lengths),
            weight=_WEIGHT * min(self._square_length, 8) * (5 if self.study.settings.compares_groups else 1),
        )
        # Whom the reader left out has no row, so no epsilon could cover this count.
        left_out = Release(
            name="left-out", what="how many people were left out of its data", values=groups + 1, kind="unbounded total"
        )
        return [people] if self.study.settings.is_private else [people, left_out]

    def run(self, context: Context) -> Run[Description]:
        variables, gain = self.study.variables, self._square_length**-0.5

        def rows(batch: Batch) -> Array:
            columns = (_columns(variables[name], values) for name, values in batch.variables.items())
            return gain * np.column_stack([np.ones(len(batch)), *columns])

        total = yield Total(release="people", length=sum(self._lengths), rows=rows, by_group=True, in_batches=True)
        subjects, *sums = np.split(total.values / gain, np.cumsum(self._lengths)[:-1], axis=1)
        left_out = None
        if (self.name, "left-out") in self.study.releases:
            counts = yield UnboundedTotal(release="left-out", length=len(subjects) + 1, values=self._left_out)
            left_out = counts.values
        return Description(subjects[:, 0], dict(zip(variables, sums, strict=True)), total.noise / gain, left_out)

    @cached_property
    def _lengths(self) -> list[int]:
        return [1, *(len(each.levels) or 2 for each in self.study.variables.values())]

    @cached_property
    def _square_length(self) -> int:
        """Of the longest row."""
        return 1 + sum(1 if each.levels else 2 for each in self.study.variables.values())

    def _left_out(self, batch: Batch) -> Array:
        """A hospital's first group also answers for those whose group is unknown."""
        groups, hospital = self.study.groups, self.study.names[batch.own.place]
        people = {who: group for at in range(len(self.study.panels)) for who, group in batch.subjects(at).left_out}
        own = groups[batch.group]
        counts = np.zeros(len(groups) + 1)
        counts[batch.group] = sum(group == own for group in people.values())
        if own == self.study.coverage.groups_of[hospital][0]:
            counts[-1] = sum(group not in self.study.coverage.groups_of[hospital] for group in people.values())
        return counts


def _columns(variable: Variable, values: Array) -> Array:
    if variable.levels:
        return values[:, None] == np.arange(len(variable.levels))
    z = 2 * (values - variable.low) / (variable.high - variable.low) - 1
    return np.column_stack([z, 2 * z**2 - 1])
