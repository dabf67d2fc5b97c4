"""Figures of templates, with regions named and ordered by lobe."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..data.atlases import LOBES, lobe_of, split_hemisphere
from ..text import printable
from .canvas import Canvas, colour_scale, text_width

_LOBE_COLOURS = dict(
    zip(LOBES.values(), ("#0072b2", "#e69f00", "#cc79a7", "#009e73", "#d55e00", "#56b4e9"), strict=True)
)
_NO_LOBE = "#9aa5b1"
_MOST_LABELS = 160
_LONGEST_LABEL = 32
_STRIP = 0.08  # the width of the lobes' colours beside a matrix, in inches


class _Layout:
    """Regions in drawing order: by hemisphere, then lobe. Beyond 160 regions only some are named."""

    def __init__(self, regions: Sequence[str], span_inches: float) -> None:
        ranks, lobes = [*_LOBE_COLOURS, ""], [lobe_of(region) or "" for region in regions]
        self.order = sorted(
            range(len(regions)), key=lambda at: (split_hemisphere(regions[at])[0], ranks.index(lobes[at]))
        )
        self.colours = [_LOBE_COLOURS.get(lobes[index], _NO_LOBE) for index in self.order]
        self.legend = {lobe: colour for lobe, colour in _LOBE_COLOURS.items() if lobe in lobes}
        every = -(-len(regions) // _MOST_LABELS)
        self.labels = {place: shortened(regions[index]) for place, index in enumerate(self.order) if place % every == 0}
        self.font_size = min(8.0, 0.85 * 72 * span_inches / len(self.labels))

    @property
    def margin(self) -> float:
        return 0.3 + max(text_width(label, self.font_size) for label in sorted(self.labels.values(), key=len)[-12:])

    def arranged(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[np.ix_(self.order, self.order)]


def shortened(name: str, most: int = _LONGEST_LABEL) -> str:
    name = printable(name)  # SVG cannot hold control characters
    return name if len(name) <= most else f"{name[: most // 2 - 1]}\u2026{name[-most // 2 :]}"


def heat_map(
    matrix: np.ndarray, regions: Sequence[str], label: str, limits: tuple[float, float] | None = None
) -> Figure:
    side = float(np.clip(0.15 * len(regions), 4.5, 11.5))
    layout, scale = _Layout(regions, side), colour_scale(*limits or (min(0.0, matrix.min()), matrix.max()))
    margin = layout.margin
    canvas = Canvas(margin + side + 1.2, margin + side + 0.45)
    _add_matrix(canvas, (margin, margin), side, matrix, layout, scale)
    for place, name in layout.labels.items():
        along = side * (place + 0.5) / len(regions)
        canvas.text(margin - 2 * _STRIP, margin + side - along, name, "right", size=layout.font_size)
        canvas.text(margin + along, margin - 2 * _STRIP, name, "right", size=layout.font_size, rotation=90)
    canvas.colour_bar_beside((margin + side + 0.15, margin, 0.18, side), scale, label)
    canvas.legend(layout.legend)
    return canvas.figure


def side_by_side(panels: Mapping[str, tuple[np.ndarray, Sequence[str]]], label: str) -> Figure:
    """Matrices with their regions, by title, on one colour scale."""
    columns = len(panels) if len(panels) <= 4 else 3 if len(panels) in (5, 6, 9) else 4
    rows, step = -(-len(panels) // columns), 9.0 / columns
    canvas, side = Canvas(9.0, rows * (step + 0.15) + 1.05), step - 0.3
    matrices = [matrix for matrix, _ in panels.values()]
    scale = colour_scale(min(0.0, *map(np.min, matrices)), max(map(np.max, matrices)))
    for place, (title, (matrix, regions)) in enumerate(panels.items()):
        left, bottom = step * (place % columns) + 0.2, 0.9 + (step + 0.15) * (rows - 1 - place // columns)
        layout = _Layout(regions, side)
        _add_matrix(canvas, (left, bottom), side, matrix, layout, scale)
        canvas.text(left + side / 2, bottom + 1.02 * side, shortened(title, 24), va="bottom", size=11)
    canvas.colour_bar_below(canvas.width / 2, scale, label)
    canvas.legend(layout.legend)
    return canvas.figure


def _add_matrix(
    canvas: Canvas, corner: tuple[float, float], side: float, matrix: np.ndarray, layout: _Layout, scale: ScalarMappable
) -> None:
    """With each lobe's colour along its left and its bottom."""
    canvas.image((*corner, side, side), scale.to_rgba(layout.arranged(matrix), bytes=True))
    (left, bottom), start, boxes, colours = corner, 0.0, [], []
    for colour, members in groupby(layout.colours):
        length = side * len(list(members)) / len(matrix)
        boxes.append((left - 1.3 * _STRIP, bottom + side - start - length, _STRIP, length))
        boxes.append((left + start, bottom - 1.3 * _STRIP, length, _STRIP))
        colours += [colour, colour]
        start += length
    canvas.rectangles(boxes, colours)


def connectome_circle(matrix: np.ndarray, regions: Sequence[str]) -> Figure:
    """The strongest edges, two for each region."""
    count = len(regions)
    radius = float(np.clip(0.028 * count, 1.9, 3.8))
    layout = _Layout(regions, 2 * np.pi * radius)
    centre = radius + layout.margin
    canvas = Canvas(2 * centre, 2 * centre + 0.35)
    angles = np.pi / 2 + 2 * np.pi * (np.arange(count) + 0.5) / count
    points = radius * np.column_stack([np.cos(angles), np.sin(angles)])

    first, second = np.triu_indices(count, 1)
    weights = layout.arranged(matrix)[first, second]
    shown = np.argsort(np.abs(weights))[-2 * count :]
    along = np.linspace(0, 1, 24)[:, None]
    curves = centre + (1 - along) ** 2 * points[first[shown], None] + along**2 * points[second[shown], None]
    rank = np.linspace(0, 1, len(shown))
    colours = np.where(weights[shown, None] < 0, [0.13, 0.4, 0.67], [0.27, 0.12, 0.42])
    edges = LineCollection(list(curves), colors=np.column_stack([colours, 0.12 + 0.5 * rank]), linewidths=0.4 + rank)
    canvas.axes.add_collection(edges, autolim=False)
    x, y = (centre + points).T
    canvas.axes.scatter(x, y, s=min(70, (300 * radius / count) ** 2), c=layout.colours, zorder=3, linewidths=0)
    for place, label in layout.labels.items():
        (x, y), on_left = centre + points[place] * (1 + 0.12 / radius), points[place, 0] < 0
        rotation = np.degrees(angles[place]) + 180 * on_left
        canvas.text(x, y, label, "right" if on_left else "left", rotation=rotation, size=layout.font_size)
    canvas.legend(layout.legend)
    return canvas.figure
