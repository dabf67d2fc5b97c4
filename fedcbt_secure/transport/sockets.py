"""What both ends of a connection have in common."""

import math
import re
import time
from typing import Any, NamedTuple, Self

import zmq

from ..errors import SettingsError

DEFAULT_PORT = 5577
LOOPBACK = "127.0.0.1"
# How every ZeroMQ connection opens (RFC 23).
GREETING = b"\xff" + bytes(8) + b"\x7f"
# A routing id starts with so many bytes that stay the same each time one client connects.
TOKEN_LENGTH = 32
# Without heartbeats a frozen link is never noticed. A client's also tell a twin from a restarted process.
HEARTBEAT_MS: dict[int, int] = {zmq.ROUTER: 15_000, zmq.DEALER: 1_000}
_CURVE_OVERHEAD = 33
# A longer wait is taken in parts: polls overflow, and on Windows they put off Ctrl-C.
_LONGEST_WAIT_SECONDS = 5.0


class Address(NamedTuple):
    """A host and a TCP port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """From HOST, HOST:PORT or [IPv6]:PORT."""
        found = re.fullmatch(
            r"(?:tcp://)?((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[\da-fA-F:]+\])(?::(\d{1,5}))?", text, re.ASCII
        )
        if not found or int(found[2] or 0) > 65535:
            raise SettingsError(f"'{text}' is not an address. Write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}.")
        return cls(found[1].strip("[]"), int(found[2] or default_port))

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"


def curve_socket(context: zmq.Context[Any], kind: int, secret: bytes, largest: int) -> zmq.Socket[Any]:
    socket = context.socket(kind)
    socket.curve_secretkey = secret
    socket.maxmsgsize = largest + _CURVE_OVERHEAD
    socket.linger = 0
    # libzmq aborts the process if a heartbeat, its own or the peer's, meets a broken connection whose queue is full
    # (libzmq issue 4364). So no queue may ever be full. The gateway limits what waits at the coordinator instead.
    socket.rcvhwm = 0
    socket.heartbeat_ivl = HEARTBEAT_MS[kind]
    socket.heartbeat_timeout = 60_000
    return socket


def only_frame(socket: zmq.Socket[Any], frame: zmq.Frame) -> bytes:
    """The frame's bytes if it ends its message. A longer message is drained and counts as empty."""
    if not frame.more:
        return frame.bytes
    while socket.recv(copy=False).more:
        pass
    return b""


def bytes_on_the_wire(frame: bytes) -> int:
    size = len(frame) + _CURVE_OVERHEAD
    return size + (2 if size < 256 else 9)


def wait_until(deadline: float) -> float:
    """The seconds for which to block next, or 0 once the deadline has passed."""
    return min(max(0, deadline - time.monotonic()), _LONGEST_WAIT_SECONDS)


def poll(poller: zmq.Poller, deadline: float) -> dict[Any, int]:
    """The sockets that are ready. Blocks until there is one, or until the deadline."""
    while True:
        seconds = wait_until(deadline)
        if (ready := dict(poller.poll(math.ceil(1000 * seconds)))) or not seconds:
            return ready
