"""declearn's masking beside `pairwise`, all parties in one process. Needs the `declearn` extra.

Both agree their keys once, take one round trip, and survive no dropout. Neither's set-up is timed.
"""

import secrets
import time
from itertools import combinations

import harness

import numpy as np
from declearn.model.sklearn import NumpyVector
from declearn.secagg.masking import MaskingDecrypter, MaskingEncrypter

from fedcbt_secure.lab.bench import inputs_for
from fedcbt_secure.secagg import LocalGroup

# Our ring and range. declearn's own default, 64 bits, is slower.
RING = {"bitsize": 32, "clipval": 1.0}


def new_encrypters(hospitals: int) -> list[MaskingEncrypter]:
    seeds = {pair: secrets.randbits(256) for pair in combinations(range(hospitals), 2)}
    return [
        MaskingEncrypter(
            [seeds[own, later] for later in range(own + 1, hospitals)],
            [seeds[earlier, own] for earlier in range(own)],
            **RING,
        )
        for own in range(hospitals)
    ]


def declearn_sum(encrypters: list[MaskingEncrypter], vectors: np.ndarray) -> tuple[float, float]:
    """CPU seconds and the largest error, by the path that declearn takes for model updates. Nothing is serialised."""
    decrypter = MaskingDecrypter(len(vectors), **RING)
    updates = [NumpyVector({"values": vector.astype(np.float64)}) for vector in vectors]
    began = time.process_time()
    encrypted = [each.encrypt_vector(update) for each, update in zip(encrypters, updates, strict=True)]
    masked, specs = zip(*encrypted, strict=True)
    summed = [decrypter.sum_encrypted(column) for column in zip(*masked, strict=True)]
    total = decrypter.decrypt_vector(summed, specs[0]).coefs["values"]
    cpu = time.process_time() - began
    error = float(np.abs(total - vectors.sum(axis=0, dtype=np.float64)).max())
    if error > 1e-2:
        raise SystemExit("declearn's sum did not open.")
    return cpu, error


def our_sum(group: LocalGroup, vectors: np.ndarray) -> tuple[float, float]:
    began = time.process_time()
    total = group.sum(vectors, bound=1).total
    return time.process_time() - began, float(np.abs(total - vectors.sum(axis=0, dtype=np.float64)).max())


def compare(hospitals: int, values: int) -> None:
    """The two take turns, so that a busy machine slows both."""
    group, encrypters, (vectors, _) = LocalGroup(hospitals), new_encrypters(hospitals), inputs_for(hospitals, values, 0)
    turns = [(our_sum(group, vectors), declearn_sum(encrypters, vectors)) for _ in range(9 if values < 10**6 else 1)]
    (ours, our_error), (theirs, their_error) = np.median(turns, axis=0)
    name = f"pairwise, {hospitals} x {values:,}"
    print(f"{name}: CPU seconds {ours:.3g} (declearn {theirs:.3g}); error {our_error:.3g} (declearn {their_error:.3g})")
    harness.target(f"{name}: declearn's CPU over ours", theirs / ours, at_least=8)


if __name__ == "__main__":
    for size in (3, 10, 20, 50, 100):
        compare(size, 8000)
    compare(10, 1_000_000)
    harness.finish()
