"""Options that several commands share."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

from ..core.settings import ALL_MEANINGS, CHOICES, HARMONISING, MEANINGS, QUESTIONS, RANGES, Settings


def repeatable(parser: argparse._ActionsContainer) -> Callable[..., argparse.Action]:
    """`add_argument` for options that may be given several times, or not at all."""
    return partial(parser.add_argument, action="append", default=[])


def add_output(parser: argparse.ArgumentParser, *, required: bool = True, what: str = "DIR") -> None:
    parser.add_argument("--out", type=Path, required=required, metavar=what, help="where the results go")
    parser.add_argument("--overwrite", action="store_true", help="replace what is already there")


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on (default: all local cores)")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="cuda uses stock PyTorch Geometric")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="FILE.py:CLASS", help="your copy of the study's own model, if it has one")


def add_absences(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("unsteady cohorts, in rounds of training").add_argument
    add("--slow", type=slowness, action="append", default=[], metavar="HOSPITAL=K", help="trains in every K-th only")
    add("--absent", type=number, default=0.0, metavar="X", help="the chance that a cohort misses one")


def add_predicting(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--predict", metavar="NAME", help=QUESTIONS["predict"])
    parser.add_argument("--predict-on", choices=CHOICES["predict_on"], help=QUESTIONS["predict_on"])
    parser.add_argument("--model", metavar="FILE.py:CLASS", help=QUESTIONS["model"])


def add_cohorts(parser: argparse.ArgumentParser) -> None:
    meaning = "one cohort's hospitals; repeat for each"
    parser.add_argument("--cohort", type=names, action="append", metavar="A,B,C", help=meaning)


def add_settings(parser: argparse.ArgumentParser, only: Iterable[str] = MEANINGS, *, is_real: bool = True) -> None:
    add = parser.add_argument_group("settings").add_argument
    for name in only:
        default = getattr(Settings(), name)
        meaning = MEANINGS[name] + (f" ({default})" if default not in (None, (), "") else "")
        flag = "--" + name.replace("_", "-")
        if name == "protocol" and not is_real:
            add(flag, metavar="NAME", help=f"{meaning}; or plain, or your own as module:Class")
        elif name in CHOICES:
            add(flag, choices=CHOICES[name], help=meaning)
        elif name in RANGES:
            is_whole = RANGES[name][0] is int
            add(flag, type=int if is_whole else number, metavar="N" if is_whole else "X", help=meaning)
        elif name == "widths":
            add(flag, type=widths, metavar="N,N", help=meaning)
        else:
            add(flag, action=argparse.BooleanOptionalAction, help=meaning)


def add_questions(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("what to ask besides the templates")
    add = group.add_argument
    add("--contrast", dest="contrasts", type=terms, action="extend", metavar="A-B|TERM", help=QUESTIONS["contrasts"])
    add("--formula", dest="formulas", action="append", metavar="TERMS", help=QUESTIONS["formulas"])
    add("--subset", metavar="NAME=VALUE", help=QUESTIONS["subset"])
    add("--contrast-on", choices=CHOICES["contrast_on"], help=QUESTIONS["contrast_on"])
    add("--holdout", type=number, metavar="X", help=QUESTIONS["holdout"])
    add("--view-means", action=argparse.BooleanOptionalAction, help=QUESTIONS["view_means"])
    add("--range", dest="ranges", action="append", metavar="NAME=LOW:HIGH", help=QUESTIONS["ranges"])
    add("--levels", action="append", metavar="NAME=A,B", help=QUESTIONS["levels"])
    add("--analysis", dest="analyses", type=names, action="extend", metavar="NAME", help=QUESTIONS["analyses"])
    add_predicting(group)
    add("--norms", action=argparse.BooleanOptionalAction, help=QUESTIONS["norms"])
    add("--norms-on", choices=CHOICES["norms_on"], help=QUESTIONS["norms_on"])
    add("--norms-group", metavar="GROUP", help=QUESTIONS["norms_group"])
    add("--norms-formula", metavar="TERMS", help=QUESTIONS["norms_formula"])
    return group


def add_harmonising(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("other scanners")
    group.add_argument("--harmonise", action=argparse.BooleanOptionalAction, help=HARMONISING["harmonise"])
    group.add_argument("--harmonise-on", choices=CHOICES["harmonise_on"], help=HARMONISING["harmonise_on"])
    group.add_argument("--harmonise-group", metavar="GROUP", help=HARMONISING["harmonise_group"])
    group.add_argument("--harmonise-formula", metavar="TERMS", help=HARMONISING["harmonise_formula"])
    return group


def add_own_scanners(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--scanner-column", metavar="COLUMN", help="tells a hospital's scanners apart, for harmonising")
    add("--save-harmonised", type=Path, metavar="DIR", help="write the harmonised subjects here, for local use")


def settings_from(options: argparse.Namespace, base: Settings | None = None) -> Settings:
    given = {name: value for name in ALL_MEANINGS if (value := getattr(options, name, None)) is not None}
    if "model" in given:
        from ..analyses.predict import with_model

        given = with_model(base, given)
    return Settings.given(base, given)


def changed(options: argparse.Namespace, **changes: object) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | changes)


def filled(options: argparse.Namespace, **defaults: object) -> argparse.Namespace:
    """The options, with `defaults` for those that the user left open."""
    return changed(options, **{name: getattr(options, name) or value for name, value in defaults.items()})


def merged(assignments: Sequence[tuple[str, list[str]]]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for name, each in assignments:
        values.setdefault(name, []).extend(each)
    return values


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def slowness(text: str) -> tuple[str, int]:
    name, _, every = text.rpartition("=")
    return name.strip(), count(every)


def widths(text: str) -> list[int]:
    return list(map(int, names(text)))


def terms(text: str) -> list[str]:
    """A comma within brackets, as in spline(age, 3), divides nothing."""
    return [term.strip() for term in re.split(r",(?![^(]*\))", text) if term.strip()]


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
