"""The study as a commented TOML file."""

from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from ..core.settings import ALL_MEANINGS
from ..core.study import FORMAT, Study
from ..core.toml_files import read_toml
from ..errors import SettingsError
from ..files import write_atomically
from ..text import listing
from .plan import planned

_HEADER = (
    "A fedcbt-secure study. Every party holds a copy. It contains no secrets.",
    "Changing any value but the address changes the fingerprint, and every hospital must then approve it again.",
    "`fedcbt study show` prints the fingerprint and the consent sheet.",
)
_OPTIONAL, _TABLES = ("terms", "address"), ("terms", "populations", "coordinator", "hospitals")
_NOTES = {
    "id": "random, so that no two studies share a fingerprint",
    "cohorts": "every sum holds whole cohorts of at least three",
    "views": "a hospital holds them all, unless its own entry lists some",
}


class _StudyFile(Study, frozen=True, kw_only=True):
    """`analyses` has the version of each one in the plan. Their parameters are the settings.

    `predecessor` is outside the fingerprint, and is read by `earlier.studies`.
    """

    analyses: dict[str, int] = msgspec.field(default_factory=dict)
    predecessor: dict[str, Any] | None = None


class _Format(msgspec.Struct):
    """Read first, since another format's fields may differ."""

    format: int


def read_study(path: Path, *, is_run: bool = True) -> Study:
    """One that is not run may list other analyses, or other versions of them, than this release would."""
    if read_toml(path, _Format, "study file", FORMAT).format < FORMAT:
        raise SettingsError(
            f"{path} is from an earlier release, whose plans are not run again. Nothing was changed. Write its "
            f"successor with `fedcbt study new --from {path} --out NEW.toml`, and have every hospital approve that."
        )
    content = msgspec.structs.asdict(read_toml(path, _StudyFile, "study file", FORMAT))
    listed = content.pop("analyses")
    del content["predecessor"], content["plan"]
    study = Study(**content)
    study.require_protection()
    try:
        study = planned(study)
    except SettingsError as fault:
        raise SettingsError(f"In {path}: {fault}") from None
    if listed != (needed := _versions(study)) and is_run:
        raise SettingsError(
            f"The [analyses] in {path} are not those that its settings ask for in this release: "
            f"{listing((f'{name} = {version}' for name, version in needed.items()), len(needed))}. If you edited the "
            "settings, list those. Otherwise run the release that wrote the file, or use `fedcbt study new --from`."
        )
    return study


def _versions(study: Study) -> dict[str, int]:
    return {each.name: each.version for each in study.plan}


def is_study_file(path: Path) -> bool:
    """Even one that was edited until it no longer loads. A key, a card or a ledger is not."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**16)
    return not start.strip() or _HEADER[0].encode() in start or b"\ncohorts" in start


def write_study(path: Path, study: Study, predecessor: msgspec.Struct | None = None) -> None:
    content = msgspec.to_builtins(study)
    settings = content.pop("settings")
    content = {key: value for key, value in content.items() if key != "plan" and (value or key not in _OPTIONAL)}
    content = dict(sorted(content.items(), key=lambda item: item[0] in _TABLES))
    document: Any = tomlkit.document()
    for line in _HEADER:
        document.add(tomlkit.comment(line))
    document.add(tomlkit.nl())
    for key, value in content.items():
        if key == "populations":
            document["settings"] = _settings_table(settings, study)
            document["analyses"] = _analyses_table(study)
        document[key] = value
        if key in _NOTES:
            document.item(key).comment(_NOTES[key])
    document["cohorts"].multiline(True)
    for population in document["populations"]:
        population["regions"].multiline(True)
    if predecessor:
        document["predecessor"] = msgspec.to_builtins(predecessor)
        document["predecessor"].comment("never run: by this, ledgers give back the epsilon that it did not draw")
    write_atomically(path, tomlkit.dumps(document))


def _analyses_table(study: Study) -> Any:
    table: Any = tomlkit.table()
    table.comment("the plan: each analysis and its version. Hospitals answer nothing else")
    for each in study.plan:
        table[each.name] = each.version
        table.item(each.name).comment("; ".join(dict.fromkeys(release.what for release in each.releases)))
    return table


def _settings_table(settings: dict[str, Any], study: Study) -> Any:
    examples = {
        "rounds": 100,
        "fraction": study.fraction,
        "epsilon": 8.0,
        "reply_interval": 1.0,
        "contrasts": ["cases-controls"],
        "covariates": ["age", "sex"],
        "contrast_on": "regions",
        "holdout": 0.2,
        "view_means": not study.settings.is_private,
        "harmonise_on": "regions",
        "levels": ["sex=F,M"],
        "ranges": ["age=5:90 years"],
    }
    table: Any = tomlkit.table()
    for key, value in settings.items():
        meaning = ALL_MEANINGS.get(key, "")
        if value not in (None, (), ""):
            table[key] = value
            table.item(key).comment(meaning)
        elif key in examples:
            table.add(tomlkit.comment(f"{key} = {tomlkit.item(examples[key]).as_string()} # {meaning}"))
    return table
