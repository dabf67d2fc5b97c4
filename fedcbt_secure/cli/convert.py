"""Write data as one .npz of graphs, subjects, regions and views."""

import argparse

from ..errors import SettingsError
from . import data_options
from . import options as shared
from .console import say, warn_about


def configure(parser: argparse.ArgumentParser) -> None:
    data_options.add_data(parser)
    shared.add_output(parser, what="FILE.npz")


def run(options: argparse.Namespace) -> None:
    from ..data.arrays import write_graphs
    from ..data.reader import read
    from ..files import refuse_overwrite

    if options.out.suffix != ".npz":
        raise SettingsError(f"{options.out} must end in .npz.")
    refuse_overwrite(options.out, options.overwrite)
    dataset = read(*options.data, **data_options.reading_from(options))
    subjects = dataset.whole()
    if len(dataset.hemispheres) > 1:
        dataset.findings.notes.append("Both hemispheres form one network here. For one of them, pass --hemisphere.")
    warn_about(dataset.findings)
    write_graphs(options.out, subjects, subjects.hemisphere)
    say(f"{options.out}: {len(subjects):,} subjects x {len(subjects.regions)} regions x {len(subjects.views)} views")
