"""Study files of formats 1 and 2: their fingerprints, and what a successor takes from them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from ..core.fingerprint import fingerprint_of
from ..core.parts import Member, Population, Terms
from ..core.settings import RANGES, ProtocolName, Settings
from ..core.study import FORMAT, Study
from ..core.toml_files import read_toml
from ..data.names import MEASURES, name_key
from ..errors import SettingsError
from ..secagg.masks import digest
from .plans import CONSTANTS, Allotment, allotments

_FIRST_REPLY_INTERVAL = 0.25
# Any other field is in a fingerprint only where it differs from its default.
_ALWAYS = {
    "EarlierStudy": "format name id cohorts atlas views settings populations coordinator hospitals",
    "EarlierSettings": "method recipe rounds fraction epochs aggregation early_stopping seed protocol epsilon delta "
    "colluders sample_rate reply_interval",
    "Population": "name group hemisphere regions",
    "Member": "name signing_key transport_key",
}


class EarlierSettings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """With the defaults of their time."""

    method: str = "auto"
    recipe: str = "default"
    rounds: int | None = None
    fraction: float | None = None
    epochs: int = 1
    aggregation: str = "temporal"
    early_stopping: bool = True
    seed: int = 0
    protocol: ProtocolName = "pairwise"  # as text, it could name a module to import
    epsilon: float | None = None
    delta: float = 1e-5
    colluders: int = 1
    sample_rate: float = 0.5
    reply_interval: float | None = None
    contrasts: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    contrast_on: str | None = None
    holdout: float | None = None
    view_means: bool | None = None
    harmonise: bool = False
    harmonise_on: str | None = None
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        split = (text.partition("=") for text in self.levels)
        self.levels = tuple(f"{name.strip()}={','.join(map(str.strip, rest.split(',')))}" for name, _, rest in split)
        for name in ("epsilon", "delta", "sample_rate", "rounds"):
            _, least, most = RANGES[name]
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ValueError(f"{name} is out of range")


class EarlierStudy(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, dict=True):
    """As the file has it."""

    format: int
    name: str
    id: str
    cohorts: tuple[tuple[str, ...], ...]
    atlas: str
    views: tuple[str, ...]
    terms: Terms = Terms()
    settings: EarlierSettings
    populations: tuple[Population, ...]
    coordinator: Member
    hospitals: tuple[Member, ...]

    def __post_init__(self) -> None:
        if not (self.populations and self.views and self.hospitals):
            raise ValueError("It needs populations, views and hospitals")
        if self.format == 1 and self.settings.reply_interval is None:
            self.settings.reply_interval = _FIRST_REPLY_INTERVAL

    @cached_property
    def digest(self) -> bytes:
        form, plan = _canonical(self), self.allotments if self.format == 2 else []
        for name in (each.name for each in plan):
            steps = [list(each) for each in plan if each.name == name]
            constants = {key: float(value) for key, value in CONSTANTS[name].items()}
            form.setdefault("plan", {})[name] = {"allotments": steps, "constants": constants}
        return digest("study", msgspec.msgpack.encode(form, order="sorted"))

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.digest)

    @property
    def allotments(self) -> list[Allotment]:
        """How its budget was divided. Empty without DP."""
        settings = self.settings
        if settings.epsilon is None:
            return []
        trains = settings.method == "dgn" or (settings.method == "auto" and self.format == 1)
        are_measures = all(name_key(view) in MEASURES for view in self.views)
        on_regions = settings.contrast_on == "regions" or (settings.contrast_on is None and are_measures)
        asked = {
            "shares": any(set(each.views or self.views) != set(self.views) for each in self.hospitals),
            "holdout": settings.holdout,
            "view-means": settings.view_means,
            "coding": settings.covariates or (settings.contrasts and on_regions),
            "covariates": settings.covariates,
            "contrast": settings.contrasts,
        }
        return allotments(
            self.format,
            views=len(self.views),
            regions=max(len(each.regions) for each in self.populations),
            rounds=(settings.rounds or 20) if trains else 0,
            sample_rate=settings.sample_rate,
            asked={name for name, is_asked in asked.items() if is_asked},
        )

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that its author did not leave at their defaults."""
        usual = EarlierSettings(reply_interval=_FIRST_REPLY_INTERVAL if self.format == 1 else None)
        return {
            name: each for name, each in msgspec.structs.asdict(self.settings).items() if each != getattr(usual, name)
        }

    def in_todays_terms(self) -> Study:
        """To write a successor from. It has no plan, and another fingerprint."""
        fields = msgspec.structs.asdict(self)
        fields["settings"] = Settings(**self.chosen)
        return Study(**fields)


class _AnyStudy(msgspec.Struct):
    """The part of any study file that says how to read the rest."""

    format: int
    predecessor: EarlierStudy | None = None


def read_earlier_study(path: Path) -> EarlierStudy | None:
    """None for a file of today's format."""
    if read_toml(path, _AnyStudy, "study file", FORMAT).format == FORMAT:
        return None
    return read_toml(path, EarlierStudy, "study file", FORMAT)


def predecessor_in(path: Path) -> EarlierStudy | None:
    """The DP study of an earlier release that this file is, or that it follows."""
    study = read_earlier_study(path) or read_toml(path, _AnyStudy, "study file", FORMAT).predecessor
    if study and study.format not in (1, 2):
        raise SettingsError(f"The [predecessor] in {path} is not from an earlier release. Remove that table.")
    return study if study and study.allotments else None


def _canonical(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_canonical, value))
    if not isinstance(value, msgspec.Struct):
        return value
    always = _ALWAYS.get(type(value).__name__, "").split()
    return {
        field.name: _canonical(content)
        for field in msgspec.structs.fields(value)
        if (content := getattr(value, field.name)) != field.default or field.name in always
    }
