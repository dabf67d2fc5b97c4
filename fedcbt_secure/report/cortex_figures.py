"""One value for each region, painted on the cortex."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from .brain_figures import shortened
from .canvas import Canvas, colour_scale
from .parcels import SIDES, Parcellation
from .projection import BACKGROUND, HEIGHT, WIDTH, Projection, projections

_DOTS_AN_INCH = 200
_MARGIN, _TOP, _BOTTOM = 0.35, 0.3, 0.7  # in inches
_NO_VALUE = (0.84, 0.84, 0.84)
_BORDER_SHADE, _OUTLINE_PIXELS = 0.72, 3
_VIEW_NAMES = {"lh": ("left lateral", "left medial"), "rh": ("right medial", "right lateral")}


@dataclass(frozen=True)
class Patch:
    """A region with its value. A marked one is outlined."""

    hemisphere: str
    region: str
    value: float
    is_marked: bool = False


def cortex(
    rows: Mapping[str, list[Patch]], parcellation: Parcellation, label: str, limits: tuple[float, float]
) -> Figure:
    """A row of lateral and medial views for each entry of `rows`, all on one scale."""
    placed = [
        {place: patch for patch in patches if (place := parcellation.locate(patch.hemisphere, patch.region))}
        for patches in rows.values()
    ]
    sides = [side for side in SIDES if any(place[0] == side for row in placed for place in row)]
    scale = colour_scale(*limits, "YlOrRd")  # dark colours would hide the folds
    names = [name for side in sides for name in _VIEW_NAMES[side]]
    columns = 2 if len(sides) == 1 and len(rows) > 3 else 1
    margin, width, height = _MARGIN * any(rows), WIDTH / _DOTS_AN_INCH, HEIGHT / _DOTS_AN_INCH
    step = margin + len(names) * width
    canvas = Canvas(columns * step, _TOP + -(-len(rows) // columns) * height + _BOTTOM, _DOTS_AN_INCH)
    for panel, (title, row) in enumerate(zip(rows, placed, strict=True)):
        left, bottom = panel % columns * step + margin, canvas.height - _TOP - (panel // columns + 1) * height
        views = np.hstack([_painted(parcellation, side, row, scale) for side in sides])
        canvas.image((left, bottom, step - margin, height), views, "nearest")
        canvas.text(left, bottom + height / 2, shortened(title, 16), va="bottom", rotation=90, size=13)
        for view, name in enumerate(names if panel < columns else ()):
            canvas.text(left + (view + 0.5) * width, bottom + height, name, va="bottom", color="#52606d", size=12)
    canvas.colour_bar_below((canvas.width + margin) / 2, scale, label)
    return canvas.figure


def _painted(
    parcellation: Parcellation, side: str, patches: Mapping[tuple[str, int], Patch], scale: ScalarMappable
) -> np.ndarray:
    """Both views of one hemisphere, side by side, as RGB bytes."""
    parcels = parcellation.sides[side]
    # The last two entries serve the parcels BACKGROUND and -1.
    values, is_marked = np.full(len(parcels.names) + 2, np.nan), np.zeros(len(parcels.names) + 2, bool)
    for (own_side, index), patch in patches.items():
        if own_side == side:
            values[index], is_marked[index] = patch.value, patch.is_marked
    palette = np.where(np.isnan(values)[:, None], _NO_VALUE, scale.to_rgba(values)[:, :3])
    palette[BACKGROUND] = 1
    palette = (255 * palette).astype(np.float32)
    views = [palette[view.parcels] * _shade(view, is_marked)[..., None] for view in projections(parcels, side)]
    return np.hstack(views).astype(np.uint8)


def _shade(view: Projection, is_marked: np.ndarray) -> np.ndarray:
    shade = np.where(_near_a_border(view.parcels, [(0, 1), (1, 0)]), _BORDER_SHADE * view.light, view.light)
    if is_marked.any():
        reach, slant = _OUTLINE_PIXELS, _OUTLINE_PIXELS - 1
        ring = [(0, reach), (reach, 0), (slant, slant), (slant, -slant)]
        ring += [(-down, -across) for down, across in ring]
        shade[is_marked[view.parcels] & _near_a_border(view.parcels, ring)] = 0.1
    return shade


def _near_a_border(parcels: np.ndarray, offsets: list[tuple[int, int]]) -> np.ndarray:
    return np.any([parcels != np.roll(parcels, offset, (0, 1)) for offset in offsets], axis=0)
