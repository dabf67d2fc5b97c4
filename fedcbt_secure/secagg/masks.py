"""Digests, key derivation and masks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..errors import ProtocolError

_SHA256 = hashes.SHA256()
_NO_INPUT = hashes.Hash(_SHA256)  # to copy it takes less than to hash a short message
_GCM_TAG = 16
# A chunk of the vector stays in the CPU's cache while every mask is added to it. Its size is part of the protocol.
_ZEROS = memoryview(bytes(1 << 17))
_FIRST_COUNT = 2
# GCM makes of zeros what CTR does from the count 2. OpenSSL's GCM is twice as quick as its CTR on processors with
# vector AES, and half as quick on others.
_HAS_VECTOR_AES = "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", ())


def digest(label: str, *fields: bytes) -> bytes:
    """SHA-256 over a label and fields, each behind its length, so that no two lists hash alike."""
    return sha256(b"".join([len(field).to_bytes(4) + field for field in (f"fedcbt/1/{label}".encode(), *fields)]))


def sha256(content: bytes) -> bytes:
    state = _NO_INPUT.copy()
    state.update(content)
    return state.finalize()


def derive_key(secret: bytes, label: str, context: bytes) -> bytes:
    return HKDF(_SHA256, 32, salt=context, info=f"fedcbt/1/{label}".encode()).derive(secret)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise ProtocolError("weak-key", "A peer's key is malformed, or would give a secret known to all.") from None


def stream(key: bytes, count: int) -> np.ndarray:
    """The first 64-bit words of a key's stream."""
    words = np.zeros(count, "<u8")
    apply_masks(words, [(key, True)])
    return words


def apply_masks(words: np.ndarray, masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add (True) or subtract (False) the stream of each key, in place. A key must serve one mask only."""
    ciphers: dict[np.ufunc, list[Any]] = {np.add: [], np.subtract: []}
    for key, adds in masks:
        ciphers[np.add if adds else np.subtract].append(_ctr(key))
    for number, chunk in _chunks(words):
        for combine, alike in ciphers.items():
            _combine(combine, chunk, alike, [number.to_bytes(12) + _FIRST_COUNT.to_bytes(4)] * len(alike))


def masked_bytes(words: np.ndarray, masks: Iterable[tuple[bytes, bool]]) -> bytes:
    """What a protocol yields. Its generator then holds no second copy of the vector while it waits."""
    apply_masks(words, masks)
    return words.tobytes()


class PairStream:
    """A pair's masks for any number of sums. To derive and expand a key for each would cost more than the mask.

    So the key stays, and the nonce is a keyed hash of the sum's whole context. Nonces are secret, so nobody else can
    search for two contexts that share one.
    """

    __slots__ = ("cipher", "nonce_cipher")

    def __init__(self, secret: bytes) -> None:
        self.cipher = _ctr(derive_key(secret, "pairwise/mask", b""))
        self.nonce_cipher = Cipher(algorithms.AES(derive_key(secret, "pairwise/nonce", b"")), modes.ECB()).encryptor()


def pair_masked_bytes(words: np.ndarray, context: bytes, pairs: Sequence[PairStream], earlier: int) -> bytes:
    """As `masked_bytes`, with each pair's mask for this context. The first `earlier` masks are subtracted."""
    ciphers = [pair.cipher for pair in pairs]
    for number, chunk in _chunks(words):
        label = digest("pairwise/chunk", context, number.to_bytes(4))
        halves = np.frombuffer(b"".join([pair.nonce_cipher.update(label) for pair in pairs]), np.uint8).reshape(-1, 32)
        blocks = halves[:, :16] ^ halves[:, 16:]
        blocks.view(">u4")[:, 3] = _FIRST_COUNT
        counters = blocks.view("V16").ravel().tolist()
        _combine(np.subtract, chunk, ciphers[:earlier], counters[:earlier])
        _combine(np.add, chunk, ciphers[earlier:], counters[earlier:])
    return words.tobytes()


def _chunks(words: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    step = len(_ZEROS) // words.itemsize
    return enumerate(words[start : start + step] for start in range(0, len(words), step))


def _ctr(key: bytes) -> Any:
    return AESGCM(key) if _HAS_VECTOR_AES else Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()


def _combine(combine: np.ufunc, chunk: np.ndarray, ciphers: Sequence[Any], counters: Sequence[bytes]) -> None:
    """Add or subtract each cipher's AES-256-CTR stream, from its counter block."""
    zeros, buffer = _ZEROS[: chunk.nbytes], bytearray(chunk.nbytes + _GCM_TAG)
    mask = np.frombuffer(buffer, chunk.dtype, len(chunk))
    for cipher, counter in zip(ciphers, counters, strict=True):
        if _HAS_VECTOR_AES:
            cipher.encrypt_into(counter[:12], zeros, None, buffer)
        else:
            cipher.reset_nonce(counter)
            cipher.update_into(zeros, buffer)
        combine(chunk, mask, chunk)
