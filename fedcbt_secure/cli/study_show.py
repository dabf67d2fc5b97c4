"""`fedcbt study show`."""

import argparse
import textwrap
from pathlib import Path

from ..errors import SettingsError
from ..text import printable
from . import options as shared
from .console import say

_BESIDE_THE_STUDY = Path()


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", type=Path)
    add(
        "--subjects",
        type=shared.count,
        metavar="N",
        help="a rough total, to forecast the noise or whether an exact study is large enough",
    )
    add(
        "--html",
        type=Path,
        nargs="?",
        const=_BESIDE_THE_STUDY,
        metavar="FILE.html",
        help="write the sheet as a page to print and sign (STUDY.html)",
    )
    add("--overwrite", action="store_true", help="replace that page if it exists")


def run(options: argparse.Namespace) -> None:
    from ..analyses.study_file import read_study
    from ..earlier.studies import read_earlier_study
    from ..files import refuse_overwrite
    from ..report.sheet import sheet_of, sheet_of_earlier
    from ..report.sheet_report import save_sheet

    earlier = read_earlier_study(options.study)
    sheet = sheet_of_earlier(earlier) if earlier else sheet_of(read_study(options.study), options.subjects)
    if options.html:
        path = options.study.with_suffix(".html") if options.html is _BESIDE_THE_STUDY else options.html
        if path.suffix.lower() not in (".html", ".htm"):
            raise SettingsError(f"{path} cannot hold the sheet. Give --html a name that ends in .html.")
        refuse_overwrite(path, options.overwrite)
        say(f"Wrote {save_sheet(sheet, path)}. Open it in a browser to print it.")
        say(f"Fingerprint: {sheet.fingerprint}")
        return
    say(f"Study: {sheet.study}")
    say(f"Fingerprint: {sheet.fingerprint}")
    opening = {
        "The risk": [*sheet.risk, str(sheet.publishing)],
        "Terms": [f"{name}: {' '.join(value.split())}" for name, value in sheet.terms.items()],
    }
    for heading, sentences in (opening | sheet.sections).items():
        print(f"\n{heading}")
        for sentence in map(printable, sentences):
            print(textwrap.fill(sentence, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False))
