"""A peer sends many frames to a process that is too busy to read them, and disconnects."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import zmq
from loopback import KEYS, LARGEST, PUBLIC, client, echoes, listening, raw_dealer, wait_for

from fedcbt_secure.transport.relay import LINGER_SECONDS
from fedcbt_secure.transport.server import Server

BUSY_SERVER = f"""
from fedcbt_secure.transport.server import Server
from fedcbt_secure.transport.sockets import HEARTBEAT_MS

HEARTBEAT_MS.update(dict.fromkeys(HEARTBEAT_MS, 200))
with Server("127.0.0.1:0", {KEYS["server"].transport}, {{"north": {PUBLIC["north"]}}}, {LARGEST}) as server:
    print(server.address, flush=True)
    print(server.receive(20)[0], flush=True)
    input()
    print(sum(1 for _ in iter(lambda: server.receive(0.3), None)))
"""
BUSY_CLIENT = f"""
from fedcbt_secure.transport.client import Client

with Client(input(), {KEYS["north"].transport}, {PUBLIC["server"]}, {LARGEST}) as client:
    client.connect(20)
    client.send(b"hello")
    input()
    print(sum(1 for _ in iter(lambda: client.receive(0.3), None)))
"""


@contextmanager
def running(code):
    """In a process of its own, since an abort would take the tests with it."""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
        try:
            yield it
        finally:
            it.kill()


def frames_read_by(process, seconds):
    time.sleep(seconds)  # the connection breaks, and a heartbeat falls due
    printed = process.communicate("read\n", timeout=60)[0]
    assert process.returncode == 0
    return int(printed)


def test_a_hospital_cannot_abort_a_busy_coordinator():
    frames = 2500
    with running(BUSY_SERVER) as server:
        with raw_dealer(server.stdout.readline().strip(), "north", b"route", sndhwm=0) as dealer:
            dealer.send(b"hello")
            assert server.stdout.readline() == "north\n"
            for _ in range(frames):
                dealer.send(b"x")
            time.sleep(0.3)
        assert frames_read_by(server, LINGER_SECONDS + 1.5) == frames


def test_a_coordinator_cannot_abort_a_busy_hospital():
    frames = 100_500
    with running(BUSY_CLIENT) as hospital:
        with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
            router.curve_server, router.curve_secretkey = True, KEYS["server"].transport
            router.sndhwm, router.linger, router.rcvtimeo = 0, 20_000, 20_000
            print(f"127.0.0.1:{router.bind_to_random_port('tcp://127.0.0.1')}", file=hospital.stdin, flush=True)
            route, _ = router.recv_multipart()
            for _ in range(frames):
                router.send_multipart([route, b"x"])
        assert frames_read_by(hospital, 1.5) > 100_000


@pytest.mark.parametrize("flags", [0, zmq.SNDMORE], ids=["many messages", "one long message"])
def test_a_flood_costs_bounded_memory_and_only_its_own_connection(flags):
    with (
        Server("127.0.0.1:0", KEYS["server"].transport, PUBLIC, LARGEST) as server,
        raw_dealer(server.address, "north", b"north", sndhwm=0) as north,
        raw_dealer(server.address, "south", b"south") as south,
    ):
        north.send(b"hello"), south.send(b"hello")
        assert server.receive(20) and server.receive(20) and is_open(server, "north")
        for _ in range(10_000):
            north.send(bytes(LARGEST), flags)
        north.send(b"end")
        wait_for(lambda: not is_open(server, "north"), 20)
        north.close()
        assert sum(1 for _ in iter(lambda: server.receive(0.2), None)) < 2000
        assert is_open(server, "south")


def test_frames_that_are_read_do_not_count_against_a_hospital():
    with listening() as (address, _), client(address) as hospital:
        hospital.connect(20)
        assert all(echoes(hospital, bytes(LARGEST)) for _ in range(1200))


def is_open(server, name):
    return name in server._routes.current and server._routes.current[name].is_open
