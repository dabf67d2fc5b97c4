"""Run a secure study on this machine, or rehearse a study file."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from . import data_options
from . import options as shared
from .console import say, show_result

if TYPE_CHECKING:
    from ..core.study import Study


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
    from ..api import simulate, study_to_rehearse
    from ..files import refuse_overwrite
    from ..results.folder import SITES_PAGE
    from ..results.harmonised import require_harmonising
    from .loading import sites_from, with_target
    from .progress import Progress

    study = study_to_rehearse(options.study) if options.study else None
    settings = shared.settings_from(options, study.settings if study else None)
    require_harmonising(settings, options.save_harmonised, options.scanner_column)
    refuse_overwrite(options.out, options.overwrite)
    sites = sites_from(reading_for(study, options) if study else with_target(options), may_differ=True)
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


def reading_for(study: "Study", options: argparse.Namespace) -> argparse.Namespace:
    """What the options leave open is as the study has it. Files named after its hospitals are theirs."""
    from .loading import reading_like

    like = reading_like(study.atlas, study.views, {each.hemisphere for each in study.populations})
    changes = {name: getattr(options, name) or value for name, value in like.items()}
    for option, names in (("covariate", study.settings.covariates), ("outcome", study.settings.outcomes)):
        given = getattr(options, option)
        changes[option] = given or [(name, name) for name in names]
    if sorted(path.stem for path in options.data) == sorted(study.names):
        changes["data"] = sorted(options.data, key=lambda path: study.places[path.stem])
    elif len(options.data) == 1 and options.hospitals is None and not options.site_column:
        changes["hospitals"] = len(study.names)
    return shared.changed(options, **changes)
