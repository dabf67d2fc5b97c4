"""Coordinate a real study. The same command resumes it."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from . import options as shared
from .console import say, show_result
from .keygen import ask_passphrase

if TYPE_CHECKING:
    from ..core.course import Outcome
    from ..core.keys import PrivateKey
    from ..core.study import Study

# Either of these marks a hospital's study as finished, and a checkpoint marks the coordinator's as begun.
FINISHED = ("report.html", "this-hospital.json")
DEFAULT_ADDRESS = "127.0.0.1:5577"
STALE = (*FINISHED, "checkpoint.msgpack", "this-study.toml", "transcript.csv")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", type=Path)
    add("--key", type=Path, required=True, help="the coordinator's private key")
    add(
        "--listen",
        metavar="HOST:PORT",
        help="0.0.0.0:PORT lets other machines in (loopback, on the port of the study's address)",
    )
    add(
        "--reply-timeout",
        type=shared.seconds,
        default=120,
        metavar="S",
        help="seconds until a slow cohort sits a round out (120)",
    )
    add("--wait", type=shared.seconds, default=math.inf, metavar="S", help="give up on missing hospitals after (never)")
    add(
        "--start-with-any",
        action="store_true",
        help="start without a cohort that has not come by the reply timeout",
    )
    add(
        "--drop",
        type=shared.names,
        action="extend",
        default=[],
        metavar="NAME",
        help="go on without this hospital's cohort, for good",
    )
    shared.add_model(parser)
    shared.add_output(parser)


def owner_of(study: "Study", key: "PrivateKey") -> str:
    """Whose an output folder is: one party's, in one study."""
    return (study.digest + key.card.signing_key).hex()


def store_files(study: "Study", outcome: "Outcome", out: Path) -> None:
    """All but the report, which nobody else should have to wait for."""
    from ..results.folder import write_result
    from ..results.records import result_of

    result = result_of(study, outcome)
    write_result(result, out)
    show_result(result)


def draw_report(out: Path, *, has_figures: bool = True) -> None:
    from ..report.study_report import build_report

    say(f"Report: {build_report(out, has_figures=has_figures)}")


def _loopback(study: "Study") -> str:
    """Only the lead's own --listen opens the coordinator to other machines."""
    from ..transport.sockets import LOOPBACK, Address

    host, port = Address.parse(study.address or DEFAULT_ADDRESS)
    if host not in (LOOPBACK, "localhost"):
        say(f"Hospitals will dial {study.address}. Unless a tunnel leads here, restart with --listen 0.0.0.0:{port}.")
    return f"{LOOPBACK}:{port}"


def run(options: argparse.Namespace) -> None:
    from ..analyses.predict import require_model
    from ..analyses.study_file import read_study
    from ..core.keys import read_key
    from ..nodes.coordinator import checkpoint
    from ..nodes.coordinator.attendance import Patience
    from ..nodes.coordinator.process import coordinate
    from ..workspace import held_folder, mark
    from .progress import Progress

    checkpoint.refuse_earlier(options.out / checkpoint.NAME)  # even --overwrite leaves it
    study, key = read_study(options.study), read_key(options.key, ask_passphrase)
    study.require_coordinator(key.card)
    require_model(study, options.model)
    patience = Patience(options.reply_timeout, options.wait, options.start_with_any, tuple(options.drop))
    # Its own checkpoint is never replaced, whatever became of the folder's marker.
    is_own, owner = checkpoint.is_checkpoint_of(options.out / checkpoint.NAME, study), owner_of(study, key)
    with (
        held_folder(options.out, owner, overwrite=options.overwrite, stale=STALE, is_own=is_own),
        Progress(shows_attendance=True) as progress,
    ):

        def finish(outcome: "Outcome") -> None:
            progress.close()
            mark(options.out, owner)
            store_files(study, outcome, options.out)

        coordinate(study, key, options.out, options.listen or _loopback(study), finish, patience, progress)
        draw_report(options.out)
