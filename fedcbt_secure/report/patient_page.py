"""One person against a study's norms, on one printable page."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..files import write_atomically
from ..results.deviations import USUAL_Z, Deviations
from ..results.norms import OUTCOME
from ..results.publishing import Publishing
from ..text import listing
from .brain_figures import shortened
from .contents import Contents
from .cortex_figures import Patch, cortex
from .norms_report import BANDS, Chart, centile_charts, measure_title
from .page import Page

_FOR_RESEARCH = Publishing(
    False, "For research only, and not for sending on.", "This is no diagnosis, and it names a person."
)
_FINDINGS, _CURVES, _PAINTED_VIEWS, _DARKEST_Z = 5, 4, 3, 4.0


def save_patient_page(
    path: Path, contents: Contents, deviations: Deviations, row: int, summary: pd.Series, scanner_note: str
) -> Path:
    """`summary` is the person's row of summary.csv."""
    norms, (low, high) = deviations.norms, deviations.norms.about.ages
    person = {name: own[row] for name, own in deviations.sample.numbers.items()}
    described = ", ".join(
        f"{name} {each.levels[int(person[name])] if each.levels else format(person[name], 'g')}"
        for name, each in norms.variables.items()
    )
    outside = f"The study saw ages {low:.3g} to {high:.3g}. This person is outside that or another covariate's range, "
    cautions = [*contents.cautions, *[outside + "so the scores are extrapolated."] * bool(deviations.is_outside[row])]
    subtitle = f"{described}. Against {norms.about.subjects:,} subjects of the study {contents.summary.study}."
    page = Page(None, shortened(summary["subject"], 60), _FOR_RESEARCH, subtitle=subtitle, cautions=cautions)
    prominence = deviations.prominence(slice(row, row + 1))[0]
    findings = np.argsort(-prominence, kind="stable")[: min(_FINDINGS, summary["measures"])]
    regions = norms.measures.assign(z=deviations.z[row]).dropna()
    regions = regions[(regions["view"] != OUTCOME) & (regions["other_region"] == "")]
    page.add("lead", _lead(deviations, row, summary, findings))
    if len(findings):
        page.table([_finding(deviations, row, place) for place in findings])
        _add_cortex(page, contents, regions, norms.measures["view"][findings])
        caption = "The person among people like them: the median, and the bands that hold 50% and 95%."
        page.figure("curves", caption, centile_charts, _charts(deviations, row, person, findings[:_CURVES]))
    distances = summary.filter(like="distance_").dropna()
    listed = listing((f"{name.removeprefix('distance_')} {value:.2f}" for name, value in distances.items()), 8)
    page.add("text", " ".join([_levels(regions), f"Distance to each template: {listed}.", scanner_note]))
    write_atomically(path, page.html(is_one_sheet=True), private=True)
    return path


def _lead(deviations: Deviations, row: int, summary: pd.Series, findings: np.ndarray) -> str:
    unusual, count = summary["below"] + summary["above"], summary["measures"]
    said = f"{unusual} of {count:,} measures are outside the usual 95%; chance alone gives about {0.05 * count:.0f}."
    if not unusual:
        return said
    measure, z = deviations.norms.measures.iloc[findings[0]], deviations.z[row, findings[0]]
    what = " ".join([measure_title(measure), measure["view"] * (measure["view"] != OUTCOME)]).strip()
    said += f" What stands out most is {what}, {abs(z):.1f} deviations {'below' if z < 0 else 'above'} the norm."
    return said + " Among so many measures, chance often gives that." * bool(2 * count * ndtr(-abs(z)) > 0.05)


def _finding(deviations: Deviations, row: int, place: int) -> dict[str, object]:
    measure, z = deviations.norms.measures.iloc[place], float(deviations.z[row, place])
    centile = 100 * float(ndtr(z))
    return {
        "region": measure_title(measure),
        "view": measure["view"],
        "value": float(deviations.sample.values[row, place]),
        "expected": float(deviations.expected[row, place]),
        "z": round(z, 1),
        "centile": "under 0.1" if centile < 0.1 else "over 99.9" if centile > 99.9 else round(centile, 1),
    }


def _levels(regions: pd.DataFrame) -> str:
    means = regions.groupby("view", sort=False)["z"].mean()
    listed = listing((f"{view} {z:+.1f}" for view, z in means.items()), 8)
    return f"Mean z over all regions: {listed}. Findings are ranked by their distance from that." * bool(len(means))


def _add_cortex(page: Page, contents: Contents, regions: pd.DataFrame, first_views: pd.Series) -> None:
    """The views of the first findings come first, and no more than fit on the sheet."""
    if contents.parcellation is None or regions.empty:
        return
    patches = {
        view: [Patch(each.hemisphere, each.region, each.z, abs(each.z) > USUAL_Z) for each in own.itertuples()]
        for view, own in regions.groupby("view", sort=False)
    }
    views = [view for view in dict.fromkeys([*first_views, *patches]) if view in patches]
    rows = {view: patches[view] for view in views[:_PAINTED_VIEWS]}
    caption = " ".join(["Each region's z. Those outside the usual 95% are outlined.", *contents.notes_on_places])
    page.figure("cortex", caption, cortex, rows, contents.parcellation, "z", (-_DARKEST_Z, _DARKEST_Z))


def _charts(deviations: Deviations, row: int, person: dict[str, float], findings: np.ndarray) -> list[Chart]:
    norms, age = deviations.norms, person[deviations.norms.about.age]
    ages, offsets = np.linspace(*norms.about.ages, 60), deviations.offsets[deviations.scanners[row]]
    bands = norms.values_at(norms.terms_at(ages, person), BANDS, findings, offsets)
    return [
        Chart.of(
            norms.measures.iloc[place], ages, {"": bands[..., number]}, (age, deviations.sample.values[row, place])
        )
        for number, place in enumerate(findings)
    ]
