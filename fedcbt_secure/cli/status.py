"""Show who is missing from a study, and how far it is."""

import argparse
from pathlib import Path

from ..text import listing
from .console import say, show_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the coordinator's output folder")


def run(options: argparse.Namespace) -> None:
    from ..nodes.coordinator.status import read_status
    from ..workspace import is_held

    status = read_status(options.folder)
    missing = listing(status.missing, len(status.missing))
    say(f"Study: {status.study}")
    say(f"Fingerprint: {status.fingerprint}")
    show_table([{"hospital": name, "state": state, "since": time} for name, (state, time) in status.hospitals.items()])
    if status.is_finished:
        say("The study is finished.")
        return
    say(f"So far: {status.progress}." if status.progress else "No sum has been taken since the coordinator started.")
    if not is_held(options.folder):
        say("The coordinator is not running, so this is how things stood when it stopped. Start it again to resume.")
    else:
        say(f"Missing: {missing}." if missing else "Everyone is there.")
