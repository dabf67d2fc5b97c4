"""Declarations for a simulation, which holds all the data and so may infer them. It stops at what cannot be meant."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..core.settings import Settings
from ..core.variables import MOST_LEVELS, year_in
from ..data.cells import level_key, number_in
from ..data.names import AGE, SCANNER, SEX, is_named
from ..errors import DataError
from ..text import listing, printable
from .sites import Sites

# A value is far outside the rest if the gap to it is this many times the span of all the others.
_FAR_GAP, _FEW_SHARE, _ENOUGH_VALUES = 3.0, 0.1, 5
_OTHER_UNITS, _OLDEST, _MONTHS = 7.0, 120, 12
_MOST_CODES = 9
_MISSING = "If that means 'missing', say so with --missing."


class Cell(NamedTuple):
    """One subject's value. Groups may number their rows alike, so `subject` is no key."""

    site: str
    subject: str
    text: str


def with_declarations(sites: Sites, settings: Settings) -> Settings:
    """The settings, with a range or levels for each covariate that has neither."""
    declared = {"levels": list(settings.levels), "range": list(settings.ranges)}
    for name in settings.covariates:
        if name in settings.variables or not (cells := _cells_of(sites, name)):
            continue
        option, values, doubts = _inferred(name, cells, settings)
        for doubt in doubts:
            declaration = printable(shlex.quote(f"{name}={values}"))
            raise DataError(f"The covariate '{printable(name)}' {doubt} If it is meant, add --{option} {declaration}.")
        declared[option].append(f"{name}={values}")
    return settings.changed(levels=declared["levels"], ranges=declared["range"])


def _cells_of(sites: Sites, name: str) -> list[Cell]:
    """A person's hemispheres give one cell."""
    cells = (
        Cell(site, subject, text)
        for site, held in sites.holdings.items()
        for part in held.values()
        for own, texts in part.covariates.items()
        if own.casefold() == name.casefold()
        for subject, text in zip(part.ids, texts, strict=True)
    )
    return list(dict.fromkeys(cells))


def _inferred(name: str, cells: list[Cell], settings: Settings) -> tuple[str, str, Iterator[str]]:
    """The option that declares it, its levels or range, and the reasons to doubt them."""
    distinct = {cell.text for cell in cells}
    numbers = {text: number for text in distinct if (number := number_in(text)) is not None}
    if all(years := [year_in(cell.text) or 0 for cell in cells]):
        return "range", f"{min(distinct)[:4]}-01-01:{max(distinct)[:4]}-12-31", _far_values(cells, np.array(years))
    if len(numbers) <= 2 and len(set(map(level_key, distinct))) > MOST_LEVELS:
        raise DataError(
            f"The covariate '{printable(name)}' has over {MOST_LEVELS} levels, such as {listing(sorted(distinct), 3)}. "
            "Write dates as YYYY-MM-DD, merge some levels, or leave it out."
        )
    if len(numbers) < len(distinct) or _are_codes(name, [numbers[cell.text] for cell in cells], settings):
        spellings = {level_key(text): text.replace(",", " ") for text in sorted(distinct, reverse=True)}
        return "levels", ",".join(spellings[key] for key in sorted(spellings)), _level_doubts(name, cells, numbers)
    values = np.array([numbers[cell.text] for cell in cells])
    step = 10 ** math.floor(math.log10(np.ptp(values)) - 0.5)
    low, high = math.floor(values.min() / step) * step, math.ceil(values.max() / step) * step
    return "range", f"{low:.12g}:{high:.12g}", _number_doubts(name, cells, values)


def _are_codes(name: str, numbers: list[float], settings: Settings) -> bool:
    """A few common whole numbers are adjusted for as levels, which suits a score too, unless a slope is asked."""
    counts, word = Counter(numbers), rf"`?(?<![\w.]){re.escape(name)}(?![\w.])"
    formulas = " ".join(settings.formulas)
    is_whole = all(number.is_integer() for number in counts)
    if (len(counts) <= 2 and np.ptp(numbers) <= 1) or re.search(rf"\bC\({word}", formulas):
        return True
    if is_whole and is_named(name, SCANNER | SEX) and not is_named(name, AGE):
        return True
    needs_number = re.search(rf"\([^)]*{word}|{word}`?\s*=[^&]*:", formulas + " " + str(settings.subset))
    # A joint test of three levels costs little, and a slope would miss a middle level that differs.
    is_slope = len(counts) > 3 and re.search(word, " ".join(settings.contrasts))
    if needs_number or is_slope or is_named(name, AGE) or name == settings.predict:
        return False
    return len(counts) == 2 or (
        is_whole and min(counts) >= 0 and max(counts) <= _MOST_CODES and min(counts.values()) >= _ENOUGH_VALUES
    )


def _level_doubts(name: str, cells: list[Cell], numbers: Mapping[str, float]) -> Iterator[str]:
    texts = [cell for cell in cells if cell.text not in numbers]
    if len(numbers) > 2 and texts:
        yield f"holds numbers, but {listing({cell.text for cell in texts})} for {_places(texts)}. {_MISSING}"
    if (
        is_named(name, SEX)
        and len(numbers) > 2
        and (odd := [cell for cell in cells if abs(numbers.get(cell.text, 0)) > 8])
    ):
        yield f"is {odd[0].text} for {_places(odd)}. {_MISSING}"
    if {cell.text for cell in cells} == {"+"}:
        yield "is '+' for everyone, since a '-' is read as missing. Write words for both in the file."
    yield from _other_codes(name, cells)


def _other_codes(name: str, cells: list[Cell]) -> Iterator[str]:
    """Where sites use two codes, one with another two most likely means the same by them. Scanners do differ."""
    codes: dict[str, frozenset[str]] = {}
    for site, text in {(cell.site, cell.text): None for cell in cells}:
        codes[site] = codes.get(site, frozenset()) | {level_key(text)}
    pairs = Counter(own for own in codes.values() if len(own) == 2)
    if not pairs or is_named(name, SCANNER):
        return
    (usual, count), is_sex = pairs.most_common(1)[0], is_named(name, SEX)
    if is_sex or (max(map(len, codes.values())) == 2 and (count > 1 or len(codes) == 2)):
        for site, own in codes.items():
            if not (own <= usual or own >= usual) and (is_sex or len(own) == 2):
                yield (
                    f"is {listing(sorted(own))} at {listing([site])}, but {listing(sorted(usual))} elsewhere. "
                    "Give that site's codes the same meaning, with --code or in its file."
                )


def _number_doubts(name: str, cells: list[Cell], values: np.ndarray) -> Iterator[str]:
    yield from _other_codes(name, cells)
    yield from _other_units(name, np.array([cell.site for cell in cells]), values)
    yield from _far_values(cells, values)
    # One negative whole number is a code, unless it begins a scale such as -1, 0, 1.
    negatives, distinct = set(values[values < 0]), set(values)
    is_code = len(negatives) == 1 and min(negatives).is_integer() and not distinct >= {-1, 0, 1}
    if negatives and (is_named(name, AGE) or (is_code and len(distinct) > _ENOUGH_VALUES)):
        yield f"is negative for {_places([cells[row] for row in np.flatnonzero(values < 0)])}. {_MISSING}"


def _far_values(cells: list[Cell], values: np.ndarray) -> Iterator[str]:
    for sign in (1, -1):
        if far := [cells[row] for row in np.flatnonzero(sign * values > _last_usual(np.sort(sign * values)))]:
            yield f"is {printable(far[0].text)} for {_places(far)}, far outside the rest. {_MISSING}"


def _last_usual(values: np.ndarray) -> float:
    """Of rising values, the last before a wide gap. Beyond it lie a few, or any number of one code such as 999."""
    kept = np.arange(1, len(values))
    gaps, spans = np.diff(values), values[:-1] - values[0]
    is_code = (values[1:] == values[-1]) & bool(re.fullmatch("9{2,}", f"{abs(values[-1]):g}"))
    is_few = kept >= (1 - _FEW_SHARE) * len(values)
    is_far = (spans > 0) & ((is_few & (gaps > _FAR_GAP * spans)) | (is_code & (gaps > spans)))
    return values[:-1][is_far][-1] if is_far.any() else values[-1]


def _other_units(name: str, sites: np.ndarray, values: np.ndarray) -> Iterator[str]:
    """In other units, a site's values are all several times larger or smaller than the others'."""
    by_site = {str(site): np.abs(values[sites == site]) for site in dict.fromkeys(sites)}
    sizes = {site: float(np.median(own)) for site, own in by_site.items() if len(set(own)) >= _ENOUGH_VALUES}
    sizes = {site: size for site, size in sizes.items() if size}  # a dose may be nothing for most
    typical = np.median(list(sizes.values()) or [1])
    # The oddest first: one site in months makes each of two others look small.
    for site in sorted(sizes, key=lambda site: -abs(math.log(sizes[site] / typical))) if len(sizes) > 1 else ():
        size, others = sizes[site], np.abs(values[sites != site])
        usual = float(np.median([each for other, each in sizes.items() if other != site]))
        lower, upper = sorted((by_site[site], others), key=np.median)
        is_odd = not usual / _OTHER_UNITS < size < usual * _OTHER_UNITS
        if is_named(name, AGE) and np.quantile(values, 0.99) <= _OLDEST:
            # Sites of children and of the old are ordinary. Only children's months can pass for years.
            is_odd &= bool(np.quantile(others, 0.1) < size / _MONTHS < np.quantile(others, 0.9))
        if is_odd and np.quantile(lower, 0.98) < np.quantile(upper, 0.1):
            yield (
                f"is about {size:.3g} at {printable(site)}, and {usual:.3g} at the other sites. "
                "Convert that site's values to the others' unit."
            )


def _places(cells: list[Cell]) -> str:
    return listing((f"{cell.subject} at {cell.site}" for cell in cells), 3)
