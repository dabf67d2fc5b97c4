"""Secure-sum protocols side by side, on the same inputs and the same dropouts."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..errors import NetworkError, ProtocolError, SettingsError
from ..secagg import FixedPoint, LocalGroup, Opened, Sum, protocol_named
from ..secagg.local import drive
from ..transport.client import Client
from ..transport.server import Server
from .surcharges import Hybrid, Verification, cost_of_hybrid_keys, cost_of_verification

MOST_HOSPITALS = 2000
MOST_NEIGHBOUR_PAIRS = 125_000
MOST_OVER_SOCKETS = 500
MOST_VALUES = 5 * 10**8
_SOCKET_SECONDS = 120
_ENOUGH_SECONDS = 5

# Takes each hospital's message to it. An empty answer stands for one that dropped out.
Carry = Callable[[dict[str, bytes]], dict[str, bytes]]


@dataclass(frozen=True)
class Case:
    """`dropout` is the share of hospitals that vanish just before they would send their vector."""

    protocol: str
    hospitals: int
    values: int
    dropout: float = 0.0
    latency_ms: float = 0.0
    sockets: bool = False

    def __post_init__(self) -> None:
        if not (3 <= self.hospitals <= MOST_HOSPITALS and 1 <= self.values <= MOST_VALUES // self.hospitals):
            raise SettingsError(
                f"Choose 3 to {MOST_HOSPITALS} hospitals, and 1 to {MOST_VALUES:,} values over all of them."
            )
        if not (0 <= self.dropout < 1 and 0 <= self.latency_ms <= 10_000):
            raise SettingsError("Choose a dropout rate from 0 to under 1, and a latency from 0 to 10,000 ms.")
        if self.sockets and self.hospitals > MOST_OVER_SOCKETS:
            raise SettingsError(f"--sockets takes up to {MOST_OVER_SOCKETS} hospitals. Leave it out for more.")
        if not is_within_reach(self.protocol, self.hospitals):
            raise SettingsError(
                f"Under {self.protocol}, {self.hospitals:,} hospitals make more than {MOST_NEIGHBOUR_PAIRS:,} pairs "
                "that must agree keys. Choose fewer, or --protocol sparse-mask."
            )


@dataclass(frozen=True)
class SetUp:
    """Paid once for any number of sums."""

    neighbours: int
    setup_cpu_seconds: float


@dataclass(frozen=True)
class Costs:
    """Of one sum. Bytes are those of one hospital."""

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


def inputs_for(hospitals: int, values: int, dropout: float, seed: int = 0) -> tuple[np.ndarray, set[int]]:
    """Float32 vectors within +-1, and the hospitals that drop out. The same for every protocol."""
    random = np.random.default_rng(seed)
    vectors = np.empty((hospitals, values), np.float32)
    for vector in vectors:
        vector[:] = random.uniform(-1, 1, values)
    return vectors, set(random.permutation(hospitals)[: round(dropout * hospitals)].tolist())


class _DroppedOut(Exception):
    pass


@dataclass
class _Meter:
    """Runs one sum, and counts what it costs."""

    group: LocalGroup
    vectors: np.ndarray
    dropped: set[int]
    latency: float
    hospital_cpu: list[float] = field(default_factory=list)
    bytes_up: int = 0
    bytes_down: int = 0
    round_trips: int = 0

    def costs(self, carry: Carry) -> Costs:
        self.hospital_cpu, self.bytes_up, self.bytes_down, self.round_trips = [], 0, 0, 0
        cpu, wall = time.process_time(), time.perf_counter()
        opened = self._run(carry)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        exact = np.zeros(self.vectors.shape[1])
        for name in opened.contributors:
            exact += self.vectors[int(name)]
        return Costs(
            cpu_seconds=cpu,
            hospital_cpu_seconds=sum(self.hospital_cpu) / len(self.vectors),
            coordinator_cpu_seconds=max(0.0, cpu - sum(self.hospital_cpu)),
            wall_seconds=wall,
            bytes_up=self.bytes_up,
            bytes_down=self.bytes_down,
            round_trips=self.round_trips,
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
        self.hospital_cpu.append(time.thread_time() - began)
        return answer

    def _attempt(self, task: Sum, carry: Carry) -> Opened:
        self._hospitals = {
            name: self.group.hospital(task, name, partial(self._vector, int(name))) for name in task.participants
        }

        def exchange(stage: int, messages: dict[str, bytes]) -> dict[str, bytes]:
            self._stage = stage
            if self.latency:
                time.sleep(self.latency)
            answers = {name: answer for name, answer in carry(messages).items() if answer}
            self.round_trips += 1
            self.bytes_down += max(map(len, messages.values()), default=0)
            self.bytes_up += max(map(len, answers.values()), default=0)
            return answers

        return drive(self.group.protocol, task, exchange)

    def _vector(self, hospital: int) -> np.ndarray:
        if hospital in self.dropped:
            raise _DroppedOut
        return self.vectors[hospital]


def measure(case: Case, repeats: int = 5) -> Measurement:
    """The sum with the median CPU time, among `repeats` of them (fewer if they are slow)."""
    vectors, dropped = inputs_for(case.hospitals, case.values, case.dropout)
    began = time.process_time()
    group = LocalGroup(case.hospitals, case.protocol)
    set_up = SetUp(round(2 * group.pairs / case.hospitals), time.process_time() - began)
    hybrid = cost_of_hybrid_keys(case.hospitals, group.pairs)
    meter, trials = _Meter(group, vectors, dropped, case.latency_ms / 1000), list[Costs]()
    with _over_sockets(meter) if case.sockets else _in_process(meter) as carry:
        try:
            while len(trials) < repeats and sum(trial.wall_seconds for trial in trials) < _ENOUGH_SECONDS:
                trials.append(meter.costs(carry))
        except ProtocolError as fault:
            return Measurement(case, set_up, hybrid, failed=str(fault))
    median = sorted(trials, key=lambda trial: trial.cpu_seconds)[len(trials) // 2]
    return Measurement(case, set_up, hybrid, median, cost_of_verification(vectors, dropped))


@contextmanager
def _in_process(meter: _Meter) -> Iterator[Carry]:
    yield lambda messages: {name: meter.answer(name, message) for name, message in messages.items()}


@contextmanager
def _over_sockets(meter: _Meter) -> Iterator[Carry]:
    """The product's CURVE sockets on loopback, with a thread for each hospital."""
    secrets = {name: os.urandom(32) for name in (*meter.group.parties, "coordinator")}
    publics = {
        name: X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()
        for name, secret in secrets.items()
    }
    largest = 16 * meter.vectors.shape[1] + 2**20

    def serve(name: str, client: Client) -> None:
        with suppress(NetworkError):
            client.connect(_SOCKET_SECONDS)
            client.send(b"")
            # A leading byte tells a protocol's message, which may be empty, from the empty signal to stop.
            while frame := client.receive(_SOCKET_SECONDS):
                client.send(meter.answer(name, frame[1:]))

    def heard_from(count: int) -> dict[str, bytes]:
        frames = [server.receive(_SOCKET_SECONDS) for _ in range(count)]
        if not all(frames):
            raise NetworkError("A simulated hospital did not answer over loopback.")
        return dict(filter(None, frames))

    def carry(messages: dict[str, bytes]) -> dict[str, bytes]:
        return heard_from(sum(server.send(name, b"m" + message) for name, message in messages.items()))

    with ExitStack() as stack:
        server = stack.enter_context(Server("127.0.0.1:0", secrets["coordinator"], publics, largest))
        threads = []
        for name in meter.group.parties:
            client = stack.enter_context(Client(server.address, secrets[name], publics["coordinator"], largest))
            threads.append(threading.Thread(target=serve, args=(name, client), daemon=True))
            threads[-1].start()
        try:
            heard_from(len(threads))
            yield carry
        finally:
            for name in meter.group.parties:
                server.send(name, b"")
            for thread in threads:
                thread.join(5)
