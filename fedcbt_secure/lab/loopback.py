"""The product's CURVE sockets on loopback, as the carrier of a benchmark's messages."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from statistics import median

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from ..errors import NetworkError
from ..transport.client import Client
from ..transport.server import Server

PATIENCE_SECONDS = 120
_LONG_BYTES = 1 << 19

# Takes each hospital's message to it, and returns the answers.
Carry = Callable[[dict[str, bytes]], dict[str, bytes]]


@contextmanager
def over_sockets(names: Collection[str], answer: Callable[[str, bytes], bytes], largest: int) -> Iterator[Carry]:
    """With a thread for each hospital, which sends what `answer` makes of its name and a message."""
    secrets = {name: os.urandom(32) for name in (*names, "coordinator")}
    publics = {
        name: X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()
        for name, secret in secrets.items()
    }

    def serve(name: str, client: Client) -> None:
        with suppress(NetworkError):
            client.connect(PATIENCE_SECONDS)
            client.send(b"")
            # A leading byte tells a protocol's message, which may be empty, from the empty signal to stop.
            while frame := client.receive(PATIENCE_SECONDS):
                client.send(answer(name, frame[1:]))

    def heard_from(count: int) -> dict[str, bytes]:
        frames = [server.receive(PATIENCE_SECONDS) for _ in range(count)]
        if not all(frames):
            raise NetworkError("A simulated hospital did not answer over loopback.")
        return dict(filter(None, frames))

    def carry(messages: dict[str, bytes]) -> dict[str, bytes]:
        return heard_from(sum(server.send(name, b"m" + message) for name, message in messages.items()))

    with ExitStack() as stack:
        server = stack.enter_context(Server("127.0.0.1:0", secrets["coordinator"], publics, largest))
        threads = []
        for name in names:
            client = stack.enter_context(Client(server.address, secrets[name], publics["coordinator"], largest))
            threads.append(threading.Thread(target=serve, args=(name, client), daemon=True))
            threads[-1].start()
        try:
            heard_from(len(threads))
            yield carry
        finally:
            for name in names:
                server.send(name, b"")
            for thread in threads:
                thread.join(5)


@cache
def socket_costs() -> tuple[float, float]:
    """The CPU seconds of one end of a connection, on this machine: for a round trip, and for each byte of it."""
    with over_sockets(["0"], lambda _, message: message, 2 * _LONG_BYTES) as carry:

        def echo(size: int) -> float:
            began = time.process_time()
            carry({"0": bytes(size)})
            return (time.process_time() - began) / 2

        short, long = (median(echo(size) for _ in range(9)) for size in (0, _LONG_BYTES))
    return short, max(0, long - short) / (2 * _LONG_BYTES)
