"""Independent runs, on all local cores or on a Dask cluster, each kept on disk once it is finished."""

import json
import os
import signal
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from threadpoolctl import threadpool_limits

from ..cores import ONE_BLAS_THREAD, available_cores, keep_to_one_core
from ..errors import FedCBTError, NetworkError, SettingsError
from ..nodes.observer import Observer
from ..version import __version__
from ..workspace import held_folder
from .identity import identity
from .kept_runs import KeptRuns
from .kept_runs import Run as Run


def _perform(run: Run, is_one_of_many: bool = True) -> str:
    if is_one_of_many:
        keep_to_one_core()
    with threadpool_limits(1):
        return json.dumps(run.function(*run.arguments), default=lambda part: part.tolist())


class Runner:
    """Use as a context manager: its workers start when first needed, and stop with it.

    `inherited` counts the kept runs that were taken from each earlier release.
    """

    def __init__(
        self,
        out: str | Path | None = None,
        *,
        scheduler: str | None = None,
        observer: Observer | None = None,
        has_workers: bool = True,
    ) -> None:
        if scheduler and not has_workers:
            raise SettingsError("Your own model is never sent to other machines. Leave out --scheduler.")
        self.inherited: Counter[str] = Counter()
        self._out = None if out is None else Path(out)
        self._kept: KeptRuns | None = None
        self._scheduler, self._observer = scheduler, observer or Observer()
        self._has_workers = has_workers
        self._workers: Executor | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self._cleanup.close()
        self._workers = None

    def claim(self, overwrite: bool, *experiment: object) -> None:
        """Take the output folder, unless it holds another experiment's results. The same one resumes."""
        if self._out:
            self._kept = KeptRuns(self._out, self._observer, afresh=overwrite)
            is_own = not overwrite and self._kept.began_in_first_release(*experiment)
            self._cleanup.enter_context(
                held_folder(self._out, identity(*experiment), overwrite=overwrite, is_own=is_own)
            )

    def map(self, task: str, runs: Sequence[Run]) -> list[Any]:
        kept = self._kept.usable(runs) if self._kept else {}
        self.inherited.update(each.release for each in kept.values() if each.release != __version__)
        values = {index: each.value for index, each in kept.items()}
        self._observer.progress(task, len(values), len(runs))
        for index, text in self._finished({index: run for index, run in enumerate(runs) if index not in values}):
            if self._kept:
                self._kept.keep(runs[index], text)
            values[index] = json.loads(text)
            self._observer.progress(task, len(values), len(runs))
        return [values[index] for index in range(len(runs))]

    def _finished(self, runs: dict[int, Run]) -> Iterator[tuple[int, str]]:
        if not (runs and self._has_workers) or (not self._scheduler and min(len(runs), available_cores()) == 1):
            yield from ((index, _perform(run, is_one_of_many=False)) for index, run in runs.items())
            return
        self._workers = self._workers or self._cleanup.enter_context(
            _dask(self._scheduler) if self._scheduler else _processes()
        )
        futures = {self._workers.submit(_perform, run): index for index, run in runs.items()}
        for future in as_completed(futures):
            yield futures[future], future.result()


@contextmanager
def _processes() -> Iterator[Executor]:
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again.
    import loky

    # Loky takes the import of torch for a leak, and says so when it replaces that worker.
    warnings.filterwarnings("ignore", "A worker (stopped while some jobs|was restarted)")
    workers = loky.ProcessPoolExecutor(available_cores(), env=ONE_BLAS_THREAD, initializer=_end_with_parent)
    try:
        yield workers
    except loky.BrokenProcessPool:
        raise FedCBTError(
            "A worker was killed, perhaps for memory. Run the command again, with FEDCBT_THREADS=1 if need be."
        ) from None
    finally:
        workers.shutdown(kill_workers=True)


def _end_with_parent() -> None:
    """Ctrl-C is the parent's to handle, and a killed parent must leave no workers behind."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise SettingsError('--scheduler needs Dask. In the project\'s folder, run: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise NetworkError(f"No Dask scheduler answers at {address}. Check the address.") from None
    with client:
        yield client.get_executor(pure=False)
