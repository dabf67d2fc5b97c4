"""The coordinator's one way to learn anything: ask whole cohorts for a secure sum.

Theory of operation. A query is put to some blocks as an *attempt*, under a new number. Outside training those are
always all of its analysis's hospitals, and an attempt that fails is made again, over the same ones, once they are back.
In a round, an attempt ends in one of these ways, and the parts that open are added up into one entry.

    it opens                     it is a part of the sum
    someone dropped out or lied  it is made again without that block
    it is noise                  each block is asked alone; one that makes noise three times is benched
    everyone refuses the news    the study stops, and the last sum is taken back
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.course import Asked
from ...core.entries import OpenedSum, Part
from ...core.study import Cohort
from ...core.transcript import Transcript
from ...errors import Dropout, ProtocolError, StudyStopped
from ...secagg import Collecting, Opened, PeerFault
from ...secagg.tags import false_sum
from ...transport.messages import Request, Step
from ..observer import Observer
from .attendance import Attendance
from .briefing import Briefing
from .exchange import Exchange, Exchanges

_STRIKES = 3


class Disowned(StudyStopped):
    """Every hospital that was asked has found the last sum false, so one of them sent a wrong tag."""


@dataclass(frozen=True, eq=False)
class _Attempt:
    """One sum in flight."""

    asked: Asked
    blocks: list[Cohort]
    exchange: Exchange
    collecting: Collecting


class Sums:
    """Runs attempts until each query has opened, or has lost its hospitals."""

    def __init__(
        self,
        transcript: Transcript,
        attendance: Attendance,
        exchanges: Exchanges,
        briefing: Briefing,
        observer: Observer,
    ) -> None:
        self._transcript, self._study, self._attendance = transcript, transcript.study, attendance
        self._exchanges, self._briefing, self._observer = exchanges, briefing, observer
        self._strikes: Counter[Cohort] = Counter()

    def gather(self, asks: Sequence[tuple[Asked, list[Cohort]]]) -> list[OpenedSum | None]:
        """Run sums over disjoint blocks side by side. A sum that lost all its blocks gives None."""
        parts: dict[Asked, list[tuple[Part, np.ndarray]]] = {asked: [] for asked, _ in asks}
        running = {each.exchange: each for asked, blocks in asks for each in self._start(asked, [blocks])}
        while running:
            attempt = running.pop(self._exchanges.first_complete(list(running)))
            running |= {each.exchange: each for each in self._advance(attempt, parts[attempt.asked])}
        return [_together(asked, opened) if opened else None for asked, opened in parts.items()]

    def _start(self, asked: Asked, choices: Sequence[list[Cohort]]) -> list[_Attempt]:
        """An attempt for each list of blocks, unless a member has restarted since it was briefed."""
        study, transcript, briefing, attempts = self._study, self._transcript, self._briefing, []
        for blocks in choices:
            names = study.in_order(name for block in blocks for name in block)
            if not (self._attendance.are_enough(blocks) and briefing.are_briefed(names)):
                continue
            exchange, places = self._exchanges.open(names), study.places_of(names)
            exchange.least = 0 if asked.release.is_round else len(names)
            collecting = study.protocol.collect(
                transcript.sum_of(asked, exchange.number, list(exchange.offers.values()))
            )
            requests = {
                name: Request(
                    study.digest,
                    exchange.number,
                    briefing.news_for(name),
                    transcript.head,
                    asked.label,
                    places,
                    *briefing.keys_for(name, exchange.offers),
                )
                for name in next(collecting)
            }
            self._exchanges.send(exchange, requests)
            attempts.append(_Attempt(asked, blocks, exchange, collecting))
        return attempts

    def _advance(self, attempt: _Attempt, parts: list[tuple[Part, np.ndarray]]) -> list[_Attempt]:
        """Take an attempt whose stage is complete further. Returns what runs in its place."""
        exchange, study = attempt.exchange, self._study
        self._briefing.note_answers(exchange, self._transcript.position)
        try:
            sent = self._next_stage(attempt)
        except ProtocolError as fault:
            return self._start(attempt.asked, self._retries(attempt, fault))
        if isinstance(sent, Opened):
            parts.append((Part(exchange.number, study.places_of(sent.contributors)), sent.total))
            for block in attempt.blocks:
                del self._strikes[block]
            return []
        exchange.stage += 1
        if exchange.stage == study.protocol.round_trips - 1:
            exchange.least = study.threshold  # hospitals that release shares will not answer this query again
        steps = {name: Step(study.digest, exchange.number, exchange.stage, body) for name, body in sent.items()}
        self._exchanges.send(exchange, steps)
        return [attempt]

    def _next_stage(self, attempt: _Attempt) -> dict[str, bytes] | Opened:
        exchange = attempt.exchange
        is_last = exchange.stage == self._study.protocol.round_trips - 1
        if not (attempt.asked.release.is_round or is_last or len(exchange.answers) == len(exchange.offers)):
            raise Dropout("dropout", "A hospital of the analysis did not answer.")
        try:
            return attempt.collecting.send(exchange.answers)
        except StopIteration as finished:
            self._transcript.layout(attempt.asked).unpack(
                finished.value.total
            )  # raises for what hospitals would refuse
            return finished.value

    def _retries(self, attempt: _Attempt, fault: ProtocolError) -> list[list[Cohort]]:
        attendance, answers, is_round = self._attendance, attempt.exchange.answers, attempt.asked.release.is_round
        if isinstance(fault, PeerFault):
            attendance.bench(fault.peer, fault)
        if isinstance(fault, PeerFault | Dropout):
            self.stop_if_disowned(attempt.exchange.offers)
            remaining = attendance.ready(block for block in attempt.blocks if answers.keys() >= set(block))
            return [remaining] if is_round else []
        self._observer.note(f"A sum did not open. {fault}")
        if is_round and len(attempt.blocks) > 1 and not self._study.protocol.survives_dropouts:
            # Noise does not say whose fault it is. Asking each cohort alone does.
            return [[block] for block in attendance.ready(attempt.blocks)]
        self._strikes.update(attempt.blocks)
        for block in attempt.blocks:
            for name in block if self._strikes[block] >= _STRIKES else ():
                attendance.bench(name, fault)
        return []

    def stop_if_disowned(self, asked: Collection[str]) -> None:
        """Fewer than all could be liars; and once anyone has built on a sum, it can no longer be taken back."""
        seats = self._attendance.seats
        refused = [name for name in asked if (fault := seats[name].fault) and fault.code == false_sum().code]
        is_built_on = any(seat.signature or seat.position == self._transcript.position for seat in seats.values())
        if len(refused) == len(asked) >= self._study.threshold and not is_built_on:
            raise Disowned(
                "The hospitals found the last sum false, so one of them sent a damaged answer. [false-sum] "
                "Run the same commands again everywhere to take that sum again."
            )


def _together(asked: Asked, opened: Sequence[tuple[Part, np.ndarray]]) -> OpenedSum:
    parts, words = zip(*opened, strict=True)
    return OpenedSum(asked.label, parts, sum(words[1:], words[0]).tobytes())
