"""One self-contained HTML page. Every piece of text is escaped, and nothing is fetched."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from ..files import write_atomically
from ..text import cell_text

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]),
    "legend.frameon": False,
    "svg.hashsalt": "fedcbt",
}


class Page:
    """Collects blocks, and saves each figure under `folder`/figures as SVG and PNG."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title
        self.blocks: list[tuple[str, Any]] = []

    def add(self, kind: str, item: object) -> None:
        """`kind` is heading, subheading, text, warning, list or links."""
        self.blocks.append((kind, item))

    def table(self, records: Sequence[Mapping[str, object]], columns: Iterable[str] | None = None) -> None:
        names = list(columns or dict.fromkeys(name for record in records for name in record))
        rows = [[cell_text(record.get(name)) for name in names] for record in records]
        self.add("table", [[name.replace("_", " ") for name in names], *rows])

    def figure(self, name: str, caption: str, draw: Callable[..., Figure], *arguments: object) -> None:
        svg, png = io.BytesIO(), io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # names in scripts that the font lacks
            figure = draw(*arguments)
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
            figure.set_layout_engine("none")
            figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 2})
        write_atomically(self.folder / "figures" / f"{name}.svg", svg.getvalue())
        write_atomically(self.folder / "figures" / f"{name}.png", png.getvalue())
        self.add("figure", (base64.b64encode(svg.getvalue()).decode(), caption))

    def save(self) -> Path:
        loader = PackageLoader("fedcbt_secure.report")
        template = Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("page.html")
        write_atomically(self.folder / "report.html", template.render(page=self))
        return self.folder / "report.html"
