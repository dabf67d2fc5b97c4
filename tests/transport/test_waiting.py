"""Waiting blocks. These count wake-ups; `benchmarks/idle.py` measures the CPU."""

import math
import selectors
import threading
import time
from types import SimpleNamespace
from unittest import mock

import pytest
import zmq
from loopback import KEYS, LARGEST, PUBLIC, client, free_port

from fedcbt_secure.errors import NetworkError
from fedcbt_secure.transport import client as client_module
from fedcbt_secure.transport.server import Server

YEAR = 365 * 86_400


def counting(owner, method):
    return mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method))


@pytest.mark.parametrize("timeout", [YEAR, math.inf])
def test_both_ends_wait_for_any_time_without_polling(timeout):
    with (
        counting(selectors.DefaultSelector, "select") as selects,
        counting(zmq.Poller, "poll") as polls,
        Server("127.0.0.1:0", KEYS["server"].transport, PUBLIC, LARGEST) as server,
        client(server.address) as hospital,
    ):
        serving = threading.Thread(target=lambda: server.send(*server.receive(timeout)), daemon=True)
        serving.start()
        hospital.connect(timeout)
        time.sleep(0.1)
        before = selects.call_count + polls.call_count
        time.sleep(0.6)
        assert selects.call_count + polls.call_count - before <= 4
        hospital.send(b"at last")
        assert hospital.receive(timeout) == b"at last"
        serving.join()


def test_attempts_thin_out_over_a_day(monkeypatch):
    pauses = []
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: (pauses.append(seconds), setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(client_module, "time", clock)
    hospital = client("coordinator.invalid", proxy=f"http://127.0.0.1:{free_port()}")
    with hospital, pytest.raises(NetworkError, match="Unreachable"):
        hospital.connect(86_400)
    assert pauses[0] < 0.5 and max(pauses) <= 30 and len(pauses) < 3000
