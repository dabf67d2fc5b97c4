"""Draws that every party must make alike. NumPy's generators may change between releases, and this stream cannot."""

import hashlib
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives import hashes


def seeded_uniform(count: int, label: str, *numbers: int) -> np.ndarray:
    """Values in [0, 1): the top 53 bits of each little-endian word of SHAKE-256 over the label and the numbers."""
    state = hashes.Hash(hashes.SHAKE256(8 * count))
    state.update(f"fedcbt/2/{label}".encode() + b"".join(number.to_bytes(8) for number in numbers))
    return (np.frombuffer(state.finalize(), "<u8") >> 11) * 2.0**-53


def shuffled_by_id(ids: Sequence[str], seed: int) -> np.ndarray:
    """Rows in the order of a keyed hash of their ids, so that a file's row order never matters."""
    key = seed.to_bytes(8)
    hashes = [hashlib.blake2b(subject.encode(), key=key, digest_size=8).digest() for subject in ids]
    return np.array(sorted(range(len(ids)), key=hashes.__getitem__), np.int64)
