"""The coordinator's socket: one ROUTER that lets in listed keys only."""

import time
from collections.abc import Mapping
from types import TracebackType
from typing import Self

import zmq

from ..errors import NetworkError
from .sockets import curve_socket, endpoint, only_frame

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"
_ZAP_DOMAIN = b"fedcbt"


class Server:
    """`allowed` maps each hospital's name to its public transport key."""

    now = staticmethod(time.monotonic)

    def __init__(self, address: str, secret: bytes, allowed: Mapping[str, bytes], largest: int) -> None:
        target = endpoint(address).replace("//localhost:", "//127.0.0.1:")  # ZeroMQ binds to no host name
        self._names = {key.hex(): name for name, key in allowed.items()}
        self._routes: dict[str, bytes] = {}
        self._context = zmq.Context()
        # CURVE lets any key in unless a ZAP handler runs and its domain is enforced.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind(_ZAP_ENDPOINT)
        self._router = curve_socket(self._context, zmq.ROUTER, address, secret, largest)
        self._router.curve_server = True
        self._router.zap_domain = _ZAP_DOMAIN
        self._router.zap_enforce_domain = True
        self._router.router_mandatory = True
        self._router.rcvhwm = 16
        try:
            self._router.bind(target)
        except zmq.ZMQError as fault:
            self._context.destroy(linger=0)
            raise NetworkError(
                f"Cannot listen on {address}: {zmq.strerror(fault.errno or 0)}. Choose another with --listen."
            ) from None
        self.address = self._router.getsockopt_string(zmq.LAST_ENDPOINT).removeprefix("tcp://")
        self._poller = zmq.Poller()
        self._poller.register(self._gate, zmq.POLLIN)
        self._poller.register(self._router, zmq.POLLIN)

    def send(self, name: str, frame: bytes) -> bool:
        """False if the hospital is not connected."""
        try:
            self._router.send_multipart([self._routes[name], frame], zmq.DONTWAIT)
        except (KeyError, zmq.ZMQError):
            return False
        return True

    def receive(self, timeout: float) -> tuple[str, bytes] | None:
        deadline = self.now() + timeout
        while ready := dict(self._poller.poll(max(0, round(1000 * (deadline - self.now()))))):
            if self._gate in ready:
                self._admit()
            if self._router in ready:
                route, frame = self._router.recv(), self._router.recv(copy=False)
                # The sender picks its own route; only the authenticated key says who it is.
                name = self._names[str(frame.get("User-Id"))]
                self._routes[name] = route
                return name, only_frame(self._router, frame)
            if self.now() >= deadline:
                break
        return None

    def _admit(self) -> None:
        version, request, domain, _, _, mechanism, *credentials = self._gate.recv_multipart()
        key = b"".join(credentials).hex()
        listed = domain == _ZAP_DOMAIN and mechanism == b"CURVE" and key in self._names
        verdict = [b"200", b"OK", key.encode()] if listed else [b"400", b"Key not listed", b""]
        self._gate.send_multipart([version, request, *verdict, b""])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, fault: object, trace: TracebackType | None) -> None:
        self._gate.close(linger=0)
        self._context.destroy(linger=1000)
