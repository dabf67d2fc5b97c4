"""Finding the centre and scale of each input of a predictor, and of its target, inside the budget.

Measures have unknown units and offsets, so each step looks from where the last one ended: first at each view as a
whole, and then at each feature. Features keep their view's value as far as the noise calls for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..core.batches import Batch
from ..core.plan import Release
from ..core.queries import Array, Run, Total
from ..data.subjects import Subjects
from ..learning.inputs import Inputs, Shape
from .networks import Networks

_FARTHEST = 4.0
_MEAN_DEVIATION = (2 / np.pi) ** 0.5  # of a standard normal
# Large regions vary more. In mean edge weights, this is added to a centre to guess its feature's scale.
_LEAST_SIZE = 0.3
_VIEW_STEPS, _FEATURE_STEPS = 4, 3
_COUNT_WEIGHT, _TARGET_WEIGHT = 0.35, 0.6


@dataclass(frozen=True)
class Target:
    """A covariate, or the 'group'. A category has `levels`, and is left as the place of one."""

    name: str
    levels: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0

    def of(self, batch: Batch) -> Array:
        values = batch.variables.get(self.name, np.full(len(batch), float(batch.group)))
        return (values - self.centre) / self.scale


def releases(shape: Shape, weight: float) -> list[Release]:
    what, values = "the means and spreads of a predictor's inputs and target", shape.views * shape.features
    seconds = 2e-5 + 4e-8 * values
    return [
        Release(name="views", what=what, values=shape.views + 2, steps=_VIEW_STEPS, weight=weight / 3, seconds=seconds),
        Release(
            name="features", what=what, values=2 * values + 1, steps=_FEATURE_STEPS, weight=weight, seconds=seconds
        ),
    ]


def panels_in(batch: Batch, shape: Shape) -> list[Subjects]:
    return [batch.subjects(panel) for panel in range(len(shape.regions))]


def standardise(networks: Networks, shape: Shape, target: Target) -> Run[tuple[Inputs, Target]]:
    """`target` starts from the middle of its declared range, with half of that as its scale."""
    nothing = np.zeros((shape.views, shape.features))
    inputs = Inputs(shape, networks.divisors, nothing, nothing + 1)
    for _ in range(_VIEW_STEPS - 1):
        # Through asinh, a level of a thousand takes as few steps as a level of one.
        levels, middle = yield from _of_views(networks, inputs, target, _level, lambda targets: targets)
        move = inputs.scales * np.sinh(3 * np.clip(levels, -8, 8))
        inputs = replace(inputs, centres=inputs.centres + move, scales=np.maximum(1.3, 0.15 * np.abs(move)))
        target = _moved(target, np.clip(middle, -1, 1), 0.8)
    (means,) = yield from _of_features(networks, inputs, [_bounded])
    centres = inputs.centres + inputs.scales * means
    sizes = np.abs(centres) + _LEAST_SIZE
    inputs = replace(inputs, centres=centres, scales=0.4 * sizes / sizes.mean(axis=1, keepdims=True))
    spreads, spread = yield from _of_views(networks, inputs, target, _log_spread, np.abs)
    inputs = replace(inputs, scales=inputs.scales * np.exp(1.5 * np.clip(spreads, -3, 3)))
    target = _moved(target, 0, max(spread, 0.05) / _MEAN_DEVIATION)
    for _ in range(_FEATURE_STEPS - 1):
        means, excess = yield from _of_features(networks, inputs, [_bounded, _excess_spread])
        factors = np.clip(1 + excess / _MEAN_DEVIATION, 0.4, None)
        inputs = replace(inputs, centres=inputs.centres + inputs.scales * means, scales=inputs.scales * factors)
    return inputs, target


def _of_views(
    networks: Networks, inputs: Inputs, target: Target, of_view: Callable[[Array], Array], of_target: Callable
) -> Run[tuple[Array, float]]:
    """The means [V, 1] of a function of each view's features, and that of a function of the target."""
    views = inputs.shape.views
    gains = np.append(np.full(views, views**-0.5), 0 if target.levels else _TARGET_WEIGHT)

    def rows(batch: Batch) -> Array:
        values = of_view(inputs.deviations(panels_in(batch, inputs.shape)))
        return np.nan_to_num(np.column_stack([values, of_target(target.of(batch))])) * gains

    means, _ = yield from _mean_row("views", views + 1, rows)
    return means[:-1, None] / gains[0] / _shares(networks), float(means[-1] / _TARGET_WEIGHT)


def _of_features(networks: Networks, inputs: Inputs, functions: list[Callable[[Array], Array]]) -> Run[Array]:
    """[functions, V, features]: their means, drawn towards each view's as in James and Stein's estimator."""
    length = len(functions) * inputs.centres.size
    gain = length**-0.5

    def rows(batch: Batch) -> Array:
        deviations = inputs.deviations(panels_in(batch, inputs.shape))
        return gain * np.nan_to_num(np.hstack([each(deviations) for each in functions])).reshape(len(batch), -1)

    means, noise = yield from _mean_row("features", length, rows)
    unit = 1 / gain / _shares(networks)
    means = means.reshape(len(functions), *inputs.centres.shape) * unit
    of_views = means.mean(axis=2, keepdims=True)
    trust = np.maximum(0, 1 - (noise * unit) ** 2 / (means.var(axis=2, keepdims=True) + 1e-30))
    return of_views + trust * (means - of_views)


def _mean_row(release: str, length: int, rows: Callable[[Batch], Array]) -> Run[tuple[Array, float]]:
    """With its noise. Each row carries its own count, so clipping leaves a weighted mean."""
    total = yield Total(
        release=release,
        length=length + 1,
        rows=lambda batch: [rows(batch), np.full((len(batch), 1), _COUNT_WEIGHT)],
        subjects="training",
        in_batches=True,
    )
    subjects = max(total.values[-1], 3 * total.noise, _COUNT_WEIGHT) / _COUNT_WEIGHT
    return total.values[:-1] / subjects, total.noise / subjects


def _shares(networks: Networks) -> Array:
    """[V, 1]: of the subjects, those who have each view."""
    return np.clip(networks.counts.sum(axis=0) / networks.subjects.sum(), 0.03, 1)[:, None]


def _moved(target: Target, shift: float, factor: float) -> Target:
    if target.levels:
        return target
    return replace(target, centre=float(target.centre + target.scale * shift), scale=float(target.scale * factor))


def _mean(values: Array) -> Array:
    """Over the features that are there."""
    return np.nansum(values, axis=2) / np.isfinite(values).sum(axis=2)


def _level(deviations: Array) -> Array:
    return np.arcsinh(_mean(deviations)) / 3


def _log_spread(deviations: Array) -> Array:
    return np.log(np.maximum(_mean(np.abs(deviations)) / _MEAN_DEVIATION, 1e-3)) / 1.5


def _bounded(deviations: Array) -> Array:
    return np.clip(deviations, -_FARTHEST, _FARTHEST)


def _excess_spread(deviations: Array) -> Array:
    return np.abs(_bounded(deviations)) - _MEAN_DEVIATION
