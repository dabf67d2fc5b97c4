"""The page that never leaves a hospital: its own fit and effects beside the study's."""

from pathlib import Path

from matplotlib.figure import Figure

from ..lab.own_fit import OwnEffects, OwnFit
from ..results.folder import OWN_PAGE
from .page import Page
from .publishing import OWN

_MOST_DOTS = 2000


def save_own_page(fit: OwnFit, folder: Path) -> Path:
    """Its figures are in the page alone, so that the folder of figures stays the same at every party."""
    page = Page(None, f"{fit.hospital} beside the study", OWN, cautions=fit.warnings)
    if not fit.warnings:
        page.add("lead", "Nothing here points to a mistake in this hospital's data.")
    page.add("heading", "Fit to the templates")
    page.table(fit.populations)
    page.add(
        "text",
        "FD is the mean distance from the template to the subjects. The offset is how far this hospital's typical "
        "network is from the template, over its subjects' spread: usually 0.1 to 0.5, and 0.5 to 1 for the "
        "wrong hemisphere.",
    )
    for number, effects in enumerate(fit.effects):
        page.add("heading", f"Contrast {effects.title}")
        caption = (
            f"Each dot is a region or an edge. The other hospitals' pattern has t = {effects.agreement:.1f} here. "
            "Above 2 this hospital agrees, and below -2 it runs against them. In between, the effect is too small "
            "to check at one hospital, and swapped codes would not show."
        )
        page.figure(f"own-{number}", caption, _scatter, effects)
    page.folder = folder
    return page.save(OWN_PAGE)


def _scatter(effects: OwnEffects) -> Figure:
    figure, every = Figure((5.5, 4.2), layout="constrained"), 1 + len(effects.own) // _MOST_DOTS
    axes = figure.add_subplot(xlabel="Cohen's d at the other hospitals", ylabel="Cohen's d here")
    axes.axhline(0, color="0.8", linewidth=0.8)
    axes.axline((0, 0), slope=1, color="0.5", linewidth=0.8, linestyle="--")
    axes.plot(effects.others[::every], effects.own[::every], ".", alpha=0.7)
    return figure
