"""Making sure that Ctrl-C ends a command."""

import os
import signal
import socket
import sys
import threading
import time

from sumprod.files import discard_unfinished

INTERRUPTED = 130  # as shells report the signal

_GRACE = 1.0  # seconds in which a command may end by itself
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


def watch() -> None:
    """End the process soon after Ctrl-C, even inside compiled code, where Python raises nothing until it returns."""
    listener, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.detach(), warn_on_full_buffer=False)
    threading.Thread(target=_end_after_signal, args=(listener,), daemon=True).start()


def _end_after_signal(listener: socket.socket) -> None:
    while signal.SIGINT not in listener.recv(64):
        pass
    threading.Thread(target=sys.stdout.flush, daemon=True).start()  # a full pipe would make this wait
    time.sleep(_GRACE)
    discard_unfinished()
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(INTERRUPTED)
