"""Show what a hospital has spent, verify the log of what it approved and sent, or close an unfinished study."""

import argparse
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SettingsError
from .console import say, show_table

if TYPE_CHECKING:
    from ..core.ledger import Closed, Ledger, Logged

_DECISIONS = {
    "approved": "This hospital approved the study.",
    "allow-change": "This hospital allowed a change of cohort or subjects.",
    "closed": "This hospital closed the study.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    meanings = (
        "show: the privacy spent; log: every decision, and every message sent; close: leave a study for good, and get "
        "back the epsilon that it has not drawn"
    )
    parser.add_argument("action", choices=("show", "log", "close"), help=meanings)
    parser.add_argument("ledger", type=Path, help="NAME.ledger, beside the hospital's key")
    parser.add_argument("study", type=Path, nargs="?", help="the file of the study to close")


def run(options: argparse.Namespace) -> None:
    from ..core.ledger import Ledger

    if not options.ledger.is_file():
        raise SettingsError(
            f"There is no ledger at {options.ledger}. A hospital's first run makes NAME.ledger beside its key."
        )
    if (options.action == "close") != bool(options.study):
        raise SettingsError("Give a study file with `ledger close`, and with no other action.")
    ledger = Ledger(options.ledger)
    if options.study:
        _close(ledger, options.study)
        return
    if options.action == "log":
        entries = ledger.verified_log()
        show_table(list(map(_row, entries)), ("time", "study", "purpose", "bytes", "digest", "participants"))
        say(
            f"The chain of {len(entries):,} entries is intact."
            + (f" Its head is {entries[-1]['chain']}." if entries else "")
        )
        return
    studies = ledger.studies()
    shown = [
        asdict(each)
        | {"epsilon": _epsilon(each.epsilon), "sums": each.answered, "releases": each.charged}
        | {"state": "closed" if each.is_closed else ""}
        for each in studies
    ]
    show_table(shown, ("time", "population", "name", "epsilon", "delta", "sums", "releases", "state"))
    for population in dict.fromkeys(each.population for each in studies):
        epsilon = sum(each.epsilon for each in studies if each.population == population)
        delta = sum(each.delta for each in studies if each.population == population)
        say(f"Spent on '{population}': epsilon {_epsilon(epsilon)}, delta {delta:g}.")


def say_closed(closed: "Closed", verb: str = "Closed") -> None:
    before, after = _epsilon(closed.before), _epsilon(closed.after)
    say(f"{verb} the study '{closed.name}' in the ledger, which takes its charge from epsilon {before} to {after}.")


def _close(ledger: "Ledger", path: Path) -> None:
    from ..analyses.study_file import read_study
    from ..earlier.ledgers import close_earlier
    from ..earlier.studies import read_earlier_study

    if earlier := read_earlier_study(path):
        closed = close_earlier(ledger, earlier)
    else:
        study = read_study(path).digest
        closed = ledger.close(study) if ledger.is_open(study) else None
    if not closed:
        raise SettingsError(f"The study of {path} has not begun in this ledger, or is closed already.")
    say_closed(closed)


def _row(entry: "Logged") -> dict[str, object]:
    """A study goes by the start of its fingerprint. A decision is no message, so words stand in for its digest."""
    from ..core.fingerprint import fingerprint_of

    row = {
        **entry,
        "study": fingerprint_of(bytes.fromhex(entry["study"]))[:9],
        "participants": ", ".join(entry["participants"]),
    }
    return row if entry["digest"] else row | {"bytes": None, "digest": _DECISIONS.get(entry["purpose"], "")}


def _epsilon(value: float) -> str:
    return "unbounded" if math.isinf(value) else f"{value:g}"
