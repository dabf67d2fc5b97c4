"""A secure study on one machine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .arguments import checked
from .core.settings import Settings
from .files import claim_folder
from .lab.local_study import LocalStudy
from .lab.sites import Hospitals, Sites
from .nodes.observer import Observer
from .results.records import StudyResult, result_of

# 'age=5:90', several such, or a mapping such as {'age': (5, 90)}.
Declarations = str | Sequence[str] | Mapping[str, Any]


@checked(data=["hospitals"], keywords=Settings)
def simulate(
    hospitals: Hospitals,
    settings: Settings | None = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    cohorts: Sequence[Sequence[str]] | None = None,
    least_subjects: int = 10,
    device: str = "cpu",
    observer: Observer | None = None,
    contrast: str | Sequence[str] = (),
    range: Declarations = (),
    save_harmonised: str | Path | None = None,
    **changes: Any,
) -> StudyResult:
    """Learn a template from each hospital's networks [subjects, regions, regions, views] or `Subjects`.

    Any field of `Settings`, such as `rounds` or `epsilon`, may be given as a keyword. `contrast` is short for
    `contrasts`, and `covariates` are by default all that the subjects carry. With `out`, the result and its report
    are also saved there. With `harmonise`, `save_harmonised` is a folder for each hospital's harmonised subjects.
    """
    singulars = {name: value for name, value in {"contrast": contrast, "range": range}.items() if value}
    settings, sites = Settings.given(settings, changes | singulars), Sites.of(hospitals)
    for name in ("covariates", "outcomes"):
        if not getattr(settings, name) and name not in changes:
            settings = settings.changed(**{name: getattr(sites, name)})
    local = LocalStudy(sites, settings, cohorts=cohorts, least_subjects=least_subjects, device=device)
    for folder in (out, save_harmonised):
        if folder is not None:
            claim_folder(Path(folder), overwrite)
    if observer:
        observer.planned(local.study)
    outcome = local.run(observer)
    result = result_of(local.study, outcome)
    if out is not None:
        save(result, out, overwrite=True)
    return result


@checked()
def save(result: StudyResult, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a result's files and report. Returns the report's path."""
    from .report.study_report import save_with_report  # matplotlib is slow to import

    claim_folder(Path(out), overwrite)
    return save_with_report(result, Path(out))
