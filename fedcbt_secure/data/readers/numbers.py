"""Numbers as spreadsheets write them, in any locale."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ...errors import DataError
from ...text import printable
from ..cells import OTHER_MARK, clean

# Only these measures reach the thousands, so only in them can '2,684' be a grouped whole number.
GROUPED_MEASURES = frozenset({"area", "volume", "numvert"})


def decimal_mark(cells: Iterable[tuple[str, bool]], table: str) -> str:
    """'.' or ',', from sample cells, each with whether its measure can reach the thousands."""
    doubtful, has_plain_hundreds = "", False
    for cell, is_large in cells:
        has_plain_hundreds |= is_large and bool(re.fullmatch(r"\d{3}", cell))
        if is_large and re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell):
            doubtful = cell
        elif found := re.fullmatch(r"[-+\u2212]?[\d.,' \xa0\u202f]*([.,])\d+([eE][-+]?\d+)?", cell):
            return found[1]
    if doubtful and not has_plain_hundreds:
        raise DataError(
            f"In {table}, '{doubtful}' could have a decimal mark or a thousands separator. "
            "Say which character is the decimal mark with --decimal . or --decimal ,"
        )
    # Beside areas such as 909, an area of '2.684' can only be 2684.
    return OTHER_MARK[doubtful[-4]] if doubtful else "."


def parse_numbers(cells: pd.Series, decimal: str, is_large: bool, where: str) -> np.ndarray:
    """A column that pandas could not read as numbers. Missing cells give NaN."""
    mark, grouping = re.escape(decimal), f"[{re.escape(OTHER_MARK[decimal])}' \xa0\u202f\u2019]"
    whole = rf"\d{{1,3}}(?:{grouping}\d{{3}})+|\d*" if is_large else r"\d*"
    number = re.compile(rf"[-+]?(?:{whole})(?:{mark}\d*)?(?:[eE][-+]?\d+)?")
    numbers = pd.to_numeric(cells, errors="coerce") if decimal == "." else pd.Series(np.nan, cells.index)
    values = {}
    for row, cell in cells[numbers.isna()].dropna().drop_duplicates().items():
        text = unicodedata.normalize("NFKC", clean(str(cell))).replace("\u2212", "-")
        if not text or text.startswith("#") or text.casefold().lstrip("+-") in ("inf", "infinity", "none"):
            values[cell] = np.nan
        elif number.fullmatch(text) and re.match(r"\D*\d", text.partition("e")[0].partition("E")[0]):
            values[cell] = float(re.sub(grouping, "", text).replace(",", "."))
        else:
            raise DataError(
                f"'{printable(text[:40])}' in row {row + 1} of {where} is not a number with '{decimal}' as its "
                "decimal mark. Mend the cell, or write NA."
            )
    return numbers.fillna(cells.map(values)).to_numpy(np.float64)
