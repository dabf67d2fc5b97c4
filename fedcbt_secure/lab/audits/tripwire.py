"""A crafted model that only chosen subjects trip, and whose gradient spells out their edges.

The idea is that of Fowl et al. 2022 ("Robbing the Fed"), carried over to the DGN:

    layer 0   measures each subject, by a weighted mean of its edges in the first view. One channel lights up at each
              of three anchor regions, with filters that carry the anchor's edges back into the gradient of `start`.
    layer 1   at each anchor, has one gate that opens above `low`, and one that opens above `high`.
    layer 2   subtracts the second gate from the first, so that only subjects between the two have a gradient.

Three regions' edges fix a network of regional measures. All weights are small enough to be steered to.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...data.subjects import to_matrix
from ...learning.network import Network
from .steering import ModelSteering

Array = np.ndarray

_ANCHORS = 3
# Channels of `start`: those before the marks are read out, three for each view.
_MARKS, _GAUGE = 12, 15
_WEIGHT, _SMALL = 0.2, 0.1
# A gate's input for each unit of measurement. It is small, so that a threshold moves anywhere in one round.
_GATE = 1e-3
_LARGEST_MEASUREMENT, _FINEST_BAND = 8.0, 1e-4
_GAUGES = 3
# A filter passes (edge + this) on, so that negative edges pass too.
_LIFT = 4.0


@dataclass(frozen=True)
class Band:
    """The networks that measure between `low` and `high`, by the gauge of this number."""

    low: float = -0.1
    high: float = _LARGEST_MEASUREMENT
    gauge: int = 0

    def halves(self) -> tuple["Band", "Band"]:
        """Most networks measure about 1, so the far end is split coarsely."""
        middle = float(np.tan((np.arctan(self.low) + np.arctan(self.high)) / 2))
        return replace(self, high=middle), replace(self, low=middle)


def tripwire(network: Network, band: Band) -> Array:
    weights = np.zeros(network.size, np.float32)
    parts = network.split(weights)
    parts["start"][:, _GAUGE] = _SMALL * _gauge(network.regions, band.gauge)
    parts["filters0"][0, _GAUGE, _ANCHORS] = _SMALL
    for anchor in range(min(_ANCHORS, network.regions)):
        parts["start"][anchor, _MARKS + anchor] = parts["root0"][_MARKS + anchor, anchor] = _WEIGHT
        parts["bias0"][anchor] = -(_WEIGHT**2) / 2
        for view in range(network.views):
            parts["filters0"][[view, -1], _ANCHORS * view + anchor, anchor] = _WEIGHT / _LIFT, _WEIGHT
        for first, threshold, sign in ((4 * anchor, band.low, 1), (4 * anchor + 2, band.high, -1)):
            gates = slice(first, first + 2)
            parts["root1"][anchor, gates], parts["filters1"][-1, _ANCHORS, gates] = _WEIGHT, _GATE / _SMALL**2
            parts["bias1"][gates] = -(_WEIGHT**3) / 2 - _GATE * threshold
            parts["root2"][gates, 5 * anchor : 5 * anchor + 5] = sign * _WEIGHT
    # A template below every edge gives all subjects much the same pull, so a gradient's size counts them.
    parts["gain"][:], parts["offset"][:] = 2 * _WEIGHT, -_WEIGHT
    return weights


def measurements(edges: Array) -> Array:
    """[S]: what the first gauge measures in networks [S, V, E]."""
    matrices = to_matrix(np.maximum(edges[:, 0], 0))
    return (matrices @ _gauge(matrices.shape[1], 0)).sum(axis=1) / matrices.shape[1] ** 2


def anchor_edges(edges: Array) -> Array:
    """What the tripwire reads of networks [..., E]."""
    return to_matrix(edges)[..., :_ANCHORS, :].reshape(*edges.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Reading:
    """One answer: about how many networks tripped the wire, their mean `anchor_edges` [V, D], and the whole sum."""

    count: float
    edges: Array
    total: Array

    @property
    def is_single(self) -> bool:
        return 0.4 < self.count < 1.4


def sweep(steering: ModelSteering, crowd: int) -> Iterator[Reading]:
    """Single out each of the `crowd` networks that the victims train on. Those that tie need another gauge."""
    for gauge in range(_GAUGES):
        singles = 0
        for reading in _bisect(steering, crowd, Band(gauge=gauge)):
            singles += reading.is_single
            yield reading
        if singles == crowd:
            return


def _bisect(steering: ModelSteering, crowd: int, whole: Band) -> Iterator[Reading]:
    network = steering.cheat.local.study.network(0)

    def read(band: Band) -> tuple[float, Array, Array]:
        total = steering.ask(tripwire(network, band))
        anchors = np.arange(min(_ANCHORS, network.regions))
        rows = network.split(total)["start"][:, : _ANCHORS * network.views].T.reshape(network.views, _ANCHORS, -1)
        # A region's edge to itself is zero, so there the gradient is the lift alone.
        lifts = rows[:, anchors, anchors, None]
        edges = _LIFT * (rows[:, anchors] / np.where(lifts == 0, 1, lifts) - 1)
        return float(lifts.sum()), edges.reshape(network.views, -1), total

    unit, crowded = read(whole)[0] / crowd or 1, [(whole, float(crowd))]
    while crowded:
        band, count = crowded.pop()
        for half in band.halves():
            # The second half holds the rest. If that is clearly several, no round is spent to confirm it.
            if half.low == band.low or count < 2.5:
                size, edges, total = read(half)
                yield (reading := Reading(size / unit, edges, total))
                inside = reading.count
            else:
                inside = count
            count -= inside
            if inside >= 1.4 and half.high - half.low > _FINEST_BAND:
                crowded.append((half, inside))


def _gauge(regions: int, number: int) -> Array:
    """Uneven, so that networks that were scaled to one mean still measure differently."""
    return np.random.default_rng(number).permutation(np.linspace(0, 2, regions))
