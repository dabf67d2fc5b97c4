"""How to read data, and what the reading found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SettingsError
from ..text import suggestion

CHOICES = {
    "hemisphere": ("lh", "rh", "whole"),
    "repeated": ("first", "last", "mean", "drop"),
    "symmetrise": ("mean", "max", "sum", "upper", "lower"),
    "decimal": (".", ","),
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options of `fedcbt inspect`, under the same names."""

    hemisphere: str | None = None
    atlas: str | None = None
    views: Sequence[str] = ()
    skip_regions: Sequence[str] = ()
    overlays: Sequence[str] = ()
    id_column: str | None = None
    repeated: str | None = None
    symmetrise: str | None = None
    decimal: str | None = None
    phenotypes: Sequence[str | Path] = ()
    select: Mapping[str, Sequence[str]] = field(default_factory=dict)
    exclude: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise SettingsError(f"{name} cannot be '{value}'. {suggestion(str(value), choices)}")
        for name in ("views", "skip_regions", "overlays", "phenotypes"):
            if isinstance(value := getattr(self, name), str | Path):
                object.__setattr__(self, name, [value])


@dataclass
class Findings:
    """For the eyes of whoever holds the data. It names subjects, so it never leaves the machine."""

    left_out: dict[str, list[str]] = field(default_factory=dict)
    outliers: list[str] = field(default_factory=list)
    ignored_columns: dict[str, None] = field(default_factory=dict)
    freesurfer_versions: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, subject: str, reason: str) -> None:
        self.left_out.setdefault(reason, []).append(subject)
