"""Choosing subjects by their values: --select and --exclude."""

import operator
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import pandas as pd

from ..errors import DataError
from ..text import listing, printable
from .cells import number_in, value_key
from .ids import person_key
from .options import Findings, ReadOptions
from .phenotypes import column_named, column_values, having
from .records import Record

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"\s*(<=|>=|!=|<|>)(.+)")

Row = TypeVar("Row", bound=Hashable)


def selected_subjects(phenotypes: pd.DataFrame, options: ReadOptions, findings: Findings) -> set[str]:
    kept = set(phenotypes.index)
    for column, wanted, selects in options.rules:
        values = column_values(phenotypes, column, options.codebook)
        matching = _matching(values, wanted, column, selects, must_occur=selects)
        dropped = kept - matching if selects else kept & matching
        if not selects and not dropped:
            findings.notes.append(f"No subject was excluded by {printable(column)}.")
        unknown = [subject for subject in sorted(kept) if subject not in values]
        if not selects and unknown and any(map(_CONDITION.fullmatch, wanted)):
            findings.notes.append(f"Not excluded, because their {printable(column)} is unknown: {listing(unknown)}.")
        for subject in sorted(dropped):
            findings.leave_out(subject, f"{'not selected' if selects else 'excluded'} by {printable(column)}")
        kept -= dropped
    if not kept:
        raise DataError("No subject is left. Check the data, --select and --exclude.")
    return kept


def selected_scans(record: Record, options: ReadOptions) -> Record:
    """Of a person's several rows, those that the table's own columns select, unless a rule picks one by itself.

    If none is selected the first stays, so that the person is left out by name like any other.
    """
    if record.details is None or options.repeated not in (None, "mean") or not options.rules:
        return record
    people = list(map(person_key, record.people or record.ids))
    details, passing = record.details.reset_index(drop=True), set(range(len(people)))
    for column, wanted, selects in options.rules:
        if len(set(people)) < len(people) and column_named(details, column):
            matching = _matching(
                column_values(details, column, options.codebook), wanted, column, selects, must_occur=False
            )
            passing = passing & matching if selects else passing - matching
    rows_kept = Counter(people[row] for row in passing)
    for row, person in enumerate(people):
        if not rows_kept[person]:
            passing.add(row)
            rows_kept[person] = 1
    return record.keeping([row in passing for row in range(len(people))])


def _matching(
    values: Mapping[Row, str], wanted: Sequence[str], column: str, selects: bool, *, must_occur: bool
) -> set[Row]:
    """Listed values are alternatives. Every comparison must hold to be selected, and any one to be excluded."""
    labels = set(map(value_key, set(values.values())))
    # '<18' is a value where the column holds that very text, as a column of age bands may.
    conditions = [found for each in wanted if value_key(each) not in labels and (found := _CONDITION.fullmatch(each))]
    matches = [_compared(values, found[1], found[2], column) for found in conditions]
    if listed := [each for each in wanted if each not in (found[0] for found in conditions)]:
        matches.append(having(values, listed, column, must_occur=must_occur))
    return set.intersection(*matches) if selects else set.union(*matches)


def _compared(values: Mapping[Row, str], comparison: str, limit: str, column: str) -> set[Row]:
    if comparison == "!=":
        return {row for row, cell in values.items() if value_key(cell) != value_key(limit)}
    numbers = {cell: number for cell in {limit, *values.values()} if (number := number_in(cell)) is not None}
    if texts := sorted({limit, *values.values()} - numbers.keys()):
        raise DataError(
            f"'{printable(column)}{comparison}{printable(limit)}' compares numbers, and {listing(texts, 3)} is not "
            "one. Mend that, or list the values as COLUMN=A,B."
        )
    return {row for row, cell in values.items() if _COMPARISONS[comparison](numbers[cell], numbers[limit])}
