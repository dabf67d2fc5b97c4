"""report.html for a study, built from its output folder alone."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..results.folder import Saved, write_result
from ..results.records import StudyResult
from ..results.stored_cautions import cautions_in
from ..results.summary import PopulationSummary
from ..text import assignments, listing, slug
from . import brain_figures, charts
from .contents import Contents
from .front_page import add_findings, add_methods, draw_template
from .norms_report import add_norms
from .page import Page
from .predictor_report import add_predictor


def save_with_report(result: StudyResult, folder: Path) -> Path:
    write_result(result, folder)
    return build_report(folder)


def build_report(folder: Path, annotations: Sequence[Path] = ()) -> Path:
    """The front page. In a study of several populations it links to a page for each."""
    contents = Contents.read(folder, annotations)
    page = front_page(contents, folder)
    add_norms(page, contents)
    add_methods(page, contents)
    if len(contents.populations) == 1:
        _add_details(page, contents.populations[0])
    else:
        page.add("heading", "Each template in detail")
        reports = {each.summary.population: _population_report(contents, each, folder) for each in contents.populations}
        page.add("links", [(name, report.relative_to(folder).as_posix()) for name, report in reports.items()])
    _add_privacy(page, contents.summary)
    _add_settings(page, contents.summary)
    return page.save()


def front_page(contents: Contents, folder: Path | None) -> Page:
    title = f"Connectional brain template{'s' if len(contents.populations) > 1 else ''}"
    subtitle = f"Study: {contents.summary.study}"
    page = Page(folder, title, contents.publishing, subtitle=subtitle, cautions=contents.cautions)
    add_findings(page, contents)
    add_predictor(page, contents.summary.predictor, is_private=bool(contents.summary.privacy))
    return page


def _population_report(contents: Contents, saved: Saved, top: Path) -> Path:
    summary = saved.summary
    page = Page(
        top / slug(summary.population),
        f"Connectional brain template: {summary.population}",
        contents.publishing,
        subtitle=f"Study: {summary.study}",
        cautions=(*cautions_in(summary), *contents.own_cautions),
    )
    page.add("text", f"From {len(summary.template_from)} hospitals: {listing(summary.template_from, 48)}.")
    page.add("links", [("The whole study: findings, methods and privacy", "../report.html")])
    draw_template(page, saved)
    _add_details(page, saved)
    return page.save()


def _add_details(page: Page, saved: Saved) -> None:
    summary = saved.summary
    page.add("heading", "The strongest edges")
    caption = (
        "Twice as many edges as there are regions. In a morphological network they join the regions that differ most."
    )
    page.figure("circle", caption, brain_figures.connectome_circle, saved.template, summary.regions)
    page.add("heading", "Views")
    page.add("text", "Each view was divided by its mean edge weight, so that all count alike.")
    views = [{"view": view, "divisor": divisor} for view, divisor in zip(summary.views, summary.divisors, strict=True)]
    for row, view in zip(views, summary.views, strict=True):
        if view in summary.view_influence:
            row["correlation of its mean network with the template"] = round(summary.view_influence[view], 2)
    page.table(views)
    page.add("heading", "How well it fits")
    _add_fit(page, summary)
    _add_training(page, summary)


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
        page.add(
            "text",
            (
                f"DP noise leaves the template off by about {error:.1%} of the mean edge weight. "
                if (error := privacy.template_error)
                else ""
            )
            + f"Before denoising, each edge had noise of {privacy.edge_noise:.1%} of the mean edge weight. "
            f"The divisors are uncertain by about {privacy.divisor_relative_error:.0%}. "
            "Under DP no subjects are kept back to validate, so the DGN has no learning curve.",
        )


def _add_training(page: Page, summary: PopulationSummary) -> None:
    history = summary.history
    if len(history) > 1 and history[0].validation_fd is not None:
        caption = "Distance from validation subjects' own templates to their views."
        page.figure("learning", caption, charts.learning_curve, history, summary.round_kept)
    if len({each.trained for each in history}) > 1:
        caption = (
            f"Who trained (dots), and each hospital's weight, in the first {min(60, len(history))} of {len(history)} "
            "rounds."
        )
        page.figure("schedule", caption, charts.schedule, history, summary.hospitals)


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
