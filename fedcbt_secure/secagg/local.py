"""All parties of a sum in one process: for trying protocols out, testing and benchmarking them."""

import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from numpy.typing import ArrayLike

from ..arguments import checked, require_known
from ..errors import SettingsError
from .fixed_point import FixedPoint
from .party import Party
from .protocol import (
    LEAST_PARTIES,
    WHY_THREE,
    Opened,
    Protocol,
    Sum,
    least_threshold,
    protocol_named,
)

# Carries one stage's messages to the hospitals, and returns the answers of those that gave one.
Exchange = Callable[[int, dict[str, bytes]], dict[str, bytes]]


def drive(protocol: Protocol, task: Sum, exchange: Exchange) -> Opened:
    """Run the coordinator's side of a sum to its end."""
    collecting = protocol.collect(task)
    messages, stage = next(collecting), 0
    while True:
        answers = exchange(stage, messages)
        try:
            messages, stage = collecting.send(answers), stage + 1
        except StopIteration as finished:
            return finished.value


class LocalGroup:
    """Parties named '0', '1', ... who have met their peers, and can now run any number of sums."""

    @checked()
    def __init__(self, size: int, protocol: str | Protocol = "pairwise", *, colluders: int = 1) -> None:
        if size < LEAST_PARTIES:
            raise SettingsError(f"A secure sum needs at least three parties: {WHY_THREE}.")
        if not 0 <= colluders < size:
            raise SettingsError(f"Of {size} parties, from 0 to {size - 1} can be colluders.")
        self.protocol = protocol_named(protocol) if isinstance(protocol, str) else protocol
        self.threshold = least_threshold(size, colluders)
        self._study, self._sums = os.urandom(32), 0
        keys = {str(number): Ed25519PrivateKey.from_private_bytes(os.urandom(32)) for number in range(size)}
        identities = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
        self.parties = {name: Party(name, key, identities, self._study) for name, key in keys.items()}
        self._met: dict[str, set[str]] = {name: set() for name in keys}
        self._meet(tuple(keys))

    @property
    def pairs(self) -> int:
        """How many pairs have agreed a secret."""
        return sum(map(len, self._met.values())) // 2

    def _meet(self, names: tuple[str, ...]) -> None:
        capsules = []
        for name in names:
            strangers = [peer for peer in self.protocol.peers(names, name) if peer not in self._met[name]]
            capsules += self.parties[name].meet(self.parties[peer].offer for peer in strangers)
            self._met[name].update(strangers)
        for capsule in capsules:
            self.parties[capsule.recipient].accept([capsule])

    def new_sum(self, length: int, encoding: FixedPoint, without: Sequence[str] = ()) -> Sum:
        self._sums += 1
        offers = [party.offer for name, party in self.parties.items() if name not in without]
        if without:  # in a sparse graph, those next to a gap get new neighbours
            self._meet(tuple(offer.name for offer in offers))
        return Sum.of(self._study, self._sums, offers, b"", length, encoding, self.threshold)

    def hospital(self, task: Sum, name: str, values: Callable[[], np.ndarray]) -> Callable[[int, bytes], bytes]:
        """One hospital's side of a sum: its answer to each stage's message."""
        running = self.protocol.start(task, self.parties[name], values)
        return lambda stage, message: running.send(message) if stage else next(running)

    def hospitals(self, task: Sum, vectors: Sequence[np.ndarray], leaving: Mapping[str, int] | None = None) -> Exchange:
        """All hospitals' side of a sum. `leaving` maps a name to the first stage that it does not answer."""
        answer = {name: self.hospital(task, name, vectors[int(name)].ravel) for name in task.participants}
        return lambda stage, messages: {
            name: answer[name](stage, message)
            for name, message in messages.items()
            if stage < (leaving or {}).get(name, stage + 1)
        }

    @checked()
    def sum(
        self,
        arrays: Sequence[ArrayLike],
        *,
        bound: float,
        bits: int = 32,
        leaving: Mapping[str, int] | None = None,
    ) -> Opened:
        """As `secure_sum`. `leaving` maps a party's name to the first stage, from 0, that it does not answer."""
        require_known("leaving", leaving or (), self.parties)
        try:
            shaped = [np.asarray(array) for array in arrays]
        except (ValueError, TypeError, RuntimeError):
            shaped = []
        alike = len(shaped) == len(self.parties) and len({array.shape for array in shaped}) == 1
        if not alike or any(array.dtype.kind not in "fiub" for array in shaped):
            raise SettingsError(f"Give {len(self.parties)} arrays of real numbers, all of one shape.")
        task = self.new_sum(shaped[0].size, FixedPoint.fitting(bound, len(shaped), bits))
        opened = drive(self.protocol, task, self.hospitals(task, shaped, leaving))
        return Opened(opened.total.reshape(shaped[0].shape), opened.contributors)


@checked()
def secure_sum(
    arrays: Sequence[ArrayLike], *, bound: float, protocol: str | Protocol = "pairwise", bits: int = 32
) -> np.ndarray:
    """The sum of `arrays` of one shape, computed under masks with all parties in this process.

    `bound` is a public limit on every value, `protocol` a name or a `Protocol`, and `bits` the ring's width, 32 or 64.

    >>> secure_sum([[0.25], [0.5], [1.0]], bound=1)
    array([1.75])
    """
    return LocalGroup(len(arrays), protocol).sum(arrays, bound=bound, bits=bits).total
