"""The wall time that `fedcbt bench` works out, beside a run of real processes over real sockets.

Each hospital is a process, behind a relay that delays and paces its bytes. Run it on an idle machine: hospitals that
wait for a core do not work side by side. The quickest of 15 sums counts.
"""

import asyncio
import multiprocessing
import os
import socket
import time
from contextlib import suppress

import harness

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedcbt_secure.lab.bench import Case, inputs_for, measure
from fedcbt_secure.secagg import FixedPoint, LocalGroup
from fedcbt_secure.secagg.local import drive
from fedcbt_secure.transport.client import Client
from fedcbt_secure.transport.server import Server
from fedcbt_secure.transport.sockets import Address

CASES = [
    Case("pairwise", 3, 8000, latency_ms=20),
    Case("pairwise", 20, 8000, latency_ms=100),
    Case("pairwise", 10, 100_000, latency_ms=50, bandwidth_mbit=10),
    Case("pairwise", 3, 1_000_000, latency_ms=20, bandwidth_mbit=100),
    Case("double-mask", 10, 8000, latency_ms=50),
    Case("double-mask", 10, 8000, latency_ms=100, bandwidth_mbit=1),
    Case("sparse-mask", 20, 8000, latency_ms=100, bandwidth_mbit=10),
]
PATIENCE = 60
FORK = multiprocessing.get_context("fork")


async def one_way(case: Case, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    loop, free_at = asyncio.get_running_loop(), 0.0
    with suppress(OSError):
        while chunk := await source.read(1 << 16):
            free_at = max(free_at + 1e-6, loop.time()) + 8e-6 * len(chunk) / (case.bandwidth_mbit or np.inf)
            loop.call_at(free_at + case.latency_ms / 2000, sink.write, chunk)


async def relay(case: Case, listener: socket.socket, target: str) -> None:
    async def link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far_reader, far_writer = await asyncio.open_connection(*Address.parse(target))
        await asyncio.gather(one_way(case, reader, far_writer), one_way(case, far_reader, writer))

    await (await asyncio.start_server(link, sock=listener)).serve_forever()


def real_seconds(case: Case) -> float:
    group, (vectors, _) = LocalGroup(case.hospitals, case.protocol), inputs_for(case.hospitals, case.values, 0)
    tasks = [group.new_sum(case.values, FixedPoint.fitting(1, case.hospitals)) for _ in range(15)]
    secret = {name: os.urandom(32) for name in (*group.parties, "coordinator")}
    public = {
        name: X25519PrivateKey.from_private_bytes(secret[name]).public_key().public_bytes_raw() for name in secret
    }
    listener, largest = socket.create_server(("127.0.0.1", 0)), 4 * case.values + 2**20
    ours, theirs = multiprocessing.Pipe()

    def hospital(name: str) -> None:
        with Client(str(Address(*listener.getsockname())), secret[name], public["coordinator"], largest) as client:
            client.connect(PATIENCE)
            client.send(b"")
            for task in tasks:
                answer = group.hospital(task, name, vectors[int(name)].ravel)
                for stage in range(group.protocol.round_trips):
                    client.send(answer(stage, client.receive(PATIENCE)))
            client.receive(PATIENCE)

    def exchange(_: int, messages: dict[str, bytes]) -> dict[str, bytes]:
        return dict(server.receive(PATIENCE) for _ in [server.send(*each) for each in messages.items()])

    processes = [FORK.Process(target=hospital, args=[name], daemon=True) for name in group.parties]
    processes.append(FORK.Process(target=lambda: asyncio.run(relay(case, listener, theirs.recv())), daemon=True))
    for process in processes:
        process.start()
    with listener, Server("127.0.0.1:0", secret["coordinator"], public, largest) as server:
        ours.send(server.address)
        for _ in group.parties:
            server.receive(PATIENCE)
        seconds = []
        for task in tasks:
            began = time.perf_counter()
            total = drive(group.protocol, task, exchange).total
            seconds.append(time.perf_counter() - began)
            np.testing.assert_allclose(total, vectors.sum(axis=0), atol=1e-4)
        for process in processes:
            process.kill()
            process.join()
    return min(seconds)


if __name__ == "__main__":
    for case in CASES:
        model, real = measure(case).costs.wall_seconds, real_seconds(case)
        name = (
            f"{case.protocol}, {case.hospitals} x {case.values:,}, {case.latency_ms} ms, {case.bandwidth_mbit} Mbit/s"
        )
        harness.target(f"{name}: % off ({model:.3f} s, really {real:.3f})", 100 * abs(model / real - 1), at_most=20)
    harness.finish()
