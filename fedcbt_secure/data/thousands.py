"""Telling whether a phenotype's '1,301' is above a thousand or below two.

A settled cell is rewritten as 1301 or 1.301. One that nothing settles is left as '1,301', and refused if it is used.
"""

import re
from collections.abc import Collection, Iterable

from ..errors import DataError
from ..text import printable
from .cells import OTHER_MARK, number_in


def _cells_like(pattern: str) -> dict[str, re.Pattern[str]]:
    """For each mark M, with O as the other. It finds whole lines, whatever their sign, quotes and padding."""
    line = rf"^[^\w\n.,]*(?:{pattern})[^\w\n.,]*$"
    return {
        mark: re.compile(line.replace("M", f"[{mark}]").replace("O", f"[{other}]"), re.M)
        for mark, other in OTHER_MARK.items()
    }


_DOUBTFUL = _cells_like(r"[1-9]\d{0,2}M\d{3}")
_DECIMAL = _cells_like(r"\d+M(?:\d\d?|\d{4,})|(?:0?|\d{4,}|\d+(?:O\d{3})+)M\d+")
_GROUPING = _cells_like(r"[1-9]\d{0,2}(?:M\d{3})+(?:M\d{3}|O\d+)")
_CODE = re.compile(r"(\d)\1\1|99\d")  # for 'missing'


def doubtful_marks(cells: Iterable[str]) -> list[str]:
    """The marks that some cell has where either meaning would fit."""
    text = "\n".join(cells)
    return [mark for mark in ".," if mark in text and _DOUBTFUL[mark].search(text)]


def decimal_mark_in(cells: Iterable[str]) -> str | None:
    """The mark that the cells show to be the decimal one, unless both or neither are."""
    text = "\n".join(cells)
    shown = [mark for mark in ".," if _DECIMAL[mark].search(text)]
    return shown[0] if len(shown) == 1 else None


def settled(
    column: Collection[str], separator: str = "", of_file: str | None = None, declared: str | None = None
) -> dict[str, str]:
    """The cells to rewrite. The column's own evidence comes first, then the `declared` mark, and then its file's."""
    text, usual, rewritten = "\n".join(column), "," if separator == ";" else ".", dict[str, str]()
    for mark in doubtful_marks(column):
        is_expected = mark == usual and (separator == "," or (of_file or declared or mark) == mark)
        if _DECIMAL[mark].search(text):
            meant = "."
        elif _GROUPING[mark].search(text):
            meant = ""
        elif is_expected or mark == declared:
            meant = "."
        elif declared:
            meant = ""
        elif _are_beside_hundreds(column, mark):
            meant = "," if mark == of_file else ""
        else:
            meant = "." if mark == of_file else "" if of_file == usual else ","
        if meant != mark:
            rewritten |= {cell: cell.replace(mark, meant) for cell in column if _DOUBTFUL[mark].fullmatch(cell)}
    return rewritten


def refuse_unsettled(cells: Iterable[str], what: str, mend: str) -> None:
    if "," in doubtful_marks(cells):
        raise DataError(
            f"{printable(what)} has numbers written like 1,301 or 1.301, and nothing shows whether that is a decimal "
            f"mark or a thousands separator. {mend}"
        )


def _are_beside_hundreds(column: Collection[str], mark: str) -> bool:
    """Beside 600, '1,200' is no 1.2. Beside 101, '98,125' may be 98.125."""
    sizes = {cell: abs(number_in(cell) or 0) for cell in column}
    least = min((size for cell, size in sizes.items() if _DOUBTFUL[mark].fullmatch(cell)), default=0)
    others = (size for cell, size in sizes.items() if not _DOUBTFUL[mark].fullmatch(cell))
    return any(max(100, 10 * least) <= size < 1000 and not _CODE.fullmatch(f"{size:g}") for size in others)
