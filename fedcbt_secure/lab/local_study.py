"""A study's real coordinator and real hospitals in one process. Only the transport differs."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from ..analyses.networks import Networks
from ..analyses.plan import analyses_of, planned
from ..core.course import Asked, Begin, Course, Outcome, Rehearsal
from ..core.gate import Gate
from ..core.keys import PrivateKey
from ..core.ledger import Ledger
from ..core.policy import Policy
from ..core.queries import Check, OpenedTotal, Proposal
from ..core.settings import Settings
from ..core.study import Study
from ..cores import available_cores, spread
from ..errors import DataError, ProtocolError, StudyStopped
from ..nodes.coordinator.checkpoint import NAME, Checkpoint
from ..nodes.coordinator.driver import Coordinator, Schedule
from ..nodes.coordinator.evidence import write_evidence
from ..nodes.hospital import Hospital
from ..nodes.observer import Observer
from ..secagg.protocol import LEAST_PARTIES, WHY_THREE
from ..workspace import is_marked
from .copies import refuse_copies
from .declarations import with_declarations
from .sites import Sites, faults_at

# Sees every frame that the coordinator sends and receives: (hospital, request, reply).
Tap = Callable[[str, bytes, bytes], None]

SIMULATION = "simulation"
# Sites differ by tens of percent. A factor like this one means other units.
_OTHER_UNITS = 3.5
# Below this many edge values a hospital's work is mostly Python, which threads only slow down. Training does
# far more with each value.
_WORTH_A_THREAD, _IN_TRAINING = 600_000, 60_000
# Above this many it has batches for all cores, so a few hospitals do better to take turns.
_FILLS_THE_CORES = 2_000_000


class LocalLink:
    """Hands frames to hospitals directly. Time passes only when nothing else can happen."""

    def __init__(self, hospitals: Mapping[str, Hospital], tap: Tap | None = None) -> None:
        self._hospitals, self._tap = hospitals, tap
        self._outbox: list[tuple[str, bytes]] = []
        self._inbox = deque((name, hospital.hello()) for name, hospital in hospitals.items())
        self._clock = 0.0
        sizes = [sum(map(len, each.gate.subjects)) * each.study.largest_network for each in hospitals.values()]
        size = sum(sizes) / max(len(sizes), 1)
        takes_turns = size > _FILLS_THE_CORES and len(hospitals) < 2 * available_cores()
        trains = any(release.is_round for each in hospitals.values() for release in each.study.releases.values())
        self._map = map if takes_turns or size < (_IN_TRAINING if trains else _WORTH_A_THREAD) else spread

    def now(self) -> float:
        return self._clock

    def send(self, name: str, frame: bytes) -> bool:
        self._outbox.append((name, frame))
        return True

    def receive(self, timeout: float) -> tuple[str, bytes] | None:
        while self._outbox and not self._inbox:
            # A hospital takes its frames one at a time and in order.
            turn: dict[str, bytes] = {}
            while self._outbox and self._outbox[0][0] not in turn:
                turn.update([self._outbox.pop(0)])
            for (name, frame), reply in zip(turn.items(), self._map(self.deliver, list(turn.items())), strict=True):
                if reply:
                    self._inbox.append((name, reply))
                    if self._tap:
                        self._tap(name, frame, reply)
        if self._inbox:
            return self._inbox.popleft()
        self._clock += timeout
        return None

    def deliver(self, addressed: tuple[str, bytes]) -> bytes | None:
        name, frame = addressed
        try:
            return answer_of(self._hospitals[name], frame)
        except ProtocolError as fault:
            raise StudyStopped(f"{name} refused to go on: {fault}") from None


def answer_of(hospital: Hospital, frame: bytes) -> bytes | None:
    """Its reply, or its receipt if this frame ends the study."""
    was_finished, reply = hospital.outcome, hospital.handle(frame)
    return hospital.receipt() if hospital.outcome and not was_finished else reply


class LocalStudy:
    """`unprotected` allows the baselines that no real hospital would accept: `plain`, and cohorts of one.

    `divisors` replace the study's own scaling, so that baselines can share one study's units.
    """

    def __init__(
        self,
        sites: Sites,
        settings: Settings,
        *,
        cohorts: Sequence[Sequence[str]] | None = None,
        least_subjects: int = 10,
        device: str = "cpu",
        unprotected: bool = False,
        divisors: np.ndarray | None = None,
    ) -> None:
        holdings = sites.holdings
        if len(holdings) < (1 if unprotected else LEAST_PARTIES):
            raise DataError(
                f"A study needs at least three hospitals, and there are {len(holdings)}: {WHY_THREE}. Give one "
                "data set a hospital, or split a pooled one with --hospitals N or --site-column."
            )
        self.keys = {name: PrivateKey.generate(name) for name in holdings}
        self.coordinator_key = PrivateKey.generate("the coordinator")
        sites = sites.as_groups()
        study = Study.new(
            SIMULATION,
            self.coordinator_key.card,
            [key.card.holding(sites.views_of(name), sites.groups_of(name)) for name, key in self.keys.items()],
            sites.populations,
            sites.views,
            next((part.atlas for part in sites.every_part if part.atlas != "custom"), "custom"),
            with_declarations(sites, settings).for_data(are_measures=sites.are_measures),
            cohorts,
        )
        self.study = planned(study)
        self._holdings, self._device = holdings, device
        self._policy = Policy(least_subjects=least_subjects, delta_cap=1)
        if not unprotected:
            self.study.require_cohorts()
        self.rehearsal: Rehearsal | None = Rehearsal()
        if divisors is not None:
            subjects = np.array([sum(map(len, sites.parts(each))) for each in self.study.panels[0].populations])
            given = Networks(self.study, divisors=divisors, counts=subjects[:, None], subjects=subjects)
            self.rehearsal = Rehearsal({"scaling": given})
        self.hospitals = {name: self.new_hospital(name, Ledger(None)) for name in holdings}
        self._check_units()
        for population in range(len(sites.populations)):
            refuse_copies(dict(zip(holdings, sites.parts(population), strict=True)))

    def new_hospital(self, name: str, ledger: Ledger) -> Hospital:
        with faults_at(name):
            return Hospital(
                self.study,
                self.keys[name],
                self._holdings[name],
                self._policy,
                ledger,
                device=self._device,
                no_dp=True,
                rehearsal=self.rehearsal,
            )

    def run(
        self,
        observer: Observer | None = None,
        schedule: Schedule | None = None,
        tap: Tap | None = None,
        out: Path | None = None,
    ) -> Outcome:
        """The coordinator's outcome. With `out`, hospitals sign the transcript, and it is kept there for `verify`."""
        with threadpool_limits(1), Checkpoint(self.study) as checkpoint:
            link = LocalLink(self.hospitals, tap)
            coordinator = Coordinator(
                self.study, link, checkpoint=checkpoint, observer=observer, schedule=schedule, rehearsal=self.rehearsal
            )
            outcome = coordinator.learn()
            if out and not (is_marked(out) and (out / NAME).exists()):  # a real study's is never replaced
                coordinator.deliver()
                checkpoint.save_as(out / NAME)
                write_evidence(out, self.study, checkpoint)
            return outcome

    def run_unmasked(self, on_query: Callable[[Asked], None] = lambda _: None) -> Outcome:
        """The same analyses and gates with no keys, masks or messages, for experiments that repeat a study often.

        It can be called again, and then draws new noise. Every hospital is in every round.
        """
        study = self.study
        self.gates = gates = [
            Gate(study, each.groups, replace(each.gate.own, sums={}), Ledger(None)) for each in self.hospitals.values()
        ]

        def take_own(step: Asked | Check) -> None:
            if isinstance(step, Asked):
                on_query(step)
            for gate in gates:
                gate.take_own(step)

        course = Course(study, analyses_of(study), self.rehearsal, take_own)
        with threadpool_limits(1), np.errstate(all="ignore"):
            while step := course.step:
                if isinstance(step, Begin):
                    course.begin(study.names)
                elif isinstance(step, Proposal):
                    course.give(np.asarray(step.make(), float))
                else:
                    on_query(step)
                    values = np.sum([gate.answer(step) for gate in gates], axis=0).reshape(step.shape)
                    for gate in gates:
                        gate.was_summed(step)
                    noise = study.noise_in(step.analysis, step.release.name, len(gates))
                    course.give(OpenedTotal(values, study.names, noise))
        if course.refusal:
            raise StudyStopped(str(course.refusal))
        return course.outcome

    def _check_units(self) -> None:
        """What hospitals would find out while scaling, told up front and by name."""
        means = Networks(self.study).view_means
        own = [np.concatenate([means(group) for group in each.gate.subjects]) for each in self.hospitals.values()]
        logs = np.ma.stack([np.ma.median(np.ma.masked_invalid(np.log2(each)), axis=0) for each in own])
        gaps = (logs - np.ma.median(logs, axis=0)).filled(0)
        if np.abs(gaps).max() > np.log2(_OTHER_UNITS):
            place, view = np.unravel_index(np.abs(gaps).argmax(), gaps.shape)
            raise DataError(
                f"Edge weights in '{self.study.views[view]}' are {2 ** abs(gaps[place, view]):.0f} times "
                f"{'larger' if gaps[place, view] > 0 else 'smaller'} at {self.study.names[place]} than at the others. "
                "Bring all hospitals to the same units, with their views in the same order."
            )
