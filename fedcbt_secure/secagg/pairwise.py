"""The one-round-trip protocols: `pairwise`, and `plain` as its unprotected baseline."""

from collections.abc import Callable

import numpy as np

from ..errors import Dropout
from .masks import pair_masked_bytes
from .party import Party
from .protocol import Collecting, Contributing, Opened, Protocol, Sum


class Plain(Protocol):
    """Every vector in the clear. For experiments on one machine only."""

    name = "plain"
    hides_inputs = False

    def contribute(self, task: Sum, party: Party, words: Callable[[], np.ndarray]) -> Contributing:
        yield words().tobytes()

    def collect(self, task: Sum) -> Collecting:
        answers = yield dict.fromkeys(task.participants, b"")
        if len(answers) < len(task.participants):
            raise Dropout("dropout", "A participant did not answer, so the sum cannot be opened.")
        return Opened(task.encoding.decode(task.add_up(answers)), task.participants)


class Pairwise(Plain):
    """Each pair of hospitals shares a mask, which one adds and the other subtracts."""

    name = "pairwise"
    hides_inputs = True

    def tolerated_colluders(self, parties: int) -> int:
        return parties - 2

    def contribute(self, task: Sum, party: Party, words: Callable[[], np.ndarray]) -> Contributing:
        place = task.participants.index(party.name)
        pairs = party.streams_with(task.participants[:place] + task.participants[place + 1 :])
        yield pair_masked_bytes(words(), task.context, pairs, earlier=place)
