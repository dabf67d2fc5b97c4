"""What one cell of a table says, whatever padding or locale it was written with."""

import re
import unicodedata

MISSING = frozenset({"na", "n/a", "n.a.", "nan", "-nan", "null", "-", "--", "\u2013", "\u2014", ".", "?", "#n/a"})
# ABIDE and ADHD-200 write a missing number as -9999 and -999.
NO_VALUE = frozenset({"-9999", "-999", "inf", "-inf"})
# What separates the values in one cell: of rows that a scan fits alike, and of scans that are averaged.
EITHER, AVERAGED = "\x1e", "\x1f"
OTHER_MARK = {".": ",", ",": "."}
_QUOTING = re.compile(r'^="(.*)"$|^\'')
# One dot or comma alone is a decimal mark here: `thousands` has seen to the others.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_GENOTYPE = re.compile(r"(([a-hj-wyz])\2)+", re.IGNORECASE)  # II and XX are numerals
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")


def clean(cell: object) -> str:
    """A text cell without the padding and quoting that spreadsheets add; empty if it means 'missing'."""
    text = cell.strip(" \t\0\xa0\u200b\ufeff") if isinstance(cell, str) else ""
    text = _QUOTING.sub(r"\1", text) if text[:1] in "='" else text
    return "" if text.casefold() in MISSING else text


def number_in(cell: str) -> float | None:
    """The number in a cell, with either decimal mark; None for text."""
    text = unicodedata.normalize("NFKC", clean(cell)).replace("\u2212", "-")
    if (found := _GROUPED.fullmatch(text)) and (found[1] not in ".," or found[2] or found[3]):
        text = text.replace(found[1], "")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def plain(cell: str) -> str:
    """A number in its shortest form and with a dot, however a spreadsheet wrote it; text without a full stop."""
    number = number_in(cell)
    if number is None:
        return unicodedata.normalize("NFKC", clean(cell)).rstrip(".")
    return str(int(number)) if number.is_integer() else repr(number)


def phenotype(cell: str) -> str:
    """A covariate's cell in its plain form; empty if it is missing. BIDS writes every age from 89 on as 89+."""
    text = plain(cell)
    return "" if text in NO_VALUE else {"89+": "89", "90+": "90", ">89": "90", ">=90": "90"}.get(text, text)


def value_key(value: object) -> str:
    """Equal for '1', '1.0' and ' 1 ', and for 'ASD' and 'asd'."""
    return folded(plain(str(value)))


def level_key(level: str) -> str:
    """Equal for two spellings of one category. A list of levels is split at commas, so they do not count."""
    return " ".join(folded(plain(level)).replace(",", " ").split())


def folded(text: str) -> str:
    """In lower case, but for a genotype: AA, Aa and aa are three."""
    return text if _GENOTYPE.fullmatch(text) else text.casefold()
