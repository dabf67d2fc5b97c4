"""Adam, and the rule that weighs fresh hospitals against stale ones."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_WARM_UP_ROUNDS = 10


@dataclass(frozen=True)
class Adam:
    """An immutable optimiser state, so that a step can be thrown away (Kingma & Ba 2015)."""

    mean: np.ndarray
    square: np.ndarray
    steps: int = 0
    square_decay: float = 0.99

    @classmethod
    def start(cls, size: int, square_decay: float = 0.99) -> Self:
        return cls(np.zeros(size), np.zeros(size), 0, square_decay)

    def step(self, direction: np.ndarray) -> tuple[np.ndarray, "Adam"]:
        """The move along `direction` at a learning rate of 1, and the state after it."""
        steps = self.steps + 1
        mean = 0.9 * self.mean + 0.1 * direction
        square = self.square_decay * self.square + (1 - self.square_decay) * direction**2
        move = mean / (1 - 0.9**steps) / (np.sqrt(square / (1 - self.square_decay**steps)) + 1e-8)
        return move, Adam(mean, square, steps, self.square_decay)


def warm_up_and_decay(done: int, rounds: int) -> float:
    """The share of the full learning rate after `done` of `rounds` rounds."""
    return min(1, (done + 1) / _WARM_UP_ROUNDS) * (1 - done / rounds)


def temporal_weights(last_trained: np.ndarray, current_round: int) -> np.ndarray:
    """Each hospital's alpha, which falls by e/2 for every round since it trained (Bayram & Rekik 2021)."""
    alphas = (math.e / 2) ** (last_trained - current_round).astype(float)
    return alphas / alphas.sum()
