"""A matrix in a text file or a worksheet, with labels on top, at the side, both or neither."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import DataError
from ...text import listing, printable
from ..cells import clean
from ..columns import corner_of, parse_column
from ..id_columns import is_id_name, is_person_name
from ..names import name_key
from ..options import ReadOptions
from ..records import Unusable
from ..subjects import MAX_REGIONS, check_limits
from .matrices import Matrices, arranged, is_undirected, no_networks
from .numbers import decimal_mark, parse_numbers
from .sheets import Sheet, is_numeric, is_summary

Rows = list[list[str]]

_MOST_TIME_POINTS = 20_000


def matrix_in(sheet: Sheet, path: Path, options: ReadOptions) -> Matrices | None:
    """None if the sheet is a table of another kind."""
    top = sheet.header
    if options.table_rows:
        return None
    is_bare = is_numeric(top) and is_numeric([row[0] for row in sheet.rows(3)][1:])
    has_ids = any(map(is_id_name, top[1:3])) or is_person_name(top[0])
    if options.axes and options.axes != ["region", "region"] and not has_ids and len(sheet.lines) < _MOST_TIME_POINTS:
        return _by_axes(sheet, path, options)
    if not is_bare and (has_ids or len(sheet.lines) > 2 * MAX_REGIONS or abs(len(sheet.lines) - len(top)) > 8):
        return None
    if is_bare and max(len(top), len(sheet.lines)) > MAX_REGIONS + 2:
        if abs(len(top) - len(sheet.lines)) <= 2:
            check_limits(1, len(top), 1)
        raise Unusable(no_networks((len(sheet.lines) + 1, len(top))))
    rows = _grid(sheet)
    if is_bare or 2 * len(set(top) & {row[0] for row in rows}) > len(top):
        _check_widths(rows)
    found = _square(rows, sheet, options) if len({len(row) for row in rows}) == 1 else None
    if is_bare and not found:
        raise Unusable(no_networks((len(rows), len(rows[0]))))
    return found and Matrices(path=path, values=found[0][None, ..., None], regions=found[1], variable=sheet.title)


def _grid(sheet: Sheet) -> Rows:
    """The cells without totals and empty margins."""
    rows = [sheet.header, *(row for row in sheet.rows() if not is_summary(row[0]))]
    while len(rows) > len(sheet.header) and not is_numeric(rows[-1][:1]) and not any(rows[-1][1:]):
        rows.pop()  # a footnote
    if len({len(row) for row in rows}) > 1 or len(rows[0]) < len(rows):
        return rows
    # An empty column is a margin if there are too many, and else the diagonal's end or a missing parcel.
    empty = [place for place, cell in enumerate(rows[0]) if not cell and not any(row[place] for row in rows)]
    spare = len(rows[0]) - len(rows) + (not is_numeric(rows[0]) and is_numeric([row[0] for row in rows[1:]]))
    margins = set(empty[len(empty) - spare :] if 0 < spare <= len(empty) else empty if spare else ())
    return [[cell for place, cell in enumerate(row) if place not in margins] for row in rows] if margins else rows


def _unlike_labels(side: Sequence[str], columns: Sequence[str], name: str) -> DataError:
    def unmatched(own: Sequence[str], other: Sequence[str]) -> str:
        spare = Counter(map(_label_key, own)) - Counter(map(_label_key, other))
        return listing(f"'{label}'" for label in own if _label_key(label) in spare) or "none"

    return DataError(
        f"The labels of the matrix in {name} differ. Rows without a column: {unmatched(side, columns)}. Columns "
        f"without a row: {unmatched(columns, side)}. Give the rows and the columns the same labels, in one order."
    )


def _square(rows: Rows, sheet: Sheet, options: ReadOptions) -> tuple[np.ndarray, list[str]] | None:
    """The shape says which margins hold labels. With only one, a table of subjects is told apart by its asymmetry."""
    numbers = partial(_numbers, sheet=sheet, options=options)
    top, side, spare = rows[0], [clean(row[0]) for row in rows], len(rows) - len(rows[0])
    if len(rows) < 2 or not any(is_numeric(row[1:]) for row in rows[1:4]):
        return None
    if spare == 1 and is_numeric(side[1:]) and not is_id_name(top[0]) and (_are_codes(top) or not is_numeric(top)):
        is_open = not counts_up(top) if is_numeric(top) else any(map(parse_column, top))
        if not is_open or (all(map(is_numeric, zip(*rows[1:], strict=True))) and is_undirected(numbers(rows[1:]))):
            return numbers(rows[1:]), top
    if spare == -1 and is_numeric(top[1:]) and (_are_codes(side) or not is_numeric(side)):
        return (values, side) if is_undirected(values := numbers([row[1:] for row in rows])) else None
    has_diagonal = any(clean(row[place]) for place, row in enumerate(rows[: len(top)]) if place)
    has_codes = _are_codes(top[1:]) and not re.match(r"[-+]?[\d.]|inf", top[0], re.IGNORECASE)
    if is_numeric(top) and is_numeric(side) and not (has_codes and (has_diagonal or counts_up(top[1:]))):
        return None if spare else (numbers(rows), [])
    cells, columns, side = [row[1:] for row in rows[1:]], top[1:], side[1:]
    column_keys, row_keys = list(map(_label_key, columns)), list(map(_label_key, side))
    if not spare and all(re.fullmatch(rf"{re.escape(a)}(\.\d+)?", b) for a, b in zip(side, columns, strict=True)):
        return numbers(cells), side  # R and pandas number the columns' repeated names
    if column_keys == row_keys or (sorted(column_keys) == sorted(set(row_keys)) and not spare):
        order = range(len(side)) if column_keys == row_keys else list(map(row_keys.index, column_keys))
        return numbers([cells[row] for row in order]), [side[row] for row in order]
    if 2 * len(set(column_keys) & set(row_keys)) >= len(set(column_keys)):
        raise _unlike_labels(side, columns, sheet.name)
    if spare or is_id_name(top[0]) or corner_of(top)[0] is not None or not all(map(is_numeric, cells)):
        return None
    # R and pandas number whichever side has no names.
    is_counted = _is_counted(side) and not top[0] and not any(map(parse_column, columns))
    labels = next((each for each in (columns, side) if not _is_counted(each)), [])
    return (values, labels) if is_undirected(values := numbers(cells)) or is_counted else None


def _label_key(label: str) -> str:
    """R puts an X before a column's name that starts with a digit."""
    return name_key(re.sub(r"^X(?=\d)", "", label))


def _are_codes(labels: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d+(\.0)?", label) for label in labels) and len(set(labels)) == len(labels)


def counts_up(labels: Sequence[str]) -> bool:
    return any(list(labels) == [str(first + place) for place in range(len(labels))] for first in (0, 1))


def _is_counted(labels: Sequence[str]) -> bool:
    """1, 2, 3 or V1, V2, V3."""
    prefix = labels[0].rstrip("0123456789")
    return counts_up([label.removeprefix(prefix) for label in labels])


def _check_widths(rows: Rows) -> None:
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    for number, row in enumerate(rows, 1):
        if len(row) != usual:
            raise Unusable(
                f"a matrix whose row {number}, which starts with '{printable(row[0][:30])}', has {len(row)} values, "
                f"where the others have {usual}. Mend or remove that row"
            )


def _by_axes(sheet: Sheet, path: Path, options: ReadOptions) -> Matrices:
    has_header = not is_numeric(sheet.header) or counts_up(sheet.header)
    rows = [sheet.header, *sheet.rows()]
    _check_widths(rows)
    values = _numbers(rows[has_header:], sheet, options)
    labels = sheet.header if has_header and options.axes[-1] == "region" else []
    return arranged(Matrices(path=path, values=values, regions=labels), options.axes)


def _numbers(cells: Rows, sheet: Sheet, options: ReadOptions) -> np.ndarray:
    # Between semicolons, 4.314 may be a count with a thousands separator.
    if options.decimal == "." or not (options.decimal or sheet.separator == ";"):
        with suppress(ValueError):
            return np.array(cells, np.float64)
    decimal = options.decimal or decimal_mark(((cell, True) for row in cells for cell in row), sheet.name)
    flat = pd.Series([cell for row in cells for cell in row], np.repeat(np.arange(len(cells)), len(cells[0])), object)
    return parse_numbers(flat, decimal, True, sheet.name).reshape(len(cells), -1)
