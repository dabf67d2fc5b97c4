"""The style that all figures share, and their two files."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

_STYLE: Any = {
    "font.size": 9,
    "figure.dpi": 150,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "text.hinting": "no_hinting",  # it takes a sixth of a heat map's time, and does not show at this resolution
    "image.composite_image": False,  # or SVG would get a figure's small matrices as one large picture
    "axes.titley": 1.0,  # or each drawing measures all ticks again, to find room for a title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]),
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text: quicker, smaller, and editable
    "svg.hashsalt": "fedcbt",
}


def rendered(draw: Callable[..., Figure], *arguments: object, with_png: bool) -> tuple[bytes, bytes]:
    """The figure that `draw` makes, as SVG and as PNG."""
    svg, png = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names in scripts that the font lacks
        figure = draw(*arguments)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine(None)  # it is laid out now, and any engine costs a further drawing
        if with_png:
            figure.savefig(png, format="png", pil_kwargs={"compress_level": 1})
    return svg.getvalue(), png.getvalue()
