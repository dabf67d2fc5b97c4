"""Finding the table in a text file or a workbook: its separator, its header and its rows."""

import csv
import gzip
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from ...errors import DataError
from ..cells import MISSING, clean
from ..columns import corner_hint, parse_column
from ..id_columns import is_id_name
from . import formats

# What is meant as a number, whether or not it can be read as one.
_NUMBER = re.compile(
    r"[-+\u2212(]?(\d[\d.,' \xa0\u202f]*|[.,]\d+)(e[-+]?\d+)?[-)%]?|[-+]?(nan|inf)|#[\w/]+[!?]|", re.IGNORECASE
)
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!")
MAX_BYTES = 2**31
_SAMPLE_LINES = 60
_WIDEST_SAMPLE = 5000
_FEW_CELLS = 1_000_000
_SUMMARY_ROW = re.compile(r"(grand |sub)?totals?|sum|mean|average|median|sd|std|stdev|min|max|count|n", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """`lines` are those below the header. `title` is the worksheet's, where a workbook has several."""

    name: str
    separator: str
    header: list[str]
    lines: list[str]
    title: str = ""
    commented_out: Sequence[str] = ()  # the first cells of whole rows that start with #

    def rows(self, most: int | None = None) -> list[list[str]]:
        try:
            return _split(self.lines[:most], self.separator)
        except csv.Error as fault:
            raise DataError(f"{self.name} is not a regular table ({fault}). Check its quotes.") from None

    def frame(self, numeric: Collection[int] = (), decimal: str = ".") -> pd.DataFrame:
        """The cells by column number: floats where `numeric` columns parse as such, and text elsewhere."""
        width, lines = len(self.header), self.lines
        if self.separator == " ":
            counts = list(map(len, self.rows() if '"' in lines[0] else map(str.split, lines)))
            if short := [number for number, count in enumerate(counts, 1) if width / 2 < count < width]:
                raise DataError(
                    f"Row {short[0]} of {self.name} has fewer values than the header, and spaces cannot show "
                    "which is missing. Write NA in its place."
                )
        else:
            counts = [line.count(self.separator) + 1 for line in lines]
            if max(counts) > width:
                lines = [line.rstrip(self.separator + " ") for line in lines]
                counts = [line.count(self.separator) + 1 for line in lines]
            if max(counts) > width:
                counts = [len(row) for row in replace(self, lines=lines).rows()]
        # pandas would give every row the width of the widest.
        if max(counts) > 2 * width + 8:
            raise self._overlong(counts.index(max(counts)))
        columns = range(max(width, *counts))
        try:
            frame = pd.read_csv(
                io.BytesIO("\n".join(lines).encode()),
                sep=r"\s+" if self.separator == " " else self.separator,
                names=columns,
                dtype={column: object for column in columns if column not in numeric},
                na_values=["", "NaN", *MISSING, *map(str.upper, MISSING), *_SPREADSHEET_ERRORS],
                keep_default_na=False,
                skipinitialspace=True,
                decimal=decimal,
                low_memory=False,
            )
        except pd.errors.ParserError as fault:
            raise DataError(f"{self.name} is not a regular table ({fault}). Check its quotes.") from None
        if (overlong := frame.iloc[:, width:].notna().any(axis=1)).any():
            raise self._overlong(overlong.idxmax())
        return frame.iloc[:, :width]

    def _overlong(self, row: int) -> DataError:
        return DataError(
            f"Row {row + 1} of {self.name} has more values than the header has names. "
            "Look for a stray separator, or for decimal commas in a comma-separated file."
        )


def is_summary(label: str) -> bool:
    """Whether a row is one of the totals that people add under a table."""
    return bool(_SUMMARY_ROW.fullmatch(label.rstrip(":")))


def is_numeric(cells: Sequence[str]) -> bool:
    """By a large majority, so that one bad cell is reported as such. Empty cells count as numbers."""
    sample = cells[:40]
    texts = sum(not (_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(clean(cell))) for cell in sample)
    return 4 * texts < max(1, len(sample))


def read_sheets(path: Path) -> list[Sheet]:
    if way := formats.way_out(path):
        raise DataError(f"{path} is not read, because it is {way}.")
    _check_size(path, path.stat().st_size)
    if formats.suffix_of(path) not in formats.WORKBOOKS:
        return [sheet] if (sheet := _find_table(str(path), _text(path))) else []
    texts = _worksheets(path)
    sheets = {title: sheet for title, text in texts.items() if (sheet := _find_table(f"{path} [{title}]", text))}
    return [replace(sheet, title=title if len(sheets) > 1 else "") for title, sheet in sheets.items()]


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{path} is larger than the limit of 2 GB for a table. Remove columns, or split it.")


def _text(path: Path) -> str:
    if path.suffix.lower() == ".gz":
        with formats.damage_reported(path, "Compress it again."), gzip.open(path) as file:
            _check_size(path, file.seek(MAX_BYTES + 1))
            file.seek(0)
            raw = file.read()
    else:
        raw = path.read_bytes()
    text = unicodedata.normalize("NFC", _decoded(raw, path)).removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _decoded(raw: bytes, path: Path) -> str:
    """Valid UTF-8 is never left to a guess, because the ids in it must not change."""
    is_wide = raw[:64].count(0) > 2
    with suppress(UnicodeDecodeError):
        if not is_wide:
            return raw.decode()
    import charset_normalizer  # slow to import

    encodings = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"] if is_wide else ["cp1252"]
    if (best := charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=10).best()) is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as .csv or .xlsx.")
    return str(best)


def _worksheets(path: Path) -> dict[str, str]:
    """Each worksheet as tab-separated text."""
    from python_calamine import CalamineError, CalamineWorkbook

    texts = {}
    with formats.damage_reported(path, "Save it again as .xlsx."), CalamineWorkbook.from_path(path) as book:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # calamine does not compare the checksums
                    raise zipfile.BadZipFile
        stray = DataError(f"{path} has a cell far away from its table. Press Ctrl+End, and delete that row and column.")
        for title in book.sheet_names:
            try:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            except CalamineError as fault:
                raise stray if "limit" in str(fault) else fault from None
            if sheet.height * sheet.width > max(_FEW_CELLS, 20 * path.stat().st_size):
                raise stray
            texts[title] = unicodedata.normalize("NFC", tabbed(map(_cell_text, row) for row in sheet.to_python()))
    return texts


def tabbed(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell)
    return " ".join(str(cell).splitlines())


def _find_table(name: str, text: str) -> Sheet | None:
    lines = [line for line in text.split("\n") if line.lstrip(' \t,;|"\x1a') and line[:-1] != "sep="]
    sample = lines[:_SAMPLE_LINES]
    separator = _separator([line for line in sample if not _is_comment(line)] or sample)
    try:
        rows = [_split([line.removeprefix("# ") or line], separator)[0] for line in sample]
    except csv.Error:
        return None
    top = _header_row(sample, rows)
    body = lines[top + 1 :]
    comments = [line for line in body if line[0] == "#" and _is_comment(line)]
    body = [line for line in body if not _is_comment(line)] if comments else body
    if top == len(sample) or not body:
        return None
    header = ["" if cell in _SPREADSHEET_ERRORS else clean(clean(cell).lstrip("# ")) for cell in rows[top]]
    # R writes no header over its column of row names.
    if all(len(row) == len(header) + 1 and row[-1] for row in rows[top + 1 :]):
        header.insert(0, "")
    cells = (line.split(separator) for line in comments)
    commented_out = [row[0] for row in cells if len(row) >= len(header) and is_numeric(row[-2:])]
    return Sheet(name, separator, header, body, commented_out=commented_out)


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not line.startswith(("#N/A", *_SPREADSHEET_ERRORS))


def _separator(lines: Sequence[str]) -> str:
    """Commas also occur inside numbers, and spaces inside anything, so they are tried last."""
    size = sum(map(len, lines))
    separator = next((mark for mark in "\t;|," if 2 * sum(len(line) for line in lines if mark in line) > size), " ")
    if separator == "," and any(line.count(" ") > 3 and "," not in line and is_header(line.split()) for line in lines):
        return " "
    return separator


def _header_row(lines: Sequence[str], rows: Sequence[list[str]]) -> int:
    """The first row of the table, below any titles and comments; the number of rows if there is none."""
    filled = [len(row) - row.count("") for row in rows]
    wide = [number for number, count in enumerate(filled) if count > 1 and 2 * count > max(filled)]
    wide = [number for number in wide if not _is_comment(lines[number]) or is_header(rows[number])] or wide
    if not wide:
        return len(rows)
    top = wide[0]
    if is_numeric(rows[top]):
        names = rows[top - 1] if top and lines[top - 1].startswith("# ") else []
        if len(set(names)) == len(rows[top]) > 2 and not (is_numeric(names) or ":" in lines[top - 1]):
            return top - 1  # numpy's savetxt writes its header as a comment
        return next((number for number in wide if not is_numeric(rows[number]) and is_header(rows[number])), top)
    # A row with numbers in it is a region's or a subject's, whatever its label.
    headers = (number for number in wide if number == top or not is_numeric(rows[number][1:]))
    return next((number for number in headers if is_header(rows[number])), top)


def is_header(row: list[str]) -> bool:
    names = [clean(cell.lstrip("# ")) for cell in row[:_WIDEST_SAMPLE]]
    return any(corner_hint(name) or parse_column(name) for name in names[:40]) or any(map(is_id_name, names))


def _split(lines: list[str], separator: str) -> list[list[str]]:
    trimmed = (line.strip() if separator == " " else line for line in lines)
    return [[cell.strip() for cell in row] for row in csv.reader(trimmed, delimiter=separator, skipinitialspace=True)]
