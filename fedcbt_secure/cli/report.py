"""Rebuild a study's report.html and figures from its output folder."""

import argparse
from pathlib import Path

from .console import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")


def run(options: argparse.Namespace) -> None:
    from ..report.study_report import build_report

    say(f"Report: {build_report(options.folder)}")
