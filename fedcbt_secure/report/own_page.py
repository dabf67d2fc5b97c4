"""Pages of single hospitals' exact figures: the one that never leaves a hospital, and a simulation's of all of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..lab.own_effects import OwnContrast
from ..lab.own_fit import OwnFit
from ..results.folder import OWN_PAGE, SITES_PAGE
from ..results.publishing import OWN, POOLED
from ..results.summary import LEVEL
from .contents import measure_label
from .page import Page
from .prose import with_interval

_MOST_DOTS, _MOST_LISTED, _MOST_FORESTS = 1000, 10, 3
_MEASURES = (
    "FD is the mean distance from the template to the subjects. The offset is how far a hospital's typical network is "
    "from the others', over its subjects' spread: 0.2 to 0.7 at most real sites."
)
_AGREEMENT = (
    "Above 2 a hospital agrees with the others, and below -2 it runs against them. In between, the effect is too small "
    "to check at one hospital, and swapped codes would not show."
)


def save_own_page(fit: OwnFit, folder: Path) -> Path:
    """Its figures are in the page alone, so that the folder of figures stays the same at every party."""
    page = Page(folder, f"{fit.hospital} beside the study", OWN, cautions=fit.warnings)
    if not fit.warnings:
        page.add("lead", "Nothing here points to a mistake in this hospital's data.")
    page.add("heading", "Fit to the templates")
    page.table(fit.populations)
    page.add("text", f"{fit.left_out:,} people were left out when the data was read. {_MEASURES}")
    for each in fit.contrasts:
        page.add("heading", f"Contrast {each.name}")
        page.add("text", f"The other hospitals' pattern of effects has t = {each.agreement:.1f} here. {_AGREEMENT}")
        rows = _leading(each).dropna(subset="own_d")
        dots = rows.iloc[:: 1 + len(rows) // _MOST_DOTS]
        reach = np.ceil(10 * dots[["d", "own_d"]].abs().max().clip(lower=0.01)) / 10
        places = (dots[["d", "own_d"]] / reach).round(3).assign(is_found=dots["q"] < LEVEL)
        page.add("scatter", (list(places.itertuples(index=False)), *reach))
        page.table([_listed(row) for _, row in rows.nsmallest(_MOST_LISTED, "p").iterrows()])
    return page.save(OWN_PAGE)


def save_sites_page(fits: Sequence[OwnFit], folder: Path) -> Path:
    """A simulation holds all the data, so it can show what a real study never could. No epsilon covers this page."""
    from .charts import forests  # matplotlib is slow to import

    warnings = [f"At {fit.hospital}: {warning}" for fit in fits for warning in fit.warnings]
    page = Page(folder, "Each hospital beside the study", POOLED, cautions=warnings)
    by_contrast: dict[str, dict[str, OwnContrast]] = {}
    for fit in fits:
        for each in fit.contrasts:
            by_contrast.setdefault(each.name, {})[fit.hospital] = each
    for number, (name, sites) in enumerate(by_contrast.items(), 1):
        strongest = _leading(next(iter(sites.values()))).nsmallest(_MOST_FORESTS, "p")
        panels = {measure_label(row): _forest(row, sites) for _, row in strongest.iterrows()}
        page.add("heading", f"Contrast {name}")
        caption = "The measures with the strongest evidence: each hospital's own effect, with its 95% interval."
        page.figure("forest" + f"-{number}" * (number > 1), caption, forests, panels, "effect", len(sites))
        page.table([{"hospital": site, "agreement (t)": round(each.agreement, 1)} for site, each in sites.items()])
        page.add("text", _AGREEMENT)
    page.add("heading", "Fit to the templates")
    page.table([{"hospital": fit.hospital} | record for fit in fits for record in fit.populations])
    page.add("text", _MEASURES)
    return page.save(SITES_PAGE)


def _leading(contrast: OwnContrast) -> pd.DataFrame:
    rows = contrast.rows.dropna(subset="p")
    return rows if (rows["kind"] == "edge").all() else rows[rows["kind"] != "edge"]


def _listed(row: pd.Series) -> dict[str, object]:
    return {
        "the study's strongest evidence": measure_label(row),
        "effect in the study": with_interval(row["effect"], row["low"], row["high"]),
        "effect here": with_interval(*_interval(row)),
        "subjects here": int(row["own_subjects"]),
    }


def _interval(row: pd.Series, effect: str = "own_effect", se: str = "own_se") -> tuple[float, float, float]:
    return row[effect], row[effect] - 1.96 * row[se], row[effect] + 1.96 * row[se]


def _forest(pooled: pd.Series, sites: dict[str, OwnContrast]) -> list[tuple[str, float, float, float]]:
    return [
        *((site, *_interval(each.rows.loc[pooled.name])) for site, each in sites.items()),
        ("fixed effect", pooled["effect"], pooled["low"], pooled["high"]),
        ("random effects", *_interval(pooled, "effect_random", "se_random")),
    ]
