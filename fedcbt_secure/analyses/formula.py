"""A model's formula, as in 'group * age + I(age**2) + sex', and its design matrix.

A subject's row follows from the declarations and from public centres and scales, so it needs nobody else. The text is
parsed and never evaluated by Python. The intercept is not a column: each hospital has its own.
"""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Self

import numpy as np

from ..core.batches import Batch
from ..core.study import Study
from ..core.variables import Variable
from ..errors import SettingsError
from ..learning.seeded import seeded_uniform
from ..text import shown, suggestion
from .factors import Array, Expression, Factor, Level, Power, Scales, Spline, Values, scale_of

GROUP = "group"
MOST_COLUMNS, _LONGEST, _TYPICAL = 64, 1000, 2000
_SYNTAX = "Use +, -, * and : between variables, I(age**2), poly(age, 3), log(icv), spline(age, 3) or bs(age, df=4)."
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*[(=])")
_ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_FUNCTIONS = {"I": np.positive, "log": np.log, "sqrt": np.sqrt}

Term = tuple[Factor, ...]
Held = Mapping[str, Sequence[int]]


@dataclass(frozen=True, eq=False)
class Formula:
    """`scales` give a number's centre and spread. Without them, its declared range does.

    A subset keeps some numbers `within` a part of their range.

    Numbers are centred, so a term that is also in an interaction is its effect at their centres.

    >>> Formula.parse("age + I(age**2)", {"age": Variable("age", low=5, high=90)}).names
    ('age', 'I(age**2)')
    """

    text: str
    terms: tuple[Term, ...]
    variables: Mapping[str, Variable]
    scales: Scales = field(default_factory=dict)
    within: Sequence[Variable] = ()

    @classmethod
    def of(cls, study: Study, text: str = "", *, groups: bool = True) -> Self:
        """The study's formula `text`. By default: its `groups` and all covariates."""
        variables = variables_of(study)
        names = [name for name in variables if groups or name in study.variables]
        return cls.parse(text or " + ".join(map(quoted, names)), variables)

    @classmethod
    def parse(cls, text: str, variables: Mapping[str, Variable], held: Held | None = None) -> Self:
        """`held` names the places of the levels that a subset leaves."""
        terms = terms_in(text, variables, held)
        for term in terms:
            if any(set(part) not in map(set, terms) for part in combinations(term, len(term) - 1) if part):
                whole = " * ".join(factor.name for factor in term)
                raise SettingsError(f"The interaction {name_of(term)} needs its lower terms too. Write {whole}.")
        formula = cls(text, tuple(_with_raw_powers(term, terms) for term in terms), variables)
        if formula.width > MOST_COLUMNS:
            raise SettingsError(f"The formula has {formula.width} columns; the limit is {MOST_COLUMNS}. Drop terms.")
        return formula

    def scaled(self, scales: Scales) -> Self:
        return replace(self, scales=scales)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.terms))

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(math.prod(factor.width for factor in term) for term in self.terms)

    @property
    def width(self) -> int:
        return sum(self.widths)

    def columns(self, term: int) -> range:
        """Where the term at this place is in the design matrix."""
        return range(sum(self.widths[:term]), sum(self.widths[: term + 1]))

    @property
    def is_of_levels(self) -> Array:
        """[width]: marks the terms that have no number."""
        of_terms = [all(isinstance(each, Level) for each in term) for term in self.terms]
        return np.repeat(np.array(of_terms, bool), self.widths or 0)

    def unit(self, term: int) -> float:
        """One step of the term's columns, in the variables' own units."""
        return math.prod(factor.unit(self.scales) for factor in self.terms[term])

    def levels_of(self, name: str) -> tuple[int, ...]:
        """The places of a category's levels. None if it is no term."""
        return next((term[0].held for term in self.terms if isinstance(term[0], Level) and name_of(term) == name), ())

    def means_by_level(self, name: str, means: Array) -> Array:
        """[levels, width]: the columns' `means`, had everyone been of each level of a category."""
        levels = np.array(self.levels_of(name), int)
        parts = {frozenset(term): (term, means[self.columns(place)]) for place, term in enumerate(self.terms)}
        by_level = np.tile(means, (len(levels), 1))
        for place, term in enumerate(self.terms):
            for factor in (each for each in term if each.name == name):
                rest, of_rest = parts.get(frozenset(term) - {factor}, ((), np.ones(1)))
                crossed = _crossed(factor.columns({name: levels}, {}), np.tile(of_rest, (len(levels), 1)))
                order = [factor, *rest]
                crossed = crossed.reshape(len(levels), *(each.width for each in order))
                crossed = crossed.transpose(0, *(1 + order.index(each) for each in term))
                by_level[:, self.columns(place)] = crossed.reshape(len(levels), self.widths[place])
        return by_level

    def rows(self, batch: Batch) -> Array:
        """[n, width]."""
        return self.matrix(values_of(batch), len(batch))

    @cached_property
    def typical(self) -> Array:
        """[n, width]: the rows of made-up subjects, with equally common levels and unrelated variables."""
        values = {}
        for place, (name, variable) in enumerate(self.variables.items()):
            draws, (centre, spread) = seeded_uniform(_TYPICAL, "typical", place), scale_of(variable, self.scales)
            if levels := self.levels_of(name) or range(len(variable.levels)):
                values[name] = np.array(levels)[draws.argsort() % len(levels)]
            else:
                ends = np.array([(each.low, each.high) for each in (variable, *self.within) if each.name == name])
                low, high = (np.array([ends[:, 0].max(), ends[:, 1].min()]) - centre) / spread
                values[name] = centre + spread * _logistic(draws, low, high)
        rows = self.matrix(values, _TYPICAL)
        return rows[np.isfinite(rows).all(axis=1)]

    def matrix(self, values: Values, subjects: int) -> Array:
        """[subjects, width], from each variable's numbers or places of levels. NaN where a term is undefined."""
        with np.errstate(all="ignore"):
            parts = [reduce(_crossed, (each.columns(values, self.scales) for each in term)) for term in self.terms]
        return np.concatenate([np.empty((subjects, 0)), *parts], axis=1)


def variables_of(study: Study) -> dict[str, Variable]:
    """The declared variables, and the study's groups as the category 'group'."""
    if len(study.groups) > 1 and GROUP in study.variables:
        raise SettingsError(f"In a formula, '{GROUP}' means the study's groups. Give that covariate another name.")
    return ({GROUP: Variable(GROUP, study.groups)} if len(study.groups) > 1 else {}) | study.variables


def group_named(study: Study, name: str | None) -> int | None:
    """The place of the one group that a model is fitted on. None is everyone."""
    if name is not None and name not in study.groups:
        mend = suggestion(name, study.groups) if study.groups[0] else "It has none: name some, or drop that option."
        raise SettingsError(f"The study has no group {shown(name)}. {mend}")
    return None if name is None else study.groups.index(name)


@dataclass(frozen=True)
class Training:
    """Marks the subjects outside the holdout: those of one `group`, or all."""

    group: int | None = None

    def __call__(self, batch: Batch) -> Array:
        return ~batch.is_held_out & (self.group in (None, batch.group))


def values_of(batch: Batch) -> Values:
    return {GROUP: np.full(len(batch), batch.group)} | batch.variables


def quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def name_of(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def terms_in(text: str, variables: Mapping[str, Variable], held: Held | None = None) -> list[Term]:
    """Each term once, main effects first. What stands before a '~' is ignored."""
    if len(text) > _LONGEST:
        raise SettingsError(f"A formula may have up to {_LONGEST} characters.")
    try:
        return sorted(_Parser(variables, held or {}).parse(text.rpartition("~")[2].strip() or "1"), key=len)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        raise SettingsError(f"The formula {shown(text)} cannot be read. {_SYNTAX}") from None


class _Parser:
    """Variables become v0, v1, ..., and ':' becomes '**', so that Python's grammar has a formula's precedence."""

    def __init__(self, variables: Mapping[str, Variable], held: Held) -> None:
        self._held = held
        self._variables = {f"v{place}": variable for place, variable in enumerate(variables.values())}

    def parse(self, text: str) -> list[Term]:
        return self._terms(ast.parse(_NAME.sub(self._alias, text).replace(":", "**"), mode="eval").body)

    def _alias(self, found: re.Match[str]) -> str:
        name, aliases = found[1] or found[2], {each.name: alias for alias, each in self._variables.items()}
        if name not in aliases:
            mend = suggestion(name, list(map(quoted, aliases))) if aliases else ""
            raise SettingsError(f"{shown(name)} is neither a covariate of the study nor its groups. {mend}".strip())
        return aliases[name]

    def _terms(self, node: ast.expr) -> list[Term]:
        match node:
            case ast.Constant(1):
                return []
            case ast.BinOp(_, ast.Pow() | ast.BitXor(), ast.Constant()):
                raise SettingsError("Write a power in a formula as I(age**2), or poly(age, 2).")
            case ast.BinOp(left, ast.Sub(), right):
                removed = list(map(set, self._terms(right)))
                if not removed:
                    raise SettingsError("Each hospital has an intercept of its own, which a formula cannot remove.")
                return [term for term in self._terms(left) if set(term) not in removed]
            case ast.BinOp(left, ast.Add() | ast.Mult() | ast.Pow() as operator, right):
                sides = self._terms(left), self._terms(right)
                terms = [] if isinstance(operator, ast.Pow) else [*sides[0], *sides[1]]
                if not isinstance(operator, ast.Add):
                    terms += [tuple(dict.fromkeys(first + second)) for first, second in product(*sides)]
                distinct: dict[frozenset[Factor], Term] = {}
                for term in terms:
                    distinct.setdefault(frozenset(term), term)
                if len(distinct) > MOST_COLUMNS:
                    raise SettingsError(f"A formula may have up to {MOST_COLUMNS} columns. Drop terms.")
                return list(distinct.values())
        return [(self._factor(node),)]

    def _factor(self, node: ast.expr) -> Factor:
        match node:
            case ast.Name(alias) if not self._variables[alias].levels:
                return Power(self._name(node), self._variables[alias], (1,))
            case ast.Name(alias) | ast.Call(ast.Name("C"), [ast.Name(alias)], []):
                variable = self._variables[alias]
                if not variable.levels:
                    raise SettingsError(f"'{variable.name}' is declared as a number. Give its --levels instead.")
                # Groups are named as in 'patients, controls', so theirs is the last level.
                held = tuple(self._held.get(variable.name, range(len(variable.levels))))
                return Level(variable.name, held, -1 if variable.name == GROUP else 0)
            case ast.Call(
                ast.Name("I"), [ast.BinOp(ast.Name() as base, ast.Pow(), ast.Constant(int(2 | 3 | 4) as power))]
            ):
                return Power(self._name(node), self._number(base), (power,))
            case ast.Call(ast.Name("poly"), [base, ast.Constant(int(1 | 2 | 3 | 4) as degree)], []):
                return Power(self._name(node), self._number(base), tuple(range(1, degree + 1)))
            case ast.Call(ast.Name("spline" | "ns" | "cr" | "bs" as kind), [base, *arguments], keywords):
                options = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                return Spline.of(
                    self._name(node), self._number(base), kind, *map(ast.literal_eval, arguments), **options
                )
            case ast.Call():
                used = [self._number(each) for each in ast.walk(node) if getattr(each, "id", "") in self._variables]
                return Expression.of(self._name(node), self._function(node), list(dict.fromkeys(used)))
        raise ValueError

    def _function(self, node: ast.expr) -> Callable[[Values], Array]:
        apply: Callable[..., Array]
        match node:
            case ast.Constant(int() | float() as number):
                constant = np.array(float(number))
                return lambda _: constant
            case ast.Name():
                name = self._number(node).name
                return lambda values: values[name]
            case ast.UnaryOp(ast.USub(), operand):
                apply, operands = np.negative, [operand]
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                apply, operands = _ARITHMETIC[type(operator)], [left, right]
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                apply, operands = _FUNCTIONS[name], [operand]
            case _:
                raise ValueError
        parts = list(map(self._function, operands))
        return lambda values: apply(*(part(values) for part in parts))

    def _number(self, node: ast.AST) -> Variable:
        if not isinstance(node, ast.Name):
            raise ValueError
        if (variable := self._variables[node.id]).levels:
            raise SettingsError(f"'{variable.name}' is a category, so it has no power, spline or arithmetic.")
        return variable

    def _name(self, node: ast.expr) -> str:
        text = ast.unparse(node).replace(" ** ", "**")
        return re.sub(r"\bv\d+\b", lambda found: self._variables[found[0]].name, text)


def _with_raw_powers(term: Term, terms: list[Term]) -> Term:
    """Centring a power changes the model, unless the lower powers are in it too."""

    def settled(factor: Factor) -> Factor:
        if not isinstance(factor, Power):
            return factor
        rest, name = set(term) - {factor}, factor.variable.name
        beside = [each for other in terms for each in other if set(other) - {each} == rest and isinstance(each, Power)]
        held = {power for each in beside if each.variable == factor.variable for power in each.powers}
        if held >= set(range(1, factor.powers[0])):
            return factor
        return Expression.of(factor.name, lambda values: values[name] ** factor.powers[0], [factor.variable])

    return tuple(map(settled, term))


def _logistic(draws: Array, low: float, high: float) -> Array:
    """Of variance 1, and cut to these ends. A stretch far out in a tail is filled as the nearest one would be."""
    shift = max(low - 2, 0) + min(high + 2, 0)
    first, last = np.tanh((np.array([low, high]) - shift) / 1.1) * 0.998
    return np.clip(1.1 * np.arctanh(first + (last - first) * draws) + shift, low, high)


def _crossed(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None]).reshape(len(first), first.shape[1] * second.shape[1])
