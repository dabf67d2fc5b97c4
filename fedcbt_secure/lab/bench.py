"""Secure-sum protocols side by side, on the same inputs and the same dropouts."""

import time
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np

from ..errors import ProtocolError, SettingsError
from ..secagg import FixedPoint, LocalGroup, Opened, Sum, protocol_named
from ..secagg.local import drive
from .loopback import PATIENCE_SECONDS, Carry, over_sockets, socket_costs
from .overheads import Hybrid, Verification, cost_of_hybrid_keys, cost_of_verification

MOST_HOSPITALS = 2000
MOST_NEIGHBOUR_PAIRS = 125_000
MOST_OVER_SOCKETS = 500
MOST_VALUES = 5 * 10**8
_ENOUGH_SECONDS = 5


@dataclass(frozen=True)
class Case:
    """One row of the benchmark.

    `dropout` is the share of hospitals that vanish just before they would send their vector. `latency_ms` is the time
    of a round trip, and `bandwidth_mbit` the megabits a second of each hospital's link, each way; 0 is no limit.
    """

    protocol: str
    hospitals: int
    values: int
    dropout: float = 0.0
    latency_ms: float = 0.0
    sockets: bool = False
    bandwidth_mbit: float = 0.0

    def __post_init__(self) -> None:
        if not (3 <= self.hospitals <= MOST_HOSPITALS and 1 <= self.values <= MOST_VALUES // self.hospitals):
            raise SettingsError(
                f"Choose 3 to {MOST_HOSPITALS} hospitals, and 1 to {MOST_VALUES:,} values over all of them."
            )
        if not (0 <= self.dropout < 1 and 0 <= self.latency_ms <= 10_000):
            raise SettingsError("Choose a dropout rate from 0 to under 1, and a latency from 0 to 10,000 ms.")
        if not (self.bandwidth_mbit == 0 or 0.01 <= self.bandwidth_mbit <= 10**6):
            raise SettingsError("Choose a bandwidth from 0.01 to 1,000,000 Mbit/s, or 0 for no limit.")
        if self.sockets and self.link_seconds(4 * self.values) > PATIENCE_SECONDS / 2:
            raise SettingsError("At this bandwidth a vector takes over a minute. Leave out --sockets, or raise it.")
        if self.sockets and self.hospitals > MOST_OVER_SOCKETS:
            raise SettingsError(f"--sockets takes up to {MOST_OVER_SOCKETS} hospitals. Leave it out for more.")
        if not is_within_reach(self.protocol, self.hospitals):
            raise SettingsError(
                f"Under {self.protocol}, {self.hospitals:,} hospitals make more than {MOST_NEIGHBOUR_PAIRS:,} pairs "
                "that must agree keys. Choose fewer, or --protocol sparse-mask."
            )

    def link_seconds(self, size: int) -> float:
        """For one round trip with so many bytes, down and up together."""
        return self.latency_ms / 1000 + (8e-6 * size / self.bandwidth_mbit if self.bandwidth_mbit else 0)


@dataclass(frozen=True)
class SetUp:
    """Paid once for any number of sums."""

    neighbours: int
    setup_cpu_seconds: float


@dataclass(frozen=True)
class Costs:
    """Of one sum. Bytes are those of one hospital.

    Over sockets `wall_seconds` is measured. Otherwise it is what the sum would take with a machine for each party: the
    coordinator's CPU time, and for each round trip the slowest hospital's CPU time and time on its link, with what
    sockets cost on this machine.
    """

    cpu_seconds: float
    hospital_cpu_seconds: float
    coordinator_cpu_seconds: float
    wall_seconds: float
    bytes_up: int
    bytes_down: int
    round_trips: int
    max_error: float


@dataclass(frozen=True)
class Measurement:
    """A sum that did not open has `failed` in the place of `costs` and `verification`."""

    case: Case
    set_up: SetUp
    hybrid: Hybrid
    costs: Costs | None = None
    verification: Verification | None = None
    failed: str | None = None

    def row(self) -> dict[str, object]:
        parts = (self.case, self.set_up, self.hybrid, self.costs, self.verification)
        row = {column: value for part in parts if part for column, value in asdict(part).items()}
        return row | {"failed": self.failed} if self.failed else row


def is_within_reach(protocol: str, hospitals: int) -> bool:
    if not 3 <= hospitals <= MOST_HOSPITALS:
        return False
    names = tuple(map(str, range(hospitals)))
    return hospitals * len(protocol_named(protocol).peers(names, "0")) // 2 <= MOST_NEIGHBOUR_PAIRS


def inputs_for(hospitals: int, values: int, dropout: float) -> tuple[np.ndarray, set[int]]:
    """Float32 vectors within +-1, and the hospitals that drop out. The same for every protocol."""
    random = np.random.default_rng(0)
    vectors = np.empty((hospitals, values), np.float32)
    for vector in vectors:
        vector[:] = random.uniform(-1, 1, values)
    return vectors, set(random.permutation(hospitals)[: round(dropout * hospitals)].tolist())


class _DroppedOut(Exception):
    """Raised where a hospital would read its vector."""


@dataclass
class _Meter:
    """Runs one sum, and counts what it costs."""

    group: LocalGroup
    vectors: np.ndarray
    dropped: set[int]
    case: Case
    hospital_cpu: list[float] = field(default_factory=list)
    stages: list[list[tuple[float, int]]] = field(default_factory=list)  # each hospital's CPU seconds and bytes
    bytes_up: int = 0
    bytes_down: int = 0

    def costs(self, carry: Carry) -> Costs:
        self.hospital_cpu, self.stages, self.bytes_up, self.bytes_down = [], [], 0, 0
        cpu, wall = time.process_time(), time.perf_counter()
        opened = self._run(carry)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        exact = np.zeros(self.vectors.shape[1])
        for name in opened.contributors:
            exact += self.vectors[int(name)]
        coordinator_cpu = max(0.0, cpu - sum(self.hospital_cpu))
        return Costs(
            cpu_seconds=cpu,
            hospital_cpu_seconds=sum(self.hospital_cpu) / len(self.vectors),
            coordinator_cpu_seconds=coordinator_cpu,
            wall_seconds=wall if self.case.sockets else coordinator_cpu + sum(map(self._side_by_side, self.stages)),
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
            round_trips=len(self.stages),
            max_error=float(np.abs(opened.total - exact).max()),
        )

    def _run(self, carry: Carry) -> Opened:
        """A protocol that cannot survive a dropout is asked again without those who left."""
        encoding = FixedPoint.fitting(1, len(self.vectors))
        try:
            return self._attempt(self.group.new_sum(self.vectors.shape[1], encoding), carry)
        except ProtocolError:
            if self.group.protocol.survives_dropouts or len(self.vectors) - len(self.dropped) < 3:
                raise
        return self._attempt(self.group.new_sum(self.vectors.shape[1], encoding, list(map(str, self.dropped))), carry)

    def answer(self, name: str, message: bytes) -> bytes:
        began, answer = time.thread_time(), b""
        with suppress(_DroppedOut):
            answer = self._hospitals[name](self._stage, message)
        cpu = time.thread_time() - began
        self.hospital_cpu.append(cpu)
        self.stages[-1].append((cpu, len(message) + len(answer)))
        if self.case.sockets:
            time.sleep(self.case.link_seconds(len(message) + len(answer)))
        return answer

    def in_turn(self, messages: dict[str, bytes]) -> dict[str, bytes]:
        return {name: self.answer(name, message) for name, message in messages.items()}

    def _side_by_side(self, stage: list[tuple[float, int]]) -> float:
        """A round trip lasts as long as its slowest hospital, and the coordinator's socket serves them all in turn."""
        each_trip, each_byte = socket_costs()
        slowest = max(
            (cpu + self.case.link_seconds(size) + each_trip + each_byte * size for cpu, size in stage), default=0
        )
        return slowest + sum(each_trip + each_byte * size for _, size in stage)

    def _attempt(self, task: Sum, carry: Carry) -> Opened:
        self._hospitals = {
            name: self.group.hospital(task, name, partial(self._vector, int(name))) for name in task.participants
        }

        def exchange(stage: int, messages: dict[str, bytes]) -> dict[str, bytes]:
            self._stage = stage
            self.stages.append([])
            answers = {name: answer for name, answer in carry(messages).items() if answer}
            self.bytes_down += max(map(len, messages.values()), default=0)
            self.bytes_up += max(map(len, answers.values()), default=0)
            return answers

        return drive(self.group.protocol, task, exchange)

    def _vector(self, hospital: int) -> np.ndarray:
        if hospital in self.dropped:
            raise _DroppedOut
        return self.vectors[hospital]


def measure(case: Case, repeats: int = 5) -> Measurement:
    """The costs of the sum with the median CPU time, among `repeats` sums of this `case` (fewer if they are slow).

    >>> measure(Case("pairwise", hospitals=3, values=100)).costs.round_trips
    1
    """
    vectors, dropped = inputs_for(case.hospitals, case.values, case.dropout)
    began = time.process_time()
    group = LocalGroup(case.hospitals, case.protocol)
    set_up = SetUp(round(2 * group.pairs / case.hospitals), time.process_time() - began)
    hybrid = cost_of_hybrid_keys(case.hospitals, group.pairs)
    enough_at = time.perf_counter() + _ENOUGH_SECONDS
    meter, trials = _Meter(group, vectors, dropped, case), list[Costs]()
    largest = 16 * case.values + 2**20
    with over_sockets(group.parties, meter.answer, largest) if case.sockets else nullcontext(meter.in_turn) as carry:
        try:
            while not trials or (len(trials) < repeats and time.perf_counter() < enough_at):
                trials.append(meter.costs(carry))
        except ProtocolError as fault:
            return Measurement(case, set_up, hybrid, failed=str(fault))
    median = sorted(trials, key=lambda trial: trial.cpu_seconds)[len(trials) // 2]
    return Measurement(case, set_up, hybrid, median, cost_of_verification(vectors, dropped))
