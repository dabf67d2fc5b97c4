"""The coordinator's socket: one ROUTER that lets in listed keys only."""

import math
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Self

import zmq

from ..errors import NetworkError
from .gateway import Gateway
from .routes import Route, Routes
from .sockets import LOOPBACK, Address, bytes_on_the_wire, curve_socket, only_frame, poll

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"
_ZAP_DOMAIN = b"fedcbt"
_DECIDING_SECONDS = 0.02
_MOST_UNREAD_FRAMES, _LEAST_BACKLOG = 16, 1 << 20


class Server:
    """Exchanges frames with hospitals, by name. `allowed` maps each name to its public transport key.

    A twin is a second live client with one hospital's key. Nothing that it sends is passed on.
    `on_twin` is called from `receive` with the hospital's name, and returns the frame that the twin gets.
    """

    now = staticmethod(time.monotonic)

    def __init__(
        self,
        address: str,
        secret: bytes,
        allowed: Mapping[str, bytes],
        largest: int,
        on_twin: Callable[[str], bytes] | None = None,
    ) -> None:
        public = Address.parse(address)
        self._names = {key.hex(): name for name, key in allowed.items()}
        self._routes, self._on_twin = Routes(self._refuse), on_twin
        self._context = zmq.Context()
        # CURVE lets any key in unless a ZAP handler runs and its domain is enforced.
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind(_ZAP_ENDPOINT)
        self._router = curve_socket(self._context, zmq.ROUTER, secret, largest)
        self._router.curve_server = True
        self._router.zap_domain = _ZAP_DOMAIN
        self._router.zap_enforce_domain = True
        self._router.router_mandatory = True
        backlog = max(_MOST_UNREAD_FRAMES * largest, _LEAST_BACKLOG)
        try:
            self._router.bind(f"tcp://{LOOPBACK}:0")
            inside = Address.parse(self._router.getsockopt_string(zmq.LAST_ENDPOINT))
            self._gateway = Gateway(public, inside, len(allowed), backlog)
        except (OSError, zmq.ZMQError) as fault:
            self._context.destroy(linger=0)
            reason = str(fault.strerror).partition(" (")[0]
            raise NetworkError(f"Cannot listen on {address}: {reason}. Choose another with --listen.") from None
        self.address = str(self._gateway.address)
        self._poller = zmq.Poller()
        self._poller.register(self._zap, zmq.POLLIN)
        self._poller.register(self._router, zmq.POLLIN)

    def send(self, name: str, frame: bytes) -> bool:
        """False if the hospital is not connected."""
        return name in self._routes.current and self._send_to(self._routes.current[name], frame)

    def receive(self, timeout: float = math.inf) -> tuple[str, bytes] | None:
        """The next frame and its sender's name, or None if the time runs out. Hospitals are admitted only in here."""
        deadline = self.now() + timeout
        while not self._routes.accepted:
            decide_at = self.now() + _DECIDING_SECONDS if self._routes.is_undecided else math.inf
            ready = poll(self._poller, min(deadline, decide_at))
            if self._zap in ready:
                self._admit()
            if self._router in ready:
                self._read()
            self._routes.decide()
            if self.now() >= deadline:
                break
        return self._routes.accepted.popleft() if self._routes.accepted else None

    def _admit(self) -> None:
        version, request, domain, _, _, mechanism, *credentials = self._zap.recv_multipart()
        key = b"".join(credentials).hex()
        listed = domain == _ZAP_DOMAIN and mechanism == b"CURVE" and key in self._names
        verdict = [b"200", b"OK", f"{key} {time.monotonic()}".encode()] if listed else [b"400", b"Key not listed", b""]
        self._zap.send_multipart([version, request, *verdict, b""])

    def _read(self) -> None:
        routing_id, first = self._router.recv(), self._router.recv(copy=False)
        # The sender picks its own routing id; only the authenticated key says who it is.
        key, admitted_at = str(first.get("User-Id")).split()
        connection = self._gateway.connection_behind(int(first.get(zmq.SRCFD)), float(admitted_at))
        frame = only_frame(self._router, first)
        if connection:
            connection.bytes_read += bytes_on_the_wire(frame)
        self._routes.offer(Route(self._names[key], routing_id, connection), frame)

    def _send_to(self, route: Route, frame: bytes) -> bool:
        # Once a connection is closed, its routing id is free for anyone to pick.
        if not route.is_open:
            return False
        try:
            self._router.send_multipart([route.routing_id, frame], zmq.DONTWAIT)
        except zmq.ZMQError:
            return False
        return True

    def _refuse(self, twin: Route) -> None:
        if self._on_twin:
            self._send_to(twin, self._on_twin(twin.name))
        elif twin.connection:
            twin.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, fault: object, trace: TracebackType | None) -> None:
        self._zap.close(linger=0)
        self._context.destroy(linger=1000)
        self._gateway.close()
