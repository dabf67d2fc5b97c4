"""A coordinator that lies about sums, alone or with one hospital on its side."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec
import numpy as np

from ...nodes.coordinator.driver import Coordinator
from ...phases.base import Proposal
from ...phases.entries import Entry, OpenedSum, Proposed, Summed
from ...secagg.dealing import Dealt
from ...secagg.tags import TagKey
from ...statistics import Statistic
from ...statistics.headcount import Headcount
from ..local_study import LocalLink, LocalStudy

Array = np.ndarray
Question = TypeVar("Question", bound=Statistic)


class Cheat(Coordinator):
    """Holds each opened sum back until the attack has said what to announce in its place.

    Alone it has to guess the tag key. A colluder, the study's last hospital, hands over the key and its own answers.
    `proposals` replace what an honest coordinator would propose under those names.
    """

    def __init__(self, local: LocalStudy, *, has_colluder: bool, proposals: dict[str, Array] | None = None) -> None:
        super().__init__(local.study, LocalLink(local.hospitals), rehearsal=local.rehearsal)
        self.local, self._proposals = local, proposals or {}
        self.victims = local.study.names[:-1] if has_colluder else local.study.names
        self._colluder = local.study.names[-1] if has_colluder else None
        self._key = TagKey(bytes(32))
        self._held_back: OpenedSum | None = None
        self._wait_to_start()

    def record(self, entry: Entry) -> None:
        if isinstance(entry, Summed) and not isinstance(self.course.question(entry.sums[0].question), Headcount):
            (self._held_back,) = entry.sums
            return
        if isinstance(entry, Dealt) and self._colluder:
            study = self.local.study
            self._key = entry.open(
                study.digest, study.places[self._colluder], self.local.keys[self._colluder].transport
            )
        super().record(entry)

    def questions(self, kind: type[Question]) -> Iterator[Question]:
        return (question for question in self.all_questions() if isinstance(question, kind))

    def all_questions(self) -> Iterator[Statistic]:
        """Each question, once it is answered. A sum for which nothing is announced goes out as it is.

        Raises `StudyStopped` when a hospital refuses to go on.
        """
        while step := self.course.step:
            if isinstance(step, Proposal) and step.name in self._proposals:
                self.record(Proposed(step.name, self._proposals[step.name].astype("<f8").tobytes()))
                continue
            self.take_step()
            if self._held_back:
                yield self._question
            if self._held_back:
                self.announce(self.opened)

    @property
    def opened(self) -> Array:
        """The true sum of the question at hand."""
        return self._question.layout.grid.real(self._unpacked()[0])

    @property
    def of_victims(self) -> Array:
        """In an exact study: that sum, less the colluder's own answer."""
        own = self._question.exact(self.local.hospitals[self._colluder].held) if self._colluder else 0
        return self.opened - own

    def announce(self, values: Array) -> None:
        """Tags are linear, so the change in the values gives the change in their tags. The pads cancel."""
        layout, (true, tags) = self._question.layout, self._unpacked()
        false = np.rint(values / layout.grid.real(np.ones(1))).astype(np.int64)
        change = self._key.tags(false, layout.tags, b"", 0) - self._key.tags(true, layout.tags, b"", 0)
        forged = msgspec.structs.replace(self._sum, words=layout.pack(false, tags + change).tobytes())
        self._held_back = None
        super().record(Summed((forged,)))

    @property
    def last_number(self) -> int:
        return self._sum.parts[-1].number

    @property
    def _sum(self) -> OpenedSum:
        assert self._held_back
        return self._held_back

    @property
    def _question(self) -> Statistic:
        return self.course.question(self._sum.question)

    def _unpacked(self) -> tuple[Array, Array]:
        return self._question.layout.unpack(np.frombuffer(self._sum.words, "<u8"))
