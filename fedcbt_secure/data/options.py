"""How to read data, and what the reading found."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..errors import SettingsError
from ..text import listing, printable, suggestion
from .codes import Codebook, Codes, Levels, Missing, Texts, as_texts

CHOICES = {
    "hemisphere": ("lh", "rh", "whole"),
    "repeated": ("first", "last", "mean", "drop"),
    "similar_ids": ("visits", "people"),
    "symmetrise": ("mean", "max", "sum", "upper", "lower"),
    "decimal": (".", ","),
}
AXES = ("subject", "region", "view", "time", "lower", "upper")

Rules = Mapping[str, Codes] | Sequence[str]


class Rule(NamedTuple):
    """One column's part of `select` or `exclude`. A value may be a comparison, such as '<18'."""

    column: str
    values: list[str]
    selects: bool


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `fedcbt inspect`, under the same names.

    `select` and `exclude` map columns to values or comparisons, as in {"sex": ["F"], "age": ["<18"]}. They may also
    be given as the command takes them: ["sex=F", "age<18"]. So may `code`, as in {"sex": {"M": 1, "F": 2}}, and
    `missing`, as in [999, -1] or {"age": 999}. `categories` and `numbers` stand for --levels and --range.
    """

    hemisphere: str | None = None
    atlas: str | None = None
    views: Texts = ()
    skip_regions: Texts = ()
    overlays: Texts = ()
    layout: str | None = None
    columns: str | Path | None = None
    axes: Texts = ()
    id_column: str | None = None
    repeated: str | None = None
    similar_ids: str | None = None
    symmetrise: str | None = None
    decimal: str | None = None
    phenotypes: str | Path | Sequence[str | Path] = ()
    select: Rules = ()
    exclude: Rules = ()
    code: Levels = ()
    missing: Missing = ()
    categories: Texts = ()
    numbers: Texts = ()

    def __post_init__(self) -> None:
        for name in ("views", "skip_regions", "overlays"):
            object.__setattr__(self, name, as_texts(getattr(self, name)))
        object.__setattr__(self, "axes", [axis.strip() for each in as_texts(self.axes) for axis in each.split(",")])
        given = [(name, getattr(self, name), choices) for name, choices in CHOICES.items()]
        for name, value, choices in (*given, *(("An axis", axis, AXES) for axis in self.axes)):
            if value not in (None, *choices):
                raise SettingsError(f"{name} cannot be '{printable(value)}'. {suggestion(value, choices)}")
        if not all(rule.values for rule in self.rules):
            raise SettingsError("A column in select or exclude has no values. Give at least one.")

    @property
    def table_rows(self) -> str:
        """'subject' or 'region', if `axes` says what the rows of a table of regional measures are."""
        return self.axes[0] if sorted(self.axes) == ["region", "subject"] else ""

    @cached_property
    def phenotype_paths(self) -> list[Path]:
        return list(map(Path, as_texts(self.phenotypes)))

    @cached_property
    def codebook(self) -> Codebook:
        return Codebook.of(self.code, self.missing, self.categories, self.numbers)

    @cached_property
    def rules(self) -> list[Rule]:
        return [
            Rule(column, values, selects)
            for given, selects in ((self.select, True), (self.exclude, False))
            for column, values in _by_column(given).items()
        ]


def _by_column(rules: Rules) -> dict[str, list[str]]:
    if isinstance(rules, Mapping):
        return {column: as_texts(values) for column, values in rules.items()}
    by_column: dict[str, list[str]] = {}
    for rule in rules:
        found = re.fullmatch(r"\s*([^=]*?[^\s<>!=])\s*(==?|!=|<=?|>=?)\s*([^\s,=].*)", rule)
        if not found:
            raise SettingsError(f"'{printable(rule)}' is no rule. Write COLUMN=A,B or a comparison, such as 'age<18'.")
        column, comparison, rest = found.groups()
        values = [rest] if comparison[0] in "<>" else [value.strip() for value in rest.split(",") if value.strip()]
        by_column.setdefault(column, []).extend(comparison.lstrip("=") + value for value in values)
    return by_column


@dataclass
class Findings:
    """For the eyes of whoever holds the data. It names subjects, so it never leaves the machine."""

    left_out: dict[str, list[str]] = field(default_factory=dict)
    missing_cells: dict[str, int] = field(default_factory=dict)  # by subject
    outliers: list[str] = field(default_factory=list)
    ignored_columns: dict[str, None] = field(default_factory=dict)
    freesurfer_versions: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    unread: dict[str, list[str]] = field(default_factory=dict)

    def leave_out(self, subject: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(subject)

    def pass_over(self, source: object, reason: str) -> None:
        self.unread.setdefault(reason, []).append(str(source))

    def unread_lines(self, most: int = 6) -> list[str]:
        return [f"Not read: {listing(sources, most)} ({reason})." for reason, sources in self.unread.items()]
