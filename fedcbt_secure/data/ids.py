"""Telling when two ids name one person."""

import re
from functools import lru_cache

_VISIT = re.compile(r"[_/]ses-[^\W_]+.*$|\.long\..*$")
_PREFIX = re.compile(r"^sub(?:-|(?:j|ject)?_?(?=\d))")


@lru_cache(maxsize=2**17)
def person_key(subject: str) -> str:
    """Equal for 'sub-0101', 'sub-101_ses-2', '101' and '101.0'."""
    key = _PREFIX.sub("", _VISIT.sub("", subject.casefold().rstrip("/")))
    return (found[1] if (found := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)) else key) or subject


def trailing_number(subject: str) -> str | None:
    """'51456' from 'Caltech_0051456'."""
    return found[1] if (found := re.search(r"(?<!\d)0*(\d+)$", person_key(subject))) else None
