"""A secure study on one machine."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from .analyses.predict import with_model
from .arguments import checked
from .core.course import Outcome
from .core.settings import Settings
from .files import claim_folder
from .lab.absences import Absences
from .lab.harmonised_folds import save_each_hospital, with_scanners
from .lab.local_study import LocalStudy
from .lab.rehearsal import standing_in
from .lab.sites import Hospitals, Sites
from .nodes.observer import Observer
from .results.folder import write_result
from .results.harmonised import require_harmonising
from .results.records import StudyResult, result_of

# 'age=5:90', several such, or a mapping such as {'age': (5, 90)}.
Declarations = str | Sequence[str] | Mapping[str, Any]


@checked(data=["hospitals"], keywords=Settings)
def simulate(
    hospitals: Hospitals,
    settings: Settings | None = None,
    *,
    study: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    cohorts: Sequence[Sequence[str]] | None = None,
    least_subjects: int = 10,
    device: Literal["cpu", "cuda"] = "cpu",
    observer: Observer | None = None,
    contrast: str | Sequence[str] = (),
    formula: str | Sequence[str] = (),
    range: Declarations = (),
    save_harmonised: str | Path | None = None,
    scanner_column: str | None = None,
    slow: Mapping[str, int] | None = None,
    absent: float = 0.0,
    **changes: Any,
) -> StudyResult:
    """Run a whole study on this machine: the real coordinator and hospitals, with every mask and check.

    Args:
        hospitals: each one's networks [subjects, regions, regions, views], `Subjects`, or a mapping of populations
            to those; as a list, a mapping from names, or `Sites`.
        settings: a `Settings`. Any of its fields, such as `rounds` or `epsilon`, may also be a keyword. `covariates`
            and `outcomes` are by default all that the subjects carry. `protocol` may be your own, as 'module:Class'.
            `model` may be a class.
        study: a study file to rehearse, with its settings, cohorts and holdings.
        out: a folder for the result and its report. `overwrite` replaces what is there.
        cohorts: the hospitals' names in each cohort.
        least_subjects: the fewest people at one hospital.
        device: 'cpu' or 'cuda'.
        observer: hears notes and progress.
        contrast, formula, range: short for the settings `contrasts`, `formulas` and `ranges`.
        save_harmonised: with `harmonise`, a folder for each hospital's harmonised subjects.
        scanner_column: with `harmonise`, the covariate that tells a hospital's scanners apart.
        slow: hospitals whose cohorts train only in every so-manieth round, as in {'north': 3}.
        absent: the chance that a cohort misses a round of training.

    Example: `simulate(synthetic_hospitals(3), epsilon=8).template`
    """
    singulars = {"contrast": contrast, "formula": formula, "range": range}
    singulars = {name: value for name, value in singulars.items() if value}
    changes = with_model(settings, changes)
    sites, planned = Sites.of(hospitals), None
    if study is not None:
        from .analyses.study_file import read_study  # tomlkit is slow to import

        planned = read_study(Path(study))
    settings = Settings.given(settings or (planned.settings if planned else None), changes | singulars)
    require_harmonising(settings, save_harmonised, scanner_column)
    if scanner_column is not None:
        sites = with_scanners(sites, scanner_column)
    if planned:
        sites, cohorts = standing_in(sites, planned), cohorts or planned.cohorts
    for name in () if planned else ("covariates", "outcomes"):
        if not getattr(settings, name) and name not in changes:
            settings = settings.changed(**{name: getattr(sites, name)})
    local = LocalStudy(sites, settings, cohorts=cohorts, least_subjects=least_subjects, device=device)
    absences = Absences.given(slow, absent)
    schedule = absences.schedule(local.study) if absences else None
    for folder in (out, save_harmonised):
        if folder is not None:
            claim_folder(Path(folder), overwrite)
    if observer:
        observer.planned(local.study)
        if inferred := _inferred(settings, local.study.settings):
            observer.note(f"Declarations inferred from the data, which a real study must state: {inferred}")
    outcome = local.run(observer, schedule, out=None if out is None else Path(out))
    result = result_of(local.study, outcome, _in_notebook)
    if save_harmonised is not None:
        save_each_hospital(local, outcome.results["combat"], Path(save_harmonised))
    if out is not None:
        _save_with_sites(result, local, outcome, Path(out))
    return result


def _save_with_sites(result: StudyResult, local: LocalStudy, outcome: Outcome, out: Path) -> None:
    from .lab.own_fit import own_fit
    from .report.own_page import save_sites_page
    from .report.study_report import build_report

    write_result(result, out)
    if result.contrast is not None:
        save_sites_page([own_fit(each, outcome, result.contrast) for each in local.hospitals.values()], out)
    build_report(out)


def _in_notebook(result: StudyResult) -> str:
    from .report.study_report import notebook_html

    return notebook_html(result)


def _inferred(given: Settings, used: Settings) -> str:
    """As options to paste."""
    options = {"--range": (given.ranges, used.ranges), "--levels": (given.levels, used.levels)}
    return " ".join(
        f"{flag} {shlex.quote(each)}"
        for flag, (before, after) in options.items()
        for each in after
        if each not in before
    )


@checked()
def save(result: StudyResult, out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a `result`'s files and report to the folder `out`, and return the report's path.

    `overwrite` replaces what is there. Example: `save(simulate(synthetic_hospitals(3)), "result")`
    """
    from .report.study_report import build_report

    claim_folder(Path(out), overwrite)
    write_result(result, Path(out))
    return build_report(Path(out))
