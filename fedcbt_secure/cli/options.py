"""Options that several commands share."""

import argparse
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from ..data.options import CHOICES as READ_CHOICES
from ..errors import SettingsError
from ..federation.settings import CHOICES, MEANINGS, RANGES, Settings


def add_output(parser: argparse.ArgumentParser, *, required: bool = True, what: str = "DIR") -> None:
    parser.add_argument("--out", type=Path, required=required, metavar=what, help="where the results go")
    parser.add_argument("--overwrite", action="store_true", help="replace what is already there")


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on (default: all local cores)")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda uses stock PyTorch Geometric")


def add_cohorts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cohort",
        type=names,
        action="append",
        metavar="A,B,C",
        help="one cohort's hospitals; repeat for each",
    )


def add_data(parser: argparse.ArgumentParser, name: str = "data", count: str = "+") -> None:
    parser.add_argument(
        name, type=Path, nargs=count, metavar="DATA", help="tables, tensors, matrices or FreeSurfer folders"
    )
    group = parser.add_argument_group("reading data")
    add = group.add_argument
    add(
        "--hemisphere",
        choices=READ_CHOICES["hemisphere"],
        help="whole is one network over both (default: each on its own)",
    )
    add("--atlas", help="desikan, dkt, destrieux or an annotation's name, where the data holds several")
    add("--views", type=names, default=[], metavar="A,B", help="the measures to use (default: all)")
    add(
        "--skip-region",
        dest="skip_regions",
        action="append",
        default=[],
        metavar="NAME",
        help="leave a region out",
    )
    add(
        "--overlay",
        dest="overlays",
        action="append",
        default=[],
        metavar="NAME",
        help="add regional means of surf/?h.NAME",
    )
    add("--id-column", metavar="COLUMN", help="the column of subject ids")
    add("--repeated", choices=READ_CHOICES["repeated"], help="what to do with a subject who occurs twice")
    add("--symmetrise", choices=READ_CHOICES["symmetrise"], help="how to make asymmetric matrices symmetric")
    add(
        "--decimal",
        choices=READ_CHOICES["decimal"],
        metavar="MARK",
        help="the decimal mark, where a table leaves it open",
    )
    add(
        "--phenotypes",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a table to join on the subject id",
    )
    add(
        "--select",
        type=assignment,
        action="append",
        default=[],
        metavar="COLUMN=A,B",
        help="keep only these subjects",
    )
    add(
        "--exclude",
        type=assignment,
        action="append",
        default=[],
        metavar="COLUMN=A,B",
        help="leave these subjects out",
    )


def add_groups(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("groups").add_argument
    add("--group-column", metavar="COLUMN", help="learn a template for each group in this column")
    add(
        "--group",
        type=assignment,
        action="append",
        default=[],
        metavar="NAME=CODE",
        help="name a group; repeat for each",
    )


def add_sites(parser: argparse.ArgumentParser) -> None:
    """Data for simulated hospitals: a path each, or one pool and a way to split it."""
    add_data(parser)
    add_groups(parser)
    group = parser.add_argument_group("hospitals (default: one for each DATA)")
    split = group.add_mutually_exclusive_group()
    split.add_argument("--hospitals", type=int, metavar="N", help="pool the data, and deal it out at random")
    split.add_argument("--site-column", metavar="COLUMN", help="pool the data, and split it by this column")
    group.add_argument("--least-subjects", type=int, default=10, metavar="N", help="for a hospital and population (10)")


def add_settings(parser: argparse.ArgumentParser, only: Iterable[str] = MEANINGS) -> None:
    add = parser.add_argument_group("settings").add_argument
    for name in only:
        default = getattr(Settings(), name)
        meaning = MEANINGS[name] + (f" ({default})" if default is not None else "")
        flag = "--" + name.replace("_", "-")
        if name in CHOICES:
            add(flag, choices=CHOICES[name], help=meaning)
        elif name in RANGES:
            is_whole = RANGES[name][0] is int
            add(flag, type=int if is_whole else number, metavar="N" if is_whole else "X", help=meaning)
        else:
            add(flag, action=argparse.BooleanOptionalAction, help=meaning)


def settings_from(options: argparse.Namespace, base: Settings | None = None) -> Settings:
    given = {name: value for name in MEANINGS if (value := getattr(options, name, None)) is not None}
    settings = (base or Settings()).changed(**given)
    if not settings.is_private and (unused := given.keys() & {"delta", "colluders", "sample_rate", "reply_interval"}):
        raise SettingsError(f"--{min(unused).replace('_', '-')} has no effect without DP. Add --epsilon.")
    return settings


def reading_from(options: argparse.Namespace) -> dict[str, Any]:
    plain = (
        "hemisphere",
        "atlas",
        "views",
        "skip_regions",
        "overlays",
        "id_column",
        "repeated",
        "symmetrise",
        "decimal",
        "phenotypes",
    )
    return {name: getattr(options, name) for name in plain} | {
        name: merged(getattr(options, name)) for name in ("select", "exclude")
    }


def merged(assignments: Sequence[tuple[str, list[str]]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, each in assignments:
        values.setdefault(name, []).extend(each)
    return values


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def assignment(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name.strip() and names(values)):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name.strip(), names(values)


def number(text: str) -> float:
    """A decimal, or a fraction such as 1/3."""
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except ZeroDivisionError:
        raise ValueError(text) from None


def seconds(text: str) -> float:
    if not 0 < float(text) <= 2e6:
        raise argparse.ArgumentTypeError("give a number of seconds above 0 and up to 2,000,000")
    return float(text)


def count(text: str) -> int:
    if not 0 < int(text) <= 10**9:
        raise argparse.ArgumentTypeError("give a whole number of at least 1")
    return int(text)
