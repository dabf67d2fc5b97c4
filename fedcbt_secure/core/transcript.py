"""The transcript that drives every party's course.

The only way on is `take`, with the next entry, which must answer the course's present step. `head` is the hash of all
entries so far. So two parties with the same head have the same query, and neither had to be told it.

    entry       is taken when                             and then
    dealt       it is the first                           sums can be checked
    begun       an analysis is due                        that analysis's hospitals are fixed
    summed      it is over all of those, or is a round    the analysis goes on
    proposed    the step is that proposal                 the analysis goes on
    abandoned   an analysis is running                    the next one is due

The coordinator checks everything but the tags, for which it has no key. Whatever is refused changes nothing.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..errors import ProtocolError
from ..secagg import Offer, Sum
from ..secagg.dealing import Dealt
from ..secagg.fixed_point import Words
from ..secagg.masks import digest
from ..secagg.tags import Layout
from .course import Asked, Begin, Course
from .entries import Abandoned, Begun, OpenedSum, Proposed, Summed, decode_entry
from .plan import Release
from .queries import Array, OpenedTotal, Proposal
from .study import Study


class Witness(Protocol):
    """What a hospital adds to the checks. Each method raises to refuse the entry."""

    def open_key(self, dealt: Dealt) -> None: ...

    def check_sum(self, integers: Array, tags: Array, parts: Sequence[tuple[bytes, bytes]]) -> None: ...

    def was_summed(self, asked: Asked, total: OpenedTotal) -> None:
        """Called once an entry has passed every other check."""


class Transcript:
    """One party's place in the transcript. With a `witness`, it checks tags and proposals too."""

    def __init__(self, course: Course, witness: Witness | None = None) -> None:
        self.course, self.study, self._witness = course, course.study, witness
        self.position, self.head = 0, digest("transcript", self.study.digest)

    def take(self, content: bytes) -> None:
        course, step = self.course, self.course.step
        match decode_entry(content):
            case Dealt() as dealt if not self.position:
                dealt.verify(self.study.digest, self.study.identities)
                if self._witness:
                    self._witness.open_key(dealt)
            case Begun(analysis, places) if self.position and step == Begin(analysis):
                course.begin(self.study.cohorts_at(places))
            case Abandoned(analysis) if isinstance(step, Asked | Proposal) and analysis == course.analysis.name:
                course.abandon()
            case Summed(sums) if isinstance(step, Asked):
                course.give(self._opened(step, sums))
            case Proposed(name, values) if isinstance(step, Proposal) and name == step.name:
                course.give(self._agreed(step, values))
            case _:
                raise _wrong_step()
        self.position, self.head = self.position + 1, digest("transcript", self.head, content)
        course.outcome.head = self.head

    def asked(self, label: str) -> Asked:
        """The query of this name, if it may be asked now."""
        step = self.course.step
        for asked in (step, step.if_idle) if isinstance(step, Asked) else ():
            if asked and asked.label == label:
                return asked
        raise _wrong_step()

    def participants(self, asked: Asked, places: bytes) -> tuple[str, ...]:
        """The hospitals at these places, if this query may be summed over them."""
        names, fixed = self.study.participants_at(places), self.course.hospitals
        if not (set(names) <= set(fixed) if asked.release.is_round else names == fixed):
            raise ProtocolError("bad-participants", "A query is summed once, over the hospitals of its analysis.")
        return names

    def layout(self, asked: Asked) -> Layout:
        return layout_of(self.study, asked.release, math.prod(asked.shape))

    def sum_of(self, asked: Asked, number: int, offers: Sequence[Offer]) -> Sum:
        """Masks bind the transcript so far, so hospitals that were shown different pasts produce noise."""
        question, study = self.head + asked.label.encode(), self.study
        return Sum.of(study.digest, number, offers, question, self.layout(asked).words, Words(), study.threshold)

    def tag_context(self, asked: Asked, number: int) -> bytes:
        return digest("tag", self.head, asked.label.encode(), number.to_bytes(8))

    def _agreed(self, step: Proposal, content: bytes) -> Array:
        values = np.frombuffer(content, "<f8") if len(content) == 8 * step.length else None
        if values is None or not np.isfinite(values).all() or (self._witness and not step.agrees(values)):
            raise ProtocolError("false-result", "What the coordinator computed does not agree with the checked sums.")
        return values

    def _opened(self, step: Asked, sums: Sequence[OpenedSum]) -> OpenedTotal:
        due = [each for each in (step, step.if_idle) if each][: len(sums)]
        if [each.label for each in due] != [each.label for each in sums]:
            raise _wrong_step()
        places = b"".join(part.places for opened in sums for part in opened.parts)
        if len(set(places)) < len(places):
            raise ProtocolError("bad-participants", "A hospital is counted twice in one step.")
        total, *idle = totals = list(map(self._checked, due, sums))
        for asked, each in zip(due, totals, strict=True) if self._witness else ():
            self._witness.was_summed(asked, each)  # type: ignore[union-attr]
        return OpenedTotal(total.values, total.hospitals, total.noise, *idle)

    def _checked(self, asked: Asked, opened: OpenedSum) -> OpenedTotal:
        study, layout = self.study, self.layout(asked)
        names = study.in_order(name for part in opened.parts for name in self.participants(asked, part.places))
        if len(opened.words) != 8 * layout.words:
            raise ProtocolError("malformed", "A sum does not have the length of its query.")
        integers, tags = layout.unpack(np.frombuffer(opened.words, "<u8"))
        if self._witness:
            parts = [(self.tag_context(asked, part.number), part.places) for part in opened.parts]
            self._witness.check_sum(integers, tags, parts)
        noise = study.noise_in(asked.analysis, asked.release.name, len(names))
        return OpenedTotal(layout.values_of(integers).reshape(asked.shape), names, noise)


def final_statement(study: Study, head: bytes) -> bytes:
    """What each hospital signs once it has checked the whole transcript."""
    return digest("final", study.digest, head)


def layout_of(study: Study, release: Release, length: int) -> Layout:
    """Noised totals and rounds of training need one word a value. Exact statistics get two."""
    is_coarse = release.is_round or (study.settings.is_private and release.kind == "total")
    return Layout(length, is_fine=not is_coarse)


def _wrong_step() -> ProtocolError:
    return ProtocolError("wrong-step", "This is not the study's next step: one was skipped, repeated or made up.")
