"""A figure that is laid out by hand, in inches.

Matplotlib's axes, ticks and legends each take longer to build and draw than a whole heat map, and a report has many.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator, MaxNLocator

from ..text import printable

Box = tuple[float, float, float, float]  # left, bottom, width and height

_TICK = 0.05
_KEY_WIDTH, _KEY_GAP = 0.25, 0.1


class Canvas:
    """The origin is at the lower left. `axes` cover the whole `figure`."""

    def __init__(self, width: float, height: float, dpi: float | None = None) -> None:
        self.width, self.height, self.figure = width, height, Figure((width, height), dpi)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
        self.axes.set_axis_off()

    def text(self, x: float, y: float, text: str, ha: str = "center", va: str = "center", **style: Any) -> None:
        self.axes.text(x, y, text, ha=ha, va=va, rotation_mode="anchor", **style)

    def image(self, box: Box, colours: np.ndarray, interpolation: str = "none") -> None:
        """`colours` are RGB or RGBA, with the top row first."""
        left, bottom, width, height = box
        extent = (left, left + width, bottom, bottom + height)
        self.axes.imshow(colours, extent=extent, aspect="auto", interpolation=interpolation)

    def rectangles(self, boxes: Sequence[Box], colours: Sequence[str]) -> None:
        self.axes.add_collection(PolyCollection(list(map(_outline, boxes)), facecolors=colours), autolim=False)

    def legend(self, colours: Mapping[str, str]) -> None:
        """One row, along the top."""
        widths = [_KEY_WIDTH + 2.5 * _KEY_GAP + text_width(name, 9) for name in colours]
        lefts, middle = (self.width - sum(widths) + _KEY_GAP) / 2 + np.cumsum([0, *widths])[:-1], self.height - 0.17
        self.rectangles([(left, middle - 0.05, _KEY_WIDTH, 0.1) for left in lefts], list(colours.values()))
        for left, name in zip(lefts, colours, strict=True):
            self.text(left + _KEY_WIDTH + _KEY_GAP, middle, name, "left", size=9)

    def colour_bar_below(self, centre: float, scale: ScalarMappable, label: str) -> None:
        """In the lowest 0.65 inches."""
        box = left, bottom, width, _ = centre - 1.4, 0.5, 2.8, 0.11
        ticks = {left + share * width: name for share, name in _ticks(scale, MaxNLocator(5)).items()}
        self._bar(box, _gradient(scale)[None], [[(x, bottom), (x, bottom - _TICK)] for x in ticks])
        for x, name in ticks.items():
            self.text(x, bottom - 2 * _TICK, name, va="top", size=10)
        self.text(centre, 0.13, printable(label), size=11)

    def colour_bar_beside(self, box: Box, scale: ScalarMappable, label: str) -> None:
        right, (_, bottom, _, height) = box[0] + box[2], box
        ticks = {bottom + share * height: name for share, name in _ticks(scale, AutoLocator()).items()}
        self._bar(box, _gradient(scale)[::-1, None], [[(right, y), (right + _TICK, y)] for y in ticks])
        for y, name in ticks.items():
            self.text(right + 2 * _TICK, y, name, "left", size=9)
        widest = max(text_width(name, 9) for name in ticks.values())
        self.text(right + 3 * _TICK + widest, bottom + height / 2, printable(label), va="top", rotation=90, size=9)

    def _bar(self, box: Box, gradient: np.ndarray, ticks: list[list[tuple[float, float]]]) -> None:
        self.image(box, gradient)
        self.axes.add_collection(LineCollection([_outline(box), *ticks], colors="black", linewidths=0.8), autolim=False)


def colour_scale(low: float, high: float, one_sided: str = "viridis") -> ScalarMappable:
    """For values in this range. It is centred on zero if both signs matter."""
    if low < -0.1 * high:
        return ScalarMappable(Normalize(-max(high, -low), max(high, -low)), "RdBu_r")
    return ScalarMappable(Normalize(low, high if high > low else low + 1), one_sided)


@lru_cache(1024)
def text_width(text: str, size: float) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size), False)[0] / 72


def _outline(box: Box) -> list[tuple[float, float]]:
    left, bottom, right, top = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]


def _gradient(scale: ScalarMappable) -> np.ndarray:
    return scale.cmap(np.arange(scale.cmap.N), bytes=True)


def _ticks(scale: ScalarMappable, locator: MaxNLocator) -> dict[float, str]:
    """Round values, by their share of the way along the scale."""
    low, high = scale.get_clim()
    shares = {(value - low) / (high - low): value for value in locator.tick_values(low, high)}
    inside = {share: value for share, value in shares.items() if -1e-9 < share < 1 + 1e-9} or {0: low}
    return {share: f"{value:g}".replace("-", "\u2212") for share, value in inside.items()}
