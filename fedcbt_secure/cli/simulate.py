"""Run a secure study on this machine, or rehearse a study file."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from . import data_options
from . import options as shared
from .console import say, show_result

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..core.study import Study
    from ..lab.sites import Sites


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_sites(parser)
    shared.add_output(parser)
    parser.add_argument("--study", type=Path, metavar="FILE", help="rehearse this study file; options change it")
    shared.add_cohorts(parser)
    shared.add_absences(parser)
    shared.add_device(parser)
    shared.add_questions(parser)
    shared.add_own_scanners(shared.add_harmonising(parser))
    shared.add_settings(parser, is_real=False)


def run(options: argparse.Namespace) -> None:
    from ..api import simulate
    from ..files import refuse_overwrite
    from ..results.folder import SITES_PAGE
    from ..results.harmonised import require_harmonising
    from .progress import Progress

    study, settings = planned_from(options)
    require_harmonising(settings, options.save_harmonised, options.scanner_column)
    refuse_overwrite(options.out, options.overwrite)
    sites = sites_for(study, options)
    subjects = min(sum(map(len, sites.parts(index))) for index in range(len(sites.populations)))
    with Progress(subjects=subjects) as progress:
        result = simulate(
            sites,
            settings,
            study=options.study,
            out=options.out,
            overwrite=options.overwrite,
            cohorts=options.cohort,
            least_subjects=options.least_subjects,
            device=options.device,
            observer=progress,
            slow=dict(options.slow),
            absent=options.absent,
            save_harmonised=options.save_harmonised,
        )
    show_result(result)
    if result.contrast is not None:
        say(f"Each hospital's exact effects and forest plots, which no epsilon covers: {options.out / SITES_PAGE}")
    say(f"Report: {options.out / 'report.html'}")


def planned_from(options: argparse.Namespace) -> tuple["Study | None", "Settings"]:
    """The study in --study, if there is one, and its settings as the other options change them."""
    if not options.study:
        return None, shared.settings_from(options)
    from ..analyses.study_file import read_study

    study = read_study(options.study)
    return study, shared.settings_from(options, study.settings)


def sites_for(study: "Study | None", options: argparse.Namespace) -> "Sites":
    """What the options leave open is as the study has it. Files named after its hospitals are theirs."""
    from .loading import reading_like, sites_from, with_target

    if not study:
        return sites_from(with_target(options), may_differ=True)
    like = reading_like(study.atlas, study.views, {each.hemisphere for each in study.populations})
    changes = {name: getattr(options, name) or value for name, value in like.items()}
    for option, names in (("covariate", study.settings.covariates), ("outcome", study.settings.outcomes)):
        given = getattr(options, option)
        changes[option] = given or [(name, name) for name in names]
    if sorted(path.stem for path in options.data) == sorted(study.names):
        changes["data"] = sorted(options.data, key=lambda path: study.places[path.stem])
    elif len(options.data) == 1 and options.hospitals is None and not options.site_column:
        changes["hospitals"] = len(study.names)
    return sites_from(shared.changed(options, **changes), may_differ=True)
