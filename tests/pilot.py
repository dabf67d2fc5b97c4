"""A study as real processes on loopback, and the network faults to put in its way. Benchmarks use it too."""

import contextlib
import os
import platform
import queue
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedcbt_secure import Settings, read, simulate, synthetic_hospitals
from fedcbt_secure.analyses.plan import planned
from fedcbt_secure.analyses.study_file import write_study
from fedcbt_secure.cli import build_parser
from fedcbt_secure.core.keys import PrivateKey, write_key
from fedcbt_secure.core.parts import Population
from fedcbt_secure.core.study import Study
from fedcbt_secure.data.arrays import write_graphs

COORDINATOR = "coordinator"
# Environments under which a process rounds as another machine would.
OTHER_MACHINES = [
    {"FEDCBT_THREADS": "1", "NUMBA_CPU_NAME": "generic"},
    {"FEDCBT_THREADS": "3", "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"},
    {"NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4", "OPENBLAS_CORETYPE": "Nehalem"}
    if platform.machine() == "x86_64"
    else {},
]


def free_port():
    """Below the range from which the system picks, so that no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(15_000, 30_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def draw_blank_figures(monkeypatch):
    """Matplotlib is slow, and not safe in threads."""
    monkeypatch.setattr("fedcbt_secure.report.drawing.rendered", lambda *_, **__: (b"<svg/>", b"png"))


class Pilot:
    def __init__(self, folder, hospitals=3, subjects=12, regions=8, views=2, **settings):
        self.folder, self.port, self.running = folder, free_port(), {}
        self._read, self._rounds, self.environments = 0, 0, {}
        self.data = synthetic_hospitals(hospitals, subjects, regions=regions, views=views)
        self.names = [f"hospital-{number + 1}" for number in range(hospitals)]
        self.keys = {name: PrivateKey.generate(name) for name in (COORDINATOR, *self.names)}
        first, (coordinator, *cards) = self.data[0], (key.card for key in self.keys.values())
        population = Population(name="all", regions=first.regions)
        self.study = planned(
            Study.new("pilot", coordinator, cards, [population], first.views, first.atlas, Settings(**settings))
        )
        write_study(folder / "study.toml", self.study)
        for name, key in self.keys.items():
            write_key(folder / f"{name}.key", key)
        for name, part in zip(self.names, self.data, strict=True):
            write_graphs(folder / f"{name}.npz", part, "")
        self.options = {COORDINATOR: ["--listen", f"127.0.0.1:{self.port}", "--reply-timeout", "15", "--wait", "200"]}
        for name in self.names:
            self.options[name] = [f"{name}.npz", "--connect", f"127.0.0.1:{self.port}", "--wait", "200"]
            self.options[name] += ["--approve", self.study.fingerprint, "--no-dp"]

    def arguments(self, name):
        role = COORDINATOR if name == COORDINATOR else "hospital"
        return [role, "study.toml", *self.options[name], "--key", f"{name}.key", "--out", name]

    def start(self, *names):
        for name in names or self.keys:
            with (self.folder / f"{name}.log").open("a") as log:
                command = [sys.executable, "-m", "fedcbt_secure", *self.arguments(name)]
                environment = os.environ | self.environments.get(name, {})
                self.running[name] = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def run_in_threads(self, monkeypatch):
        """The same commands in this process, which saves each its imports."""
        parsed = [build_parser().parse_args([*self.arguments(name), "--wait", "60"]) for name in self.keys]
        draw_blank_figures(monkeypatch)
        with ThreadPoolExecutor(len(parsed)) as threads:
            list(threads.map(lambda options: options.run(options), parsed))

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def rounds(self):
        """Counted in the checkpoint's new bytes, since only the coordinator may open it while it runs."""
        path = self.folder / COORDINATOR / "checkpoint.msgpack"
        if path.exists():
            with path.open("rb") as checkpoint:
                checkpoint.seek(max(0, self._read - 32))
                steps = re.findall(rb"(?:training|predict)/round/(\d+)\x91", checkpoint.read())
                self._read, self._rounds = checkpoint.tell(), max([self._rounds, *(int(step) + 1 for step in steps)])
        return self._rounds

    def finish(self, seconds=200, tolerance=0):
        """Wait for everyone, check that all hold the same template, and return it."""
        for name, process in self.running.items():
            assert process.wait(seconds) == 0, self.log(name)
            assert "Traceback" not in self.log(name), self.log(name)
        templates = [np.load(self.folder / name / "template.npy") for name in self.running]
        assert all(np.abs(template - templates[0]).max() <= tolerance for template in templates)
        return templates[0]

    def uninterrupted(self):
        """The template of the same study on the same files, with no network to go wrong."""
        return simulate(
            [read(self.folder / f"{name}.npz").subjects for name in self.names], self.study.settings
        ).template

    def __enter__(self):
        # Under nohup SIGINT is ignored, and children would inherit that. A handler is not inherited.
        self._on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
        return self

    def __exit__(self, *fault):
        signal.signal(signal.SIGINT, self._on_interrupt)
        for name in self.running:
            self.kill(name)


class Relay:
    """Forwards loopback connections to one loopback port, with a delay each way, and cuts them now and then."""

    def __init__(self, port, delay=0.0, lifetimes=None, socks=False):
        self.target, self.delay, self.lifetimes, self.socks = port, delay, lifetimes, socks
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.connections, self.cuts, self.carried = [], 0, bytearray()
        self._spawn(self._accept)

    def _spawn(self, work, *arguments):
        def quietly():
            with contextlib.suppress(OSError, struct.error, IndexError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self):
        while True:
            self._spawn(self._serve, self.listener.accept()[0])

    def _serve(self, near):
        with near:
            if self.socks:
                near.recv(near.recv(2, socket.MSG_WAITALL)[1], socket.MSG_WAITALL)
                near.sendall(b"\x05\x00")
                asked = struct.unpack("!4x4sH", near.recv(10, socket.MSG_WAITALL))
                assert asked == (socket.inet_aton("127.0.0.1"), self.target)
                near.sendall(b"\x05\x00\x00\x01" + bytes(6))
            with socket.create_connection(("127.0.0.1", self.target)) as far:
                self.connections += [near, far]
                closed = threading.Event()
                for source, sink in ((near, far), (far, near)):
                    line = queue.Queue()
                    self._spawn(self._read, source, line)
                    self._spawn(self._write, sink, line, closed)
                self.cuts += not closed.wait(random.uniform(*self.lifetimes) if self.lifetimes else 300)
                self._cut([near, far])

    def _read(self, source, line):
        try:
            while chunk := source.recv(65536):
                self.carried += chunk
                line.put((time.monotonic() + self.delay, chunk))
        finally:
            line.put(None)

    def _write(self, sink, line, closed):
        try:
            for due, chunk in iter(line.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(chunk)
        finally:
            closed.set()

    def _cut(self, sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *fault):
        self._cut([self.listener, *self.connections])
        self.listener.close()
