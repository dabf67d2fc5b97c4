"""Run the experiment of the Fed-CBT paper, with the secure default beside it."""

import argparse

from ..errors import SettingsError
from . import data_options
from . import options as shared
from .evaluate import finish


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_sites(parser)
    shared.add_output(parser)
    parser.add_argument(
        "--sample",
        type=shared.assignment,
        action="append",
        default=[],
        metavar="GROUP=N",
        help="draw N subjects of a group",
    )
    shared.add_scheduler(parser)
    shared.add_settings(parser, ("rounds", "seed"))
    parser.epilog = "Unless told otherwise, all DATA is pooled and dealt to three hospitals, as in the paper."


def run(options: argparse.Namespace) -> None:
    from ..lab.evaluation import reproduce
    from .loading import sites_from
    from .progress import Progress

    if not all(len(size) == 1 and size[0].isdecimal() for _, size in options.sample):
        raise SettingsError("--sample takes a group and a whole number, such as asd=155.")
    sample, seed = {group: int(size[0]) for group, size in options.sample}, shared.settings_from(options).seed
    with Progress() as progress:
        evaluation = reproduce(
            sites_from(options, hospitals=3, sample=sample),
            rounds=options.rounds,
            seed=seed,
            out=options.out,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            observer=progress,
        )
    used = {"rounds": options.rounds, "seed": seed, "sample": sample or None}
    finish(evaluation, options.out, "The Fed-CBT experiment", used)
