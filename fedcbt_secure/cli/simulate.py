"""Run a secure study on this machine."""

import argparse

from . import data_options
from . import options as shared
from .console import say, show_result


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_sites(parser)
    shared.add_output(parser)
    shared.add_cohorts(parser)
    shared.add_device(parser)
    shared.add_questions(parser)
    shared.add_own_scanners(shared.add_harmonising(parser))
    shared.add_settings(parser)


def run(options: argparse.Namespace) -> None:
    from ..files import refuse_overwrite

    settings = shared.settings_from(options)
    refuse_overwrite(options.out, options.overwrite)
    from ..api import simulate
    from .loading import sites_from
    from .progress import Progress

    sites = sites_from(options, may_differ=True)
    subjects = min(sum(map(len, sites.parts(index))) for index in range(len(sites.populations)))
    with Progress(subjects=subjects) as progress:
        result = simulate(
            sites,
            settings,
            out=options.out,
            overwrite=options.overwrite,
            cohorts=options.cohort,
            least_subjects=options.least_subjects,
            device=options.device,
            observer=progress,
            save_harmonised=options.save_harmonised,
        )
    show_result(result)
    say(f"Report: {options.out / 'report.html'}")
