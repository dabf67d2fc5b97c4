"""The coordinator as a real process: its socket and its checkpoint."""

from collections.abc import Callable
from pathlib import Path

from ...core.course import Outcome
from ...core.keys import PrivateKey
from ...core.study import Study
from ...errors import ProtocolError
from ...text import listing
from ...transport.messages import Stop, encode, largest_message
from ...transport.server import Server
from ..observer import Observer
from .attendance import Patience
from .checkpoint import NAME, Checkpoint, damaged
from .driver import Coordinator
from .evidence import write_evidence
from .status import SIGNED, StatusKeeper


def coordinate(
    study: Study,
    key: PrivateKey,
    out: Path,
    address: str,
    store: Callable[[Outcome], None],
    patience: Patience,
    observer: Observer,
    on_listening: Callable[[str], None] = lambda _: None,
) -> None:
    """Run or resume a study, store its outcome, and deliver it."""
    observer = status = StatusKeeper(study, out, observer)
    allowed = {hospital.name: hospital.transport_key for hospital in study.hospitals}

    def refuse_twin(name: str) -> bytes:
        observer.note(f"A second process with the key of {name} was turned away. The first one goes on.")
        reason = "Another process is connected with this hospital's key. Stop one of them."
        return encode(Stop(study.digest, "second-process", reason))

    with (
        Checkpoint(study, out / NAME) as checkpoint,
        Server(address, key.transport, allowed, largest_message(study), refuse_twin) as server,
    ):
        doing = "Resuming" if checkpoint.starts else "Starting"
        try:
            coordinator = Coordinator(study, server, checkpoint=checkpoint, patience=patience, observer=observer)
        except ProtocolError:
            raise damaged(out / NAME) from None
        observer.note(f"{doing} study {study.fingerprint}. Listening on {server.address}.")
        on_listening(server.address)
        coordinator.learn()
        write_evidence(out, study, checkpoint)
        missing = coordinator.deliver(store)
        for name in checkpoint.signatures:
            status.seat(name, SIGNED)
        status.finish()
        if missing:
            observer.note(f"No receipt came from {listing(missing)}. Run this command again, and then theirs.")
