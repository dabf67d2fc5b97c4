"""The coordinator's public port, which limits what connections may cost before it relays them to ZeroMQ.

ZeroMQ accepts every connection, and keeps it until the process has no descriptor left, so it listens on loopback
only. Here each stage of the handshake has a pool of connections, and a full pool evicts one of its own. Those who
never get further then cannot keep out those who do.
"""

import math
import selectors
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from .relay import LINGER_SECONDS, EventLoop, Relay
from .sockets import GREETING, Address

# Where a CURVE server's commands stand in what it sends (ZeroMQ RFCs 23 and 26), and how they begin.
_WELCOME_AT, _WELCOME = 66, b"\x07WELCOME"
_READY_AT, _READY = 236, b"\x05READY"
_HANDSHAKE_SECONDS = 30.0
# ZeroMQ reads heartbeats itself, so they never count as read.
_HEARTBEAT_BYTES_A_SECOND = 100
_DESCRIPTORS_A_CONNECTION = 3
_DESCRIPTORS_FOR_FILES = 128


class _Stage(Enum):
    """How far a handshake has got."""

    SILENT = auto()
    GREETED = auto()
    KNOWS_OUR_KEY = auto()
    ADMITTED = auto()


@dataclass(eq=False)
class Connection:
    """One TCP connection. The server's thread reads `is_open` and `heard_at`, counts `bytes_read`, and may `close`."""

    outside: socket.socket
    source: str
    on_close: Callable[[], None]
    opened_at: float = field(default_factory=time.monotonic)
    heard_at: float = field(default_factory=time.monotonic)
    stage: _Stage = _Stage.SILENT
    relay: Relay | None = None
    inside_address: Address | None = None
    handshake: bytes = b""
    bytes_received: int = 0
    bytes_read: int = 0
    is_unwanted: bool = False

    @property
    def is_open(self) -> bool:
        return not self.is_unwanted and (self.relay is None or self.relay.expires_at == math.inf)

    @property
    def expires_at(self) -> float:
        if self.is_unwanted:
            return -math.inf
        handshake_ends = math.inf if self.stage is _Stage.ADMITTED else self.opened_at + _HANDSHAKE_SECONDS
        return min(handshake_ends, self.relay.expires_at if self.relay else math.inf)

    @property
    def backlog(self) -> float:
        """The bytes that wait in ZeroMQ's queue."""
        return self.bytes_received - self.bytes_read - _HEARTBEAT_BYTES_A_SECOND * (self.heard_at - self.opened_at)

    def close(self) -> None:
        self.is_unwanted = True
        self.on_close()


class Gateway:
    """A thread that relays from `address` to `inside`, for `expected` hospitals with at most `backlog` unread bytes."""

    def __init__(self, address: Address, inside: Address, expected: int, backlog: int) -> None:
        self._listener = socket.create_server(
            address,
            family=socket.AF_INET6 if address.is_ipv6 else socket.AF_INET,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=address.is_ipv6 and socket.has_dualstack_ipv6(),
        )
        self._listener.setblocking(False)
        self.address, self._inside, self._backlog = Address(*self._listener.getsockname()[:2]), inside, backlog
        self._pools: dict[_Stage, set[Connection]] = {stage: set() for stage in _Stage}
        self._limits = dict.fromkeys(_Stage, _pool_size(expected))
        self._limits[_Stage.ADMITTED] += expected
        self._by_inside_address: dict[Address, Connection] = {}
        self._loop = EventLoop()
        self._loop.selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._closes_at = math.inf
        self._thread = threading.Thread(target=self._run, name="fedcbt-gateway", daemon=True)
        self._thread.start()

    def connection_behind(self, descriptor: int, admitted_at: float) -> Connection | None:
        """The connection that ZeroMQ admitted at that time and read through this descriptor, unless it is closed."""
        try:
            borrowed = socket.socket(fileno=descriptor)
            try:
                connection = self._by_inside_address.get(Address(*borrowed.getpeername()[:2]))
            finally:
                borrowed.detach()
        except (OSError, TypeError):
            return None
        # A closed connection's descriptor may since have gone to a later one.
        return connection if connection and connection.opened_at <= admitted_at else None

    def close(self) -> None:
        """Return once what ZeroMQ sent last has left, or has had its time."""
        self._closes_at = time.monotonic() + LINGER_SECONDS
        self._loop.wake()
        self._thread.join()
        self._loop.close()
        self._listener.close()

    def _run(self) -> None:
        while self._closes_at == math.inf or (self._pools[_Stage.ADMITTED] and time.monotonic() < self._closes_at):
            self._loop.run(min([self._closes_at, *(each.expires_at for each in self._connections())]))
            self._drop_expired(time.monotonic())
        self._drop_expired(math.inf)

    def _connections(self) -> list[Connection]:
        return [connection for pool in self._pools.values() for connection in pool]

    def _drop_expired(self, now: float) -> None:
        for connection in self._connections():
            if connection.expires_at <= now:
                self._drop(connection)

    def _accept(self, _: int) -> None:
        try:
            outside, caller = self._listener.accept()
        except OSError:
            return
        outside.setblocking(False)
        connection = Connection(outside, caller[0], self._loop.wake)
        self._loop.selector.register(outside, selectors.EVENT_READ, partial(self._start_relay, connection))
        self._advance(connection, _Stage.SILENT)
        self._loop.stop_by(connection.expires_at)

    def _start_relay(self, connection: Connection, _: int) -> None:
        """The client speaks first, so silence costs one descriptor and none of ZeroMQ's time."""
        if connection.is_unwanted:
            return
        try:
            is_zeromq = connection.outside.recv(1, socket.MSG_PEEK) == GREETING[:1]
            inside = socket.create_connection(self._inside, timeout=1) if is_zeromq else None
        except OSError:
            inside = None
        if inside is None:
            self._drop(connection)
            return
        self._loop.selector.unregister(connection.outside)
        connection.inside_address = Address(*inside.getsockname())
        connection.relay = Relay(self._loop, connection.outside, inside, partial(self._observe, connection))
        self._by_inside_address[connection.inside_address] = connection
        self._advance(connection, _Stage.GREETED)

    def _observe(self, connection: Connection, source: socket.socket, chunk: bytes) -> None:
        if source is connection.outside:
            connection.heard_at = time.monotonic()
            connection.bytes_received += len(chunk)
            if connection.backlog > self._backlog:
                connection.close()
        elif connection.stage is not _Stage.ADMITTED:
            # Only what our own side says tells how far a handshake has got.
            connection.handshake += chunk
            if connection.handshake.startswith(_READY, _READY_AT):
                self._advance(connection, _Stage.ADMITTED)
            elif connection.stage is _Stage.GREETED and connection.handshake.startswith(_WELCOME, _WELCOME_AT):
                self._advance(connection, _Stage.KNOWS_OUR_KEY)

    def _advance(self, connection: Connection, stage: _Stage) -> None:
        pool = self._pools[stage]
        if len(pool) >= self._limits[stage]:
            sources = Counter(other.source for other in pool)
            self._drop(min(pool, key=lambda other: (other.is_open, -sources[other.source], other.heard_at)))
        self._pools[connection.stage].discard(connection)
        connection.stage = stage
        pool.add(connection)

    def _drop(self, connection: Connection) -> None:
        connection.is_unwanted = True
        self._pools[connection.stage].remove(connection)
        if connection.inside_address and self._by_inside_address.get(connection.inside_address) is connection:
            del self._by_inside_address[connection.inside_address]
        if connection.relay:
            connection.relay.close()
        else:
            self._loop.selector.unregister(connection.outside)
            connection.outside.close()


def _pool_size(expected: int) -> int:
    """So that all pools, when full, still leave the process descriptors for its files."""
    if sys.platform == "win32":
        limit = 512  # what `select` can watch
    else:
        import resource

        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    spare = limit - _DESCRIPTORS_FOR_FILES - _DESCRIPTORS_A_CONNECTION * expected
    return min(max(spare // (_DESCRIPTORS_A_CONNECTION * len(_Stage)), 8), 256)
