"""The one reader behind every command and the API."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..arguments import checked
from ..errors import DataError
from ..text import listing, printable
from .assembly import assemble
from .atlases import ASEG
from .dataset import Dataset
from .id_columns import may_name_ids
from .join import Table, joined
from .names import view_named
from .options import Findings, ReadOptions
from .readers import folders, formats, freesurfer, tables
from .readers.array_files import read_array_file
from .readers.file_names import named_by_layout
from .readers.matrices import Matrices
from .readers.networks import network_records
from .readers.scan_files import is_scan_file, starts_like_one
from .readers.sheets import Sheet, is_header, read_sheets
from .readers.table_columns import ColumnNames
from .readers.text_matrices import matrix_in
from .readers.wide_tables import named_places, read_phenotypes
from .records import Record, Unusable
from .regions import choose
from .scans import scans_in
from .selection import selected

_SESSIONS = "sub-*_sessions.tsv"


@checked(data=["paths"], keywords=ReadOptions)
def read(*paths: str | Path, **options: Any) -> Dataset:
    """Read FreeSurfer output, tables or matrices from `paths`, which are files or folders.

    The keywords are the options of `fedcbt inspect`: `hemisphere`, `atlas`, `views`, `skip_regions`, `overlays`,
    `layout`, `columns`, `axes`, `id_column`, `repeated`, `similar_ids`, `symmetrise`, `decimal`, `phenotypes`,
    `select`, `exclude`, `code` and `missing`. For `repeated="mean"`, `numbers` names the variables that are averaged,
    and `categories` those that are not.

    Example: `read("subjects/", phenotypes="people.csv", select=["age<18"], code={"sex": {"M": 1, "F": 2}})`
    """
    if not paths:
        raise DataError("read() needs the path of a file or a folder.")
    chosen = ReadOptions(**options)
    found = _searched(paths, chosen)
    findings = found.findings
    choice = choose(found.records(), chosen, findings)
    scans = scans_in(choice.records, chosen, findings)
    if chosen.phenotype_paths and re.fullmatch(r"(.* )?row \d+", scans.each[0].id):
        raise DataError(
            "The data has no subject ids, so phenotypes cannot be joined. Add a 'subjects' array or an id column."
        )
    scans = joined(scans, found.phenotypes, chosen, findings)
    hemispheres, phenotypes = assemble(choice, scans, selected(scans, chosen, findings), chosen, findings)
    findings.notes = list(dict.fromkeys(findings.notes)) + findings.unread_lines()
    hemispheres = {side: replace(subjects, hemisphere=side) for side, subjects in hemispheres.items()}
    return Dataset(hemispheres, phenotypes, findings, chosen.codebook)


def _searched(paths: Sequence[str | Path], options: ReadOptions) -> "_Search":
    """The first of these that finds data, so that subcortical volumes beside the cortex's are phenotypes."""
    view = view_named(options.views[0]) if len(options.views) == 1 else ""
    searches = [_Search(options), _Search(options, view, takes_scan_files=True), _Search(options, is_subcortical=True)]
    for search in searches[-1:] if options.atlas == ASEG else searches:
        if search.of(paths).count():
            return search
    raise searches[-1 if options.atlas == ASEG else 1].nothing_found(paths)


@dataclass
class _Search:
    """Opens the files, and sorts them by what they turn out to hold."""

    options: ReadOptions
    assumed_view: str = ""  # for names that do not say what was measured
    takes_scan_files: bool = False
    is_subcortical: bool = False
    findings: Findings = field(default_factory=Findings)
    measures: list[tuple[Path, Record]] = field(default_factory=list)
    matrices: list[Matrices] = field(default_factory=list)
    subject_folders: list[Path] = field(default_factory=list)
    stats_files: list[Path] = field(default_factory=list)
    phenotypes: list[Table] = field(default_factory=list)
    sessions: dict[Path, pd.DataFrame] = field(default_factory=dict)
    headers: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.column_names = ColumnNames(str(self.options.columns or ""), self.is_subcortical)

    def count(self) -> int:
        return len(self.measures) + len(self.matrices) + len(self.subject_folders) + len(self.stats_files)

    def of(self, paths: Sequence[str | Path]) -> "_Search":
        try:
            for path in map(Path, paths):
                path.stat()
                if path.is_dir():
                    self._add_folder(path)
                else:
                    self._add_file(path)
            self._add_aseg()
            for path in self.options.phenotype_paths:
                for table in sorted([*path.glob("participants.tsv"), *path.glob(f"sub-*/{_SESSIONS}")]) or [path]:
                    self._add_phenotype_file(table)
            self.phenotypes += [Table(_SESSIONS, pd.concat(self.sessions), ["participant_id"])] if self.sessions else []
        except OSError as fault:
            raise DataError(f"Cannot read {fault.filename}: {fault.strerror}. Check the path.") from None
        return self

    def records(self) -> list[Record]:
        options, findings = self.options, self.findings
        if self.assumed_view and not any(is_scan_file(path) for path, _ in self.measures):
            findings.notes.append(f"No name says what was measured, so it is taken as {printable(self.assumed_view)}.")
        if options.id_column and not any(named_places(header, options.id_column) for header in self.headers):
            raise DataError(f"No table has a column '{printable(options.id_column)}'. Check --id-column.")
        records = tables.named_after_files(self.measures, options, findings)
        if self.subject_folders or self.stats_files:
            records += freesurfer.read_freesurfer(self.subject_folders, self.stats_files, options, findings)
        elif options.overlays:
            raise DataError("Overlays are read from FreeSurfer's subject folders. Give a SUBJECTS_DIR.")
        if records and self.matrices:
            raise DataError(
                f"{self.matrices[0].path} holds a matrix and {records[0].source} regional measures. Give one kind, or "
                "choose the files with --layout."
            )
        return records or network_records(self.matrices, options, findings)

    def _add_aseg(self) -> None:
        """Beside a subject's cortical stats, aseg.stats is read with them. Otherwise they make a table."""
        stats = self.subject_folders, self.stats_files
        is_alone = self.is_subcortical or not freesurfer.has_cortex(*stats)
        if is_alone and (sheet := freesurfer.aseg_sheet(*stats, self.options)):
            self.subject_folders, self.stats_files = [], []
            self._add_sheet(sheet, Path(sheet.name), "")

    def _add_folder(self, folder: Path) -> None:
        """The shallowest data in it is read, so that copies in a subfolder count nobody twice."""
        layout, findings = self.options.layout, self.findings
        subjects = [] if layout else freesurfer.subject_folders(folder)
        self.subject_folders += subjects
        before, has_stats = self.count(), freesurfer.has_cortex(subjects, [])
        given = {Path(path).resolve() for path in (*self.options.phenotype_paths, self.options.columns) if path}
        for depth, level in folders.files_by_depth(folder, subjects, findings).items():
            level = [path for path in level if not (given and path.resolve() in given)]
            for path in (path for path in level if path.match(_SESSIONS)):
                self._add_phenotype_file(path)
            level = [path for path in level if path not in self.sessions]
            if not layout and (self.count() > before or (has_stats and depth)):
                for path in level:
                    findings.pass_over(path, "deeper in the folder than the data; give its folder too to have it read")
                continue
            for path in folders.worth_opening(level, self.options, findings):
                if layout and path.parent != folder and not named_by_layout(path, layout):
                    findings.pass_over(path, "does not fit --layout")
                else:
                    # In a SUBJECTS_DIR a table of measures is an export of the stats, which are read themselves.
                    self._add_file(path, "beside FreeSurfer's subject folders, which are read" * has_stats)

    def _add_file(self, path: Path, why_not_data: str = "") -> None:
        """With `why_not_data`, the file is used only if it holds phenotypes."""
        if self.options.layout and not named_by_layout(path, self.options.layout):
            why_not_data = "does not fit --layout"
        try:
            is_array = formats.suffix_of(path) in formats.ARRAYS
            if why_not_data and (is_array or is_scan_file(path) or freesurfer.is_stats_file(path)):
                raise Unusable(why_not_data)
            if is_scan_file(path) or (self.takes_scan_files and not why_not_data and starts_like_one(path)):
                if not self.takes_scan_files:
                    raise Unusable("beside other data; give it alone to have it read")
                records = tables.read_scan_file(path, self.assumed_view, self.options, self.findings)
                self.measures += [(path, record) for record in records]
            elif way := formats.way_out(path):
                raise Unusable(way)
            elif is_array:
                self.matrices += read_array_file(path, self.options, self.findings)
            elif freesurfer.is_stats_file(path):
                self.stats_files.append(path)
            elif sheets := read_sheets(path):
                for sheet in sheets:
                    self._add_sheet(sheet, path, why_not_data)
            else:
                raise Unusable("empty, or only one row or one column")
        except Unusable as reason:
            self.findings.pass_over(path, str(reason))

    def _add_sheet(self, sheet: Sheet, path: Path, why_not_data: str) -> None:
        options, findings, header = self.options, Findings() if why_not_data else self.findings, sheet.header
        self.headers.append(header)
        try:
            tables.check_not_an_edge_list(sheet)
            matrix = matrix_in(sheet, path, options)
            names = self.column_names
            records = [] if matrix else tables.read_measures(sheet, path, names, self.assumed_view, options, findings)
            if (matrix or records) and why_not_data:
                raise Unusable(why_not_data)
            if matrix or records:
                self.matrices += [matrix] if matrix else []
                self.measures += [(path, record) for record in records]
            elif is_header(header) or may_name_ids(header[0]) or named_places(header, options.id_column):
                self.phenotypes.append(read_phenotypes(sheet, options))
            else:
                raise Unusable("no regions, no square matrix and no ids. For time series pass --axes time,region")
        except Unusable as reason:
            self.findings.pass_over(sheet.name, str(reason))

    def _add_phenotype_file(self, path: Path) -> None:
        sheets = read_sheets(path)
        self.headers += [sheet.header for sheet in sheets]
        found = [read_phenotypes(sheet, self.options) for sheet in sheets]
        if path.match(_SESSIONS):
            person = path.name.rpartition("_")[0]  # only its name says whose visits it lists
            self.sessions.update((path, table.cells.assign(participant_id=person)) for table in found)
        elif found:
            self.phenotypes += found
        else:
            raise DataError(f"{path} holds no table. It needs a header, and a row for each subject.")

    def nothing_found(self, paths: Sequence[object]) -> DataError:
        unread = sorted(self.findings.unread.items(), key=lambda item: item[0].startswith(("not a", "empty")))
        causes = [f"{table.name}: {self.column_names.why_none(list(table.cells))}." for table in self.phenotypes[:2]]
        causes += [f"{listing(sources, 2)}: {reason}." for reason, sources in unread[:3]]
        return DataError(
            " ".join([f"No regional measures or square matrices were found in {listing(paths)}.", *causes])
        )
