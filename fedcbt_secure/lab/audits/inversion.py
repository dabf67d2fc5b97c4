"""Solving sums for the subjects behind them, by gradient descent from usual people.

Each kind of sum is a `Misfit`: from guessed networks [n, E], the direction in which they fit it worse.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ...analyses.networks import Networks
from ...core.course import Asked
from ...data.subjects import Subjects, edge_ends, numbered
from ...learning.optimiser import Adam
from .victims import made_up
from .watching import Opened, rows_of

Array = np.ndarray
Misfit = Callable[[Array], Array]

STEPS = 4000
# Noise of this share of a step shakes the guesses out of false minima.
_RATE, _HEAT = 0.25, 0.45
# Shifting whole regions explains most of a misfit and says little about any one subject, so it counts for less.
_SHIFT_DISCOUNT = 0.9


def solve(misfits: Sequence[Misfit], usual: Subjects, count: int, effort: float = 1, seed: int = 0) -> Array:
    """`count` networks [E], in the units of `usual`. The unknowns are regional measures, if those people have any."""
    unknowns = people_like(usual, count).values[:, 0].astype(np.float32)
    ends = incidence(len(usual.regions)) if usual.morphological else None
    adam, steps, random = Adam.start(unknowns.size), round(STEPS * effort), np.random.default_rng(seed)
    for step in range(steps):
        signed = unknowns if ends is None else unknowns @ ends
        networks = signed if ends is None else np.abs(signed)
        gradient = sum(each / (np.linalg.norm(each) or 1) for each in (misfit(networks) for misfit in misfits))
        move, adam = adam.step(np.ravel(gradient if ends is None else (gradient * np.sign(signed)) @ ends.T))
        move = move + _HEAT * random.standard_normal(len(move))
        unknowns = unknowns - np.float32(_RATE * (1 - step / steps) * move).reshape(unknowns.shape)
    return networks


def people_like(usual: Subjects, count: int) -> Subjects:
    """Scattered about their mean, with no correlations."""
    values = usual.values - usual.values.mean(axis=2, keepdims=True) * usual.morphological
    drawn = np.random.default_rng(count).normal(values.mean(axis=0), values.std(axis=0), (count, *values.shape[1:]))
    return replace(usual, values=drawn, ids=numbered("guess", count))


@cache
def incidence(regions: int) -> Array:
    """[R, E]: measures times this are the edges, with signs."""
    later, earlier = (np.eye(regions, dtype=np.float32)[:, each] for each in edge_ends(regions))
    return later - earlier


def is_step(asked: Asked) -> bool:
    return asked.analysis == "template" and asked.release.name.startswith("step")


@dataclass(frozen=True, eq=False)
class WeiszfeldStep:
    """A step of the direct template: over all subjects, the sum of residual / distance, and that of 1 / distance."""

    template: Array
    direction: Array
    closeness: float

    @classmethod
    def of(cls, opened: Opened, networks: Networks) -> "WeiszfeldStep":
        """The query is public, so two made-up subjects show its template and its units."""
        zigzag = (-1) ** np.arange(len(opened.values) - 1)
        probes = made_up(1 + 0.5 * np.array([zigzag, -zigzag]))
        rows, known = rows_of(networks.study, opened.asked, probes), networks.edges(probes, 0)[:, 0].astype(float)
        residuals = rows[:, :-1] / rows[:, -1:]
        unit = (known[0] - known[1]) / (residuals[0] - residuals[1])
        template = known[0] - residuals[0] * unit
        scale = 1 / (rows[0, -1] * np.sqrt(np.mean((known[0] - template) ** 2)))
        return cls(template, opened.values[:-1] * unit * scale, opened.values[-1] * scale)

    @property
    def mean(self) -> Array:
        """Of the subjects, weighted by their closeness."""
        return self.template + self.direction / self.closeness


class StepsMisfit:
    """Differences between steps count for less if they are under the root of `doubt`, relative to the main ones."""

    def __init__(self, steps: Sequence[WeiszfeldStep], regions: int, doubt: float = 1e-3) -> None:
        # Centred, since float32 must resolve the subjects' small differences.
        self._centre, self._doubt, self._calls = steps[-1].mean.astype(np.float32), doubt, 0
        self._templates = np.array([each.template - self._centre for each in steps], np.float32)
        self._sums = np.array([each.closeness * (each.mean - self._centre) for each in steps], np.float32)
        self._closeness = np.array([each.closeness for each in steps], np.float32)
        self._ends = np.abs(incidence(regions))

    def __call__(self, networks: Array) -> Array:
        networks, templates, edges = networks - self._centre, self._templates, networks.shape[1]
        squares = (templates**2).sum(axis=1)[:, None] - 2 * templates @ networks.T + (networks**2).sum(axis=1)
        squares = np.maximum(squares / edges, 1e-6)
        weights = squares**-0.5
        if self._calls % 100 == 0:
            self._precision = _precision(weights, self._doubt)
        self._calls += 1
        misfit = self._precision @ (weights @ networks - self._sums)
        shifts = misfit @ self._ends.T / (len(self._ends) - 2)
        misfit -= (
            _SHIFT_DISCOUNT * (shifts - shifts.sum(axis=1, keepdims=True) / (2 * len(self._ends) - 2)) @ self._ends
        )
        of_closeness = 9 * self._precision @ (weights.sum(axis=1) - self._closeness)
        for_distances = (misfit @ networks.T + of_closeness[:, None]) * weights / (squares * edges)
        return weights.T @ misfit + for_distances.T @ templates - networks * for_distances.sum(axis=0)[:, None]


class MomentsMisfit:
    """`weights` [m, n] times the networks give `means`, and a fit on `design` leaves residuals with these `squares`."""

    def __init__(self, weights: Array, means: Array, design: Array, squares: Array) -> None:
        self._weights, self._means = np.float32(weights), np.float32(np.nan_to_num(means))
        self._basis, self._squares = np.float32(np.linalg.qr(design)[0]), np.float32(np.nan_to_num(squares) + 1e-12)

    def __call__(self, networks: Array) -> Array:
        residuals = networks - self._basis @ (self._basis.T @ networks)
        of_means = self._weights.T @ (self._weights @ networks - self._means) * (4 * len(networks))
        return (of_means + residuals * ((residuals**2).sum(axis=0) / self._squares - 1)) / self._squares


def _precision(weights: Array, doubt: float) -> Array:
    """[Q, Q]: sums that weigh the subjects almost alike tell them apart only by their differences."""
    values, vectors = np.linalg.eigh(weights.astype(np.float64) @ weights.T)
    floor = doubt * values[-2 if len(values) > 1 else -1] + 1e-10 * values[-1]
    return (vectors / (np.abs(values) + floor) @ vectors.T).astype(np.float32)
