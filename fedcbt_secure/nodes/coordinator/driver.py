"""The coordinator, over any transport. It runs the same course as the hospitals, and gets each step its entry."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...analyses.plan import analyses_of
from ...core.course import Asked, Begin, Course, Outcome, Rehearsal
from ...core.entries import Abandoned, Begun, Entry, Proposed, Summed, decode_entry, encode_entry
from ...core.queries import Proposal
from ...core.study import Cohort, Study
from ...core.transcript import Transcript
from ...errors import ProtocolError, SettingsError, StudyStopped
from ...learning.seeded import seeded_uniform
from ...secagg.dealing import Dealt
from ...text import listing, suggestion
from ...transport import messages
from ...transport.messages import Confirm, Deal
from ..observer import Observer
from .attendance import Attendance, Link, Patience, Refused
from .briefing import Briefing
from .checkpoint import Checkpoint
from .delivery import Delivery
from .exchange import Exchanges
from .sums import Disowned, Sums

# Which of the ready blocks train in a round (counted from 1).
Schedule = Callable[[list[Cohort], int], list[Cohort]]


def random_schedule(study: Study) -> Schedule:
    def choose(ready: list[Cohort], current_round: int) -> list[Cohort]:
        if len(ready) <= study.blocks_a_round:
            return ready
        order = np.argsort(seeded_uniform(len(ready), "schedule", study.settings.seed, current_round), kind="stable")
        return [ready[index] for index in sorted(order[: study.blocks_a_round])]

    return choose


class Coordinator:
    """Resumes from whatever the checkpoint holds."""

    def __init__(
        self,
        study: Study,
        link: Link,
        *,
        checkpoint: Checkpoint | None = None,
        patience: Patience | None = None,
        observer: Observer | None = None,
        schedule: Schedule | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self._study, self._patience, self._observer = study, patience or Patience(), observer or Observer()
        for name in set(self._patience.drop) - set(study.names):
            raise SettingsError(f"The study has no hospital '{name}' to drop. {suggestion(name, study.names)}")
        self._dropped = {peer for name in self._patience.drop for peer in study.cohort_of(name)}
        self._checkpoint = Checkpoint(study) if checkpoint is None else checkpoint
        self._schedule = schedule or random_schedule(study)
        self.course = Course(study, analyses_of(study), rehearsal)
        self.transcript = Transcript(self.course)
        for content in self._checkpoint:
            self.transcript.take(content)
        self.attendance = Attendance(study, link, self._observer)
        self._exchanges = Exchanges(self.attendance, self._patience, self._checkpoint.note_start())
        self._briefing = Briefing(study, self.attendance, self._exchanges, self._checkpoint)
        self._sums = Sums(self.transcript, self.attendance, self._exchanges, self._briefing, self._observer)
        self._dealers = deque(study.names)

    def learn(self) -> Outcome:
        with self._ending_well():
            if self.course.step:
                self._wait_to_start()
            while self.course.step:
                self.take_step()
            if refusal := self.course.refusal:
                self._end(refusal)
                raise StudyStopped(str(refusal))
        return self.course.outcome

    def take_step(self) -> None:
        """Try for the transcript's next entry. Nothing is recorded if a dropout spoils the attempt."""
        step = self.course.step
        if not self.transcript.position:
            self._deal()
        elif isinstance(step, Begin):
            self._gather(self._remaining, is_round=False)
            self.record(Begun(step.analysis, self._study.places_of(self._remaining)))
        elif isinstance(step, Proposal):
            self.record(Proposed(step.name, np.asarray(step.make(), "<f8").tobytes()))
        elif step and (step.release.is_round or self._remaining == self.course.hospitals):
            self._ask(step)
        else:
            self._abandon()

    def record(self, entry: Entry) -> None:
        content = encode_entry(entry)
        self.transcript.take(content)
        self._checkpoint.append(content)

    def deliver(self, store: Callable[[Outcome], None] = lambda _: None) -> list[str]:
        """Give every hospital the rest of the transcript. Returns those that did not confirm their result in time.

        Only hospitals can check the last sum, so the outcome is stored once one has confirmed it, or none has objected.
        """
        delivery = Delivery(self.transcript, self.attendance, self._briefing, self._checkpoint)
        with self._ending_well():
            delivery.go_on(self._patience.reply, until=lambda: bool(self._checkpoint.signatures) or delivery.is_refused)
            self._sums.stop_if_disowned(delivery.offered_to)
        delivery.stop_if_refused()
        store(self.course.outcome)
        if self._checkpoint.signatures:
            delivery.go_on(self._patience.reply, until=lambda: not delivery.missing)
        return delivery.missing

    @property
    def _remaining(self) -> tuple[str, ...]:
        return tuple(name for name in self.course.hospitals if name not in self._dropped)

    @contextmanager
    def _ending_well(self) -> Iterator[None]:
        try:
            yield
        except Disowned:
            self._checkpoint.take_back()
            raise
        except Refused:
            # Hospitals outwait a coordinator that merely ran out of patience, but not the end of the study.
            self._end(ProtocolError("refused", "The study has ended: a hospital refused to go on, for good."))
            raise

    def _wait_to_start(self) -> None:
        """Rounds take milliseconds, so a study that went on with whoever came first would leave the others out."""
        attendance, study, remaining = self.attendance, self._study, self._remaining
        self._require_enough(remaining)
        is_fresh = not self.course.outcome.hospitals
        if is_fresh and not self._patience.start_with_any:
            return

        def have_all_answered() -> bool:
            return all(attendance.seats[name].fault for name in attendance.absent if name in remaining)

        attendance.wait_until(have_all_answered, self._patience.reply, remaining)
        if is_fresh:
            attendance.wait_or_give_up(lambda: bool(attendance.ready(study.cohorts)), self._patience.wait, remaining)
            self._dropped |= set(study.names).difference(*attendance.ready(study.cohorts))
            self._require_enough(self._remaining)

    def _require_enough(self, names: Sequence[str]) -> None:
        def cannot(cause: str) -> SettingsError:
            return SettingsError(
                f"The study cannot do without {listing(self._study.in_order(self._dropped))}: {cause}. Wait for them, "
                "or write a study with `study new --from`."
            )

        if len(names) < len(self.course.hospitals) and not self.course.can_lose_cohorts:
            raise cannot("it has no DP, and its guards were passed with them")
        try:
            self._study.coverage.require_all_held(self._study.cohorts_at(self._study.places_of(names)))
        except ProtocolError:
            raise cannot("too few hospitals would remain, or none with some view or group") from None

    def _gather(self, names: Sequence[str], *, is_round: bool) -> list[Cohort]:
        """The blocks of all these hospitals or, for a round, enough of them. All are here and briefed."""
        attendance, blocks = self.attendance, [block for block in self._study.blocks if block[0] in names]

        def are_enough() -> bool:
            ready = attendance.ready(blocks)
            return attendance.are_enough(ready) if is_round else len(ready) == len(blocks)

        while True:
            attendance.wait_or_give_up(are_enough, self._patience.wait, names)
            ready = attendance.ready(blocks)
            present = self._study.in_order(name for block in ready for name in block)
            if self._briefing.are_briefed(present):
                return ready
            self._briefing.brief(present)

    def _deal(self) -> None:
        """A key enters the transcript only once it has opened at every hospital, so no dealer can shut one out."""
        study, names = self._study, self._remaining
        self._gather(names, is_round=False)
        dealer = next((name for name in self._dealers if name in names), None)
        if dealer is None:
            raise StudyStopped("No hospital's key for checking sums opened at all the others. The log names them.")
        for body in self._exchanges.errand([dealer], lambda _, number: Deal(study.digest, number)).answers.values():
            try:
                if not isinstance(dealt := decode_entry(body), Dealt):
                    raise ProtocolError("bad-answer", "Its answer is not a sealed key.")
                dealt.verify(study.digest, study.identities)
            except ProtocolError as fault:
                self._dealers.remove(dealer)
                return self.attendance.turn_away(dealer, fault)
            said = self._exchanges.errand(names, lambda _, number, body=body: Confirm(study.digest, number, body))  # type: ignore[misc]
            if shut_out := [name for name, opens in said.answers.items() if opens != bytes([True])]:
                self._dealers.remove(dealer)
                self._observer.note(
                    f"The key that {dealer} dealt does not open, says {listing(shut_out)}. Another deals."
                )
            elif len(said.answers) == len(names):
                self.record(dealt)

    def _ask(self, asked: Asked) -> None:
        is_round = asked.release.is_round
        ready = self._gather(self._remaining, is_round=is_round)
        chosen = self._schedule(ready, asked.step + 1) if is_round else ready
        idle = [(asked.if_idle, [block for block in ready if block not in chosen])] if asked.if_idle else []
        opened, *beside = self._sums.gather([(asked, chosen), *idle])
        if opened:
            self.record(Summed((opened, *filter(None, beside))))
            if self.course.progress:
                self._observer.progress(*self.course.progress)

    def _abandon(self) -> None:
        """Its sums cannot be taken again without the dropped cohort: the two could be subtracted."""
        analysis = self.course.analysis
        if analysis.is_essential:
            raise SettingsError(
                f"The study is in the middle of its {analysis.name}, which cannot be finished without "
                f"{listing(self._study.in_order(self._dropped))}, and cannot be begun again. Wait for them, or write "
                "a successor with `fedcbt study new --from STUDY --without NAME`."
            )
        self._observer.note(f"The analysis '{analysis.name}' had begun with the dropped cohort, and gives no result.")
        self.record(Abandoned(analysis.name))

    def _end(self, fault: ProtocolError) -> None:
        stop = messages.encode(messages.Stop(self._study.digest, fault.code, fault.reason))
        for name in self.attendance.seats.keys() - self.attendance.absent:
            self.attendance.send(name, stop)
