"""One self-contained HTML page. Every piece of text is escaped, and nothing is fetched."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from jinja2 import Environment, PackageLoader

from ..files import write_atomically
from ..results.publishing import Publishing
from ..text import cell_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = Literal[
    "heading",
    "new page",  # a heading, at the top of a printed page
    "subheading",
    "lead",  # the one sentence to take away
    "text",
    "quote",  # prose to be copied
    "list",
    "links",  # pairs of text and a relative path
    "facts",  # pairs of a name and a value
    "signature",  # what is declared, the labels of the lines to fill in, and the fingerprint
    "table",
    "figure",
    "scatter",  # dots from -1 to 1 with whether each is marked, and the reach of both axes
]
REPORT = "report.html"


class Page:
    """Collects items, and saves each figure under `folder`/figures as SVG and PNG. A notebook's has no folder.

    It opens with the `cautions`, and with whether it may be published. Without `has_figures`, it leaves them out.
    """

    def __init__(
        self,
        folder: Path | None,
        title: str,
        publishing: Publishing,
        *,
        subtitle: str = "",
        cautions: Sequence[str] = (),
        has_figures: bool = True,
    ) -> None:
        self.folder, self.title, self.subtitle = folder, title, subtitle
        self.publishing, self.cautions, self.has_figures = publishing, cautions, has_figures
        self.items: list[tuple[Kind, object]] = []
        self.figures: list[str] = []

    def add(self, kind: Kind, item: object) -> None:
        self.items.append((kind, item))

    def table(self, records: Sequence[Mapping[str, object]], columns: Iterable[str] | None = None) -> None:
        names = list(columns or dict.fromkeys(name for record in records for name in record))
        are_numbers = [any(isinstance(record.get(name), int | float) for record in records) for name in names]
        rows = [[name.replace("_", " ") for name in names]]
        rows += [[cell_text(record.get(name)) for name in names] for record in records]
        self.add("table", [list(zip(row, are_numbers, strict=True)) for row in rows])

    def figure(self, name: str, caption: str, draw: Callable[..., "Figure"], *arguments: object) -> None:
        if not self.has_figures:
            return
        from .drawing import rendered  # matplotlib is slow to import, and the consent sheet needs none

        svg, png = rendered(draw, *arguments, with_png=bool(self.folder))
        if self.folder:
            write_atomically(self.folder / "figures" / f"{name}.svg", svg)
            write_atomically(self.folder / "figures" / f"{name}.png", png)
        self.figures.append(name)
        self.add("figure", (base64.b64encode(svg).decode(), caption))

    def fragment(self) -> str:
        """Without the page's head and style, which would spill over a notebook's."""
        return _templates().get_template("items.html").render(page=self)

    def html(self, *, is_one_sheet: bool = False) -> str:
        return _templates().get_template("page.html").render(page=self, is_one_sheet=is_one_sheet)

    def save(self, name: str = REPORT) -> Path:
        assert self.folder
        write_atomically(self.folder / name, self.html())
        return self.folder / name


@cache
def _templates() -> Environment:
    return Environment(loader=PackageLoader("fedcbt_secure.report"), autoescape=True, trim_blocks=True)
