"""What hybrid keys and verified sums cost, whichever protocol carries the sum."""

import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import median

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey

from ..secagg import Party
from ..secagg.masks import digest
from ..secagg.party import encapsulate, pair_label, verify_capsule
from ..secagg.tags import TAGS, Layout, TagKey

_REPEATS = 9


@dataclass(frozen=True)
class Hybrid:
    """The part of the set-up that X25519 alone would not need: all parties' CPU, and one hospital's traffic."""

    hybrid_cpu_seconds: float
    hybrid_bytes: int


@dataclass(frozen=True)
class Verification:
    """What one hospital pays on top of a sum: to tag its vector, and to fetch and check the opened sum."""

    tag_cpu_seconds: float
    check_cpu_seconds: float
    tag_bytes_up: int
    check_bytes_down: int


def cost_of_hybrid_keys(hospitals: int, pairs: int) -> Hybrid:
    """One ML-KEM key and one signed capsule are timed, and counted for every hospital and every pair."""
    study, keys = os.urandom(32), {name: Ed25519PrivateKey.generate() for name in "01"}
    identities = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    sender, recipient = (Party(name, key, identities, study) for name, key in keys.items())
    (capsule,) = sender.meet([recipient.offer])
    kem_key = MLKEM768PrivateKey.generate()
    kem_public = kem_key.public_key().public_bytes_raw()

    def pass_a_capsule() -> None:
        _, ciphertext = encapsulate(kem_public)
        sender.sign(digest("capsule", pair_label(study, identities, sender.offer, recipient.offer), ciphertext))
        verify_capsule(capsule, sender.offer, recipient.offer, study, identities)
        kem_key.decapsulate(ciphertext)

    key_seconds = _cpu_of(lambda: MLKEM768PrivateKey.generate().public_key().public_bytes_raw())
    neighbour_bytes = len(kem_public) + len(capsule.ciphertext) + len(capsule.signature)
    return Hybrid(
        hybrid_cpu_seconds=hospitals * key_seconds + pairs * _cpu_of(pass_a_capsule),
        hybrid_bytes=len(kem_public) + round(2 * pairs / hospitals * neighbour_bytes),
    )


def cost_of_verification(vectors: np.ndarray, dropped: Collection[int]) -> Verification:
    """Those who stay tag their vectors, as in a study with DP, and their sum is checked."""
    hospitals, length = vectors.shape
    layout = Layout(length, is_fine=False)
    key, context = TagKey(os.urandom(32)), os.urandom(32)
    places = [place for place in range(hospitals) if place not in dropped]
    total, tagging = np.zeros(layout.words, np.uint64), []
    for place in places:
        integers = layout.integers_of(vectors[place])  # a sum without tags rounds its values too
        began = time.thread_time()
        words = layout.pack(integers, key.tags(integers, context, place))
        tagging.append(time.thread_time() - began)
        total += words
    return Verification(
        tag_cpu_seconds=median(tagging),
        check_cpu_seconds=_cpu_of(lambda: key.check(*layout.unpack(total), [(context, places)])),
        tag_bytes_up=TAGS * total.itemsize,
        check_bytes_down=total.nbytes,
    )


def _cpu_of(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_REPEATS):
        began = time.thread_time()
        work()
        seconds.append(time.thread_time() - began)
    return median(seconds)
