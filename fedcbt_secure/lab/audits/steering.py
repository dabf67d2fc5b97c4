"""Choosing the questions by choosing the sums. Hospitals derive each question, but from what they are told."""

from collections.abc import Iterator

import numpy as np

from ...learning.optimiser import Adam, warm_up_and_decay
from ...statistics.pull import Pull
from ...statistics.update import Update
from .cheat import Cheat
from .inversion import Pulls

Array = np.ndarray

# Templates lie this many typical distances from the subjects' centre, where their closeness differs the most.
_RADIUS = 0.7
_ON_TARGET = 2e-6
# Adam is blind to scale, and moves fastest while updates grow. So they start small, yet far above the sums' grid.
_FIRST_UPDATE, _LARGE_UPDATE = 5e-5, 2e-3


def steer_templates(cheat: Cheat) -> Pulls:
    """The victims' mean pull on templates that each lie in a new direction in which the subjects vary (Lanczos)."""
    templates, pulls, probes = [], [], Probes()
    for question in cheat.questions(Pull):
        templates.append(question.template)
        pulls.append(cheat.of_victims / len(cheat.victims))
        if question.step + 1 == Pull.most_steps(question.study):
            break
        move = probes.after(templates[-1], pulls[-1]) - question.template
        # A step is the pull over the closeness. This pull is too long to count as settled, and short enough to be true.
        cheat.announce(len(cheat.local.hospitals) * np.append(move, 1) * 0.5 / np.sqrt(np.mean(move**2)))
    return Pulls(np.array(templates), np.array(pulls))


class Probes:
    """Each answer is a weighted mean of the subjects. What is new in it is the next direction to look in."""

    def __init__(self) -> None:
        self._centre: Array | None = None
        self._radius = 0.0
        self._seen: list[Array] = []

    def after(self, template: Array, pull: Array) -> Array:
        mean = template + pull[:-1] / pull[-1]
        if self._centre is None:
            self._centre = mean
            return mean
        self._radius = self._radius or _RADIUS * len(template) ** 0.5 / pull[-1]
        new = mean - self._centre
        for direction in 2 * self._seen[-(len(template) // 2 or 1) :]:
            new -= direction * (direction @ new)
        if not new.any():
            new = np.random.default_rng(len(self._seen)).normal(size=len(new))
        self._seen.append(new / np.linalg.norm(new))
        return self._centre + self._radius * self._seen[-1]


class OutOfRounds(Exception):
    """Training has ended."""


class ModelSteering:
    """Takes the model to any weights within its reach, through the real Adam steps."""

    def __init__(self, cheat: Cheat) -> None:
        self.cheat, self._rounds = cheat, _then_out_of_rounds(cheat.questions(Update))
        self.question = next(self._rounds)

    def ask(self, weights: Array) -> Array:
        """The sum of the victims' updates at these weights."""
        study, state = self.cheat.local.study, self.cheat.course.outcome.populations[0].training
        while True:
            gap = weights - self.question.weights
            rate = study.recipe.learning_rate * warm_up_and_decay(state.rounds, study.rounds)
            update = update_for(gap / rate, state.adam) if state.adam else np.where(gap < 0, -1, 1) * _FIRST_UPDATE
            update *= len(study.names) / max(1.0, float(np.linalg.norm(update)))
            # A validation distance that never changes never stops the training.
            self.cheat.announce(np.append(update, [0] if study.validates else []))
            self.question = next(self._rounds)
            if np.abs(weights - self.question.weights).max() < _ON_TARGET:
                return self.cheat.of_victims[: len(weights)]


def update_for(wanted: Array, adam: Adam) -> Array:
    """The update g after which Adam's move, (a + g / 10) / sqrt(b + g**2 / 100), is nearest to the one wanted."""
    steps, side = adam.steps + 1, np.where(wanted < 0, -1, 1)
    a, b = 0.9 * adam.mean * side, adam.square_decay * adam.square + 1e-30
    unbiased = np.abs(wanted) * (1 - 0.9**steps) / (1 - adam.square_decay**steps) ** 0.5
    # The longest move follows from Cauchy and Schwarz. Nearing it makes the updates grow without bound.
    share = np.where(b < _LARGE_UPDATE**2, 0.995, 0.9)
    move = np.minimum(unbiased, np.where(a > 0, share * np.sqrt(a**2 / b + 1), 0.8))
    root = move * np.sqrt(np.maximum(a**2 + b * (1 - move**2), 0))
    # One root of the quadratic, in the form that is stable for each sign of a.
    top, bottom = np.where(a > 0, (move**2 * b - a**2, a + root), (root - a, 1 - move**2))
    return 10 * side * top / bottom


def _then_out_of_rounds(rounds: Iterator[Update]) -> Iterator[Update]:
    yield from rounds
    raise OutOfRounds
