"""What only one hospital knows about a result. It stays in that hospital's folder, and shows in its report."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..core.ledger import Spent
from ..core.study import Study
from ..files import converted, read_json, write_checked_json
from ..text import listing

FORMAT = 1
NAME = "this-hospital.json"


class OwnNotes(msgspec.Struct, frozen=True):
    format: int
    fingerprint: str
    cautions: tuple[str, ...]


def own_cautions(study: Study, spent: Sequence[Spent]) -> tuple[str, ...]:
    """`spent` is what the ledger holds for the pool of people that this study draws on."""
    exact = [f"'{each.name}'" for each in spent if math.isinf(each.epsilon)]
    if not (study.settings.is_private and exact):
        return ()
    return (
        f"At this hospital only: its ledger shows that the same pool of people was released without DP, in "
        f"{listing(exact)}. This study's epsilon does not bound what can be learnt about them from all results.",
    )


def write_own_notes(folder: Path, study: Study, cautions: tuple[str, ...]) -> None:
    write_checked_json(folder / NAME, OwnNotes(FORMAT, study.fingerprint, cautions))


def read_own_cautions(folder: Path, fingerprint: str) -> tuple[str, ...]:
    """None at the coordinator, and none that an earlier study left in this folder."""
    if not (folder / NAME).exists():
        return ()
    notes = converted(folder / NAME, read_json(folder / NAME, FORMAT), OwnNotes)
    return notes.cautions if notes.fingerprint == fingerprint else ()
