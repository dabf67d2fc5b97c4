"""What both ends of a connection have in common."""

import re
from typing import Any

import zmq

from ..errors import SettingsError

DEFAULT_PORT = 5577
_CURVE_OVERHEAD = 33


def endpoint(address: str) -> str:
    """A ZeroMQ endpoint from HOST, HOST:PORT or [IPv6]:PORT."""
    found = re.fullmatch(r"(?:tcp://)?([\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5}))?", address)
    if not found or int(found[2] or 0) > 65535:
        raise SettingsError(f"'{address}' is not an address. Write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}.")
    return f"tcp://{found[1]}:{found[2] or DEFAULT_PORT}"


def curve_socket(context: zmq.Context[Any], kind: int, address: str, secret: bytes, largest: int) -> zmq.Socket[Any]:
    socket = context.socket(kind)
    socket.curve_secretkey = secret
    socket.ipv6 = "[" in address
    socket.maxmsgsize = largest + _CURVE_OVERHEAD
    socket.linger = 0
    # Without heartbeats a frozen link is never noticed.
    socket.heartbeat_ivl = 5_000
    socket.heartbeat_timeout = 60_000
    return socket


def only_frame(socket: zmq.Socket[Any], frame: zmq.Frame) -> bytes:
    """The frame's bytes if it ends its message. A longer message is drained and counts as empty."""
    if not frame.more:
        return frame.bytes
    while socket.recv(copy=False).more:
        pass
    return b""
