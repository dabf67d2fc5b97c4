"""A hospital's socket: it only dials out, and dials again when the line drops."""

import time
from types import TracebackType
from typing import Self

import zmq
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from zmq.utils.monitor import recv_monitor_message

from ..errors import NetworkError
from .sockets import curve_socket, endpoint, only_frame

_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
# A cut line fails a handshake just as a wrong key does, but not time after time.
_FAILURES_THAT_MEAN_A_WRONG_KEY = 4
_PAUSE_SECONDS = 0.2


class Client:
    def __init__(self, address: str, secret: bytes, server_key: bytes, largest: int, proxy: str | None = None) -> None:
        self._address, self._secret, self._server_key, self._largest = address, secret, server_key, largest
        self._endpoint = endpoint(address)
        self._proxy = proxy and endpoint(proxy.removeprefix("socks5://")).removeprefix("tcp://")
        self._context = zmq.Context()
        self._has_ever_connected = False
        self._dial()

    def connect(self, timeout: float) -> None:
        """Wait until the coordinator has proved its key and accepted ours."""
        deadline, failures = time.monotonic() + timeout, 0
        while self._monitor.poll(max(0, round(1000 * (deadline - time.monotonic())))):
            event = recv_monitor_message(self._monitor)["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._has_ever_connected = True
                return
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise NetworkError(
                    "Key not listed: the coordinator's study does not hold this hospital's key. "
                    "Compare the study's fingerprint with the coordinator."
                )
            failures = failures + 1 if event & _HANDSHAKE_FAILED and self._is_greeted() else 0
            if failures >= _FAILURES_THAT_MEAN_A_WRONG_KEY and not self._has_ever_connected:
                raise NetworkError(
                    f"Wrong coordinator key: something answers at {self._address}, but it does not hold the key "
                    "in the study file. Check the address, and compare the study's fingerprint with the coordinator."
                )
            self._dial_again()
            if time.monotonic() >= deadline:
                break
        raise NetworkError(
            f"Unreachable: no coordinator answered at {self._address} for {timeout:g} seconds. Check the address, "
            "the firewall or proxy, and that the coordinator runs. Running this command again resumes."
        )

    def send(self, frame: bytes) -> None:
        """A frame lost with the line is asked for again after the next greeting."""
        if self._socket.poll(0, zmq.POLLOUT):
            self._socket.send(frame, zmq.DONTWAIT)

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next frame, or None if the line dropped or the time ran out: then `connect` again."""
        if self._socket in dict(self._poller.poll(None if timeout is None else round(1000 * timeout))):
            return only_frame(self._socket, self._socket.recv(copy=False))
        self._dial_again()
        return None

    def _is_greeted(self) -> bool:
        """Whether ZeroMQ itself answers. A tunnel whose far end is down also accepts and then hangs up."""
        with self._context.socket(zmq.STREAM) as probe:
            probe.linger, probe.ipv6, probe.stream_notify = 0, "[" in self._endpoint, 0
            probe.reconnect_ivl = -1
            if self._proxy:
                probe.socks_proxy = self._proxy.encode()
            probe.connect(self._endpoint)
            return bool(probe.poll(1000)) and probe.recv_multipart()[1].startswith(b"\xff")

    def _dial(self) -> None:
        self._socket = curve_socket(self._context, zmq.DEALER, self._address, self._secret, self._largest)
        self._socket.curve_publickey = X25519PrivateKey.from_private_bytes(self._secret).public_key().public_bytes_raw()
        self._socket.curve_serverkey = self._server_key
        # Pings queue up during a long computation. A full queue would stop the heartbeats too.
        self._socket.rcvhwm = 100_000
        self._socket.reconnect_ivl = round(1000 * _PAUSE_SECONDS)
        self._socket.reconnect_ivl_max = 2000
        if self._proxy:
            self._socket.socks_proxy = self._proxy.encode()
        self._monitor = self._socket.get_monitor_socket(_WATCHED | _HANDSHAKE_FAILED)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        try:
            self._socket.connect(self._endpoint)
        except zmq.ZMQError as fault:
            self._context.destroy(linger=0)
            raise NetworkError(f"Cannot dial {self._address}: {fault}. Check the address.") from None

    def _dial_again(self) -> None:
        """A new socket, so that nothing queued for the old connection reaches the new one."""
        self._socket.disable_monitor()
        self._monitor.close(linger=0)
        self._socket.close(linger=0)
        time.sleep(_PAUSE_SECONDS)
        self._dial()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, fault: object, trace: TracebackType | None) -> None:
        self._socket.disable_monitor()
        self._context.destroy(linger=1000)
