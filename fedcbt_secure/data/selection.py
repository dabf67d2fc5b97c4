"""Choosing scans by their values: --select and --exclude."""

import operator
import re
from collections.abc import Mapping

import pandas as pd

from ..errors import DataError
from ..text import listing, printable
from .cells import number_in, value_key
from .id_columns import is_visit_name
from .options import Findings, ReadOptions, Rule
from .phenotypes import column_values, having
from .scans import Scans

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"\s*(<=|>=|!=|<|>)(.+)")


def selected(scans: Scans, options: ReadOptions, findings: Findings) -> list[int]:
    """The scans that pass every rule. A person is left out by the rule that takes their last scan."""
    kept = set(range(len(scans.each)))
    for rule in options.rules:
        column = printable(rule.column)
        is_merged = is_visit_name(rule.column) and len(rule.values) > 1  # the join made one row of these visits' rows
        dropped = kept - passing(scans.cells, rule, options, must_occur=rule.selects and not is_merged)
        kept -= dropped
        staying = {scans.each[number].key for number in kept}
        gone = {scan.key: scan.id for number in sorted(dropped) if (scan := scans.each[number]).key not in staying}
        for subject in gone.values():
            findings.leave_out(subject, f"{'not selected' if rule.selects else 'excluded'} by {column}")
        if not (rule.selects or dropped):
            findings.notes.append(f"No subject was excluded by {column}.")
        if not rule.selects and any(map(_CONDITION.fullmatch, rule.values)):
            unknown = sorted(kept - column_values(scans.cells, rule.column, options.codebook).keys())
            named = listing(scans.each[number].id for number in unknown)
            findings.notes += [f"Not excluded, because their {column} is unknown: {named}."] * bool(unknown)
    if not kept:
        raise DataError("No subject is left. Check the data, --select and --exclude.")
    return sorted(kept)


def passing(cells: pd.DataFrame, rule: Rule, options: ReadOptions, *, must_occur: bool = False) -> set[int]:
    """Listed values are alternatives. Every comparison must hold to be selected, and any one to be excluded."""
    column, wanted, selects = rule
    values = column_values(cells, column, options.codebook)
    labels = set(map(value_key, set(values.values())))
    # '<18' is a value where the column holds that very text, as a column of age bands may.
    conditions = [found for each in wanted if value_key(each) not in labels and (found := _CONDITION.fullmatch(each))]
    matches = [_compared(values, found[1], found[2], column) for found in conditions]
    if listed := [each for each in wanted if each not in (found[0] for found in conditions)]:
        matches.append(having(values, listed, column, if_absent="Select among those." * must_occur))
    # Beside such a text, as beside a top-coded age, numbers are still compared.
    for found in map(_CONDITION.fullmatch, listed):
        if found and number_in(found[2]) is not None:
            numbers = {row: cell for row, cell in values.items() if number_in(cell) is not None}
            matches[-1] |= _compared(numbers, found[1], found[2], column)
    return set.intersection(*matches) if selects else set(cells.index).difference(*matches)


def _compared(values: Mapping[int, str], comparison: str, limit: str, column: str) -> set[int]:
    if comparison == "!=":
        return {row for row, cell in values.items() if value_key(cell) != value_key(limit)}
    numbers = {cell: number for cell in {limit, *values.values()} if (number := number_in(cell)) is not None}
    if texts := sorted({limit, *values.values()} - numbers.keys()):
        raise DataError(
            f"'{printable(column)}{comparison}{printable(limit)}' compares numbers, and {listing(texts, 3)} is not "
            "one. Mend that, or list the values as COLUMN=A,B."
        )
    return {row for row, cell in values.items() if _COMPARISONS[comparison](numbers[cell], numbers[limit])}
