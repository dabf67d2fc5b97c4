"""Run a whole secure study on synthetic subjects, as real processes over loopback."""

import argparse
from itertools import count
from pathlib import Path

from ..text import listing
from . import main
from . import options as shared
from .console import say, show_table
from .coordinator import draw_report, store_files


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_output(parser, required=False)
    parser.add_argument("--tables", action="store_true", help="only write synthetic tables to practise on")


def run(options: argparse.Namespace) -> None:
    from ..files import claim_folder
    from ..lab.demo import PLANTED_REGIONS, PLANTED_SLOPE, run_demo, write_practice_tables
    from ..results.folder import read_contrasts
    from ..results.summary import LEVEL
    from .progress import Progress

    unused = (Path("fedcbt-demo" + f"-{number}" * (number > 1)) for number in count(1))
    out = options.out or next(folder for folder in unused if not folder.exists())
    claim_folder(out, options.overwrite)
    if options.tables:
        say(f"Wrote {listing(write_practice_tables(out))}.")
        return
    with Progress(shows_attendance=True) as progress:
        study, outcome = run_demo(main, progress)
    store_files(study, outcome, out)
    say(f"Planted: {PLANTED_SLOPE} mm of thickness a point of symptoms, in {listing(PLANTED_REGIONS)}. Found:")
    table = read_contrasts(out)
    assert table is not None
    found = table[(table["kind"] == "region") & (table["q"] < LEVEL)].sort_values("p")
    show_table(found.to_dict("records"), ["view", "region", "effect", "low", "high", "q"])
    draw_report(out)
