"""People held against a finished study: `fedcbt score`. It reads files, and sends nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..arguments import checked
from ..data.dataset import Dataset
from ..data.reader import read
from ..data.subjects import Subjects, to_edges
from ..errors import DataError, SettingsError, StorageError
from ..files import atomic_file, claim_folder, write_atomically
from ..learning.norms import Offsets
from ..results.deviations import Deviations, Sample, distances_to
from ..results.folder import read_predictor
from ..results.norms import NORMS, Norms, OwnOffsets, read_own_offsets
from ..results.people import People
from ..results.records import StudyResult
from ..results.tables import table_bytes
from ..text import listing, shown, slug, suggestion
from .contents import Contents

Source = str | Path | Dataset | Subjects | Mapping[str, Subjects]

PREDICTIONS = "predictions.csv"
SCORES, SUMMARY, NOTICE, PAGES = "scores.csv", "summary.csv", "NOT-FOR-SENDING.txt", "pages"
NOT_FOR_SENDING = "Not for sending on: these files name subjects and hold their exact values. For research only."
_MOST_PAGES_UNASKED, _ENOUGH_CONTROLS = 5, 20
_SITE = "(site)"
_NO_CONTROLS = (
    "so a z there mixes the person with the scanner. Intervals were widened by how much the study's scanners "
    "differed, which hides small deviations. Give 25 or more controls from the same scanner with --reference."
)


@dataclass(frozen=True, eq=False)
class Scores:
    """`summary` has a row for each subject, and `table` one for each subject and measure. `notes` say how to read them.

    They are summary.csv and scores.csv. A study without norms gives only distances, and no `table`.
    `predictions` is predictions.csv, if the study trained a predictor.
    """

    summary: pd.DataFrame
    notes: tuple[str, ...]
    deviations: Deviations | None = field(default=None, repr=False)
    pages: list[Path] = field(default_factory=list)
    predictions: pd.DataFrame | None = None

    @cached_property
    def table(self) -> pd.DataFrame | None:
        return self.deviations.table() if self.deviations else None


@checked(data=["data", "reference"])
def score(
    result: str | Path | StudyResult,
    data: Source,
    *,
    reference: Source | None = None,
    site_column: str | None = None,
    covariates: Mapping[str, str] | None = None,
    outcomes: Mapping[str, str] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    pages: Sequence[str] | None = None,
    model: str | type | None = None,
    device: str = "cpu",
) -> Scores:
    """Hold people against a study's norms and templates, and apply its predictor.

    Args:
        result: a study's output folder, or what `simulate` returned.
        data: the people: a path, what `read` returned, `Subjects`, or a mapping from 'lh' and 'rh' to those.
        reference: controls from the same scanner, in the same forms. A hospital's own folder needs none.
        site_column: the column or covariate that names each person's scanner, in `data` and in `reference`.
        covariates, outcomes: the column of each, where it differs from the study's name.
        out: a folder for the tables and the pages. `overwrite` replaces what is there.
        pages: the subjects who get a printable page. By default all, if they are at most five.
        model, device: the study's own predictor, as its class or 'FILE.py:CLASS', and where to run it.

    Example: `score("result", "patients.csv", reference="controls.csv").table`
    """
    contents = _contents_of(result)
    norms, site = contents.norms, {_SITE: site_column} if site_column else {}
    covariates = _columns(contents, "covariate", norms.variables if norms else (), covariates or {}) | site
    outcomes = _columns(contents, "outcome", norms.about.outcomes if norms else (), outcomes or {})
    _require_effect(norms, reference, site_column, pages, out)
    people, notes, deviations = _people(data, contents, covariates, outcomes), list(contents.cautions), None
    columns: dict[str, object] = {"subject": people.ids}
    if norms:
        own = None if isinstance(result, StudyResult) else read_own_offsets(Path(result), contents.summary.fingerprint)
        try:
            controls = None if reference is None else _people(reference, contents, covariates, outcomes)
        except DataError as fault:
            raise DataError(f"In the reference: {fault}") from None
        deviations, scanner_notes = _deviations(norms, people, controls, own)
        notes += [*scanner_notes.values(), *_range_notes(deviations)]
        columns |= deviations.summary()
    scores = Scores(pd.DataFrame(columns | _distances(contents, people)), tuple(dict.fromkeys(notes)), deviations)
    if predictor := result.predictor if isinstance(result, StudyResult) else read_predictor(Path(result)):
        scores = replace(scores, predictions=predictor.predict(people.panels, model=model, device=device))
    elif model:
        raise SettingsError("--model has no effect, since this study trained no predictor. Leave it out.")
    if out is not None:
        if not isinstance(result, StudyResult) and Path(out).resolve().is_relative_to(Path(result).resolve()):
            raise StorageError("Scores name subjects, so they must not be among the results. Choose another --out.")
        paged = _paged(people.ids, pages) if deviations else {}
        _write(scores, Path(out), overwrite)
        for name, row in paged.items():
            from .patient_page import save_patient_page  # matplotlib is slow to import

            assert deviations
            note = scanner_notes[deviations.scanners[row]]
            path = Path(out) / PAGES / f"{name}.html"
            scores.pages.append(save_patient_page(path, contents, deviations, row, scores.summary.iloc[row], note))
    return scores


def _columns(contents: Contents, what: str, needed: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The covariates or outcomes that the norms need, each with the data's name for it."""
    known = contents.summary.settings.get(f"{what}s")
    for name in given.keys() - set(known := known if isinstance(known, tuple) else ()):
        raise SettingsError(f"The study has no {what} {shown(name)}. {suggestion(name, map(str, known))}")
    return {name: given.get(name, name) for name in needed}


def _people(source: Source, contents: Contents, covariates: Mapping[str, str], outcomes: Mapping[str, str]) -> People:
    data = read(source) if isinstance(source, str | Path) else source
    panels = {each.summary.hemisphere: each.summary.regions for each in contents.populations}
    panels = contents.norms.about.panels if contents.norms else panels
    return People.of(data, panels, contents.summary, covariates, outcomes)


def _contents_of(result: str | Path | StudyResult) -> Contents:
    if isinstance(result, StudyResult):
        return Contents.of(result)
    contents = Contents.read(Path(result))
    if contents.summary.settings.get("norms") and not contents.norms and (Path(result).parent / NORMS).exists():
        raise StorageError(f"{result} is one template of a study. Give the study's whole folder, which has its norms.")
    return contents


def _require_effect(norms: Norms | None, reference: object, site_column: object, pages: object, out: object) -> None:
    if not norms and (reference is not None or pages):
        raise SettingsError("--reference and --page need norms, and this study has none. Run one with --norms.")
    if site_column is not None and reference is None:
        raise SettingsError(
            "--site-column takes each site's offsets from its own controls. Give them with --reference."
        )
    if pages and out is None:
        raise SettingsError("Pages are files. Give their folder as out.")


def _deviations(
    norms: Norms, people: People, controls: People | None, own: OwnOffsets | None
) -> tuple[Deviations, dict[int, str]]:
    """With a sentence for each scanner, on where its offsets came from."""
    sample, sites = Sample.of(norms, people), people.covariates.get(_SITE, ("",) * len(people.ids))
    names, scanners = np.unique(sites, return_inverse=True)
    if controls is None and own:
        note = f"Adjusted to {listing([own.hospital])}, by its {own.controls} subjects in the norms."
        return Deviations.of(norms, sample, [own.offsets], scanners), {0: f"{note} Another scanner needs --reference."}
    if controls is None:
        note = f"No controls were given from this scanner, {_NO_CONTROLS}"
        return Deviations.of(norms, sample, [Offsets.unknown(norms.curves)], scanners), {0: note}
    reference, theirs = Sample.of(norms, controls), np.array(controls.covariates.get(_SITE, ("",) * len(controls.ids)))
    offsets, notes = [reference.offsets(norms, theirs == name) for name in names], {}
    for place, name in enumerate(names):
        count, site = int((theirs == name).sum()), f"the site {listing([name])}" if name else "this scanner"
        few = " They are few, so intervals are wider and small deviations are missed." * (count < _ENOUGH_CONTROLS)
        adjusted = f"Adjusted to {site}, by {count:,} control{'s' * (count > 1)}.{few}"
        notes[place] = adjusted if count else f"The reference has nobody from {site}, {_NO_CONTROLS}"
    return Deviations.of(norms, sample, offsets, scanners), notes


def _range_notes(deviations: Deviations) -> Iterator[str]:
    if len(outside := np.array(deviations.sample.ids)[deviations.is_outside]):
        low, high = deviations.norms.about.ages
        yield (
            f"Outside the ages that the study saw ({low:.3g} to {high:.3g}) or another covariate's range, so their "
            f"scores are extrapolated: {listing(outside, 10)}."
        )


def _distances(contents: Contents, people: People) -> dict[str, np.ndarray]:
    columns, divisors = dict[str, np.ndarray](), np.array(contents.summary.divisors)
    for side, subjects in people.panels.items():
        theirs = [each for each in contents.populations if side in (each.summary.hemisphere, each.summary.population)]
        theirs = [each for each in theirs if each.summary.regions == subjects.regions]
        if np.isfinite(subjects.values).any():
            distances = distances_to([to_edges(each.template) for each in theirs], subjects, divisors).round(4)
            columns |= {f"distance_{each.summary.population}": own for each, own in zip(theirs, distances, strict=True)}
    return columns


def _paged(ids: Sequence[str], pages: Sequence[str] | None) -> dict[str, int]:
    """Each page's row, by the name of its file."""
    for subject in set(pages or ()) - set(ids):
        raise DataError(f"There is no subject {shown(subject)} to make a page for. {suggestion(subject, ids)}")
    chosen = list(dict.fromkeys(ids if pages is None and len(ids) <= _MOST_PAGES_UNASKED else pages or ()))
    are_distinct = len({slug(subject).casefold() for subject in chosen}) == len(chosen)
    return {
        ("" if are_distinct else f"{n + 1}-") + slug(subject): ids.index(subject) for n, subject in enumerate(chosen)
    }


def _write(scores: Scores, folder: Path, overwrite: bool) -> None:
    claim_folder(folder, overwrite)
    if (folder / NOTICE).exists():
        for earlier in (folder / SCORES, folder / PREDICTIONS, *(folder / PAGES).glob("*.html")):
            earlier.unlink(missing_ok=True)
    write_atomically(folder / NOTICE, "\n\n".join([NOT_FOR_SENDING, *scores.notes]) + "\n", private=True)
    write_atomically(folder / SUMMARY, table_bytes(scores.summary), private=True)
    if scores.predictions is not None:
        write_atomically(folder / PREDICTIONS, table_bytes(scores.predictions), private=True)
    if scores.deviations:
        with atomic_file(folder / SCORES, private=True) as file:
            file.writelines(scores.deviations.csv_parts())
