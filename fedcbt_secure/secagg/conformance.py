"""What every protocol must do. Passing shows that a protocol works, not that it is secure."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from ..arguments import checked
from ..errors import ProtocolError
from .fixed_point import FixedPoint
from .local import LocalGroup, drive
from .protocol import Protocol
from .replay import RecordedSum

_PARTIES = 7
_ZEROS = np.zeros(4096)
# Keys are looked for this far into a party's first answer.
_KEY_BYTES = 256
_HEADER_WORDS = 16
# Enough for a mask to run through several chunks, and for a small counter to come round.
_LONG, _SUMS = 100_000, 5


@checked()
def check_protocol(protocol: Protocol) -> None:
    """Raise `ProtocolError` naming the first requirement that this `protocol` does not meet.

    >>> check_protocol(Pairwise())
    """
    group = LocalGroup(_PARTIES, protocol)
    vectors = list(np.random.default_rng(0).uniform(-1, 1, (_PARTIES, 2048)))
    for bits in (32, 64):
        for inputs in (vectors, [np.array([1.0, -1.0])] * _PARTIES):
            total = group.sum(inputs, bound=1, bits=bits).total
            _require(np.abs(total - np.sum(inputs, axis=0)).max() < 1e-6, "give the right sum")
    _require(_refuses(lambda: group.sum([np.array([np.nan])] * _PARTIES, bound=1)), "refuse NaN")
    recorded = _recorded(group, len(_ZEROS))
    _require(len(recorded.answers["0"]) == protocol.round_trips, "take the round trips that it declares")
    _check_dropouts(group, vectors)
    if protocol.hides_inputs:
        _check_secrecy(group, recorded)
        _check_freshness([recorded, *(_recorded(group, length) for length in (_LONG, *[len(_ZEROS)] * _SUMS))])
        if protocol.round_trips > 1:
            _check_copied_keys(protocol)


def _recorded(group: LocalGroup, length: int) -> RecordedSum:
    return RecordedSum(group, group.new_sum(length, FixedPoint.fitting(1, _PARTIES)))


def _check_secrecy(group: LocalGroup, recorded: RecordedSum) -> None:
    _require(all(map(_looks_uniform, recorded.vectors)), "make a vector look uniform")
    for pair in zip(recorded.vectors, recorded.with_other_secrets().vectors, strict=True):
        _require(_never_repeats(pair), "hide a vector from the coordinator, who can work out masks from public values")
    for size in sorted({0, group.protocol.tolerated_colluders(_PARTIES)}):
        attacker = f"the coordinator with {size} of {_PARTIES - 1} peers (its claim)" if size else "the coordinator"
        for victim in group.parties:
            for colluders in combinations(sorted(group.parties.keys() - {victim}), size):
                remainder = recorded.remainder(victim, colluders)
                _require(
                    remainder is None or _looks_uniform(remainder),
                    f"hide a vector from {attacker}, who can work out its masks or a part of them",
                )


def _check_freshness(sums: list[RecordedSum]) -> None:
    """Something public and fresh, added to an old mask, does not make it new. So the secret part is checked too."""
    sent = [vector for each in sums for vector in each.vectors]
    _require(_never_repeats(sent), "use new masks for every sum, party and part of a vector")
    for victim in sums[0].answers:
        remainders = [each.remainder(victim, ()) or b"" for each in sums]
        _require(_never_repeats(remainders), "use new secret masks for every sum and part of a vector")


def _check_dropouts(group: LocalGroup, vectors: list[np.ndarray]) -> None:
    for stage in range(group.protocol.round_trips):
        try:
            opened = group.sum(vectors, bound=1, leaving={"2": stage})
        except ProtocolError:
            _require(not group.protocol.survives_dropouts, "survive a dropout at every stage")
        else:
            expected = np.sum([vectors[int(name)] for name in opened.contributors], axis=0)
            _require(np.abs(opened.total - expected).max() < 1e-6, "give the survivors' sum after a dropout")
        leaving = dict.fromkeys(list(group.parties)[group.threshold - 1 :], stage)
        too_few = _refuses(lambda leaving=leaving: group.sum(vectors, bound=1, leaving=leaving))  # type: ignore[misc]
        _require(too_few, "fail loudly below the threshold")


def _check_copied_keys(protocol: Protocol) -> None:
    """`Party` guards the keys of offers. Keys that travel in a protocol's own messages are the protocol's to guard."""
    group = LocalGroup(3, protocol)
    for flipped in (None, *range(_KEY_BYTES)):
        vectors = [sent for sent in _sent_beside_a_copier(group, flipped) if len(sent) >= 4 * len(_ZEROS)]
        _require(all(map(_looks_uniform, vectors)), "keep a vector masked when one peer copies another's key")


def _sent_beside_a_copier(group: LocalGroup, flipped: int | None) -> list[bytes]:
    """What party 1 sends for zeros while party 2 repeats party 0's answers, and signs what that one signed.

    If both of party 1's peers give it the same mask, it adds one and subtracts the other. `flipped` is a byte of the
    first answer whose top bit is changed: X25519 ignores that bit of a key's last byte.
    """
    task = group.new_sum(len(_ZEROS), FixedPoint.fitting(1, 3))
    model, copier = group.parties["0"], group.parties["2"]
    own_sign, statements, sent = model.sign, list[bytes](), list[bytes]()

    def watched_sign(statement: bytes) -> bytes:
        statements.append(statement)
        return own_sign(statement)

    def exchange(stage: int, messages: dict[str, bytes]) -> dict[str, bytes]:
        sent.append(victim(stage, messages["1"]))
        answer = original(stage, messages["0"])
        copy = bytearray(answer)
        for statement in statements:
            copy = copy.replace(own_sign(statement), copier.sign(statement))
        if stage == 0 and flipped is not None and flipped < len(copy):
            copy[flipped] ^= 0x80
        return {"0": answer, "1": sent[-1], "2": bytes(copy)}

    model.sign = watched_sign  # type: ignore[assignment]
    original, victim = (group.hospital(task, name, _ZEROS.copy) for name in "01")
    with suppress(Exception):  # however the sum ends, only what was sent until then can leak
        drive(group.protocol, task, exchange)
    model.sign = own_sign
    return sent


def _looks_uniform(message: bytes) -> bool:
    counts = np.bincount(np.frombuffer(message, np.uint8), minlength=256)
    chi_square = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    return bool(chi_square < 450)  # 255 expected; exceeded once in 1e12


def _never_repeats(messages: Sequence[bytes]) -> bool:
    """Whether no 8 bytes recur, a header's few aside. Among these few million, chance repeats none."""
    words = [np.frombuffer(each, "<u8", (len(each) - at) // 8, at) for each in messages if each for at in (0, 4)]
    ordered = np.sort(np.concatenate([np.empty(0, "<u8"), *words]))
    return int(np.count_nonzero(ordered[1:] == ordered[:-1])) <= _HEADER_WORDS * len(messages)


def _refuses(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except ProtocolError:
        return True
    return False


def _require(holds: bool | np.bool_, duty: str) -> None:
    if not holds:
        raise ProtocolError("nonconforming", f"The protocol does not {duty}.")
