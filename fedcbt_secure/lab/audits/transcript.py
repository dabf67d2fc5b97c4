"""What the coordinator sent and received, and what it can read in that."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from ...core.study import Study
from ...phases.course import Course, Rehearsal
from ...secagg.fixed_point import CHECK_WORDS
from ...statistics import Statistic
from ...transport import messages

Question = TypeVar("Question", bound=Statistic)


def read_unmasked(question: Statistic, answers: Iterable[bytes]) -> np.ndarray:
    """The values in the sum of these answers, as if every mask in it had cancelled."""
    words = np.sum([np.frombuffer(answer, "<u8") for answer in answers], axis=0)
    return question.layout.grid.real(question.layout.unpack(words[:-CHECK_WORDS])[0])


@dataclass
class Exchange:
    """One sum: the question, and each hospital's answer as it arrived."""

    question: Statistic
    answers: dict[str, bytes] = field(default_factory=dict)

    @property
    def total(self) -> np.ndarray:
        return read_unmasked(self.question, self.answers.values())

    def taken_at_face_value(self, name: str) -> np.ndarray:
        """One hospital's update, read as if it had no mask."""
        return read_unmasked(self.question, [self.answers[name]])


class Transcript:
    """Pass it to a local study as its tap. It serves protocols of one round trip."""

    def __init__(self, study: Study) -> None:
        self._course, self._by_number = Course(study, Rehearsal()), dict[int, Exchange]()

    def __call__(self, name: str, sent: bytes, received: bytes) -> None:
        message, answer = messages.decode_from_coordinator(sent), messages.decode_from_hospital(received)
        if isinstance(message, messages.Request | messages.Follow):
            for entry in message.news.entries[self._course.position - message.news.first :]:
                self._course.take(entry)
        if isinstance(message, messages.Request) and isinstance(answer, messages.Answer):
            if message.number not in self._by_number:
                self._by_number[message.number] = Exchange(self._course.question(message.question))
            self._by_number[message.number].answers[name] = answer.body

    def of(self, *names: str) -> list[Exchange]:
        """The sums of the statistics with these names, or all of them."""
        return [each for each in self._by_number.values() if each.question.name in names or not names]

    def sums(self, kind: type[Question]) -> list[tuple[Question, np.ndarray]]:
        """Each question of this kind, with its opened sum."""
        return [(each.question, each.total) for each in self._by_number.values() if isinstance(each.question, kind)]
