import os
import time
from contextlib import ExitStack

import pytest
from loopback import KEYS, LARGEST, PUBLIC, client, echoes, free_port, listening, raw_dealer, wait_for
from pilot import Relay

from fedcbt_secure.errors import NetworkError, SettingsError
from fedcbt_secure.transport.server import Server


def test_the_three_ways_to_fail_are_told_apart():
    with listening() as (address, heard):
        for attempt, words in (
            (client(address, name="stranger"), "Key not listed"),
            (client(address, server="south"), "Wrong coordinator key"),
        ):
            with attempt, pytest.raises(SettingsError, match=words):
                attempt.connect(20)
        assert heard == []
    with client(f"127.0.0.1:{free_port()}") as attempt, pytest.raises(NetworkError, match="Unreachable"):
        attempt.connect(0.3)


@pytest.mark.parametrize("socks", [False, True])
def test_a_tunnel_is_not_mistaken_for_the_coordinator(socks):
    def through(tunnel, port, **more):
        return client(f"127.0.0.1:{port}", proxy=tunnel.address, **more) if socks else client(tunnel.address, **more)

    port = free_port()
    with (
        Relay(port, socks=socks) as tunnel,
        through(tunnel, port) as attempt,
        pytest.raises(NetworkError, match="Unreachable"),
    ):
        attempt.connect(3)
    with (
        listening() as (address, _),
        Relay(port := int(address.split(":")[1]), socks=socks) as tunnel,
        through(tunnel, port, server="south") as attempt,
        pytest.raises(SettingsError, match="Wrong coordinator key"),
    ):
        attempt.connect(20)


def test_a_message_belongs_to_the_key_that_sent_it_and_not_to_its_route():
    with listening() as (address, heard), raw_dealer(address, "south", b"north") as dealer:
        dealer.send(b"I am north")
        wait_for(lambda: heard, 20)
        assert heard == [("south", b"I am north")]


def test_oversize_and_many_framed_messages_do_no_harm():
    with listening() as (address, heard):
        with raw_dealer(address, "south", b"first") as dealer:
            dealer.send_multipart([b"a"] * 50)
            wait_for(lambda: heard, 20)
            dealer.send(bytes(LARGEST + 100))
            time.sleep(0.3)
        with client(address) as honest:
            honest.connect(20)
            honest.send(bytes(LARGEST))
            wait_for(lambda: len(heard) > 1, 20)
        assert heard == [("south", b""), ("north", bytes(LARGEST))]


def test_a_socks_proxy_carries_only_ciphertext():
    with listening() as (address, heard), Relay(int(address.split(":")[1]), socks=True) as proxy:
        with client(address, proxy=proxy.address) as dialler:
            dialler.connect(20)
            dialler.send(b"a secret sentence")
            wait_for(lambda: heard, 20)
        assert heard == [("north", b"a secret sentence")]
        assert proxy.carried and b"secret" not in proxy.carried


def test_bad_and_busy_addresses_are_clear_errors():
    with pytest.raises(SettingsError, match="HOST:PORT"):
        client("ipc:///socket")
    with listening() as (address, _), pytest.raises(NetworkError, match="Cannot listen"):
        Server(address, KEYS["server"].transport, {}, LARGEST)


def test_large_frames_and_a_parting_frame_arrive_whole(monkeypatch):
    monkeypatch.setattr("loopback.LARGEST", 20_000_000)
    frame = os.urandom(20_000_000)
    with listening() as (address, heard):
        with client(address) as dialler:
            dialler.connect(20)
            assert echoes(dialler, frame)
            dialler.send(b"goodbye")
        wait_for(lambda: heard[-1] == ("north", b"goodbye"), 20)


def test_what_the_server_sends_last_still_arrives():
    with ExitStack() as later:
        with Server("127.0.0.1:0", KEYS["server"].transport, {"north": PUBLIC["north"]}, LARGEST) as server:
            dealer = later.enter_context(raw_dealer(server.address, "north", b"route"))
            dealer.send(b"hello")
            assert server.receive(20) and server.send("north", b"the result")
        assert dealer.poll(20_000) and dealer.recv() == b"the result"
