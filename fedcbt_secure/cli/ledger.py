"""Show what a hospital has spent, or print and verify the log of what it approved and sent."""

import argparse
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SettingsError
from .console import say, show_table

if TYPE_CHECKING:
    from ..core.ledger import Logged

_DECISIONS = {
    "approved": "This hospital approved the study.",
    "allow-change": "This hospital allowed a change of cohort or subjects.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=("show", "log"), help="show: the privacy spent; log: every decision, and every message sent"
    )
    parser.add_argument("ledger", type=Path, help="NAME.ledger, beside the hospital's key")


def run(options: argparse.Namespace) -> None:
    from ..core.ledger import Ledger

    if not options.ledger.is_file():
        raise SettingsError(
            f"There is no ledger at {options.ledger}. A hospital's first run makes NAME.ledger beside its key."
        )
    ledger = Ledger(options.ledger)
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
        asdict(each) | {"epsilon": _epsilon(each.epsilon), "sums": each.answered, "releases": each.charged}
        for each in studies
    ]
    show_table(shown, ("time", "population", "name", "epsilon", "delta", "sums", "releases"))
    for population in dict.fromkeys(each.population for each in studies):
        epsilon = sum(each.epsilon for each in studies if each.population == population)
        delta = sum(each.delta for each in studies if each.population == population)
        say(f"Spent on '{population}': epsilon {_epsilon(epsilon)}, delta {delta:g}.")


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
