"""A server and its clients on loopback, for the tests of the transport."""

import os
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import zmq
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedcbt_secure.transport.client import Client
from fedcbt_secure.transport.server import Server

KEYS = {name: SimpleNamespace(transport=os.urandom(32)) for name in ("server", "north", "south", "stranger")}
PUBLIC = {
    name: X25519PrivateKey.from_private_bytes(key.transport).public_key().public_bytes_raw()
    for name, key in KEYS.items()
}
LARGEST = 1000


@contextmanager
def listening(**options):
    """A server that lists north and south, echoes what it hears, and keeps a list of it."""
    heard, stop = [], threading.Event()
    with Server(
        "127.0.0.1:0", KEYS["server"].transport, {name: PUBLIC[name] for name in ("north", "south")}, LARGEST, **options
    ) as server:

        def serve():
            while not stop.is_set():
                if received := server.receive(0.02):
                    heard.append(received)
                    server.send(*received)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield server.address, heard
        finally:
            stop.set()
            thread.join()


def client(address, name="north", server="server", proxy=None):
    return Client(address, KEYS[name].transport, PUBLIC[server], LARGEST, proxy)


@contextmanager
def raw_dealer(address, name, route, **options):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.curve_secretkey, dealer.curve_publickey, dealer.curve_serverkey = (
            KEYS[name].transport,
            PUBLIC[name],
            PUBLIC["server"],
        )
        dealer.routing_id, dealer.linger = route, 0
        for option, value in options.items():
            setattr(dealer, option, value)
        dealer.connect(f"tcp://{address}")
        yield dealer


def echoes(dialler, frame=b"hello"):
    dialler.send(frame)
    return dialler.receive(20) == frame


def host_and_port(address):
    host, port = address.split(":")
    return host, int(port)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
