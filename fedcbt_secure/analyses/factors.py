"""What a formula's terms are made of: levels, powers, splines and expressions. Each gives columns of about size 1."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..core.variables import Variable
from ..errors import SettingsError

Array = np.ndarray
Values = Mapping[str, Array]
# A number's centre and standard deviation, by its name.
Scales = Mapping[str, tuple[float, float]]

_MOST_KNOTS = 12
# Unless they are given, the outer knots lie this many standard deviations from the centre.
_OUTER_KNOT = 1.5
_NODES, _NODE_WEIGHTS = np.linspace(-2, 2, 33), np.exp(-(np.linspace(-2, 2, 33) ** 2) / 2)


def scale_of(variable: Variable, scales: Scales) -> tuple[float, float]:
    """By default, those of values that fill the declared range."""
    return scales.get(variable.name, ((variable.low + variable.high) / 2, (variable.high - variable.low) / 4))


@dataclass(frozen=True)
class Factor(ABC):
    """One part of a term, known by its `name` in the formula."""

    name: str

    @property
    @abstractmethod
    def uses(self) -> list[str]:
        """The names of its variables."""

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def columns(self, values: Values, scales: Scales) -> Array:
        """[n, width]."""

    def unit(self, scales: Scales) -> float:
        """One step of its column, in the variable's own units."""
        return 1.0


@dataclass(frozen=True)
class Level(Factor):
    """A category, with an indicator for each level `held` but the `reference`. Centring weighs them equally."""

    held: tuple[int, ...]
    reference: int

    @property
    def uses(self) -> list[str]:
        return [self.name]

    @property
    def width(self) -> int:
        return len(self.held) - 1

    def columns(self, values: Values, scales: Scales) -> Array:
        return (values[self.name][:, None] == np.delete(self.held, self.reference)) - 1 / len(self.held)


@dataclass(frozen=True)
class Power(Factor):
    """A centred number, to each of these `powers`."""

    variable: Variable
    powers: tuple[int, ...]

    @property
    def uses(self) -> list[str]:
        return [self.variable.name]

    @property
    def width(self) -> int:
        return len(self.powers)

    def columns(self, values: Values, scales: Scales) -> Array:
        centre, spread = scale_of(self.variable, scales)
        return ((values[self.variable.name] - centre) / spread)[:, None] ** np.array(self.powers)

    def unit(self, scales: Scales) -> float:
        return scale_of(self.variable, scales)[1] ** self.powers[0]


@dataclass(frozen=True)
class Spline(Factor):
    """A natural cubic spline, which is straight beyond its outer knots, or with a `degree` a B-spline's span."""

    variable: Variable
    count: int
    given: tuple[float, ...]
    degree: int = 0

    @property
    def uses(self) -> list[str]:
        return [self.variable.name]

    @classmethod
    def of(
        cls,
        name: str,
        variable: Variable,
        kind: str,
        df: int | None = None,
        *,
        knots: Sequence[float] = (),
        degree: int = 3,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> Self:
        """`df` columns, or those that the `knots` give. Bounds are a natural spline's outer knots."""
        bounds = [] if kind == "bs" or not knots else [each for each in (lower_bound, upper_bound) if each is not None]
        given, degree = tuple(sorted(set(map(float, [*knots, *bounds])))), degree if kind == "bs" else 0
        count = len(given) or ((df or degree + 1) - degree if degree else (df or 3) + 1)
        is_whole = isinstance(count, int) and isinstance(degree, int) and np.isfinite(given).all()
        if not (is_whole and 0 <= degree <= 3 and (0 if degree else 3) <= count <= _MOST_KNOTS):
            raise SettingsError(
                f"The spline {name} cannot be built. spline() takes 2 to {_MOST_KNOTS - 1} columns or at least three "
                f"knots, and bs() up to {_MOST_KNOTS} knots and a degree up to 3."
            )
        return cls(name, variable, count, given, degree)

    @property
    def width(self) -> int:
        return self.count + self.degree if self.degree else self.count - 1

    def knots(self, scales: Scales) -> Array:
        """In the variable's own units."""
        centre, spread = scale_of(self.variable, scales)
        low, high = np.clip(centre + _OUTER_KNOT * spread * np.array([-1, 1]), self.variable.low, self.variable.high)
        if self.given:
            return np.array(self.given)
        return np.linspace(low, high, self.count + 2)[1:-1] if self.degree else np.linspace(low, high, self.count)

    def columns(self, values: Values, scales: Scales) -> Array:
        centre, spread = scale_of(self.variable, scales)
        x, knots = (values[self.variable.name][:, None] - centre) / spread, (self.knots(scales) - centre) / spread
        if self.degree:
            return np.hstack([x ** np.arange(1, self.degree + 1), np.maximum(x - knots, 0) ** self.degree])
        cubes = np.maximum(x - knots, 0) ** 3  # Hastie, Tibshirani and Friedman, equations 5.4 and 5.5
        slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.hstack([x, (slopes[:, :-1] - slopes[:, -1:]) / (knots[-1] - knots[0])])


@dataclass(frozen=True)
class Expression(Factor):
    """Arithmetic on numbers, such as log(icv)."""

    function: Callable[[Values], Array] = field(compare=False)
    variables: tuple[Variable, ...]

    @property
    def uses(self) -> list[str]:
        return [each.name for each in self.variables]

    @classmethod
    def of(cls, name: str, function: Callable[[Values], Array], variables: Sequence[Variable]) -> Self:
        expression = cls(name, function, tuple(variables))
        if not (variables and 0 < expression._scale({})[1] < np.inf):
            raise SettingsError(f"The term {name} is constant or undefined within the declared ranges. Mend it.")
        return expression

    def columns(self, values: Values, scales: Scales) -> Array:
        centre, spread = self._scale(scales)
        return (self.function(values)[:, None] - centre) / spread

    def unit(self, scales: Scales) -> float:
        return self._scale(scales)[1]

    def _scale(self, scales: Scales) -> tuple[float, float]:
        """Over typical values of its variables, each in another order."""
        typical = {}
        for place, each in enumerate(self.variables):
            centre, spread = scale_of(each, scales)
            typical[each.name] = np.clip(centre + spread * np.roll(_NODES, 5 * place), each.low, each.high)
        with np.errstate(all="ignore"):
            values = np.ma.masked_invalid(self.function(typical))
            centre = np.ma.average(values, weights=_NODE_WEIGHTS)
            spread = np.ma.average((values - centre) ** 2, weights=_NODE_WEIGHTS) ** 0.5
        return float(np.ma.filled(centre, np.nan)), float(np.ma.filled(spread, np.nan))
