"""The options that say which data to read, and how."""

import argparse
import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.options import CHOICES, ReadOptions
from ..errors import SettingsError
from .options import assignment, merged, names, repeatable

if TYPE_CHECKING:
    from ..data.dataset import Dataset
    from ..data.names import PopulationKey
    from ..data.subjects import Subjects


def add_data(parser: argparse.ArgumentParser, name: str = "data", count: str = "+") -> argparse.Action:
    paths = parser.add_argument(
        name, type=Path, nargs=count, metavar="DATA", help="tables, tensors, matrices or FreeSurfer folders"
    )
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # so that --missing -1,999 is no option
    group = parser.add_argument_group("reading data")
    add, add_each = group.add_argument, repeatable(group)
    add("--hemisphere", choices=CHOICES["hemisphere"], help="whole is one network over both (default: each on its own)")
    add("--atlas", help="desikan, dkt, destrieux or the name that the files give it, where the data holds several")
    add("--views", type=names, default=[], metavar="A,B", help="the measures to use (default: all)")
    add_each("--skip-region", dest="skip_regions", metavar="NAME", help="leave a region out")
    add_each("--overlay", dest="overlays", metavar="NAME", help="add regional means of surf/?h.NAME")
    add("--layout", metavar="PATTERN", help="how the files are named, as in '{view}/{subject}.csv'")
    add(
        "--columns",
        metavar="PATTERN|FILE",
        help="how the columns are named, as in 'ct_{hemisphere}_{region}', or a table that says so for each",
    )
    add("--axes", type=names, default=[], metavar="A,B", help="the data's axes, as in region,region,view,subject")
    add("--id-column", metavar="COLUMN", help="the column of subject ids, or several as SITE+ID")
    add("--repeated", choices=CHOICES["repeated"], help="what to do with a subject who occurs twice")
    add("--similar-ids", choices=CHOICES["similar_ids"], help="what ids such as P101_1 and P101_2 are")
    add("--symmetrise", choices=CHOICES["symmetrise"], help="how to make asymmetric matrices symmetric")
    add("--decimal", choices=CHOICES["decimal"], metavar="MARK", help="the decimal mark, where a table leaves it open")
    add_each("--phenotypes", type=Path, metavar="FILE", help="a table to join on the subject id")
    add_each("--select", metavar="RULE", help="keep only these subjects: COLUMN=A,B or a comparison such as 'age<18'")
    add_each("--exclude", metavar="RULE", help="leave these subjects out, by the same rules")
    add_each(
        "--code", metavar="NAME=LEVEL:CODE,...", help="this data's codes for the study's levels, as in sex=M:1,F:2"
    )
    add_each("--missing", metavar="[NAME=]A,B", help="codes for a missing phenotype, as in 999,-1 or age=999")
    return paths


def add_groups(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("groups")
    group.add_argument("--group-column", metavar="COLUMN", help="learn a template for each group in this column")
    repeatable(group)("--group", type=assignment, metavar="NAME=CODE", help="name a group; repeat for each")
    add_variables(group)


def add_variables(group: argparse._ArgumentGroup) -> None:
    for flag, meaning in (
        ("--covariate", "a covariate, and its column if that has another name; repeat for each"),
        ("--outcome", "a number with no network, such as a volume; 'subcortical' is eight structures a side"),
    ):
        repeatable(group)(flag, type=_variable, metavar="NAME[=COLUMN]", help=meaning)


def _variable(text: str) -> tuple[str, str]:
    name, equals, column = (part.strip() for part in text.partition("="))
    if not name or (equals and not column):
        raise argparse.ArgumentTypeError(f"write NAME or NAME=COLUMN, not {text!r}")
    return name, column or name


def populations_from(options: argparse.Namespace, dataset: "Dataset") -> "dict[PopulationKey, Subjects]":
    for option, given in (("--covariate", options.covariate), ("--outcome", options.outcome)):
        if len(dict(given)) < len(set(given)):
            raise SettingsError(f"One name is given two columns. Give each {option} its own name.")
    from ..core.admission import SCANNER

    scanner = {SCANNER: column} if (column := getattr(options, "scanner_column", None)) else {}
    variables = dict(options.covariate) | scanner, dict(options.outcome)
    return dataset.populations(options.group_column, merged(options.group), *variables)


def add_sites(parser: argparse.ArgumentParser) -> None:
    """Data for simulated hospitals: a path each, or one pool and a way to split it."""
    add_data(parser)
    add_groups(parser)
    group = parser.add_argument_group("hospitals (default: one for each DATA)")
    split = group.add_mutually_exclusive_group()
    split.add_argument("--hospitals", type=int, metavar="N", help="pool the data, and deal it out at random")
    split.add_argument("--site-column", metavar="COLUMN", help="pool the data, and split it by this column")
    add_least_subjects(group)


def add_least_subjects(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--least-subjects", type=int, default=10, metavar="N", help="at one hospital (10)")


def reading_from(options: argparse.Namespace) -> dict[str, Any]:
    given = {field.name: getattr(options, field.name, field.default) for field in fields(ReadOptions)}
    return given | (_declared_kinds(options) if options.repeated == "mean" else {})


def _declared_kinds(options: argparse.Namespace) -> dict[str, list[str]]:
    """The categories and the numbers, as the command's study file and its options declare them."""
    from ..analyses.study_file import read_study
    from ..core.variables import declared

    given = vars(options)
    variables = read_study(options.study).variables if given.get("study") else {}
    variables = variables | declared(given.get("levels") or (), given.get("ranges") or ())
    sites = filter(None, (given.get("site_column"), given.get("scanner_column")))
    return {
        "categories": [*sites, *(name for name, each in variables.items() if each.levels)],
        "numbers": [name for name, each in variables.items() if not each.levels],
    }
