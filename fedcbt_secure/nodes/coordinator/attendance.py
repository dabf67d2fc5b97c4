"""Who is connected to the coordinator, and for whom it waits.

Theory of operation. Each hospital has a `Seat`, which only these events change:

    event                                  the seat is then
    a valid hello                          present; after a new offer, its peers must meet it again
    an answer, unless it is benched        present
    a failed send, or a missed deadline    absent, until it is heard from
    a refusal, or a message that is wrong  benched: absent until it says hello again
    a receipt                              done, if its signature holds
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ...core.study import Cohort, Study
from ...errors import ProtocolError, StudyStalled, StudyStopped
from ...secagg import Capsule, Offer
from ...secagg.masks import agree
from ...secagg.party import copied_key, encapsulate, new_exchange_key, point_of, verify_offer
from ...text import listing, printable
from ...transport import messages
from ...transport.messages import Answer, Check, FromHospital, Hello, Ping, Receipt, Received, Refusal, Stop
from ..observer import Observer
from .status import CONNECTED

# After a message the coordinator looks up four times a second. The longer nothing happens, the less often it does.
_PROBE_SECONDS, _SHARE_OF_QUIET, _LONGEST_PAUSE_SECONDS = 1.0, 0.05, 15.0
# Refusals that would only be repeated, however often the same commands were run.
FINAL_REFUSALS = (
    *("budget-spent", "forked", "impossible-sum", "leverage", "out-of-range", "reused-sum", "rewound-step"),
    *("lone-hospital", "too-few-subjects", "too-many-sums", "unplanned"),
)
# After these, a hospital mends something of its own and comes back.
_PASSING_REFUSALS = ("local-error", "other-study", "other-units")


class Link(Protocol):
    """The coordinator's end of a transport. Names are authenticated by the transport."""

    def send(self, name: str, frame: bytes) -> bool: ...

    def receive(self, timeout: float) -> tuple[str, bytes] | None: ...

    def now(self) -> float: ...


@dataclass(frozen=True)
class Patience:
    """In seconds: for one answer before its cohort sits a round out, and for a study that cannot go on.

    The lead may `drop` some hospitals' cohorts for good or, with `start_with_any`, those that are not there at first.
    """

    reply: float = 120.0
    wait: float = 3600.0
    start_with_any: bool = False
    drop: tuple[str, ...] = ()


@dataclass
class Seat:
    """`position` is how much of the transcript the hospital has, and `knows` whose present keys.

    `capsules` are those that earlier hospitals made for its present offer, by sender.
    """

    offer: Offer | None = None
    greetings: int = 0
    is_present: bool = False
    left_at: float = 0.0
    fault: ProtocolError | None = None
    signature: bytes = b""
    position: int = 0
    knows: set[str] = field(default_factory=set)
    capsules: dict[str, Capsule] = field(default_factory=dict)


class Refused(StudyStopped):
    """A hospital that the study needs has refused for good."""


class Attendance:
    """The seats, and the one place where messages from hospitals are read."""

    def __init__(self, study: Study, link: Link, observer: Observer) -> None:
        self._study, self._link, self._observer = study, link, observer
        self.now = link.now
        self.seats = {name: Seat() for name in study.names}
        self._ping = messages.encode(Ping(study.digest))
        self._probed_at = self._stirred_at = link.now()
        self._waiting_for: list[str] = []

    @property
    def absent(self) -> list[str]:
        return [name for name, seat in self.seats.items() if not seat.is_present]

    def ready(self, blocks: Iterable[Cohort] | None = None) -> list[Cohort]:
        """The blocks (all of the study's by default) whose members are all here."""
        absent = set(self.absent)
        return [block for block in (self._study.blocks if blocks is None else blocks) if absent.isdisjoint(block)]

    def are_enough(self, blocks: Sequence[Cohort]) -> bool:
        return sum(map(len, blocks)) >= self._study.threshold

    def send(self, name: str, frame: bytes) -> None:
        if not self._link.send(name, frame):
            self.mark_absent(name, "disconnected")

    def mark_absent(self, name: str, why: str) -> None:
        seat = self.seats[name]
        if seat.is_present:
            seat.is_present = False
            seat.left_at = self._stirred_at = self.now()
            if not seat.signature:
                self._observer.seat(name, why)
                self._observer.note(f"{name} {why}.")

    def bench(self, name: str, fault: ProtocolError) -> None:
        seat = self.seats[name]
        if not seat.is_present and not seat.fault:
            self._observer.note(f"{name} is not taking part: {fault}")
        self.mark_absent(name, f"is left out: {str(fault).rstrip('.')}")
        seat.fault = fault
        self._observer.seat(name, f"stopped: {fault}")

    def turn_away(self, name: str, fault: ProtocolError) -> None:
        self.bench(name, fault)
        self._link.send(name, messages.encode(Stop(self._study.digest, fault.code, fault.reason)))

    def listen(self, at_most: float = math.inf) -> tuple[str, Answer] | None:
        """Deal with at most one message; return it if it is an answer. No message can raise from here."""
        pause = min(max(_SHARE_OF_QUIET * (self.now() - self._stirred_at), _PROBE_SECONDS / 4), _LONGEST_PAUSE_SECONDS)
        received = self._link.receive(min(pause, at_most))
        if received is None:
            if self.now() - self._probed_at >= _PROBE_SECONDS:
                self._probed_at = self.now()
                for name in self.seats.keys() - self.absent:
                    self.send(name, self._ping)
            return None
        (name, frame), self._stirred_at = received, self.now()
        try:
            return self._accept(name, messages.decode_from_hospital(frame))
        except ProtocolError as fault:
            self.turn_away(name, fault)
            return None

    def wait_until(self, is_done: Callable[[], bool], seconds: float, among: Collection[str]) -> bool:
        deadline = self.now() + seconds
        while not is_done():
            if self.now() >= deadline:
                return False
            self.announce_wait(name for name in self.absent if name in among and not self.seats[name].signature)
            self.listen(max(deadline - self.now(), 0.001))
        self._waiting_for = []
        return True

    def wait_or_give_up(self, is_done: Callable[[], bool], seconds: float, among: Collection[str]) -> None:
        """Give up at once if one of these has refused for good."""

        def is_over() -> bool:
            return is_done() or any(map(self._has_refused_for_good, among))

        if not (self.wait_until(is_over, seconds, among) and is_done()):
            raise self.give_up([name for name in self.absent if name in among])

    def announce_wait(self, names: Iterable[str]) -> None:
        waiting_for = list(names)
        if waiting_for and waiting_for != self._waiting_for:
            self._observer.attendance(f"Waiting for {listing(waiting_for)}.")
        self._waiting_for = waiting_for

    def give_up(self, names: Sequence[str]) -> StudyStopped:
        if final := list(filter(self._has_refused_for_good, names)):
            return Refused(
                f"The study cannot go on, since {listing(final)} refused: {self.seats[final[0]].fault} "
                "Running it again will not help."
            )
        faults = {name: fault for name in names if (fault := self.seats[name].fault)}
        reasons = [f"{name}: {fault}" for name, fault in faults.items()]
        cause = " ".join([f"The study cannot go on without {listing(names)}.", *reasons[:3]])
        if any(fault.code not in _PASSING_REFUSALS for fault in faults.values()):
            return StudyStopped(f"{cause} Mend that and run the same command again, or go on with --drop NAME.")
        return StudyStalled(
            f"{cause} Nothing is lost: run the same command again to resume, with --drop NAME if a hospital is gone "
            "for good."
        )

    def _has_refused_for_good(self, name: str) -> bool:
        return bool((fault := self.seats[name].fault) and fault.code in FINAL_REFUSALS)

    def _accept(self, name: str, message: FromHospital) -> tuple[str, Answer] | None:
        if message.study != self._study.digest:
            raise ProtocolError(
                "other-study",
                f"The study files differ. The coordinator's has the fingerprint {self._study.fingerprint}.",
            )
        seat = self.seats[name]
        match message:
            case Hello():
                self._greet(name, message)
            case Check():
                self._observer.note(f"{name} tested its connection.")
                self._observer.seat(name, "has run --check, and not joined")
                self._link.send(name, self._ping)
            case Refusal(code=code, reason=reason):
                self.bench(name, ProtocolError(printable(code), printable(reason)))
            case Receipt(signature=signature):
                seat.signature = signature
                self._link.send(name, messages.encode(Received(message.study)))
            case Answer() if seat.offer and not seat.fault:
                seat.is_present = True
                self._observer.seat(name, CONNECTED)
                return name, message
        return None

    def _greet(self, name: str, hello: Hello) -> None:
        seat = self.seats[name]
        if hello.offer != seat.offer:
            self._check_offer(name, hello.offer)
            seat.offer, seat.knows, seat.capsules = hello.offer, set(), {}
            for other in self.seats.values():
                other.knows.discard(name)
                other.capsules.pop(name, None)
        seat.greetings, seat.fault, seat.position = seat.greetings + 1, None, hello.position
        self._observer.seat(name, CONNECTED)
        if not seat.is_present:
            seat.is_present = True
            self._observer.attendance(f"{name} connected ({len(self.seats) - len(self.absent)} of {len(self.seats)}).")

    def _check_offer(self, name: str, offer: Offer) -> None:
        """A bad key passed on would make every honest peer refuse."""
        if offer.name != name:
            raise ProtocolError("impostor", "The greeting names another hospital than the one that sent it.")
        verify_offer(offer, self._study.digest, self._study.identities)
        agree(new_exchange_key(), offer.key)
        encapsulate(offer.kem_key)
        others = (seat.offer for other, seat in self.seats.items() if seat.offer and other != name)
        if any(point_of(other.key) == point_of(offer.key) or other.kem_key == offer.kem_key for other in others):
            raise copied_key()
