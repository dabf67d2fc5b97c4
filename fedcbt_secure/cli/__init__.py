"""The `fedcbt` command. Each module here is one command, and imports heavy things only when it runs."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from types import FrameType

from ..cores import ONE_BLAS_THREAD
from ..errors import FedCBTError
from ..text import printable
from ..version import __version__
from .logs import is_unattended, timestamps
from .outputs import refuse_output_over_input

_COMMANDS = (
    "demo simulate inspect convert keygen card study coordinator hospital status verify ledger evaluate reproduce "
    "compare score audit bench report export"
)
# These run for hours, often as a service.
_SERVICES = ("coordinator", "hospital")
_NEEDS_MENDING, _TRY_AGAIN = 1, 75  # the second is EX_TEMPFAIL of sysexits.h


class _Terminated(KeyboardInterrupt):
    pass


def build_parser(command: str = "") -> argparse.ArgumentParser:
    """Of that command alone, if it is one, which saves importing the others."""
    parser = argparse.ArgumentParser(
        prog="fedcbt", description="Learn one connectional brain template together, without sharing data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in [command] if command in _COMMANDS.split() else _COMMANDS.split():
        module = import_module(f"{__name__}.{name}")
        own = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        own.set_defaults(run=module.run, is_service=name in _SERVICES)
        module.configure(own)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for variable, value in ONE_BLAS_THREAD.items():
        os.environ.setdefault(variable, value)
    atexit.register(gc.freeze)  # collecting what the libraries leave behind takes a quarter of a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no reason to stop
    arguments = sys.argv[1:] if arguments is None else arguments
    options = build_parser(*arguments[:1]).parse_args(arguments)
    with timestamps() if options.is_service and is_unattended() else nullcontext():
        return _exit_status(options)


def _exit_status(options: argparse.Namespace) -> int:
    earlier = signal.signal(signal.SIGTERM, _terminate)
    try:
        refuse_output_over_input(options)
        options.run(options)
        sys.stdout.flush()
    except FedCBTError as fault:
        return _fail(*fault.lines, status=_TRY_AGAIN if fault.may_pass else _NEEDS_MENDING)
    except KeyboardInterrupt as stop:
        print("\nStopped. What was already saved is kept.", file=sys.stderr)
        return 143 if isinstance(stop, _Terminated) else 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as fault:
        return _fail(
            f"{fault.strerror or fault}: {fault.filename or 'the system refused'}. Mend that, and run the command "
            "again."
        )
    except MemoryError:
        return _fail("The machine ran out of memory. Use fewer subjects or regions, or a larger machine.")
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _fail(*lines: str, status: int = _NEEDS_MENDING) -> int:
    print("fedcbt: error:", "\n  ".join(map(printable, lines)), file=sys.stderr)
    return status


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated
