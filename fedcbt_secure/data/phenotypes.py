"""Joining phenotype tables to subjects, and looking their values up."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from ..errors import DataError
from ..text import listing, printable, suggestion
from .atlases import standard_name
from .cells import clean, value_key
from .codes import Codebook
from .ids import person_key, trailing_number
from .names import name_key
from .options import Findings
from .similar_ids import stem_key

Key = Callable[[str], str | None]
Row = TypeVar("Row", bound=Hashable)


@dataclass(frozen=True)
class Phenotypes:
    """Text cells under their headers. `id_columns` are those that might hold the subjects' ids."""

    name: str
    cells: pd.DataFrame
    id_columns: list[str]


def _timepoint(subject: str) -> str:
    return subject.casefold().partition(".long.")[0]


def _timepoint_key(subject: str) -> str:
    return person_key(_timepoint(subject))


def _whole_number(subject: str) -> str | None:
    return key if (key := person_key(subject)).isdigit() else None


# Ways to compare a subject's id with a table's, strictest first. A trailing number is trusted only
# against a bare number: 'PX012' and 'HC012' are different people.
_RULES: tuple[tuple[Key, Key], ...] = (
    (_timepoint, _timepoint),
    (person_key, person_key),
    (_timepoint_key, person_key),
    (stem_key, person_key),
    (trailing_number, _whole_number),
    (_whole_number, trailing_number),
)


def merged(
    own: pd.DataFrame, scans: Mapping[str, str], tables: Sequence[Phenotypes], findings: Findings
) -> tuple[pd.DataFrame, bool]:
    """The data's own columns and the tables', by subject, and whether any table matched.

    `scans` gives the id of a repeated subject's scan in use. A table's column replaces the data's of the same name.
    """
    subject_of = {scans.get(subject, subject): subject for subject in own.index}
    joined = [_joined(list(subject_of), table, findings).rename(index=subject_of) for table in tables]
    if not (joined := [table for table in joined if len(table)]):
        return own, False
    external = pd.concat(joined).groupby(level=0).last().reindex(own.index)
    if replaced := [name for name in own if name in external]:
        findings.notes.append(f"The phenotype table's {listing(replaced)} replace the data's own.")
    return own.drop(columns=replaced).join(external), True


def _joined(subjects: Sequence[str], table: Phenotypes, findings: Findings) -> pd.DataFrame:
    """The table's rows by subject, through whichever id column and rule matches the most subjects."""
    cells = table.cells.drop_duplicates().reset_index(drop=True)
    attempts = []
    for rule in _RULES:
        for column in table.id_columns:
            attempts.append((column, *_match(subjects, [clean(cell) for cell in cells[column]], *rule)))
        if any(len(rows) == len(subjects) for _, rows, _ in attempts):
            break
    column, rows, ambiguous = max(attempts, key=lambda attempt: len(attempt[1]) + len(attempt[2]))
    for _, other, _ in attempts:
        if 2 * len(other) > len(rows):
            ambiguous += [subject for subject, row in other.items() if rows.get(subject, row) != row]
    if ambiguous:
        raise DataError(
            f"The join with {table.name} is ambiguous: {listing(dict.fromkeys(ambiguous))} could match more than one "
            "row, or share a row. Keep one row a subject, or name the column of ids with --id-column."
        )
    findings.notes.append(
        f"{table.name}: {len(rows):,} of {len(subjects):,} subjects matched on '{printable(column)}'."
    )
    return cells.iloc[list(rows.values())].set_axis(list(rows))


def _match(
    subjects: Sequence[str], cells: Sequence[str], own_key: Key, their_key: Key
) -> tuple[dict[str, int], list[str]]:
    """The row of each subject that has exactly one, and the subjects for whom that is not clear."""
    rows: dict[str | None, list[int]] = {}
    for row, cell in enumerate(cells):
        if cell and (key := their_key(cell)):
            rows.setdefault(key, []).append(row)
    keys = {subject: key for subject in subjects if (key := own_key(subject)) in rows}
    sharing = Counter(keys.values())
    matched = {subject: rows[key][0] for subject, key in keys.items() if len(rows[key]) == sharing[key] == 1}
    return matched, [subject for subject in keys if subject not in matched]


def column_named(phenotypes: pd.DataFrame, column: str) -> str | None:
    """The column of that name, of another spelling of it, or of the same structure."""
    for key in (str, name_key, standard_name):
        if key(column) and (found := [name for name in phenotypes if key(name) == key(column)]):
            return found[0]
    return None


def column_values(phenotypes: pd.DataFrame, column: str, codebook: Codebook, variable: str = "") -> dict[Any, str]:
    """Each row's value, in the first spelling that occurs. Rows without one are absent."""
    if (name := column_named(phenotypes, column)) is None:
        raise DataError(
            f"There is no column '{printable(column)}'. {suggestion(column, map(str, phenotypes))} "
            "A phenotype table is added with --phenotypes."
        )
    cells = phenotypes[name].dropna()
    spellings: dict[str, str] = {}
    meanings = codebook.meanings(cells.unique().tolist(), variable, column, name)
    meanings = {cell: spellings.setdefault(text.casefold(), text) for cell, text in meanings.items() if text}
    return {
        row: meanings[cell] for row, cell in zip(cells.index.tolist(), cells.tolist(), strict=True) if cell in meanings
    }


def having(values: Mapping[Row, str], wanted: Sequence[str], column: str, *, must_occur: bool) -> set[Row]:
    """The subjects whose value is one of `wanted`."""
    keys, present = {value_key(value) for value in wanted}, set(values.values())
    if must_occur and (absent := keys - set(map(value_key, present))):
        raise DataError(
            f"No subject has {printable(column)} = {listing(sorted(absent))}. Its values are "
            f"{listing(sorted(present), 12)}."
        )
    return {subject for subject, value in values.items() if value_key(value) in keys}
