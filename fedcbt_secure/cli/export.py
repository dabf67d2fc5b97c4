"""Write a study's results for BrainNet Viewer, MATLAB, the ENIGMA Toolbox or nilearn."""

import argparse
import sys
from pathlib import Path

from ..errors import SettingsError
from ..text import listing, printable
from . import options as shared
from .console import say
from .report import add_annotations

_FORMATS = ("brainnet", "matlab", "enigma", "nilearn", "norms")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a study's output folder")
    parser.add_argument("--format", choices=_FORMATS, nargs="+", help="by default, all that suit the study")
    add_annotations(parser)
    shared.add_output(parser)


def run(options: argparse.Namespace) -> None:
    from ..files import claim_folder, write_atomically
    from ..report.contents import Contents
    from ..report.exports import EXPORTS

    contents = Contents.read(options.folder, options.annot)
    files: dict[str, bytes] = {}
    for name in options.format or _FORMATS:
        try:
            files |= EXPORTS[name](contents)
        except SettingsError as fault:
            if options.format:
                raise
            print(printable(f"Skipped {name}: {fault}"), file=sys.stderr)
    claim_folder(options.out, options.overwrite)
    for name, content in files.items():
        write_atomically(options.out / name, content)
    for sentence in (*contents.cautions, str(contents.publishing), *contents.notes_on_places):
        say(sentence)
    say(f"Wrote to {options.out}: {listing(files, 12)}.")
