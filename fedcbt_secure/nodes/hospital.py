"""A hospital as a state machine: frames in, frames out. It trusts nothing that the coordinator says.

Theory of operation. The hospital runs the study's analyses itself, over the transcript that arrives with the messages.
A request only names a query, and only the gate answers it. Any refusal ends the sum in flight.

    message   needs                                                   does
    deal      no tag key yet                                          draws one, and seals it to every card
    confirm   a key signed by its dealer                              says whether its own box opens
    meet      offers signed by their owners                           returns a capsule for each later peer
    follow    entries that pass the verifier                          moves on in the transcript
    request   that, the newest head, its hospitals, an unused number  writes the ledger; starts a sum
    step      to be the next stage of the sum in flight               takes that sum further
    finish    a transcript after which no analysis asks anything      sets `outcome`
"""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from ..analyses.plan import analyses_of
from ..core.admission import admitted
from ..core.batches import Own
from ..core.course import Asked, Course, Outcome, Rehearsal
from ..core.entries import decode_entry
from ..core.gate import Gate
from ..core.keys import PrivateKey
from ..core.ledger import Ledger
from ..core.policy import Policy
from ..core.queries import Check
from ..core.study import Study
from ..core.transcript import final_statement
from ..core.verifier import Verifier
from ..data.plausible import check_plausible
from ..data.subjects import Subjects
from ..errors import FedCBTError, OtherUnits, ProtocolError, StudyStopped
from ..secagg import Contributing, Party, Sum
from ..secagg.dealing import Dealt, deal
from ..text import printable
from ..transport import messages
from ..transport.messages import Answer, Confirm, Deal, Finish, Follow, Hello, Meet, Refusal, Request, Step, Stop

Work = Deal | Confirm | Meet | Follow | Request | Step | Finish


@dataclass
class _InFlight:
    """A sum, with the last frame of it and the reply, which is sent again if the frame comes again."""

    asked: Asked
    task: Sum
    running: Contributing
    stage: int = 0
    frame: bytes = b""
    reply: bytes = b""


class Hospital:
    """Checks the study, the data and the ledger when it is made, and sends nothing until asked.

    In a `rehearsal` on one machine the study is not held to the policy, so that unprotected baselines can run.
    `no_dp` is this hospital's own consent to a study without DP.
    """

    def __init__(
        self,
        study: Study,
        key: PrivateKey,
        data: Mapping[str, Subjects],
        policy: Policy,
        ledger: Ledger,
        *,
        device: str = "cpu",
        allow_change: bool = False,
        no_dp: bool = False,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        study.member(key.card)
        self.study, self.name, self.ledger, self._key = study, key.name, ledger, key
        if not rehearsal:
            policy.check_study(study, key.name, no_dp)
        self.groups, entry = admitted(study, key.name, policy, data)
        self.left_out = len({person for subjects in data.values() for person in subjects.left_out})  # for its own page
        if not rehearsal:
            policy.check_timing(study, sum(len(group.ids) for group in self.groups))
            for group in self.groups:
                for subjects in group.panels:
                    check_plausible(subjects)
        self._admission, self._is_entered = (entry, policy.cap, allow_change), False
        ledger.check(*self._admission)
        self.gate = Gate(study, self.groups, Own(study.places[key.name], policy.least_cell, device), ledger)
        self._analyses = analyses_of(study)
        if device != "cpu":
            self.warm_up()  # a wrong device must show before anything is spent
        self.course = Course(study, self._analyses, rehearsal, self._take_own)
        self.outcome: Outcome | None = None
        self._party = Party(key.name, key.signing, study.identities, study.digest)
        self._verifier = Verifier(self.course, key.name, key.transport, self.gate, ledger)
        self._transcript = self._verifier.transcript
        self._sum: _InFlight | None = None

    def warm_up(self) -> None:
        for analysis in self._analyses:
            analysis.warm_up(self.gate.own.device)
        if self.study.settings.is_private:
            from ..core.randomness import with_noise  # slow to import

            with_noise(np.zeros(1), self.study.budget.noises[0])

    def reserve(self) -> None:
        """Hold the study's epsilon in the ledger, before anyone counts on this hospital."""
        self.ledger.reserve(*self._admission)

    def hello(self) -> bytes:
        return self._logged("hello", Hello(self.study.digest, self._party.offer, self._transcript.position))

    def receipt(self) -> bytes:
        return self._logged("receipt", receipt_of(self.study, self._key, self.ledger))

    def refusal(self, fault: FedCBTError) -> bytes:
        return self._logged("refusal", refusal_of(self.study, fault))

    def handle(self, frame: bytes) -> bytes | None:
        """The reply to a frame from the coordinator, if it needs one. Raises if the frame must be refused."""
        if self._sum and frame == self._sum.frame:
            return self._logged_reply(self._sum)
        message = message_in(self.study, frame)
        if isinstance(message, messages.Ping | messages.Received):
            return None
        in_flight, self._sum = self._sum, None
        try:
            with np.errstate(all="ignore"):
                return self._act(message, frame, in_flight)
        except OtherUnits:
            # Pinned first: were the last sum taken again on mended values, the difference would be this hospital's.
            self._verifier.pin()
            self.ledger.allow_other_values(self._admission[0])
            raise

    def _act(self, message: Work, frame: bytes, in_flight: _InFlight | None) -> bytes | None:
        study = self.study
        match message:
            case Deal(number=number):
                if self._transcript.position:
                    raise ProtocolError("rewound-step", "The coordinator asks for a second key to check sums with.")
                dealt = deal(
                    study.digest, self.name, self._party.sign, [each.transport_key for each in study.hospitals]
                )
                return self._logged("keys", Answer(study.digest, number, 0, msgspec.msgpack.encode(dealt)))
            case Confirm(number=number, dealt=content):
                return self._logged("keys", Answer(study.digest, number, 0, bytes([self._opens(content)])))
            case Meet(number=number, offers=offers):
                capsules = self._party.meet(offers)
                return self._logged("keys", Answer(study.digest, number, 0, msgspec.msgpack.encode(capsules)))
            case Follow(number=number, news=news):
                self._verifier.follow(news.first, news.entries)
                return self._logged("follow", Answer(study.digest, number, 0, b""))
            case Finish():
                self._finish(message)
                return None
            case Request():
                in_flight = self._begin(message)
                body = next(in_flight.running)
            case Step():
                in_flight, body = self._continue(in_flight, message)
        in_flight.frame = frame
        in_flight.reply = messages.encode(Answer(study.digest, message.number, in_flight.stage, body))
        self._sum = in_flight
        return self._logged_reply(in_flight)

    def _enter(self) -> None:
        """Charge the study to the ledger, before the first work on subjects."""
        if not self._is_entered:
            self.ledger.enter(*self._admission)
            self._is_entered = True

    def _take_own(self, step: Asked | Check) -> None:
        if self.name in self.course.hospitals:
            self._enter()
            self.gate.take_own(step)

    def _opens(self, content: bytes) -> bool:
        dealt = decode_entry(content)
        try:
            return isinstance(dealt, Dealt) and bool(self._verifier.key_in(dealt))
        except ProtocolError:
            return False

    def _begin(self, request: Request) -> _InFlight:
        study, verifier, transcript = self.study, self._verifier, self._transcript
        verifier.require_head(request.news.first, request.news.entries, request.head)
        asked = transcript.asked(request.label)
        names = transcript.participants(asked, request.places)
        if self.name not in names:
            raise ProtocolError("bad-participants", "This hospital is not among the request's participants.")
        self._party.meet(request.offers)
        self._party.accept(request.capsules)
        task = transcript.sum_of(asked, request.number, [self._party.offer_of(name) for name in names])
        self._enter()
        with self.ledger.transaction():
            self.ledger.claim_sum(study.digest, request.number, study.most_sums)
            verifier.pin()

        def words() -> np.ndarray:
            return verifier.tagged(asked, request.number, self.gate.answer(asked))

        return _InFlight(asked, task, study.protocol.start(task, self._party, words))

    def _continue(self, in_flight: _InFlight | None, step: Step) -> tuple[_InFlight, bytes]:
        last_stage = self.study.protocol.round_trips - 1
        is_next = in_flight and (step.number, step.stage) == (in_flight.task.number, in_flight.stage + 1)
        if in_flight is None or not is_next or step.stage > last_stage:
            raise ProtocolError("out-of-turn", "The message is not the next stage of the running sum.")
        in_flight.stage += 1
        body = in_flight.running.send(step.body)
        if in_flight.stage == last_stage:
            # The sum can now be opened. Opening the same answers again among other hospitals would bare one.
            self.ledger.forget_answers(self.study.digest)
        return in_flight, body

    def _finish(self, finish: Finish) -> None:
        self._verifier.require_head(finish.news.first, finish.news.entries, finish.head)
        if self.course.step:
            raise ProtocolError("false-result", "The coordinator ends the study before its last step.")
        self._verifier.pin()
        self.ledger.forget_answers(self.study.digest)
        self.outcome = self.course.outcome

    def _logged(self, purpose: str, message: messages.FromHospital) -> bytes:
        frame = messages.encode(message)
        self.ledger.log(self.study.digest, purpose, (), frame)
        return frame

    def _logged_reply(self, in_flight: _InFlight) -> bytes:
        self.ledger.log(self.study.digest, in_flight.asked.label, in_flight.task.participants, in_flight.reply)
        return in_flight.reply


def message_in(study: Study, frame: bytes) -> messages.Ping | messages.Received | Work:
    """Raises if the coordinator stops the study, or holds another."""
    message = messages.decode_from_coordinator(frame)
    if isinstance(message, Stop):
        raise StudyStopped(f"The coordinator says: {printable(message.reason)} [{printable(message.code)}]")
    if message.study != study.digest:
        raise ProtocolError("other-study", "The message belongs to another study. Compare fingerprints.")
    return message


def receipt_of(study: Study, key: PrivateKey, ledger: Ledger) -> messages.Receipt:
    """For a finished study, whose last place in the ledger is the end of its transcript."""
    _, head = ledger.point(study.digest) or (0, b"")
    return messages.Receipt(study.digest, key.signing.sign(final_statement(study, head)))


def refusal_of(study: Study, fault: FedCBTError) -> Refusal:
    """Only a protocol error's own fixed words may leave; any other error could name a subject."""
    local = ProtocolError("local-error", "The hospital stopped for a reason of its own.")
    told = fault if isinstance(fault, ProtocolError) else local
    return Refusal(study.digest, told.code, told.reason)
