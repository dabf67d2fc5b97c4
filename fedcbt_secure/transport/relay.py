"""Copying bytes between an outside socket and ZeroMQ, which cannot adopt a connection that it did not make."""

import contextlib
import math
import selectors
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

from .sockets import LOOPBACK, Address, wait_until

_CHUNK_BYTES = 1 << 18
# How long the last bytes may take to get out, once one side has closed.
LINGER_SECONDS = 2.0


class EventLoop:
    """Calls each ready key's `data` with its events, and sleeps while there is none."""

    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self._deadline = math.inf
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self.selector.register(self._woken, selectors.EVENT_READ, self._on_wake)

    def run(self, deadline: float) -> None:
        """Serve sockets until the deadline, or an earlier one from `stop_by` or `wake`."""
        self._deadline = deadline
        while seconds := wait_until(self._deadline):
            for key, events in self.selector.select(seconds):
                key.data(events)

    def stop_by(self, deadline: float) -> None:
        self._deadline = min(self._deadline, deadline)

    def wake(self) -> None:
        """End this `run`, or the next. Any thread may call it."""
        with contextlib.suppress(OSError):
            self._waker.send(b"!")

    def close(self) -> None:
        for each in (self.selector, self._woken, self._waker):
            each.close()

    def _on_wake(self, _: int) -> None:
        self._woken.recv(4096)
        self.stop_by(-math.inf)


class Relay:
    """Copies both ways between two sockets, which it owns. The loop stops at `expires_at`: then `close` the relay.

    At most one chunk is held for each side, so a slow reader slows the writer down.
    """

    def __init__(
        self,
        loop: EventLoop,
        outside: socket.socket,
        inside: socket.socket,
        on_chunk: Callable[[socket.socket, bytes], None] = lambda *_: None,
    ) -> None:
        self.expires_at = math.inf
        self._loop, self._on_chunk, self._is_closed = loop, on_chunk, False
        self._other = {outside: inside, inside: outside}
        self._unsent = dict.fromkeys(self._other, memoryview(b""))
        self._watched = dict.fromkeys(self._other, 0)
        self._readable = set(self._other)
        for side in self._other:
            side.setblocking(False)
            with contextlib.suppress(OSError):  # macOS refuses this on a connection that was just reset
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._watch()

    def close(self) -> None:
        self._is_closed = True
        self._watch()
        for side in self._other:
            side.close()

    def _serve(self, side: socket.socket, events: int) -> None:
        if self._is_closed:
            return
        if events & selectors.EVENT_WRITE:
            self._write(side)
        if events & selectors.EVENT_READ:
            self._read(side)
        self._watch()

    def _read(self, source: socket.socket) -> None:
        sink = self._other[source]
        try:
            chunk = source.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if not chunk:
            self._readable.remove(source)
            self.expires_at = time.monotonic() + LINGER_SECONDS if self._readable else -math.inf
            self._loop.stop_by(self.expires_at)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
            return
        self._on_chunk(source, chunk)
        self._unsent[sink] = memoryview(chunk)
        self._write(sink)

    def _write(self, sink: socket.socket) -> None:
        unsent = self._unsent[sink]
        try:
            self._unsent[sink] = unsent[sink.send(unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            # That side is gone, but what it sent last may still wait to be read.
            self._unsent[sink] = memoryview(b"")

    def _watch(self) -> None:
        for side, other in self._other.items():
            events = 0
            if not self._is_closed and side in self._readable and not self._unsent[other]:
                events |= selectors.EVENT_READ
            if not self._is_closed and self._unsent[side]:
                events |= selectors.EVENT_WRITE
            if events == self._watched[side]:
                continue
            if self._watched[side]:
                self._loop.selector.unregister(side)
            if events:
                self._loop.selector.register(side, events, partial(self._serve, side))
            self._watched[side] = events


class Tunnel:
    """Offers one open connection, once, at a loopback `address` that ZeroMQ can dial."""

    def __init__(self, outside: socket.socket) -> None:
        self._outside, self._listener = outside, socket.create_server((LOOPBACK, 0))
        self._listener.settimeout(LINGER_SECONDS)
        self.address = Address(*self._listener.getsockname())
        self._loop = EventLoop()
        self._thread = threading.Thread(target=self._run, name="fedcbt-tunnel", daemon=True)

    def start(self) -> None:
        """Call this once ZeroMQ has been told to dial. Raises `OSError` if it does not."""
        with self._listener:
            self._relay = Relay(self._loop, self._outside, self._listener.accept()[0])
        self._thread.start()

    def close(self, linger: float) -> None:
        """Give ZeroMQ's last bytes so many seconds to leave."""
        if self._thread.is_alive():
            self._thread.join(linger)
            self._loop.wake()
            self._thread.join()
        for each in (self._loop, self._listener, self._outside):
            each.close()

    def _run(self) -> None:
        self._loop.run(math.inf)
        self._relay.close()
