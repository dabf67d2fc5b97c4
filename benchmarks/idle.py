"""The CPU that the transport uses while it waits, as a share of one core. Each end has a process of its own."""

import multiprocessing
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import harness

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedcbt_secure.errors import NetworkError
from fedcbt_secure.transport.client import Client
from fedcbt_secure.transport.server import Server

SECONDS, HOSPITALS, LARGEST = 20, 10, 1000
SECRETS = {name: os.urandom(32) for name in ("coordinator", *map(str, range(HOSPITALS)))}
PUBLIC = {
    name: X25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw() for name, key in SECRETS.items()
}


def report(name: str, wait: Callable[[float], object], most: float = 0.1) -> None:
    began = time.process_time()
    with suppress(NetworkError):
        wait(SECONDS)
    share = 100 * (time.process_time() - began) / SECONDS
    harness.target(f"{name}: % of a core", share, at_most=most)


def coordinator(hospitals: int, pipe: Connection) -> None:
    with Server("127.0.0.1:0", SECRETS["coordinator"], PUBLIC, LARGEST) as server:
        pipe.send(server.address)
        for _ in range(hospitals):
            server.receive(SECONDS)
        report(f"a coordinator with {hospitals} hospitals", server.receive, 0.01 + 0.04 * hospitals)


def hospital(name: str, address: str, proxy: str | None, title: str | None) -> None:
    def wait(seconds: float) -> None:
        client.connect(seconds)
        client.send(b"hello")
        client.receive(seconds)

    with Client(address, SECRETS[name], PUBLIC["coordinator"], LARGEST, proxy) as client:
        report(title, wait) if title else wait(SECONDS)


def start(work: Callable[..., None], *arguments: object) -> multiprocessing.Process:
    process = multiprocessing.get_context("fork").Process(target=lambda: (work(*arguments), harness.finish()))
    process.start()
    return process


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{closed.getsockname()[1]}"
        processes = [
            start(hospital, "0", nobody, None, "a hospital that dials"),
            start(hospital, "0", nobody, f"http://{nobody}", "a hospital that dials through a proxy"),
        ]
        for count in (0, HOSPITALS):
            processes.append(start(coordinator, count, theirs))
            address = ours.recv()
            for number in range(count):
                processes.append(
                    start(hospital, str(number), address, None, None if number else "a connected hospital")
                )
        for process in processes:
            process.join()
    raise SystemExit(any(process.exitcode for process in processes))
