"""No command writes over what it reads, even with --overwrite."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ..errors import StorageError

# Names of tables that commands write, and that a user's own may have too.
_TABLES = ("participants.csv", "contrast.csv", "results.csv", "summary.csv", "regions.csv", "edges.csv", "scores.csv")


def refuse_output_over_input(options: argparse.Namespace) -> None:
    if folder := getattr(options, "save_harmonised", None):
        for source in _inputs(options):
            if source.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(source.resolve()):
                raise StorageError(f"This command reads {source}. Choose a --save-harmonised folder apart from it.")
        if options.out and options.out.resolve().is_relative_to(folder.resolve()):
            raise StorageError("Subjects must not be saved among the results. Give --save-harmonised its own folder.")
    out = getattr(options, "out", None)
    if out is None or not out.exists():
        return
    replaced = [path for path in (out, *(out / name for name in _TABLES)) if path.exists()]
    for source in _inputs(options):
        if source.exists() and any(source.samefile(path) for path in replaced):
            raise StorageError(f"This command reads {source}, and --out {out} would write to it. Choose another --out.")


def _inputs(options: argparse.Namespace) -> Iterator[Path]:
    for name, value in vars(options).items():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Path) and name not in ("out", "save_harmonised"):
                yield each
