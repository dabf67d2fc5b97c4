"""Two clients with one hospital's key."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from loopback import KEYS, LARGEST, PUBLIC, client, echoes, host_and_port, listening, raw_dealer

from fedcbt_secure.transport import routes
from fedcbt_secure.transport.server import Server


@contextmanager
def freezing_relay(address):
    """An address that leads to the server, and a function that silences, but does not close, the connections so far."""
    frozen, sockets = set(), []

    def copy(source, sink):
        with suppress(OSError):
            while (chunk := source.recv(65536)) and source not in frozen:
                sink.sendall(chunk)

    def accept():
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(host_and_port(address))]
                sockets.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}", lambda: frozen.update(sockets)
    finally:
        for each in (listener, *sockets):
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def twin_of(name):
    return f"twin of {name}".encode()


@pytest.mark.parametrize(("on_twin", "told"), [(twin_of, b"twin of north"), (None, None)])
def test_a_twin_is_refused_and_the_first_client_goes_on(on_twin, told):
    with listening(on_twin=on_twin) as (address, heard), client(address) as first, client(address) as twin:
        first.connect(20)
        assert echoes(first, b"before")
        twin.connect(20)
        twin.send(b"me too")
        assert twin.receive(20) == told
        assert echoes(first, b"after")
        assert heard == [("north", b"before"), ("north", b"after")]


def test_a_restarted_client_gets_in_at_once(monkeypatch):
    monkeypatch.setattr(routes, "_FROZEN_SECONDS", 1000)
    with listening(on_twin=twin_of) as (address, _):
        for _ in range(10):
            with client(address) as restarted:
                restarted.connect(20)
                assert echoes(restarted)


def test_a_client_whose_connection_froze_replaces_its_own_route_at_once(monkeypatch):
    monkeypatch.setattr(routes, "_FROZEN_SECONDS", 1000)
    with listening(on_twin=twin_of) as (address, _), freezing_relay(address) as (relay, freeze), client(relay) as only:
        only.connect(20)
        assert echoes(only)
        freeze()
        only.send(b"lost")
        assert only.receive(0.1) is None
        only.connect(20)
        assert echoes(only)


def test_a_new_client_takes_over_from_a_frozen_connection_and_the_old_one_is_then_the_twin():
    with (
        listening(on_twin=twin_of) as (address, _),
        freezing_relay(address) as (relay, freeze),
        client(relay) as old,
        client(address) as new,
    ):
        old.connect(20)
        assert echoes(old)
        freeze()
        new.connect(20)
        assert echoes(new)
        old.connect(20)
        old.send(b"back again")
        assert old.receive(20) == b"twin of north"


def test_a_dead_clients_unread_frame_does_not_make_its_successor_a_twin():
    """The successor's connection gets the descriptor that the unread frame still names."""
    with Server("127.0.0.1:0", KEYS["server"].transport, {"north": PUBLIC["north"]}, LARGEST, twin_of) as server:
        with raw_dealer(server.address, "north", b"old") as old:
            old.send(b"read")
            old.send(b"unread")
            assert server.receive(20) == ("north", b"read")
            time.sleep(0.2)
        time.sleep(0.2)
        with raw_dealer(server.address, "north", b"new") as new:
            new.send(b"hello")
            time.sleep(0.2)
            assert [server.receive(20), server.receive(20)] == [("north", b"unread"), ("north", b"hello")]
            assert server.send("north", b"welcome") and new.poll(20_000) and new.recv() == b"welcome"
