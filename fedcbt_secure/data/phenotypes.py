"""Looking up the values of phenotype columns."""

from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import Any, TypeVar

import pandas as pd

from ..errors import DataError
from ..text import listing, printable, suggestion
from .atlases import standard_name
from .cells import AVERAGED, EITHER, clean, folded, number_in, phenotype, plain, value_key
from .codes import Codebook
from .id_columns import is_visit_name
from .names import AGE, SCANNER, SEX, is_named, name_key
from .thousands import refuse_unsettled

Row = TypeVar("Row", bound=Hashable)


def collapsed(cells: pd.DataFrame, groups: Sequence[Sequence[int]], mark: str) -> pd.DataFrame:
    """A row for each group of rows, indexed by its place. Cells that differ are all kept, with `mark` between them."""
    places = [place for place, rows in enumerate(groups) if rows]
    source = cells.to_numpy(object)
    result = source[[groups[place][0] for place in places]]
    for row, place in enumerate(places):
        for column, values in enumerate(source[list(groups[place])].T.tolist() if groups[place][1:] else ()):
            texts = [text for text in map(clean, values) if text]
            result[row, column] = mark.join(texts if len(set(texts)) > 1 else texts[:1])
    return pd.DataFrame(result, places, cells.columns, object)


def column_named(phenotypes: pd.DataFrame, column: str) -> str | None:
    """The column of that name, of another spelling of it, or of the same structure."""
    for key in (str, name_key, standard_name):
        if key(column) and (found := [name for name in phenotypes if key(name) == key(column)]):
            return found[0]
    return None


def column_values(
    phenotypes: pd.DataFrame, column: str, codebook: Codebook, variable: str = "", *, is_category: bool | None = None
) -> dict[Any, str]:
    """Each row's value, in the first spelling that occurs. Rows without one are absent.

    Averaged scans give the mean of their numbers, and no value if their categories differ. Which of the two a column
    holds is told by `is_category`, or else by the codebook.
    """
    if (name := column_named(phenotypes, column)) is None:
        raise DataError(
            f"There is no column '{printable(column)}'. {suggestion(column, map(str, phenotypes))} "
            "A phenotype table is added with --phenotypes."
        )
    cells = phenotypes[name].dropna()
    for other in (other for other in phenotypes if column == standard_name(other)):  # files may differ in spelling
        cells = cells.combine_first(phenotypes[other].dropna())
    parts = {cell: cell.replace(EITHER, AVERAGED).split(AVERAGED) for cell in cells.unique().tolist()}
    keys = list(map(name_key, ("", name, column, variable)))
    levels = {code: level for key in keys for code, level in codebook.levels.get(key, {}).items()}
    known = {code: "" for key in keys for code in codebook.missing.get(key, ())} | levels
    meanings = {part: known.get(value_key(part), phenotype(part)) for each in parts.values() for part in each}
    if is_category is None:
        is_category = next((codebook.is_category[key] for key in keys[::-1] if key in codebook.is_category), None)
    if not is_category:
        mend = "Say which character is the decimal mark with --decimal . or --decimal , or save it without separators."
        refuse_unsettled((part for part in meanings if value_key(part) not in known), f"The column '{column}'", mend)
    spellings: dict[str, str] = {}
    values = {}
    for cell, each in parts.items():
        texts = [spellings.setdefault(folded(text), text) for part in each if (text := meanings[part])]
        if len(set(texts)) == 1:
            values[cell] = texts[0]
        elif texts and EITHER in cell:
            visit = next(filter(is_visit_name, phenotypes), "COLUMN")
            raise DataError(
                f"The join is ambiguous: a scan fits several rows that differ in '{printable(column)}'. Name each "
                f"scan's visit as the table does, or choose the rows with --select {printable(visit)}=VALUE."
            )
        elif texts and (mean := _mean(texts, f"{name} {variable}", is_category)):
            values[cell] = mean
    return {row: values[cell] for row, cell in zip(cells.index.tolist(), cells.tolist(), strict=True) if cell in values}


def _mean(texts: Sequence[str], name: str, is_category: bool | None) -> str:
    """Empty for a category. Where nothing is declared, single digits are taken for codes, unless they are ages."""
    numbers = [number for number in map(number_in, texts) if number is not None]
    if is_category is None:
        are_digits = all(number.is_integer() and abs(number) < 10 for number in numbers)
        is_category = is_named(name, SCANNER | SEX) or (are_digits and not is_named(name, AGE))
    return "" if is_category or len(numbers) < len(texts) else plain(f"{fmean(numbers):.12g}")


def having(values: Mapping[Row, str], wanted: Sequence[str], column: str, *, if_absent: str = "") -> set[Row]:
    """The subjects whose value is one of `wanted`. With the mend `if_absent`, each of those must occur."""
    keys, present = set(map(value_key, wanted)), {value: value_key(value) for value in set(values.values())}
    if if_absent and (absent := keys - set(present.values())):
        raise DataError(
            f"No subject has {printable(column)} = {listing(sorted(absent))}. Its values are "
            f"{listing(sorted(present), 12)}. {if_absent}"
        )
    return {subject for subject, value in values.items() if present[value] in keys}
