"""Flower's real SecAgg+ beside our protocols, all parties in one process. Needs the `flower` extra.

With the argument `sparse`, it compares sparse graphs instead, which takes Flower several minutes.
"""

import logging
import os
import sys
import time
import timeit
from collections.abc import Iterable

import harness

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedcbt_secure.lab.bench import Case, inputs_for, measure

# Flower reads these when it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, serde
from flwr.compat.common import recorddict_compat
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow, constant
from flwr.supercore.task_identity import TaskIdentity

from fedcbt_secure.secagg import Bounds
from fedcbt_secure.secagg.protocol import least_threshold


def new_context(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class LoopbackGrid:
    """Hands each message to a client's mod. A client that drops out does so after sharing its keys."""

    def __init__(self, vectors: np.ndarray, dropped: set[int]) -> None:
        self.vectors, self.dropped = vectors, dropped
        self.contexts = [new_context(number + 2) for number in range(len(vectors))]
        self.round_trips, self.bytes_up = 0, 0

    def send_and_receive(self, messages: Iterable[Message], timeout: float | None = None) -> list[Message]:
        self.round_trips += 1
        replies, sizes = [], []
        for message in messages:
            client = message.metadata.dst_node_id - 2
            if self.round_trips <= 2 or client not in self.dropped:
                # The mod changes its message, so it gets a copy, as it would over a network.
                received = serde.message_from_proto(serde.message_to_proto(message))
                replies.append(secaggplus_mod(received, self.contexts[client], self.fit))
                sizes.append(sent_bytes(replies[-1]))
        self.bytes_up += max(sizes)
        return replies

    def fit(self, message: Message, context: Context) -> Message:
        update = FitRes(Status(Code.OK, ""), ndarrays_to_parameters([self.vectors[context.node_id - 2]]), 1, {})
        return Message(recorddict_compat.fitres_to_recorddict(update, False), reply_to=message)


def sent_bytes(message: Message) -> int:
    values = [value for record in message.content.config_records.values() for value in record.values()]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return sum(len(item) for item in items if isinstance(item, bytes))


def new_workflow(case: Case) -> SecAggPlusWorkflow:
    """With our graph and threshold. Flower counts a client's own share among the shares."""
    shares, threshold = 1.0, least_threshold(case.hospitals, 1)
    if case.protocol == "sparse-mask":
        design = Bounds().design(case.hospitals)
        shares, threshold = design.degree + 1, design.threshold
    # The range and the weight are set to fit the inputs, which gives Flower its best precision.
    return SecAggPlusWorkflow(shares, threshold, max_weight=1.0, clipping_range=1.0)


def flower_sum(case: Case) -> dict[str, float]:
    vectors, dropped = inputs_for(case.hospitals, case.values, case.dropout)
    grid, server = LoopbackGrid(vectors, dropped), LegacyContext(new_context(1), strategy=FedAvg())
    for context in grid.contexts:
        server.client_manager.register(GridClientProxy(context.node_id, grid, 1))
    server.state.config_records[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    start = recorddict_compat.parameters_to_arrayrecord(ndarrays_to_parameters([np.zeros(1)]), True)
    server.state.array_records[constant.MAIN_PARAMS_RECORD] = start
    workflow = new_workflow(case)
    began = time.process_time()
    workflow(grid, server)
    cpu = time.process_time() - began
    (mean,) = (array.numpy() for array in server.state.array_records[constant.MAIN_PARAMS_RECORD].values())
    survivors = np.delete(vectors, list(dropped), axis=0)
    error = np.abs(mean * len(survivors) - survivors.sum(axis=0, dtype=np.float64)).max()
    if mean.shape != (case.values,) or error > 1e-2:
        raise SystemExit("Flower's sum did not open.")
    return {"cpu_seconds": cpu, "bytes_up": grid.bytes_up, "round_trips": grid.round_trips, "max_error": float(error)}


def bare_masks(hospitals: int, values: int) -> float:
    """Only the AES streams and the additions of one pairwise sum, in chunks that stay in the cache."""
    words, chunk = np.zeros(values, np.uint32), 1 << 15
    zeros, buffer = memoryview(bytes(4 * chunk)), memoryview(bytearray(4 * chunk + 16))
    mask = np.frombuffer(buffer, np.uint32, chunk)

    def run() -> None:
        for _ in range(hospitals * (hospitals - 1)):
            stream = AESGCM(os.urandom(32))
            for start in range(0, values, chunk):
                part = words[start : start + chunk]
                stream.encrypt_into(start.to_bytes(12), zeros[: part.nbytes], None, buffer[: part.nbytes + 16])
                part += mask[: len(part)]

    return min(timeit.repeat(run, timer=time.process_time, repeat=7, number=1))


def compare(case: Case, at_least: float) -> None:
    measured = measure(case)
    ours, set_up = measured.costs, measured.set_up
    theirs = min(
        (flower_sum(case) for _ in range(3 if case.hospitals < 50 else 1)), key=lambda each: each["cpu_seconds"]
    )
    name = f"{case.protocol}, {case.hospitals} x {case.values:,}, {case.dropout:.0%} dropouts"
    print(
        name,
        *(f"{key} {getattr(ours, key):.3g} (Flower {theirs[key]:.3g});" for key in theirs),
        f"our set-up {set_up.setup_cpu_seconds:.3g} for {set_up.neighbours} neighbours",
    )
    harness.target(f"{name}: Flower's CPU over ours", theirs["cpu_seconds"] / ours.cpu_seconds, at_least=at_least)
    if case.protocol == "pairwise":
        harness.target(f"{name}: upload over the float32 payload", ours.bytes_up / (4 * case.values), at_most=1.05)
        harness.target(f"{name}: our error over Flower's", ours.max_error / theirs["max_error"], at_most=1)
    if case.values == 1_000_000:
        bare = bare_masks(case.hospitals, case.values)
        harness.target(f"{name}: our CPU over bare AES and addition", ours.cpu_seconds / bare, at_most=3)


def full_graphs() -> None:
    compare(Case("pairwise", 10, 8000), at_least=50)
    compare(Case("pairwise", 50, 8000), at_least=50)
    compare(Case("pairwise", 10, 1_000_000), at_least=8)
    for size in (10, 20):
        for rate in (0, 0.2):
            compare(Case("double-mask", size, 8000, rate), at_least=5)


def sparse_graphs() -> None:
    for size, values in ((100, 8000), (100, 100_000), (500, 100_000)):
        compare(Case("sparse-mask", size, values, 0.1), at_least=10)


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    if sys.argv[1:] == ["sparse"]:
        sparse_graphs()
    else:
        full_graphs()
    harness.finish()
