"""The one reader behind every command and the API."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import DataError
from ..text import listing, printable
from . import arrays
from .dataset import Dataset, only
from .freesurfer import read_freesurfer, subject_folders
from .ids import person_key
from .matrices import assemble_matrices, matrix_in
from .measures import Block, assemble
from .options import Findings, ReadOptions
from .phenotypes import column_values, having, joined
from .sheets import is_header, read_sheets
from .subjects import Subjects, numbered
from .tables import Phenotypes, read_measures, read_phenotypes, region_columns

_SUFFIXES = (".csv", ".tsv", ".txt", ".table", ".tab", ".dat", ".xlsx", ".xlsm", ".stats", *arrays.SUFFIXES)


@dataclass
class _Found:
    """What the files turned out to hold."""

    blocks: list[Block] = field(default_factory=list)
    own_columns: list[pd.DataFrame] = field(default_factory=list)
    matrices: list[arrays.ArrayFile] = field(default_factory=list)
    subject_folders: list[Path] = field(default_factory=list)
    stats_files: list[Path] = field(default_factory=list)
    phenotypes: list[Phenotypes] = field(default_factory=list)

    @property
    def sources(self) -> int:
        return len(self.blocks) + len(self.matrices) + len(self.subject_folders) + len(self.stats_files)


def read(*paths: str | Path, **options: Any) -> Dataset:
    """Read FreeSurfer output, tables or matrices, from files or folders. Takes the fields of `ReadOptions`."""
    chosen, findings, found = ReadOptions(**options), Findings(), _Found()
    try:
        for path in map(Path, paths):
            (_add_folder if path.is_dir() else _add_file)(path, found, chosen, findings)
        for path in map(Path, chosen.phenotypes):
            tables = [read_phenotypes(sheet, chosen) for sheet in read_sheets(path)]
            if not tables:
                raise DataError(f"{path} holds no table. It needs a header, and a row for each subject.")
            found.phenotypes += tables
    except OSError as fault:
        raise DataError(f"Cannot read {fault.filename}: {fault.strerror}. Check the path.") from None
    if found.subject_folders or found.stats_files:
        found.blocks += read_freesurfer(found.subject_folders, found.stats_files, chosen, findings)
    elif chosen.overlays:
        raise DataError("Overlays are read from FreeSurfer's subject folders. Give a SUBJECTS_DIR.")
    if found.blocks and found.matrices:
        raise DataError(
            f"{found.matrices[0].path} holds a matrix and {found.blocks[0].source} regional measures. Give one kind."
        )
    if not found.blocks and not found.matrices:
        hint = " It looks like a phenotype table: give it together with the data." if found.phenotypes else ""
        raise DataError(
            f"No regional measures or square matrices were found in {listing(paths)}.{hint} Tables need a row "
            "for each subject, and columns named like lh_cuneus_thickness."
        )
    hemispheres = (
        assemble(found.blocks, chosen, findings)
        if found.blocks
        else assemble_matrices(found.matrices, chosen, findings)
    )
    phenotypes = _phenotypes(Dataset(hemispheres, pd.DataFrame(), findings).ids, found, chosen, findings)
    return Dataset(_selected(hemispheres, phenotypes, chosen, findings), phenotypes, findings)


def _add_folder(folder: Path, found: _Found, options: ReadOptions, findings: Findings) -> None:
    subjects = subject_folders(folder)
    found.subject_folders += [subject.absolute() if subject.name else subject.resolve() for subject in subjects]
    before = found.sources
    for pattern in ("*", "*/*", "*/*/*", "*/*/*/*"):
        for path in sorted(folder.glob(pattern)):
            is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
            if path.suffix.lower() in _SUFFIXES and path.is_file() and not is_hidden:
                _add_file(path, found, options, findings, beside_subjects=bool(subjects))
        if subjects or found.sources > before:
            return


def _add_file(
    path: Path, found: _Found, options: ReadOptions, findings: Findings, beside_subjects: bool = False
) -> None:
    path.stat()
    if path.suffix.lower() in arrays.SUFFIXES:
        found.matrices += [] if beside_subjects else [arrays.read_array(path)]
    elif path.suffix == ".stats" and path.read_bytes()[:200].lstrip(b"\xef\xbb\xbf \r\n")[:1] in (b"#", b""):
        found.stats_files.append(path)
    else:
        for sheet in read_sheets(path):
            if matrix := matrix_in(sheet, path, options):
                found.matrices += [] if beside_subjects else [matrix]
            elif region_columns(sheet)[0]:
                # In a SUBJECTS_DIR such a table is an export of the stats, which are read themselves.
                if not beside_subjects:
                    block, own_columns = read_measures(sheet, options, findings)
                    found.blocks.append(block)
                    found.own_columns.append(own_columns)
            elif is_header(sheet.header) or options.id_column in sheet.header:
                found.phenotypes.append(read_phenotypes(sheet, options))
            else:
                findings.notes.append(f"{sheet.name} is skipped: it has no regions, no square matrix and no id column.")


def _phenotypes(subjects: Sequence[str], found: _Found, options: ReadOptions, findings: Findings) -> pd.DataFrame:
    """The data's own extra columns; a phenotype table's column of the same name replaces one."""
    by_key = {person_key(subject): subject for subject in subjects}
    own = [
        each.set_axis([by_key.get(person_key(name), "") for name in each.index])
        for each in found.own_columns
        if each.shape[1]
    ]
    merged = pd.concat(own).groupby(level=0).first().reindex(subjects) if own else pd.DataFrame(index=subjects)
    if found.phenotypes and tuple(subjects[:1]) == numbered("row", 1):
        raise DataError(
            "The data has no subject ids, so phenotypes cannot be joined. Add a 'subjects' array or an id column."
        )
    tables = [joined(subjects, table, findings) for table in found.phenotypes]
    if options.phenotypes and not any(map(len, tables)):
        raise DataError(
            f"No id in {listing(options.phenotypes)} matches a subject's, such as '{subjects[0]}'. Check --id-column."
        )
    if not any(map(len, tables)):
        return merged
    external = pd.concat(tables).groupby(level=0).last().reindex(subjects)
    if replaced := [name for name in merged if name in external]:
        findings.notes.append(f"The phenotype table's {listing(replaced)} replace the data's own.")
    return merged.drop(columns=replaced).join(external)


def _selected(
    hemispheres: dict[str, Subjects], phenotypes: pd.DataFrame, options: ReadOptions, findings: Findings
) -> dict[str, Subjects]:
    kept = set(phenotypes.index)
    for rules, selects in ((options.select, True), (options.exclude, False)):
        for column, wanted in rules.items():
            matching = having(column_values(phenotypes, column), wanted, column, must_occur=selects)
            dropped = kept - matching if selects else kept & matching
            if not dropped and not selects:
                findings.notes.append(f"No subject was excluded by {printable(column)}.")
            for subject in sorted(dropped):
                findings.leave_out(subject, f"{'not selected' if selects else 'excluded'} by {printable(column)}")
            kept -= dropped
    if not kept:
        raise DataError("No subject is left. Check the data, --select and --exclude.")
    return {side: only(subjects, kept) for side, subjects in hemispheres.items()}
