"""For `check_protocol` only: the attack that shows whether a party's mask rests on anything that its attacker lacks.

The coordinator keeps one party's answers to a sum of zeros, and plays all others again itself. It gives them all that
it knows: every public key, every random value that was sent, and all that its colluders hold. For each other secret it
puts a wrong one. The sum that it then opens is the part of the victim's mask that it could not remove.
"""

import os
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from .fixed_point import Words
from .local import LocalGroup, drive
from .masks import PairStream, digest
from .party import Party, new_exchange_key
from .protocol import Sum

# Shorter random values would turn up in a transcript by chance.
_LEAST_SEED_BYTES = 4
_ONE_AT_A_TIME = threading.Lock()

# Is given a party's name (None for the coordinator) and a value just made, and returns the one to use.
_Hook = Callable[[str | None, Any], Any]


class _Unchecked:
    """An encoding that opens any words as they are."""

    def __init__(self, task: Sum) -> None:
        self._encoding = task.encoding

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoding, name)

    def decode(self, words: np.ndarray) -> np.ndarray:
        return words


class RecordedSum:
    """An honest sum of zeros, with every message, random draw and new X25519 public key."""

    def __init__(self, group: LocalGroup, task: Sum) -> None:
        self._group, self._task = group, task
        self._parties = {name: copy(party) for name, party in group.parties.items()}
        self._made: dict[str | None, list[Any]] = defaultdict(list)
        self.answers: dict[str, list[bytes]] = defaultdict(list)
        self._transcript = bytearray()

        def record(owner: str | None, value: Any) -> Any:
            self._made[owner].append(value)
            return value

        def carry(stage: int, name: str, message: bytes) -> bytes:
            self.answers[name].append(hospitals[name](stage, message))
            self._transcript += message + self.answers[name][-1]
            return self.answers[name][-1]

        hospitals = {name: group.hospital(task, name, partial(np.zeros, task.length)) for name in group.parties}
        self._run(task, carry, record)

    @property
    def vectors(self) -> list[bytes]:
        """Each party's longest answer."""
        return [max(answers, key=len) for answers in self.answers.values()]

    def with_other_secrets(self) -> "RecordedSum":
        """The same sum with the same offers, but with every pair's secret changed."""
        group = copy(self._group)
        group.parties = {name: _impostor(party, self._parties) for name, party in self._parties.items()}
        return RecordedSum(group, self._task)

    def remainder(self, victim: str, colluders: Collection[str]) -> bytes | None:
        """What these colluders and the coordinator cannot remove of the victim's mask. None if the sum stays shut."""
        task, made = self._task, {owner: iter(values) for owner, values in self._made.items()}

        def replay(owner: str | None, value: Any) -> Any:
            earlier = next(made.get(owner, iter(())), value)
            return earlier if owner is None or owner in colluders or self._is_public(earlier) else value

        def carry(stage: int, name: str, message: bytes) -> bytes:
            if name == victim:
                return self.answers[name][stage]
            return running[name].send(message if stage else None)

        running: dict[str, Any] = {
            name: self._group.protocol.start(
                task, copy(party) if name in colluders else _impostor(party, [victim]), partial(np.zeros, task.length)
            )
            for name, party in self._parties.items()
        }
        try:
            return self._run(replace(task, encoding=cast(Words, _Unchecked(task))), carry, replay).tobytes()
        except Exception:  # however the protocol notices the wrong secrets, this attack has failed
            return None

    def _is_public(self, value: object) -> bool:
        if not isinstance(value, bytes):
            return True
        forms = (value, value[::-1], value.hex().encode())
        return len(value) >= _LEAST_SEED_BYTES and any(form in self._transcript for form in forms)

    def _run(self, task: Sum, carry: Callable[[int, str, bytes], bytes], hook: _Hook) -> np.ndarray:
        acting: list[str | None] = [None]

        def exchange(stage: int, messages: dict[str, bytes]) -> dict[str, bytes]:
            answers = {}
            for name, message in messages.items():
                acting[0] = name
                answers[name] = carry(stage, name, message)
            acting[0] = None
            return answers

        with _intercepted(lambda value: hook(acting[0], value)):
            return drive(self._group.protocol, task, exchange).total


def _impostor(party: Party, peers: Collection[str]) -> Party:
    """The same party, with wrong secrets for these peers."""
    impostor = copy(party)
    impostor._fresh_key, impostor._pairs = new_exchange_key(), dict(party._pairs)
    for peer in party._pairs.keys() & set(peers):
        wrong = digest("conformance/wrong", party.secret_with(peer))
        impostor._pairs[peer] = wrong, PairStream(wrong)
    return impostor


@contextmanager
def _intercepted(hook: Callable[[Any], Any]) -> Iterator[None]:
    """Pass this thread's random bytes and X25519 public keys through the hook. Other threads get theirs unchanged."""
    thread = threading.get_ident()

    def wrapped(source: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: hook(source(*given)) if threading.get_ident() == thread else source(*given)

    with _ONE_AT_A_TIME, ExitStack() as undo:
        # `secrets` and NumPy's seeds draw through `random`.
        for owner, name in ((os, "urandom"), (random, "_urandom"), (type(new_exchange_key()), "public_key")):
            source = getattr(owner, name)
            undo.callback(setattr, owner, name, source)
            setattr(owner, name, wrapped(source))
        yield
