"""Sentences that an earlier release wrote. It may have worded them otherwise, so only a changed number is a fault."""

import html
import re
from collections.abc import Iterator

from ..nodes.coordinator.evidence import LISTING
from ..results.folder import SUMMARY
from ..version import __version__

# The first release whose folders can be verified.
_FIRST = (0, 3, 0)
# By file, the places that hold nothing but prose.
_PROSE = {
    SUMMARY: r"cautions(\[\d+\])?|statement\..*|contrasts\[\d+\]\.sentence|privacy\.releases\[\d+\]\.what",
    LISTING: r"line .*\.what",
}


def is_earlier(release: str) -> bool:
    """A folder names its own release. One that names this, a later or an impossible one must match to the letter."""
    return _FIRST <= _numbers_of(release) < _numbers_of(__version__)


def is_prose(file: str, place: str) -> bool:
    return file in _PROSE and bool(re.fullmatch(_PROSE[file], place))


def paragraphs_of(page: bytes) -> list[str]:
    plain = re.sub("</?strong>", "", page.decode(errors="replace"))
    return [html.unescape(text) for _, text in re.findall(r"<(p|li|blockquote)\b[^<>]*>([^<]*)</\1>", plain)]


def changed_numbers(found: object, due: object) -> Iterator[str]:
    """A phrase for each sentence that has the words of one that is due, and other numbers."""
    sentences = list(_sentences(due))
    by_words = {_words(each): each for each in sentences}
    for each in _sentences(found):
        if each not in sentences and _words(each) in by_words:
            yield f"it says {each!r}, and the transcript gives {by_words[_words(each)]!r}"


def _sentences(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from re.split(r"(?<=\.) ", value)
    for each in value if isinstance(value, list) else ():
        yield from _sentences(each)


def _words(sentence: str) -> str:
    """Without its numbers, but with their decimal places, since to round otherwise is to reword."""
    return re.sub(r"\d[\d,]*(\.\d+)?", lambda number: "#" * len(number[1] or "."), sentence)


def _numbers_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", release)[:3]))
