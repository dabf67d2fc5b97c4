"""A hospital's socket: it only dials out, and dials again when the connection drops."""

import math
import secrets
import socket
import time
from types import TracebackType
from typing import Any, Self

import zmq
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from zmq.utils.monitor import recv_monitor_message

from ..errors import NetworkError, SettingsError
from .proxy import Proxy
from .relay import LINGER_SECONDS, Tunnel
from .sockets import GREETING, TOKEN_LENGTH, Address, curve_socket, only_frame, poll

_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
# A cut connection fails a handshake just as a wrong key does, but not time after time.
_FAILURES_THAT_MEAN_A_WRONG_KEY = 4
# Proxies and name servers log every attempt, so the pause between two grows with the time already waited.
_PAUSE_SECONDS, _PAUSE_SHARE, _LONGEST_PAUSE_SECONDS = 0.2, 0.1, 30.0
# Within one attempt ZeroMQ dials again by itself, with pauses that double.
_ATTEMPT_SECONDS, _FIRST_BACKOFF_SECONDS = 120.0, 2.0
_PROXY_SECONDS = 10.0
_PROBE_SECONDS, _FIRST_BYTE_SECONDS = 0.5, 2.0


class _Connection:
    """One connection. Each has a new socket, so that nothing queued for an old one reaches it."""

    def __init__(self, dealer: zmq.Socket[Any], address: Address, tunnel: Tunnel | None) -> None:
        self.dealer, self._tunnel = dealer, tunnel
        self.monitor = dealer.get_monitor_socket(_WATCHED | _HANDSHAKE_FAILED)
        self.poller = zmq.Poller()
        self.poller.register(dealer, zmq.POLLIN)
        self.poller.register(self.monitor, zmq.POLLIN)
        target = tunnel.address if tunnel else address
        dealer.ipv6 = target.is_ipv6
        try:
            dealer.connect(f"tcp://{target}")
            if tunnel:
                tunnel.start()
        except (zmq.ZMQError, OSError) as fault:
            self.close()
            raise NetworkError(f"{address} cannot be dialled ({fault})") from None

    def close(self, linger: float = 0) -> None:
        self.dealer.disable_monitor()
        self.monitor.close(linger=0)
        self.dealer.close(linger=round(1000 * linger))
        if self._tunnel:
            self._tunnel.close(linger)


class Client:
    """Exchanges frames with the coordinator, through `proxy` or else the one that HTTPS_PROXY names.

    Raises `NetworkError` where trying again may help, and `SettingsError` where it never will.
    """

    def __init__(self, address: str, secret: bytes, server_key: bytes, largest: int, proxy: str | None = None) -> None:
        self._address = Address.parse(address)
        self._secret, self._server_key, self._largest = secret, server_key, largest
        self._proxy = Proxy.parse(proxy) if proxy else Proxy.from_environment(self._address)
        # By this the coordinator tells a client that dials again from a second one with the same key.
        self._token, self._attempts = secrets.token_hex(TOKEN_LENGTH // 2), 0
        self._context = zmq.Context()
        self._connection: _Connection | None = None
        self._has_ever_connected = False

    def connect(self, timeout: float) -> None:
        """Dial until the coordinator has proved its key and accepted ours."""
        began, failures = time.monotonic(), 0
        deadline = began + timeout
        if self._has_ever_connected:
            time.sleep(_PAUSE_SECONDS)
        while True:
            pause = min(max(_PAUSE_SECONDS, _PAUSE_SHARE * (time.monotonic() - began)), _LONGEST_PAUSE_SECONDS)
            try:
                event, trouble = self._try_once(deadline, pause), f"no coordinator answered at {self._address}"
            except NetworkError as fault:
                event, trouble = 0, str(fault)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._has_ever_connected = True
                return
            self._disconnect()
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise SettingsError(
                    "Key not listed: the coordinator's study does not hold this hospital's key. "
                    "Compare the study's fingerprint with the coordinator."
                )
            is_suspect = event & _HANDSHAKE_FAILED and not self._has_ever_connected and self._is_greeted()
            failures = failures + 1 if is_suspect else 0
            if failures >= _FAILURES_THAT_MEAN_A_WRONG_KEY:
                raise SettingsError(
                    f"Wrong coordinator key: something answers at {self._address}, but it does not hold the key "
                    "in the study file. Check the address, and compare the study's fingerprint with the coordinator."
                )
            time.sleep(min(_PAUSE_SECONDS if failures else pause, _seconds_until(deadline)))
            if not _seconds_until(deadline):
                raise NetworkError(
                    f"Unreachable: {trouble} for {timeout:g} seconds. Check the address, the firewall or proxy, "
                    "and that the coordinator runs. Running this command again resumes."
                    + (self._proxy.origin if self._proxy else "")
                )

    def send(self, frame: bytes) -> None:
        """A frame lost with the connection is asked for again after the next greeting."""
        if self._connection and self._connection.dealer.poll(0, zmq.POLLOUT):
            self._connection.dealer.send(frame, zmq.DONTWAIT)

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next frame, or None if the connection dropped or the time ran out: then `connect` again."""
        connection, deadline = self._connection, math.inf if timeout is None else time.monotonic() + timeout
        # Asked anew after the wait, so that a last frame is not lost to the disconnection just behind it.
        if connection and poll(connection.poller, deadline) and connection.dealer.poll(0):
            return only_frame(connection.dealer, connection.dealer.recv(copy=False))
        self._disconnect()
        return None

    def _try_once(self, deadline: float, pause: float) -> int:
        """The event with which a new connection's handshake ends, or 0 if the time runs out."""
        self._disconnect()
        tunnel = None
        if self._proxy:
            patience = min(max(_seconds_until(deadline), _PROBE_SECONDS), _PROXY_SECONDS)
            tunnel = Tunnel(self._proxy.dial(self._address, patience))
        self._connection = _Connection(self._new_dealer(pause), self._address, tunnel)
        if not self._connection.monitor.poll(math.ceil(1000 * min(_seconds_until(deadline), _ATTEMPT_SECONDS))):
            return 0
        return recv_monitor_message(self._connection.monitor)["event"]

    def _new_dealer(self, pause: float) -> zmq.Socket[Any]:
        dealer = curve_socket(self._context, zmq.DEALER, self._secret, self._largest)
        dealer.curve_publickey = X25519PrivateKey.from_private_bytes(self._secret).public_key().public_bytes_raw()
        dealer.curve_serverkey = self._server_key
        self._attempts += 1
        dealer.routing_id = f"{self._token}{self._attempts:016x}".encode()
        dealer.reconnect_ivl = round(1000 * pause)
        dealer.reconnect_ivl_max = round(1000 * max(pause, _FIRST_BACKOFF_SECONDS))
        return dealer

    def _is_greeted(self) -> bool:
        """Whether ZeroMQ answers and waits. A tunnel whose far end is down, or a crowded coordinator, hangs up."""
        heard = b""
        try:
            dial = self._proxy.dial if self._proxy else socket.create_connection
            with dial(self._address, _FIRST_BYTE_SECONDS) as probe:
                probe.sendall(GREETING)
                while len(heard) < 100 and (chunk := probe.recv(100)):
                    heard += chunk
                    probe.settimeout(_PROBE_SECONDS)
        except TimeoutError:
            return heard.startswith(GREETING[:1])
        except (OSError, NetworkError):
            pass
        return False

    def _disconnect(self, linger: float = 0) -> None:
        if self._connection:
            self._connection.close(linger)
        self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, fault: object, trace: TracebackType | None) -> None:
        self._disconnect(LINGER_SECONDS)
        self._context.destroy()


def _seconds_until(deadline: float) -> float:
    return max(0, deadline - time.monotonic())
