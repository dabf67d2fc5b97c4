"""Declared variables: a number's range and unit, or a category's levels.

Centres, scales and codes are therefore public, and a subject's row of a design matrix needs nobody else.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from ..data.atlases import LEAST_HEAD_SIZE, standard_name
from ..data.cells import level_key, number_in, plain
from ..errors import DataError, SettingsError
from ..text import listing, printable, shown, suggestion

if TYPE_CHECKING:
    import numpy as np

MOST_LEVELS, _LONGEST = 32, 2000
_RANGE = re.compile(r"\s*([^\s:]+)\s*:\s*([^\s:]+)(?:[\s:]+(.*))?")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|(?:19|20)\d{6})(?:[ T]\d\d:[\d:.]+Z?)?")
_DAYS_A_YEAR = 365.2425


@dataclass(frozen=True)
class Variable:
    """A category if it has `levels`, and otherwise a number from `low` to `high`. A date counts in years."""

    name: str
    levels: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    unit: str = ""
    is_date: bool = False

    def coded(self, cells: Sequence[str], ids: Sequence[str]) -> "np.ndarray":
        """[S]: numbers, or the places of levels. Any other value is refused."""
        import numpy as np  # settings import this module, and --help needs no NumPy

        places = {level_key(level): place for place, level in enumerate(self.levels)}
        read = year_in if self.is_date else number_in
        known = {cell: places.get(level_key(cell)) if self.levels else read(cell) for cell in set(cells)}
        values = np.array([known[cell] for cell in cells], float)
        is_wrong = np.isnan(values) if self.levels else ~((self._least <= values) & (values <= self.high))
        if is_wrong.any():
            found = listing(dict.fromkeys(np.array(cells)[is_wrong]))
            least = f", and no head is under {self._least:,.0f}" * (self._least > self.low)
            raise DataError(
                f"The column for '{printable(self.name)}' has {found}, at {listing(np.array(ids)[is_wrong], 3)}. "
                f"The study declares {self}{least}. {self._mend}"
            )
        return values

    def __str__(self) -> str:
        if self.levels:
            return f"the levels {listing(self.levels, MOST_LEVELS)}"
        if self.is_date:
            first, last = (date.fromordinal(round((year - 1) * _DAYS_A_YEAR)) for year in (self.low, self.high))
            return f"dates from {first} to {last}"
        return f"numbers from {self.low:.10g} to {self.high:.10g} {self.unit}".strip()

    @property
    def _least(self) -> float:
        """A range of head sizes from 0 would let in a failed estimate of 0, and a hospital's cm^3 among mm^3."""
        least = LEAST_HEAD_SIZE / (1 if self.high >= 1e6 else 1000)
        is_loose = self.high >= 1000 and -self.high / 4 < self.low < least / 10
        return least if is_loose and standard_name(self.name) == "icv" else self.low

    @property
    def _mend(self) -> str:
        missing = "If a value stands for 'missing', name it with --missing."
        if self.levels:
            example = printable(f"{self.name}=" + ",".join(f"{level}:CODE" for level in self.levels[:3]))
            return f"Give this hospital's own codes with --code {example}, levels first. {missing}"
        mend = "Write dates as YYYY-MM-DD" if self.is_date else "Convert the column to that unit"
        return f"{mend}, or leave those subjects out with --select. {missing}"


def year_in(cell: str) -> float | None:
    """An ISO date, 2019-03-04 or 20190304, as a year with its fraction. A time of day is left out."""
    if found := _DATE.fullmatch(cell):
        with suppress(ValueError):
            return round(1 + date.fromisoformat(found[1]).toordinal() / _DAYS_A_YEAR, 6)
    return None


def declarations(given: object, separator: str) -> tuple[str, ...]:
    """As they are typed: 'sex=F,M' or 'age=5:90 years'. From one such text, several, or a mapping of names."""
    if isinstance(given, Mapping):
        given = [f"{name}={_joined(values, separator)}" for name, values in given.items()]
    texts = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for text in texts:
        if not (isinstance(text, str) and text.isprintable() and len(text) <= _LONGEST):
            raise SettingsError(f"Declare a variable in one short line, as in sex=F,M or age=5:90; not {shown(text)}.")
    return tuple("=".join(part.strip() for part in str(text).split("=", 1)) for text in texts)


def declared(levels: Iterable[str], ranges: Iterable[str]) -> dict[str, Variable]:
    variables = [*map(_category, levels), *map(_number, ranges)]
    if len({each.name for each in variables}) < len(variables):
        raise SettingsError("A variable is declared twice. Give each its --levels or its --range, once.")
    return {each.name: each for each in variables}


def require_declared(covariates: Sequence[str], variables: Mapping[str, Variable]) -> None:
    for name in variables.keys() - set(covariates):
        raise SettingsError(f"'{name}' is declared, but is no covariate. {suggestion(name, covariates)}")
    if lacking := [name for name in covariates if name not in variables]:
        raise SettingsError(
            f"Declare {listing(lacking, len(lacking))}, so that all hospitals mean the same by it: a number with "
            f"--range '{lacking[0]}=LOW:HIGH UNIT', a category with --levels {lacking[0]}=A,B."
        )


def _category(text: str) -> Variable:
    name, _, listed = text.partition("=")
    levels = tuple(level.strip() for level in listed.split(","))
    if len(levels) > MOST_LEVELS:
        raise SettingsError(
            f"The covariate {shown(name)} has {len(levels)} levels, and up to {MOST_LEVELS} are supported. Merge "
            "some, or leave it out."
        )
    if not name or len(set(map(level_key, levels)) - {""}) < len(levels):
        raise SettingsError(f"Give a covariate's levels once, all different, as in sex=F,M; not as {shown(text)}.")
    return Variable(name, levels)


def _number(text: str) -> Variable:
    name, _, span = text.partition("=")
    if name and (found := _RANGE.fullmatch(span)):
        for read in (year_in, number_in):
            low, high = read(found[1]), read(found[2])
            if low is not None and high is not None and -1e15 < low < high < 1e15:
                is_date = read is year_in
                return Variable(name, (), low, high, "years" if is_date else found[3] or "", is_date)
    raise SettingsError(
        f"Give a range as LOW:HIGH, as in age=5:90, 'age=5:90 years' or scan=2015-01-01:2020-12-31; not {shown(text)}."
    )


def _joined(values: object, separator: str) -> str:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return str(values)
    return separator.join(plain(str(value)).replace(",", " ") or str(value) for value in values)
