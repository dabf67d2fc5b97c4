"""An output folder that a study or an experiment holds while it runs, and comes back to when it resumes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import StorageError
from .files import claim_folder, write_atomically

FORMAT = 1
_MARKER, _LOCK = ".fedcbt", ".lock"


@contextmanager
def held_folder(
    out: Path, owner: str, *, overwrite: bool, stale: Sequence[str] = (), is_own: bool = False
) -> Iterator[None]:
    """Hold a folder that is empty, or that `owner` has used before.

    With `overwrite` it may be another's, whose `stale` files are then removed, since they would pass for the new
    owner's. `is_own` says that the folder's contents show whose it is, even if its marker is gone.
    """
    resumes = is_own or _is_marked_by(out, owner)
    claim_folder(out, overwrite or resumes)
    with sole_use(out / _LOCK, f"Another fedcbt process is using {out}. Stop it first."):
        for name in () if resumes else (*stale, ".study", ".runs/experiment"):
            (out / name).unlink(missing_ok=True)
        mark(out, owner)
        yield


def is_held(out: Path) -> bool:
    """Whether a process holds this folder now."""
    try:
        with FileLock(out / _LOCK, timeout=0):
            return False
    except Timeout:
        return True


def is_marked(out: Path) -> bool:
    """Whether a real study or an experiment has held this folder."""
    return (out / _MARKER).exists() or (out / ".study").exists()


def mark(out: Path, owner: str) -> None:
    write_atomically(out / _MARKER, _marker(owner))


@contextmanager
def sole_use(lock: Path, refusal: str) -> Iterator[None]:
    """The lock dies with the process, however that ends. `is_held` takes it for a moment."""
    try:
        held = FileLock(lock, timeout=0.2).acquire()
    except Timeout:
        raise StorageError(refusal) from None
    with held:
        yield


def _marker(owner: str) -> bytes:
    return f"format {FORMAT} {owner}\n".encode()


def _is_marked_by(out: Path, owner: str) -> bool:
    """Release 0.1.0 had one marker for studies and one for experiments."""
    expected = {_MARKER: _marker(owner), ".study": bytes.fromhex(owner), ".runs/experiment": owner.encode()}
    return any((out / name).is_file() and (out / name).read_bytes() == content for name, content in expected.items())
