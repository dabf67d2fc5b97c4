"""A hospital as a real process: dialling, padding its replies, and outlasting lost connections."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ..core.course import Outcome
from ..core.keys import PrivateKey
from ..core.ledger import Ledger
from ..core.study import Study
from ..errors import FedCBTError, NetworkError, ProtocolError, StorageError, StudyStopped
from ..transport import messages
from ..transport.client import Client
from .hospital import Hospital, message_in, receipt_of, refusal_of
from .observer import Observer

# A coordinator that waits keeps pinging. One that is busy looks just like one that forgot us, and is greeted again.
_SILENCE_SECONDS = 300.0
# What a coordinator need not hear is told only to one that answers at once. A lost receipt is worth a longer wait.
_BRIEF_SECONDS, _RECEIPT_SECONDS = 2.0, 30.0


@dataclass(frozen=True)
class Route:
    """How a hospital reaches the coordinator, and for how many seconds it keeps trying."""

    address: str
    proxy: str | None = field(default=None, repr=False)  # it may hold a password
    wait: float = math.inf


def check_connection(study: Study, key: PrivateKey, route: Route, ledger: Ledger) -> None:
    """Raise unless the coordinator accepts this key and holds the same study.

    Only the study's digest is sent. No subjects are at hand, so no reply can make the hospital work on them.
    """
    with _client(study, key, route) as client:
        client.connect(route.wait)
        _send_logged(client, ledger, "check", messages.Check(study.digest))
        frame = client.receive(route.wait)
    if frame is None:
        raise NetworkError("The coordinator let this hospital in, but did not reply. Try again.")
    if not isinstance(message_in(study, frame), messages.Ping):
        raise ProtocolError("out-of-turn", "The coordinator answered a mere check with work to do. Tell its lead.")


def decline(study: Study, key: PrivateKey, route: Route, ledger: Ledger, fault: FedCBTError) -> bool:
    """Tell a coordinator that answers at once that this hospital will not come, but not why. True if it was told."""
    with contextlib.suppress(FedCBTError), _client(study, key, route) as client:
        client.connect(min(route.wait, _BRIEF_SECONDS))
        _send_logged(client, ledger, "refusal", refusal_of(study, fault))
        return True
    return False


def take_part(
    hospital: Hospital, key: PrivateKey, route: Route, store: Callable[[Outcome], None], observer: Observer
) -> Outcome:
    """Answer the coordinator, through any number of lost connections, until the result is stored.

    `store` must read no subject: the coordinator sees when the receipt comes, and whether it does.
    """
    hospital.reserve()
    if hospital.study.settings.is_private:
        hospital.warm_up()
        hospital.gate.padding = partial(padded, observer=observer)
    patience = f"for up to {route.wait:g} seconds" if math.isfinite(route.wait) else "until the coordinator is there"
    with _client(hospital.study, key, route) as client:
        while hospital.outcome is None:
            observer.note(f"Dialling {route.address}, {patience}.")
            client.connect(route.wait)
            observer.note(f"Connected to the coordinator at {route.address}. The study runs once all are there.")
            _answer_until_cut_off(hospital, client, observer)
        store(hospital.outcome)
        _hand_in(client, hospital.study, key, hospital.ledger, min(route.wait, _RECEIPT_SECONDS))
    return hospital.outcome


def sign_again(study: Study, key: PrivateKey, route: Route, ledger: Ledger) -> None:
    """Offer a finished study's receipt to a coordinator that may have missed it."""
    with contextlib.suppress(FedCBTError), _client(study, key, route) as client:
        client.connect(min(route.wait, _BRIEF_SECONDS))
        _hand_in(client, study, key, ledger, _BRIEF_SECONDS)


def _hand_in(client: Client, study: Study, key: PrivateKey, ledger: Ledger, seconds: float) -> None:
    """Send the receipt on each new connection until it has arrived. Without it, nobody can verify the study."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(FedCBTError):
        while True:
            _send_logged(client, ledger, "receipt", receipt_of(study, key, ledger))
            while (left := deadline - time.monotonic()) > 0 and (frame := client.receive(left)) is not None:
                if isinstance(message_in(study, frame), messages.Received):
                    return
            if (left := deadline - time.monotonic()) <= 0:
                return
            client.connect(left)


def _answer_until_cut_off(hospital: Hospital, client: Client, observer: Observer) -> None:
    client.send(hospital.hello())
    while hospital.outcome is None and (frame := client.receive(_SILENCE_SECONDS)) is not None:
        before = hospital.course.progress
        try:
            if reply := hospital.handle(frame):
                client.send(reply)
        except FedCBTError as fault:
            if not isinstance(fault, StudyStopped):
                with contextlib.suppress(StorageError):
                    client.send(hospital.refusal(fault))
            raise
        if (progress := hospital.course.progress) and progress != before:
            observer.progress(*progress)


@contextlib.contextmanager
def padded(interval: float, observer: Observer) -> Iterator[None]:
    """The time that work on subjects takes must not tell how many there are.

    Only that work is timed. Whatever else a message makes the hospital do cannot use up the interval.
    """
    began = time.monotonic()
    try:
        yield
    finally:
        if interval:
            if (taken := time.monotonic() - began) > interval:
                observer.note(
                    f"A reply took {taken:.2f} s, over the study's interval of {interval:.2g} s, so its time shows "
                    "roughly how many subjects are here. Ask for a longer --reply-interval in the next study."
                )
            time.sleep(-(time.monotonic() - began) % interval)


def _send_logged(client: Client, ledger: Ledger, purpose: str, message: messages.FromHospital) -> None:
    frame = messages.encode(message)
    ledger.log(message.study, purpose, (), frame)
    client.send(frame)


def _client(study: Study, key: PrivateKey, route: Route) -> Client:
    largest = messages.largest_message(study)
    return Client(route.address, key.transport, study.coordinator.transport_key, largest, route.proxy)
