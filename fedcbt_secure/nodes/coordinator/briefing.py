"""What hospitals must have before a sum: their peers' keys, and the transcript so far."""

from collections.abc import Iterable, Sequence

import msgspec

from ...core.entries import parse
from ...core.study import Study
from ...errors import ProtocolError
from ...secagg import Capsule, Offer
from ...secagg.party import verify_capsule
from ...transport.messages import MOST_ENTRIES, MOST_ENTRY_BYTES, Follow, Meet, News
from .attendance import Attendance
from .checkpoint import Checkpoint
from .exchange import Exchange, Exchanges

_CAPSULES = msgspec.msgpack.Decoder(list[Capsule])


class Briefing:
    """While nobody restarts or falls behind, all of it fits into the requests and costs no round trip."""

    def __init__(self, study: Study, attendance: Attendance, exchanges: Exchanges, checkpoint: Checkpoint) -> None:
        self._study, self._attendance, self._exchanges, self._checkpoint = study, attendance, exchanges, checkpoint
        self._seats = attendance.seats

    def news_for(self, name: str) -> News:
        first = min(self._seats[name].position, len(self._checkpoint))
        return News(first, self._checkpoint.entries(first, MOST_ENTRIES, MOST_ENTRY_BYTES))

    def is_behind(self, name: str) -> bool:
        """Whether the hospital lacks more than one message can carry."""
        return len(self._checkpoint) - self._seats[name].position > 1 and self.news_for(name).end < len(
            self._checkpoint
        )

    def keys_for(self, name: str, offers: dict[str, Offer]) -> tuple[tuple[Offer, ...], tuple[Capsule, ...]]:
        seat = self._seats[name]
        if seat.knows.issuperset(offers):
            return (), ()
        unknown = [peer for peer in offers if peer not in seat.knows]
        return tuple(offers[peer] for peer in unknown), tuple(filter(None, map(seat.capsules.get, unknown)))

    def note_answers(self, exchange: Exchange, position: int) -> None:
        """Whoever answered a request has taken in its news and its keys."""
        current = {name for name in exchange.offers if self._exchanges.is_current(exchange, name)}
        for name in current.intersection(exchange.answers):
            self._seats[name].position = position
            self._seats[name].knows |= current

    def are_briefed(self, names: Sequence[str]) -> bool:
        return not (any(map(self.is_behind, names)) or self._strangers(names))

    def brief(self, names: Sequence[str]) -> None:
        """One round trip towards `are_briefed`."""
        if behind := [name for name in names if self.is_behind(name)]:
            self.catch_up(behind)
        elif strangers := self._strangers(names):
            self._introduce(strangers)

    def catch_up(self, names: Iterable[str], *, is_needed: bool = True) -> None:
        news = {name: self.news_for(name) for name in names}
        exchange = self._exchanges.errand(
            news, lambda name, number: Follow(self._study.digest, number, news[name]), is_needed=is_needed
        )
        for name in exchange.answers:
            self._seats[name].position = news[name].end

    def _strangers(self, names: Sequence[str]) -> dict[str, list[Offer]]:
        """For each of these hospitals, in the study's order, the later ones for which it has made no capsule."""
        strangers: dict[str, list[Offer]] = {}
        for place, name in enumerate(names):
            seat = self._seats[name]
            if seat.offer and len(seat.capsules) < self._study.places[name]:
                for earlier in set(names[:place]).difference(seat.capsules):
                    strangers.setdefault(earlier, []).append(seat.offer)
        return strangers

    def _introduce(self, strangers: dict[str, list[Offer]]) -> None:
        study = self._study
        exchange = self._exchanges.errand(
            strangers, lambda name, number: Meet(study.digest, number, tuple(strangers[name]))
        )
        for name, body in exchange.answers.items():
            try:
                capsules = parse(_CAPSULES, body)
                if len(capsules) != len(strangers[name]):
                    raise ProtocolError("bad-answer", "Its capsules are not one for each peer.")
                for capsule, offer in zip(capsules, strangers[name], strict=True):
                    verify_capsule(capsule, exchange.offers[name], offer, study.digest, study.identities)
                    if self._seats[offer.name].offer is offer:
                        self._seats[offer.name].capsules[name] = capsule
            except ProtocolError as fault:
                self._attendance.turn_away(name, fault)
