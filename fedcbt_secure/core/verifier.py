"""A hospital's own check of the transcript: the tags of every sum, and the place at which it last answered."""

from collections.abc import Sequence

from ..errors import ProtocolError
from ..secagg.dealing import Dealt
from ..secagg.tags import TagKey
from .course import Asked, Course
from .gate import Gate
from .ledger import Ledger, Point
from .queries import Array, OpenedTotal
from .transcript import Transcript


class Verifier:
    """The ledger remembers where the hospital last answered. Every later transcript must pass through that point."""

    def __init__(self, course: Course, name: str, card_secret: bytes, gate: Gate, ledger: Ledger) -> None:
        self._study, self._name, self._card_secret = course.study, name, card_secret
        self._gate, self._ledger = gate, ledger
        self._pinned = ledger.point(self._study.digest)
        self._has_forked = False
        self.transcript = Transcript(course, witness=self)

    def follow(self, first: int, entries: Sequence[bytes]) -> None:
        """Take the entries from position `first` on."""
        transcript = self.transcript
        if first > transcript.position:
            raise ProtocolError("skipped-step", "The message leaves out a part of the study's transcript.")
        # Entries come twice when an answer was lost. `require_head` shows that they were the same.
        for content in entries[transcript.position - first :]:
            if transcript.course.refusal:
                break
            transcript.take(content)
            if self._pinned and self._pinned.position == transcript.position and self._pinned.head != transcript.head:
                self._has_forked = True
            if self._has_forked:
                raise _forked()
        if transcript.course.refusal:
            raise transcript.course.refusal

    def require_head(self, first: int, entries: Sequence[bytes], head: bytes) -> None:
        """Follow the entries, and raise unless they end at the newest point that this hospital knows."""
        if first + len(entries) < max(self.transcript.position, self._pinned.position if self._pinned else 0):
            raise ProtocolError(
                "rewound-step",
                "The message goes back to a step that this hospital has passed. A coordinator that has lost its "
                "checkpoint must start a new study.",
            )
        self.follow(first, entries)
        if self._has_forked or head != self.transcript.head:
            raise _forked()

    def pin(self) -> None:
        """Record the present point in the ledger. Call it last in a transaction."""
        point = Point(self.transcript.position, self.transcript.head)
        if self._pinned and point.position < self._pinned.position:
            raise _forked()
        self._ledger.move_on(self._study.digest, self._pinned, point)
        self._pinned = point

    def tagged(self, asked: Asked, number: int, values: Array) -> Array:
        """The words that this hospital adds to a sum."""
        layout, context = self.transcript.layout(asked), self.transcript.tag_context(asked, number)
        integers = layout.integers_of(values)
        return layout.pack(integers, self._key.tags(integers, context, self._study.places[self._name]))

    def key_in(self, dealt: Dealt) -> TagKey:
        return dealt.open(self._study.digest, self._study.places[self._name], self._card_secret)

    # The transcript calls what follows.

    def open_key(self, dealt: Dealt) -> None:
        self._key = self.key_in(dealt)

    def check_sum(self, integers: Array, tags: Array, parts: Sequence[tuple[bytes, bytes]]) -> None:
        self._key.check(integers, tags, parts)

    def was_summed(self, asked: Asked, total: OpenedTotal) -> None:
        if self._name not in total.hospitals:
            return
        if not self._pinned or self._pinned.position < self.transcript.position:
            raise ProtocolError(
                "lost-ledger",
                "The study holds an answer by this hospital's key that its ledger does not know. Put the newest "
                "ledger back beside the key, or name it with --ledger. Without it, this hospital cannot go on.",
            )
        self._gate.was_summed(asked)


def _forked() -> ProtocolError:
    return ProtocolError("forked", "The coordinator's transcript is not the one that this hospital has followed.")
