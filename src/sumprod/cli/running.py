"""Running one command, and turning what goes wrong into a line of text and an exit status."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

import typer

from sumprod.cli import interrupts
from sumprod.cli.app import app
from sumprod.cli.output import report
from sumprod.errors import SumprodError, SumprodWarning

_CLOSED_PIPE = 141  # as shells report the signal


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Each error and warning is one line on standard error."""
    if arguments is None:  # a quarter of a short command's time would go to seeking garbage among its imports
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        interrupts.watch()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", SumprodWarning)
        warnings.showwarning = lambda message, *_, **__: report("warning", message)
        try:
            status = app(
                list(sys.argv[1:] if arguments is None else arguments) or ["--help"], "sumprod", standalone_mode=False
            )
            sys.stdout.flush()
            return status or 0
        except typer.TyperException as error:
            report("error", f"{error.format_message()} (see --help)")
            return 2
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
            return _CLOSED_PIPE
        except KeyboardInterrupt:
            return interrupts.INTERRUPTED
        except SumprodError as error:
            report("error", error)
        except OSError as error:
            report("error", f"{error.strerror}: {error.filename}" if error.filename else error)
        except MemoryError:
            report("error", "There is not enough memory for this.")
        return 1
