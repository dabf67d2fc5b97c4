"""The interface that every protocol shares."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..arguments import checked, class_named
from ..errors import ProtocolError, SettingsError
from .fixed_point import CHECK_WORDS, FixedPoint, Words
from .masks import digest
from .party import Offer, Party

LEAST_PARTIES = 3
WHY_THREE = "with two, either one could subtract its own share from the sum and read the other's"


class PeerFault(ProtocolError):
    """A hospital's answer breaks the protocol."""

    def __init__(self, peer: str, reason: str) -> None:
        super().__init__("bad-answer", reason)
        self.peer = peer


@dataclass(frozen=True)
class Sum:
    """All that the parties must agree on. Every key of the sum is derived from `context`."""

    number: int
    context: bytes
    participants: tuple[str, ...]
    length: int
    encoding: FixedPoint | Words
    threshold: int

    @classmethod
    def of(
        cls,
        study: bytes,
        number: int,
        offers: Sequence[Offer],
        question: bytes,
        length: int,
        encoding: FixedPoint | Words,
        threshold: int,
    ) -> Self:
        keys = [field for offer in offers for field in (offer.name.encode(), offer.key)]
        context = digest("sum", study, number.to_bytes(8), question, *keys)
        return cls(number, context, tuple(offer.name for offer in offers), length, encoding, threshold)

    def add_up(self, answers: Mapping[str, bytes]) -> np.ndarray:
        """The sum, in the ring, of answers that each hold one vector."""
        total = np.zeros(self.length + CHECK_WORDS, self.encoding.dtype)
        for name, answer in answers.items():
            if len(answer) != total.nbytes:
                raise PeerFault(name, "Its vector has the wrong length.")
            total += np.frombuffer(answer, total.dtype)
        return total


@dataclass(frozen=True)
class Opened:
    """The result of a sum, and whose vectors are in it."""

    total: np.ndarray
    contributors: tuple[str, ...]

    @property
    def mean(self) -> np.ndarray:
        return self.total / len(self.contributors)


Contributing = Generator[bytes, bytes, None]
Collecting = Generator[dict[str, bytes], dict[str, bytes], Opened]

PROTOCOLS: dict[str, type["Protocol"]] = {}


class Protocol(ABC):
    """Both sides of one sum, as generators that yield what to send and receive what came back."""

    name: ClassVar[str]
    round_trips: ClassVar[int] = 1
    survives_dropouts: ClassVar[bool] = False
    hides_inputs: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            PROTOCOLS.setdefault(cls.name, cls)

    @abstractmethod
    def contribute(self, task: Sum, party: Party, words: Callable[[], np.ndarray]) -> Contributing:
        """The hospital's side. Call `words` once, as late as possible; its array is yours to change."""

    @abstractmethod
    def collect(self, task: Sum) -> Collecting:
        """The coordinator's side. The first yield, an empty message to each participant, is the request.

        Each yield receives the answers of those that are still there.
        """

    def peers(self, participants: tuple[str, ...], name: str) -> Sequence[str]:
        """Those whom this party must have met before a sum. Of each pair, both name the other or neither does."""
        return [peer for peer in participants if peer != name] if self.hides_inputs else ()

    def tolerated_colluders(self, parties: int) -> int:
        """How many peers may join the coordinator without unmasking a party. `check_protocol` tests this claim."""
        return 1

    def start(self, task: Sum, party: Party, values: Callable[[], np.ndarray]) -> Contributing:
        """`contribute` for real values, behind the guard against a reused sum number."""
        party.begin(task.number)
        return self.contribute(task, party, lambda: task.encoding.encode(values()))


def least_threshold(parties: int, colluders: int) -> int:
    """The least t with 2t > n + k: no two disjoint sets of honest hospitals can each reach it."""
    return max(LEAST_PARTIES, (parties + colluders) // 2 + 1)


@checked()
def protocol_named(name: str) -> Protocol:
    """A protocol by its `name`, or by `module:Class`.

    >>> protocol_named("double-mask").round_trips
    5
    """
    if name in PROTOCOLS:
        return PROTOCOLS[name]()
    found = class_named(name, "protocol", PROTOCOLS)
    if not (isinstance(found, type) and issubclass(found, Protocol)):
        raise SettingsError(f"{name} is not a subclass of fedcbt_secure.secagg.Protocol.")
    if inspect.isabstract(found):
        raise SettingsError(f"{name} needs the methods contribute and collect.")
    return found()
