"""Handing the end of the transcript to the hospitals, and collecting their receipts."""

from collections.abc import Callable

from ...core.transcript import Transcript, final_statement
from ...errors import ProtocolError, StudyStopped
from ...secagg.party import verify
from ...text import listing
from ...transport import messages
from ...transport.messages import Finish
from .attendance import Attendance
from .briefing import Briefing
from .checkpoint import Checkpoint


class Delivery:
    """A hospital has its result once the checkpoint holds its signature on the transcript's final hash."""

    def __init__(
        self, transcript: Transcript, attendance: Attendance, briefing: Briefing, checkpoint: Checkpoint
    ) -> None:
        self._transcript, self._study = transcript, transcript.study
        self._attendance, self._briefing, self._checkpoint = attendance, briefing, checkpoint
        self._seats = attendance.seats
        # Each hospital that was sent the end, with the greeting after which it was.
        self.offered_to: dict[str, int] = {}
        for name, signature in checkpoint.signatures.items():
            self._seats[name].signature = signature

    @property
    def missing(self) -> list[str]:
        """Those of the last analysis, and dropped ones that are here, who have not signed."""
        owed = (*self._transcript.course.hospitals, *(name for name, seat in self._seats.items() if seat.is_present))
        return [name for name in self._seats if name in owed and name not in self._checkpoint.signatures]

    @property
    def is_refused(self) -> bool:
        """By a whole cohort's worth of hospitals, with none accepting."""
        refusing = self._refusing()
        return len(refusing) == len(self.offered_to) >= self._study.threshold

    def go_on(self, seconds: float, until: Callable[[], bool]) -> None:
        """The wait starts afresh whenever a hospital is catching up."""

        def is_due() -> bool:
            self._offer()
            return until() or bool(self._behind())

        while self._attendance.wait_until(is_due, seconds, self.missing) and not until():
            self._briefing.catch_up(self._behind(), is_needed=False)

    def stop_if_refused(self) -> None:
        if (refusing := self._refusing()) and not self._checkpoint.signatures:
            raise StudyStopped(f"{listing(refusing)} refused the result: {self._seats[refusing[0]].fault}")

    def _refusing(self) -> list[str]:
        return [
            name for name in self.offered_to if (fault := self._seats[name].fault) and fault.code.startswith("false-")
        ]

    def _behind(self) -> list[str]:
        return [name for name in self.missing if self._seats[name].is_present and self._briefing.is_behind(name)]

    def _take_signature(self, name: str, signature: bytes) -> None:
        try:
            verify(self._study.identities, name, signature, final_statement(self._study, self._transcript.head))
            self._checkpoint.note_signature(name, signature)
        except ProtocolError as fault:
            self._seats[name].signature = b""
            self._attendance.turn_away(name, fault)

    def _offer(self) -> None:
        for name in self.missing:
            seat = self._seats[name]
            if seat.signature:
                self._take_signature(name, seat.signature)
            elif seat.offer and self.offered_to.get(name) != seat.greetings and not self._briefing.is_behind(name):
                self.offered_to[name] = seat.greetings
                finish = Finish(self._study.digest, self._briefing.news_for(name), self._transcript.head)
                self._attendance.send(name, messages.encode(finish))
