"""Making sure that Ctrl-C, SIGTERM and a closed terminal end a command soon, and leave no scratch file."""

import os
import signal
import socket
import sys
import threading
import time
from types import FrameType

from sumprod.files import discard_unfinished

_SIGNAL_STATUS = 128  # shells report a signal as this plus its number
INTERRUPTED = _SIGNAL_STATUS + signal.SIGINT

_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE = 1.0  # seconds in which a command may end by itself
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


def watch() -> None:
    """End the process soon after a signal, even inside compiled code, where Python raises nothing until it returns."""
    for number in _TERMINATING:
        if signal.getsignal(number) == signal.SIG_DFL:  # one that is ignored, as under nohup, stays so
            signal.signal(number, _unwind)
    listener, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_end_after_signal, args=(listener,), daemon=True).start()


def _unwind(number: int, _: FrameType | None) -> None:
    """Leave by an exception, as Ctrl-C does, so that every `finally` runs."""
    raise SystemExit(_SIGNAL_STATUS + number)


def _end_after_signal(listener: socket.socket) -> None:
    number = 0
    while number not in (signal.SIGINT, *_TERMINATING):
        (number,) = listener.recv(1)
    threading.Thread(target=sys.stdout.flush, daemon=True).start()  # a full pipe would make this wait
    time.sleep(_GRACE)
    discard_unfinished()
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(_SIGNAL_STATUS + number)
