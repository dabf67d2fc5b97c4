"""Declarations for a simulation, which holds all the data and so may infer them. It stops at what cannot be meant."""

import math
import re
from collections.abc import Mapping

import numpy as np

from ..core.settings import Settings
from ..core.variables import year_in
from ..data.cells import level_key, number_in
from ..errors import DataError
from ..text import listing, printable
from .sites import Sites

# Each hospital's cells, by subject.
Cells = Mapping[str, Mapping[str, str]]

# A value is far outside the rest if the gap to it is this many times the span of all the others.
_FAR_GAP, _FEW_SHARE, _ENOUGH_VALUES = 3.0, 0.1, 5
# Sites differ in age by a factor of five at most, and months are twelve times years.
_OTHER_UNITS = 7.0
_AGE = re.compile(r"(^|[^a-z])age($|[^a-z])", re.IGNORECASE)


def with_declarations(sites: Sites, settings: Settings) -> Settings:
    """The settings, with a range or levels for each covariate that has neither."""
    levels, ranges = list(settings.levels), list(settings.ranges)
    for name in settings.covariates:
        cells = _cells_of(sites, name)
        distinct = sorted({cell for own in cells.values() for cell in own.values()})
        if name in settings.variables or not distinct:
            continue
        numbers = [number for cell in distinct if (number := number_in(cell)) is not None]
        if all(map(year_in, distinct)):
            ranges.append(f"{name}={distinct[0][:4]}-01-01:{distinct[-1][:4]}-12-31")
        elif len(numbers) == len(distinct) and (len(numbers) > 2 or np.ptp(numbers) > 1):
            ranges.append(f"{name}={_range_of(name, cells)}")
        else:
            levels.append(f"{name}={_levels_of(name, cells, is_mostly_numbers=len(numbers) > 2)}")
    return settings.changed(levels=levels, ranges=ranges)


def _cells_of(sites: Sites, name: str) -> Cells:
    return {
        site: {
            subject: cell
            for part in held.values()
            for own, cells in part.covariates.items()
            if own.casefold() == name.casefold()
            for subject, cell in zip(part.ids, cells, strict=True)
        }
        for site, held in sites.holdings.items()
    }


def _levels_of(name: str, cells: Cells, *, is_mostly_numbers: bool) -> str:
    if is_mostly_numbers:
        text = {(site, subject): cell for site, own in cells.items() for subject, cell in own.items()}
        text = {place: cell for place, cell in text.items() if number_in(cell) is None}
        raise _unmeant(name, f"holds numbers, but {listing(set(text.values()))} for {_places(text)}", "levels")
    spellings = {level_key(cell): cell for own in cells.values() for cell in sorted(own.values(), reverse=True)}
    _require_same_codes(name, {site: set(map(level_key, own.values())) for site, own in cells.items()})
    return ",".join(spellings[key].replace(",", " ") for key in sorted(spellings))


def _require_same_codes(name: str, codes: Mapping[str, set]) -> None:
    """Two sites that each use just two codes, but not the same two, most likely mean the same by them.

    Scanners and the like may differ so on purpose. Declaring the levels says that they do.
    """
    pairs = {site: own for site, own in codes.items() if len(own) > 1}
    if not pairs or max(map(len, pairs.values())) > 2:
        return
    usual = max(pairs.values(), key=list(pairs.values()).count)
    is_common = list(pairs.values()).count(usual) > 1 or len(pairs) == 2
    if is_common and (odd := [site for site, own in pairs.items() if own != usual]):
        how = f"is {listing(sorted(pairs[odd[0]]))} at {listing(odd[:1])}, but {listing(sorted(usual))} elsewhere"
        raise _unmeant(name, how, "levels", "Give that site's codes the same meaning, with --code or in its file.")


def _range_of(name: str, cells: Cells) -> str:
    numbers = {(site, subject): number_in(cell) or 0.0 for site, own in cells.items() for subject, cell in own.items()}
    by_site = {site: np.array([numbers[site, subject] for subject in own]) for site, own in cells.items() if own}
    if _AGE.search(name) and (negative := {place: age for place, age in numbers.items() if age < 0}):
        raise _unmeant(name, f"is negative for {_places(negative)}", "range")
    _require_same_codes(name, {site: {f"{number:g}" for number in own} for site, own in by_site.items()})
    _require_same_units(name, by_site)
    values = np.sort(list(numbers.values()))
    for far in (_far_above(values), -_far_above(-values[::-1])):
        if len(far):
            places = {place: number for place, number in numbers.items() if number in far}
            raise _unmeant(name, f"is {far[0]:g} for {_places(places)}, far outside the rest", "range")
    step = 10 ** math.floor(math.log10(np.ptp(values)) - 0.5)
    return f"{math.floor(values[0] / step) * step:.12g}:{math.ceil(values[-1] / step) * step:.12g}"


def _far_above(values: np.ndarray) -> np.ndarray:
    """The few highest of these rising values, if a wide gap lies below them."""
    for kept in range(len(values) - 1, math.ceil((1 - _FEW_SHARE) * len(values)) - 1, -1):
        gap, span = values[kept] - values[kept - 1], values[kept - 1] - values[0]
        if gap > _FAR_GAP * span and span > 0:
            return values[kept:]
    return values[:0]


def _require_same_units(name: str, by_site: Mapping[str, np.ndarray]) -> None:
    """In other units, a site's values are all several times larger or smaller than the others', and spread so too."""
    sizes = {site: float(np.median(np.abs(own))) for site, own in by_site.items() if len(set(own)) >= _ENOUGH_VALUES}
    typical = np.median(list(sizes.values()) or [1])
    # The oddest first: one site in months makes each of two others look small.
    for site, size in sorted(sizes.items(), key=lambda item: -abs(math.log((item[1] or 1) / (typical or 1)))):
        others = np.concatenate([own for other, own in by_site.items() if other != site] or [by_site[site]])
        usual = float(np.median([each for other, each in sizes.items() if other != site] or [size]))
        lower, upper = sorted((np.abs(by_site[site]), np.abs(others)), key=np.median)
        is_apart = np.quantile(lower, 0.98) < np.quantile(upper, 0.1)
        if is_apart and not usual / _OTHER_UNITS < size < usual * _OTHER_UNITS:
            how = f"is about {size:.3g} at {printable(site)}, and {usual:.3g} at the other sites"
            raise _unmeant(name, how, "range", "Convert that site's values to the others' unit.")


def _places(found: Mapping[tuple[str, str], object]) -> str:
    return listing((f"{subject} at {site}" for site, subject in found), 3)


def _unmeant(
    name: str, how: str, option: str, mend: str = "If that means 'missing', say so with --missing."
) -> DataError:
    example = "LOW:HIGH" if option == "range" else "A,B,C"
    return DataError(
        f"The covariate '{printable(name)}' {how}. {mend} "
        f"If it is meant, declare --{option} {printable(name)}={example}."
    )
