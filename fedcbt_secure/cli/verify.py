"""Check that a study's results follow from the transcript that its hospitals signed. It needs no key and no data."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SettingsError
from ..text import slug
from . import options as shared
from .console import say, show_table

if TYPE_CHECKING:
    import numpy as np


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="the coordinator's output folder")
    add("--checkpoint", type=Path, metavar="FILE", help="the coordinator's, to check a hospital's folder against")
    add("--study", type=Path, metavar="FILE", help="your own copy of the study file (the one beside the checkpoint)")
    shared.add_model(parser)
    shared.add_output(parser, required=False)
    parser.epilog = "An earlier release's checkpoint is checked and listed, and --out exports what it holds."


def run(options: argparse.Namespace) -> None:
    from ..verification.folders import verify

    verification = verify(options.folder, checkpoint=options.checkpoint, study=options.study, model=options.model)
    say(f"Fingerprint: {verification.fingerprint}")
    for sentence in (*verification.findings, *verification.limits):
        say(sentence)
    if verification.files:
        say("Verified.")
        if options.out:
            raise SettingsError("--out exports only an earlier release's checkpoint. For results, use `fedcbt export`.")
    elif verification.arrays:
        _list(verification.arrays, options)


def _list(arrays: "dict[str, np.ndarray]", options: argparse.Namespace) -> None:
    from ..files import claim_folder, write_array, write_records

    files = {name: f"{slug(name.replace('/', '-'))}.npy" for name, array in arrays.items() if array.ndim}
    records = [
        {"name": name, "shape": " x ".join(map(str, array.shape)), "value": None if array.ndim else array.item()}
        for name, array in arrays.items()
    ]
    show_table(records)
    if not options.out:
        say("To export these, add --out DIR.")
        return
    claim_folder(options.out, options.overwrite)
    for name, file in files.items():
        write_array(options.out / file, arrays[name])
    write_records(options.out / "contents.csv", [each | {"file": files.get(str(each["name"]))} for each in records])
    say(f"Wrote {len(files):,} arrays and contents.csv to {options.out}.")
