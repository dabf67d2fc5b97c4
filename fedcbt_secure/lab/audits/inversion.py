"""Solving pulls for the regional measures behind them, by gradient descent from a usual person."""

from dataclasses import dataclass

import numpy as np

from ...learning.compiling import compiled
from ...learning.optimiser import Adam

Array = np.ndarray

# Operations that a solution may take, which is a few seconds.
_WORK = 2e10
_STEPS = 300, 12_000
_REWEIGH_EVERY = 100
# Shifting whole regions explains most of a misfit and says little about any one subject, so it counts for less.
_SHIFT_DISCOUNT = 0.9


@dataclass(frozen=True, eq=False)
class Pulls:
    """Templates [Q, E], and the mean pull on each [Q, E + 1] as `median.mean_pull` gives it.

    `shares` [Q, networks] is each unknown network's share of each mean, where not all are in all.
    """

    templates: Array
    pulls: Array
    shares: Array | None = None


def solve(known: Pulls, measures: Array, rate: float = 0.2, effort: float = 1.0, doubt: float = 1e-3) -> Array:
    """Measures [networks, R] that would pull as is known, from a first guess at them.

    Differences between answers that are smaller than the root of `doubt`, relative to the main ones, count for less.
    """
    measures, edges = measures.astype(np.float32), known.templates.shape[1]
    shares = np.float32(1 / len(measures)) if known.shares is None else known.shares.astype(np.float32)
    # Centred, since float32 must resolve the subjects' small differences.
    closeness = known.pulls[:, -1]
    centre = known.templates[-1] + known.pulls[-1, :-1] / closeness[-1]
    templates = known.templates - centre
    sums = known.pulls[:, :-1] + closeness[:, None] * templates
    centre, templates, sums, closeness = (each.astype(np.float32) for each in (centre, templates, sums, closeness))
    lengths, adam = (templates**2).sum(axis=1)[:, None], Adam.start(measures.size)
    steps = int(effort * np.clip(_WORK / (len(measures) * edges * (len(templates) + 30)), *_STEPS))
    for step in range(steps):
        networks = edges_of(measures)
        networks -= centre
        squares = np.maximum(
            (lengths - 2 * templates @ networks.T + np.einsum("ke,ke->k", networks, networks)) / edges, 1e-6
        )
        weights = shares / np.sqrt(squares)
        if step % _REWEIGH_EVERY == 0:
            precision = _precision(weights, doubt)
        misfit = precision @ (weights @ networks - sums)
        _discount_shifts(misfit, measures.shape[1])
        misfit_of_closeness = 9 * precision @ (weights.sum(axis=1) - closeness)
        for_distances = (misfit @ networks.T + misfit_of_closeness[:, None]) * weights / (squares * edges)
        for_edges = np.vstack([weights, for_distances]).T @ np.vstack([misfit, templates])
        networks *= for_distances.sum(axis=0)[:, None]
        for_edges -= networks
        adam = descend(measures, for_edges, adam, rate * (1 - step / steps))
    return measures


def descend(measures: Array, for_edges: Array, adam: Adam, rate: float) -> Adam:
    """One step on measures [networks, R], in place, against a gradient [networks, E] for their edges."""
    gradient = np.zeros_like(measures)
    _to_measures(measures, np.ascontiguousarray(for_edges, np.float32), gradient)
    move, adam = adam.step(gradient.ravel() / (np.linalg.norm(gradient) or 1))
    measures -= rate * move.reshape(measures.shape)
    return adam


def first_guess(usual: Array, count: int, spread: float = 0.2, seed: int = 0) -> Array:
    """[count * V, R]: people scattered about the usual measures [V, R], person by person."""
    scatter = np.random.default_rng(seed).normal(0, spread, (count, *usual.shape))
    return (usual + scatter).reshape(-1, usual.shape[1]).astype(np.float32)


def edges_of(measures: Array) -> Array:
    edges = np.empty((len(measures), measures.shape[1] * (measures.shape[1] - 1) // 2), np.float32)
    _to_edges(measures, edges)
    return edges


def _precision(weights: Array, doubt: float) -> Array:
    """[Q, Q]: answers that weigh the subjects almost alike tell them apart only by their differences."""
    values, vectors = np.linalg.eigh((weights @ weights.T).astype(np.float64))
    floor = doubt * values[-2 if len(values) > 1 else -1] + 1e-8 * values[-1]
    return (vectors / (np.abs(values) + floor) @ vectors.T).astype(np.float32)


@compiled(reorder_sums=True)
def _discount_shifts(misfits: Array, regions: int) -> None:
    """In place, for each misfit [E]: take off most of what its regions' mean misfits explain."""
    for misfit in misfits:
        means, edge = np.zeros(regions, np.float32), 0
        for i in range(1, regions):
            row, own = misfit[edge : edge + i], np.float32(0)
            for j in range(i):
                own += row[j]
                means[j] += row[j]
            means[i] += own
            edge += i
        means, edge = (means - means.mean() / 2) * np.float32(_SHIFT_DISCOUNT / regions), 0
        for i in range(1, regions):
            row, own = misfit[edge : edge + i], means[i]
            for j in range(i):
                row[j] -= own + means[j]
            edge += i


@compiled(reorder_sums=True)
def _to_edges(measures: Array, out: Array) -> None:
    for network in range(len(measures)):
        line, edge = measures[network], 0
        for i in range(1, len(line)):
            row, own = out[network, edge : edge + i], line[i]
            for j in range(i):
                row[j] = abs(own - line[j])
            edge += i


@compiled(reorder_sums=True)
def _to_measures(measures: Array, upstream: Array, out: Array) -> None:
    for network in range(len(measures)):
        line, for_line, edge = measures[network], out[network], 0
        for i in range(1, len(line)):
            row, own, for_own = upstream[network, edge : edge + i], line[i], np.float32(0)
            for j in range(i):
                pull = row[j] if own > line[j] else -row[j]
                for_own += pull
                for_line[j] -= pull
            for_line[i] += for_own
            edge += i
