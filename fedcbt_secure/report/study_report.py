"""report.html for a study, built from its output folder alone."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..results.folder import Saved
from ..results.records import StudyResult
from ..results.stored_cautions import cautions_in
from ..results.summary import PopulationSummary
from ..text import assignments, listing
from . import prose
from .contents import Contents, view_shares
from .front_page import add_findings
from .page import Page
from .predictor_report import add_predictor


def notebook_html(result: StudyResult) -> str:
    return _front_page(Contents.of(result), None, has_figures=True).fragment()


def build_report(folder: Path, annotations: Sequence[Path] = (), *, has_figures: bool = True) -> Path:
    """The front page. In a study of several populations it links to a page for each."""
    contents = Contents.read(folder, annotations)
    page = _front_page(contents, folder, has_figures)
    if contents.norms:
        from .norms_report import add_norms  # it needs matplotlib

        add_norms(page, contents)
    page.add("heading", "Methods, for a paper")
    page.add("quote", prose.methods_paragraph(contents))
    if len(contents.populations) == 1:
        _add_details(page, contents.populations[0])
    else:
        page.add("heading", "Each template in detail")
        reports = {each.summary.population: _population_report(page, contents, each) for each in contents.populations}
        page.add("links", [(name, report.relative_to(folder).as_posix()) for name, report in reports.items()])
    _add_privacy(page, contents.summary)
    _add_settings(page, contents.summary)
    return page.save()


def _front_page(contents: Contents, folder: Path | None, has_figures: bool) -> Page:
    title = f"Connectional brain template{'s' if len(contents.populations) > 1 else ''}"
    subtitle, cautions = f"Study: {contents.summary.study}", contents.cautions
    page = Page(folder, title, contents.publishing, subtitle=subtitle, cautions=cautions, has_figures=has_figures)
    add_findings(page, contents)
    add_predictor(page, contents.summary.predictor, is_private=bool(contents.summary.privacy))
    return page


def _population_report(front: Page, contents: Contents, saved: Saved) -> Path:
    summary = saved.summary
    page = Page(
        front.folder and front.folder / contents.file_names[summary.population],
        f"Connectional brain template: {summary.population}",
        contents.publishing,
        subtitle=front.subtitle,
        cautions=(*cautions_in(summary), *contents.own_cautions),
        has_figures=front.has_figures,
    )
    page.add("text", f"From {len(summary.template_from)} hospitals: {listing(summary.template_from, 48)}.")
    page.add("links", [("The whole study: findings, methods and privacy", "../report.html")])
    if page.has_figures:
        from . import study_figures

        study_figures.template(page, saved)
    _add_details(page, saved)
    return page.save()


def _add_details(page: Page, saved: Saved) -> None:
    summary, shares = saved.summary, view_shares(saved)
    page.add("heading", "How well it fits")
    _add_fit(page, summary)
    page.add("heading", "Views")
    page.add("text", prose.about_views(saved))
    views = [{"view": view, "divisor": divisor} for view, divisor in zip(summary.views, summary.divisors, strict=True)]
    for row, view in zip(views, summary.views, strict=True):
        if view in shares:
            row["share of the template, %"] = round(100 * shares[view])
        if view in summary.view_influence:
            row["correlation with the template"] = round(summary.view_influence[view], 2)
    page.table(views)
    if page.has_figures:
        from . import study_figures

        study_figures.details(page, saved)


def _add_fit(page: Page, summary: PopulationSummary) -> None:
    if summary.method == "dgn":
        page.add(
            "text",
            "The direct method finds the matrix nearest to all views without a network, and is the baseline for the "
            f"DGN. The two templates correlate at {summary.correlation_with_direct:.4f}.",
        )
    for subjects, distances in (("the study's own", summary.training_fd), ("held-out", summary.holdout_fd)):
        if distances:
            page.add("text", f"Mean Frobenius distance (FD) to {subjects} subjects; lower is better:")
            direct = distances.get("direct") or 1
            page.table(
                [{"method": name, "FD": fd, "over direct": f"{fd / direct - 1:+.2%}"} for name, fd in distances.items()]
            )
    if privacy := summary.privacy:
        error = privacy.template_error or 0
        left = f"DP noise leaves the template off by about {error:.1%} of the mean edge weight. " * bool(error)
        page.add(
            "text",
            f"{left}Before denoising, each edge had noise of {privacy.edge_noise:.1%} of the mean edge weight. "
            f"The divisors are uncertain by about {privacy.divisor_relative_error:.0%}. "
            "Under DP there are no validation subjects, so the DGN has no learning curve.",
        )


def _add_privacy(page: Page, summary: PopulationSummary) -> None:
    page.add("heading", "Privacy")
    for heading, sentences in summary.statement.items():
        page.add("subheading", heading)
        page.add("list", sentences)
    if summary.privacy:
        page.add("subheading", "Every release")
        columns = ("purpose", "steps", "sample_rate", "noise_multiplier", "share")
        page.table(msgspec.to_builtins(summary.privacy.releases), columns)


def _add_settings(page: Page, summary: PopulationSummary) -> None:
    page.add("heading", "To run it again")
    facts = {
        "Settings": assignments(summary.settings),
        "Hospitals": ", ".join(summary.hospitals),
        "Atlas": summary.atlas,
        "Regions": ", ".join(summary.regions),
        "Fingerprint": summary.fingerprint,
        "Transcript": summary.transcript,
        "Versions": ", ".join(f"{name} {version}" for name, version in summary.versions.items()),
    }
    page.add("facts", [(name, value) for name, value in facts.items() if value])
