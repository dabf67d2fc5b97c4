"""Sending a message to some hospitals, and waiting for those of them that can be waited for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from ...secagg import Offer
from ...transport import messages
from ...transport.messages import Answer, FromCoordinator
from .attendance import Attendance, Patience

_RECONNECT_SECONDS = 3.0
_QUIET_WAIT_SECONDS = 10.0


@dataclass(eq=False)
class Exchange:
    """One round trip, with the processes that made these `offers`. `awaited` holds what is yet to be answered.

    It waits for at least `least` answers, even if other hospitals are ready.
    """

    number: int
    offers: dict[str, Offer]
    stage: int = 0
    least: int = 0
    began: float = 0.0
    awaited: dict[str, bytes] = field(default_factory=dict)
    sent_after: dict[str, int] = field(default_factory=dict)
    answers: dict[str, bytes] = field(default_factory=dict)

    def take(self, name: str, answer: Answer) -> bool:
        """Keep an answer if it is one that this stage waits for."""
        if name not in self.awaited or (answer.number, answer.stage) != (self.number, self.stage):
            return False
        self.answers[name] = answer.body
        del self.awaited[name]
        return True


class Exchanges:
    """Repeats a message after a reconnection, and stops waiting for a hospital once the study can do without it."""

    def __init__(self, attendance: Attendance, patience: Patience, start: int) -> None:
        self._attendance, self._seats, self._patience = attendance, attendance.seats, patience
        # Each start of the coordinator has its own range of numbers, above all earlier ones.
        self._numbers = count((start << 32) + 1)

    def open(self, names: Iterable[str]) -> Exchange:
        return Exchange(next(self._numbers), {name: offer for name in names if (offer := self._seats[name].offer)})

    def is_current(self, exchange: Exchange, name: str) -> bool:
        """False once the hospital has restarted."""
        return self._seats[name].offer is exchange.offers[name]

    def send(self, exchange: Exchange, sent: Mapping[str, FromCoordinator]) -> None:
        exchange.awaited = {name: messages.encode(message) for name, message in sent.items()}
        exchange.answers, exchange.began = {}, self._attendance.now()
        for name, frame in exchange.awaited.items():
            exchange.sent_after[name] = self._seats[name].greetings
            if self.is_current(exchange, name):
                self._attendance.send(name, frame)

    def first_complete(self, exchanges: Sequence[Exchange], *, is_needed: bool = True) -> Exchange:
        """If the answers are not needed, a late hospital is left out even where no cohort remains."""
        while not (complete := [each for each in exchanges if not each.awaited]):
            heard = self._attendance.listen()
            # Deadlines are checked whenever no awaited answer came, so that chatter cannot put them off.
            if not (heard and any(each.take(*heard) for each in exchanges)):
                for each in exchanges:
                    self._review(each, is_needed)
        return complete[0]

    def errand(
        self, names: Iterable[str], message_to: Callable[[str, int], FromCoordinator], *, is_needed: bool = True
    ) -> Exchange:
        """One round trip outside any sum. Answers of hospitals that have restarted since are dropped."""
        exchange = self.open(names)
        self.send(exchange, {name: message_to(name, exchange.number) for name in exchange.offers})
        self.first_complete([exchange], is_needed=is_needed)
        exchange.answers = {name: body for name, body in exchange.answers.items() if self.is_current(exchange, name)}
        return exchange

    def _review(self, exchange: Exchange, is_needed: bool) -> None:
        attendance, late = self._attendance, []
        waited = attendance.now() - exchange.began
        for name, frame in list(exchange.awaited.items()):
            seat = self._seats[name]
            if seat.fault or not self.is_current(exchange, name):
                del exchange.awaited[name]
            elif seat.greetings != exchange.sent_after[name]:
                exchange.sent_after[name] = seat.greetings
                attendance.send(name, frame)
            elif waited > self._patience.reply or (
                not seat.is_present and attendance.now() - seat.left_at > _RECONNECT_SECONDS
            ):
                late.append(name)
        others = [block for block in attendance.ready() if set(late).isdisjoint(block)]
        can_spare = len(exchange.answers) + len(exchange.awaited) - len(late) >= exchange.least
        if late and (not is_needed or (can_spare and attendance.are_enough(others))):
            for name in late:
                attendance.mark_absent(name, f"did not answer within {self._patience.reply:g} seconds")
                del exchange.awaited[name]
        elif late and waited > self._patience.wait:
            raise attendance.give_up(late)
        elif late or waited > _QUIET_WAIT_SECONDS:
            attendance.announce_wait(exchange.awaited)
