"""What was read from a set of files, and the populations in it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from ..arguments import checked
from ..errors import DataError
from ..text import listing, printable, suggestion
from .assembly import as_one_network
from .atlases import SUBCORTICAL, standard_name
from .cells import AVERAGED, number_in
from .codes import Codebook, Codes, as_texts
from .names import PopulationKey, name_key
from .options import Findings
from .phenotypes import column_named, column_values, having
from .subjects import Subjects

_MOST_GROUPS = 16
_NO_GROUP = "Mend the code. A hospital that lacks a group must be listed without it, by `study new --holds`."

Variables = Mapping[str, str] | str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Dataset:
    """`hemispheres` maps 'lh', 'rh', 'whole' or '' to subjects. `phenotypes` is indexed by subject id."""

    hemispheres: dict[str, Subjects]
    phenotypes: pd.DataFrame
    findings: Findings
    codebook: Codebook = field(default_factory=Codebook.of)

    def __repr__(self) -> str:
        return f"<dataset {self.hemispheres}>"

    @property
    def subjects(self) -> Subjects:
        if len(self.hemispheres) > 1:
            raise DataError("The data holds both hemispheres. Choose lh, rh, or whole for one network over both.")
        return next(iter(self.hemispheres.values()))

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(subject for subjects in self.hemispheres.values() for subject in subjects.ids))

    def whole(self) -> Subjects:
        """One network over all hemispheres, of the subjects who have them all."""
        if len(self.hemispheres) == 1:
            return self.subjects
        return replace(as_one_network(self.hemispheres), hemisphere="whole")

    @checked()
    def column(self, name: str) -> dict[str, str]:
        """Each subject's value in a phenotype column; subjects without one are absent."""
        return column_values(self.phenotypes, name, self.codebook)

    @checked()
    def populations(
        self,
        group_column: str | None = None,
        groups: Mapping[str, Codes] | None = None,
        covariates: Variables = None,
        outcomes: Variables = None,
    ) -> dict[PopulationKey, Subjects]:
        """Groups x hemispheres. `groups` maps names to codes in `group_column`; without it, each code is a group.

        `covariates` and `outcomes` map names to columns, or list columns. A subject who lacks a covariate is left
        out, and one who lacks an outcome has NaN. The outcome 'subcortical' stands for all of `SUBCORTICAL`.

        Example: `dataset.populations("dx", {"ASD": 1, "control": 2}, {"age": "AGE_AT_SCAN"}, ["subcortical"])`
        """
        if groups and not group_column:
            raise DataError("Groups need the column that holds their codes. Add --group-column.")
        covariates, outcomes = _columns_by_name(covariates), _columns_by_name(outcomes)
        if outcomes.get("subcortical") == "subcortical":
            del outcomes["subcortical"]
            outcomes = {name: name for name in SUBCORTICAL} | outcomes
        self._check_codes([*covariates, *outcomes, *next(iter(self.hemispheres.values())).views])
        members = self._group_members(group_column, groups) if group_column else {"": set(self.ids)}
        grouped = set().union(*members.values())
        cells = {name: self._values(name, column, grouped) for name, column in covariates.items()}
        for name, column in covariates.items():
            self._note_lacking(sorted(grouped - cells[name].keys()), column)
            for group in (group for group, ids in members.items() if ids.isdisjoint(cells[name])):
                raise DataError(
                    f"Nobody in the group {listing([group])} has a value for '{printable(column)}', and everyone needs "
                    "every covariate. If it is only for a model of the others, give this group one value, such as 0."
                )
        numbers = {name: self._outcome(name, column) for name, column in outcomes.items()}
        populations = {
            PopulationKey(group, side): subjects.carrying(cells, numbers, ids)
            for group, ids in members.items()
            for side, subjects in self.hemispheres.items()
        }
        # `select` says who the hospital's pool is, so those outside it were never candidates.
        excluded = (ids for reason, ids in self.findings.left_out.items() if not reason.startswith("not selected"))
        gone = set().union(*excluded).difference(*(each.ids for each in populations.values()))
        group_of = {subject: group for group, ids in members.items() for subject in ids & gone}
        left_out = tuple((subject, group_of.get(subject, "")) for subject in gone)
        return {key: replace(part, left_out=left_out) for key, part in populations.items()}

    def _note_lacking(self, subjects: Sequence[str], column: str) -> None:
        cells = self.phenotypes[column_named(self.phenotypes, column)]
        for subject in subjects:
            if AVERAGED in str(cells.get(subject)):
                self.findings.leave_out(subject, f"{printable(column)} changed between scans, and has no --range")
            else:
                self.findings.leave_out(subject, f"no value for {printable(column)}")

    def _check_codes(self, variables: list[str]) -> None:
        for name in filter(None, [*self.codebook.levels, *self.codebook.missing]):
            if name_key(name) not in map(name_key, variables) and not column_named(self.phenotypes, name):
                raise DataError(
                    f"--code or --missing names '{printable(name)}', which is no covariate and no column. "
                    + suggestion(name, [*variables, *map(str, self.phenotypes)])
                )

    def _values(
        self, name: str, column: str, members: Collection[str], is_category: bool | None = None
    ) -> dict[str, str]:
        values = column_values(self.phenotypes, column, self.codebook, name, is_category=is_category)
        if values.keys().isdisjoint(members):
            raise DataError(
                f"No subject has a value for '{printable(column)}'. If it stands in the rows of another visit, move "
                "it to a table with a row for each person. Otherwise choose another column."
            )
        return values

    def _outcome(self, name: str, column: str) -> dict[str, float]:
        cells = self._values(name, column, self.ids, is_category=False)
        numbers = {subject: number for subject, cell in cells.items() if (number := number_in(cell)) is not None}
        if texts := sorted({cell for subject, cell in cells.items() if subject not in numbers}):
            raise DataError(
                f"The outcome '{printable(column)}' holds {listing(texts, 3)}, which is no number. Mend that, or "
                "name it with --missing."
            )
        is_a_volume = standard_name(column) is not None  # FreeSurfer writes 0 for a structure that it did not find
        return {subject: number for subject, number in numbers.items() if number or not is_a_volume}

    def _group_members(self, column: str, groups: Mapping[str, Codes] | None) -> dict[str, set[str]]:
        # A code such as -1 may be a group's here, and mean 'missing' in other columns.
        codebook = replace(self.codebook, missing={}) if groups else self.codebook
        values = column_values(self.phenotypes, column, codebook, is_category=True)
        groups = groups or {f"{column}_{code}": [code] for code in sorted(set(values.values()))}
        if not 1 <= len(groups) <= _MOST_GROUPS:
            raise DataError(
                f"'{printable(column)}' gives {len(groups)} groups; 1 to {_MOST_GROUPS} are supported. "
                "Name the ones you want with --group NAME=CODE."
            )
        members = {name: having(values, as_texts(own), column, if_absent=_NO_GROUP) for name, own in groups.items()}
        grouped = set().union(*members.values())
        if len(grouped) < sum(map(len, members.values())):
            raise DataError(f"The groups {listing(members)} share a code. Each subject may be in one group only.")
        for subject in self.ids:
            if subject not in grouped:
                self.findings.leave_out(subject, f"in no group by {printable(column)}")
        return members


def _columns_by_name(variables: Variables) -> dict[str, str]:
    return dict(variables) if isinstance(variables, Mapping) else {name: name for name in as_texts(variables or ())}
