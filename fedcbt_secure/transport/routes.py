"""Which connection speaks for a hospital, when more than one holds its key.

A client that reconnects replaces its own connection at once. Another client does so if the earlier connection is
closed. Otherwise it is held back, and the earlier one's heartbeats decide: if they go on, the newcomer is a twin and
is refused; if not, the earlier connection was frozen, and is closed.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .gateway import Connection
from .sockets import TOKEN_LENGTH

# Bytes that come sooner after the newcomer may have been under way when their sender died.
_IN_FLIGHT_SECONDS = 1.0
_FROZEN_SECONDS = 5.0
_MOST_HELD_FRAMES = 4


@dataclass(frozen=True)
class Route:
    """The way back to a message's sender. `connection` is None if it was closed before the message was read."""

    name: str
    routing_id: bytes
    connection: Connection | None

    @property
    def is_open(self) -> bool:
        return self.connection is not None and self.connection.is_open

    @property
    def token(self) -> bytes:
        return self.routing_id[:TOKEN_LENGTH]


@dataclass
class _Held:
    """What a newcomer has sent while its case is open."""

    since: float = field(default_factory=time.monotonic)
    frames: deque[bytes] = field(default_factory=lambda: deque(maxlen=_MOST_HELD_FRAMES))


class Routes:
    """Frames go in through `offer`, and come out in `accepted`, each with its hospital's name."""

    def __init__(self, refuse: Callable[[Route], None]) -> None:
        self.current: dict[str, Route] = {}
        self.accepted: deque[tuple[str, bytes]] = deque()
        self._refuse = refuse
        self._held: dict[Route, _Held] = {}

    @property
    def is_undecided(self) -> bool:
        return bool(self._held)

    def offer(self, sender: Route, frame: bytes) -> None:
        earlier = self.current.get(sender.name)
        if earlier is None or earlier.token != sender.token:
            self._held.setdefault(sender, _Held()).frames.append(frame)
            return
        # A client numbers its connections, so a late frame from an old one cannot turn the route back.
        if sender.routing_id > earlier.routing_id or (sender.is_open and not earlier.is_open):
            self._replace(sender)
        self.accepted.append((sender.name, frame))

    def decide(self) -> None:
        """Let in or refuse each newcomer whose case is clear by now."""
        for newcomer, held in list(self._held.items()):
            earlier = self.current.get(newcomer.name)
            rival = earlier.connection if earlier and earlier.is_open else None
            if rival and not newcomer.is_open:
                pass
            elif rival and rival.heard_at > held.since + _IN_FLIGHT_SECONDS:
                self._refuse(newcomer)
            elif rival and time.monotonic() < held.since + _FROZEN_SECONDS:
                continue
            else:
                self._replace(newcomer)
                self.accepted.extend((newcomer.name, frame) for frame in held.frames)
            del self._held[newcomer]

    def _replace(self, newcomer: Route) -> None:
        earlier = self.current.get(newcomer.name)
        if earlier and earlier.connection:
            earlier.connection.close()
        self.current[newcomer.name] = newcomer
