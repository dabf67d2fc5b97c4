"""What lets outsiders verify a study: its file and a list of its transcript's entries, beside the checkpoint."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ...core.study import Study
from ...files import csv_bytes, write_atomically
from .checkpoint import summary_of

STUDY, LISTING = "this-study.toml", "transcript.csv"


def write_evidence(folder: Path, study: Study, entries: Iterable[bytes]) -> None:
    from ...analyses.study_file import write_study  # tomlkit is slow to import

    write_study(folder / STUDY, msgspec.structs.replace(study, address=""))
    write_atomically(folder / LISTING, listing_of(entries))


def listing_of(entries: Iterable[bytes]) -> bytes:
    rows = ([number, *summary_of(each), hashlib.sha256(each).hexdigest()] for number, each in enumerate(entries))
    return csv_bytes([["entry", "what", "hospitals", "sha256"], *rows])
