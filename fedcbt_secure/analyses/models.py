"""A study's linear models, read from its settings. Each has a formula, its measures, its subjects and its contrasts.

[[NAME:] [MEASURES] ~] TERMS [| SUBSET]   as in 'patients: thickness + area ~ age + sex | group=asd'
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.batches import Batch
from ..core.queries import Array
from ..core.study import Study
from ..core.variables import Variable, declared
from ..data.cells import folded, level_key
from ..errors import SettingsError
from ..text import listing, shown, suggestion
from .factors import Level, Scales
from .formula import GROUP, Formula, name_of, quoted, terms_in, values_of, variables_of
from .measures import Measures

_MODEL = re.compile(r"(?:(?:(?P<name>[\w -]+):)?(?P<measures>[^~]*)~)?(?P<terms>[^|]*)(?:\|(?P<subset>.*))?")


@dataclass(frozen=True)
class Subset:
    """Who is in a model: for each condition, a variable within some of its levels or a part of its range."""

    text: str = ""
    conditions: tuple[Variable, ...] = ()
    places: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def parse(cls, study: Study, text: str) -> "Subset":
        variables, conditions, places = variables_of(study), [], []
        for part in filter(None, map(str.strip, text.split("&"))):
            name, _, values = map(str.strip, part.partition("="))
            if name not in variables or not values:
                raise SettingsError(
                    f"Give a subset as in group=patients, sex=F or 'age=18:65 & sex=F', from the study's groups and "
                    f"covariates; not as {shown(part)}."
                )
            levels, typed = variables[name].levels, [f"{name}={values}"]
            conditions.append(declared(typed if levels else [], [] if levels else typed)[name])
            places.append(tuple(_place_of(level, variables[name]) for level in conditions[-1].levels))
        return cls(text.strip(" &"), tuple(conditions), tuple(places))

    def levels_of(self, variable: Variable) -> list[int]:
        held = [set(own) for each, own in zip(self.conditions, self.places, strict=True) if each.name == variable.name]
        return sorted(set(range(len(variable.levels))).intersection(*held))

    def included(self, batch: Batch) -> Array:
        values, is_in = values_of(batch), np.ones(len(batch), bool)
        for each, places in zip(self.conditions, self.places, strict=True):
            own = values[each.name]
            is_in &= np.isin(own, places) if places else (each.low <= own) & (own <= each.high)
        return is_in


@dataclass(frozen=True, eq=False)
class Contrast:
    """The hypothesis that `matrix` [q, p] times the coefficients is zero. With several rows it is a joint test.

    `terms` are the places of those that it tests, and `groups` the two that it compares, if it does.
    """

    name: str
    matrix: Array
    terms: tuple[int, ...]
    groups: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Model:
    """One fit, and what is tested in it. Its formula has only the levels that its subset leaves."""

    name: str
    formula: Formula
    measures: Measures
    subset: Subset
    contrasts: tuple[Contrast, ...]

    def unit(self, contrast: Contrast, scales: Scales) -> float:
        """One step of a tested column, in the variables' own units."""
        return self.formula.scaled(scales).unit(contrast.terms[0])


def models_of(study: Study) -> list[Model]:
    """A contrast is tested in every model that has its term, unless it names one: 'patients/age'."""
    settings, parsed = study.settings, []
    if not (settings.contrasts or settings.formulas):
        return []
    for number, text in enumerate(settings.formulas or [""], 1):
        parts = _MODEL.fullmatch(text).groupdict("")  # type: ignore[union-attr]
        subset = Subset.parse(study, f"{settings.subset or ''} & {parts['subset']}")
        name = parts["name"].strip() or f"model {number}"
        parsed.append((name, _formula(study, parts["terms"], subset), Measures.parse(study, parts["measures"]), subset))
    if len({name for name, *_ in parsed}) < len(parsed):
        raise SettingsError("Two formulas have the same name. Give each its own.")
    tested: list[list[Contrast]] = [[] for _ in parsed]
    for text in settings.contrasts or [GROUP]:
        model, _, rest = text.partition("/")
        places = [place for place, (name, *_) in enumerate(parsed) if rest and name == model]
        found = {place: _contrast(rest if places else text, parsed[place][1]) for place in places or range(len(parsed))}
        if not any(found.values()):
            raise _no_such_contrast(text, [formula for _, formula, *_ in parsed])
        for place, contrast in found.items():
            tested[place] += [contrast] if contrast else []
    return [Model(*each, _named(each[0], own, tested)) for each, own in zip(parsed, tested, strict=True)]


def _formula(study: Study, text: str, subset: Subset) -> Formula:
    held = {name: subset.levels_of(each) for name, each in variables_of(study).items() if each.levels}
    if empty := [name for name, levels in held.items() if not levels]:
        raise SettingsError(f"The subset {shown(subset.text)} leaves no level of {listing(empty)}, and so nobody.")
    varying = [name for name in variables_of(study) if name not in held or len(held[name]) > 1]
    formula = Formula.parse(text.strip() or " + ".join(map(quoted, varying)), variables_of(study), held)
    return replace(formula, within=subset.conditions)


def _named(model: str, own: Sequence[Contrast], tested: Sequence[Sequence[Contrast]]) -> tuple[Contrast, ...]:
    """A name that several models share gets its model's in front."""
    if not own:
        raise SettingsError(f"No contrast is a term of the formula '{model}'. Add a --contrast for it, or drop it.")
    names = [each.name for contrasts in tested for each in {each.name: each for each in contrasts}.values()]
    return tuple(
        Contrast(name if names.count(name) == 1 else f"{model}/{name}", each.matrix, each.terms, each.groups)
        for name, each in {each.name: each for each in own}.items()
    )


def _contrast(text: str, formula: Formula) -> Contrast | None:
    columns, places = np.eye(formula.width), _terms_named(text, formula)
    matrix = columns[[column for place in places for column in formula.columns(place)]]
    if len(matrix) and not (text == GROUP and len(matrix) == 1):
        return Contrast(text, matrix, places)
    for place, factor, first, second in _pairs_of_levels(formula):
        levels = formula.variables[factor.name].levels
        pair = levels[first], levels[second]
        if _names_pair(text, *pair) or text == GROUP == factor.name:
            codes = factor.columns({factor.name: np.array([first, second])}, {})
            matrix = (codes[:1] - codes[1:]) @ columns[formula.columns(place)]
            return Contrast("-".join(pair) if text == GROUP else text, matrix, (place,), pair * (factor.name == GROUP))
    return None


def _names_pair(text: str, first: str, second: str) -> bool:
    """Levels may hold hyphens themselves."""
    splits = ((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "-")
    return any((folded(left), folded(right)) == (folded(first), folded(second)) for left, right in splits)


def _terms_named(text: str, formula: Formula) -> tuple[int, ...]:
    """The terms as written. Failing that, those of the same variables: 'age' stands for spline(age)."""
    try:
        wanted = terms_in(quoted(text) if text in formula.variables else text, formula.variables)
    except SettingsError:
        return ()
    if "-" in re.sub(r"\(.*\)|`.*`", "", text) and text not in formula.variables:
        return ()
    places: list[int] = []
    for term in wanted:
        names, terms = {factor.name for factor in term}, list(enumerate(formula.terms))
        own = [place for place, each in terms if {factor.name for factor in each} == names]
        own = own or [place for place, each in terms if {name for one in each for name in one.uses} == names]
        if not own:
            return ()
        places += own
    return tuple(dict.fromkeys(places))


def _pairs_of_levels(formula: Formula) -> Iterator[tuple[int, Level, int, int]]:
    for place, (factor, *others) in enumerate(formula.terms):
        if isinstance(factor, Level) and not others:
            yield from ((place, factor, one, other) for one in factor.held for other in factor.held if one != other)


def _no_such_contrast(text: str, formulas: Sequence[Formula]) -> SettingsError:
    known = [name_of(term) for formula in formulas for term in formula.terms]
    for formula in formulas:
        for _, factor, *pair in _pairs_of_levels(formula):
            known.append("-".join(formula.variables[factor.name].levels[place] for place in pair))
    mend = suggestion(text, list(dict.fromkeys(known))) if known else "Give the study groups, or covariates."
    return SettingsError(f"The contrast {shown(text)} is no term of a model, nor two groups as in A-B. {mend}")


def _place_of(level: str, variable: Variable) -> int:
    keys = list(map(level_key, variable.levels))
    if level_key(level) not in keys:
        raise SettingsError(f"'{variable.name}' has no level {shown(level)}. {suggestion(level, variable.levels)}")
    return keys.index(level_key(level))
