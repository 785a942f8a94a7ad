"""Prompt termination of the command line on Ctrl-C and SIGTERM.

Python raises `KeyboardInterrupt` only between bytecodes, and joins its threads on exit. A large
factorization or a compilation would delay both, so a watchdog thread enforces a deadline.
"""

import os
import signal
import socket
import threading
import time

lazy from rich.console import Console

from oat_na.execution.atomic import open_temporary_paths

SHUTDOWN_TIMEOUT_S = 1.5  # for `finally` blocks, before the watchdog ends the process
INTERRUPTED_EXIT_STATUS = 128 + signal.SIGINT


def install_interrupt_handlers() -> None:
    """Make SIGTERM raise `KeyboardInterrupt` as SIGINT does, and start the watchdog."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The C-level signal handler writes the signal's number, even while the main thread is busy.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_exit_after_interrupt, args=[receiver], daemon=True).start()


def _exit_after_interrupt(receiver: socket.socket) -> None:
    while receiver.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(SHUTDOWN_TIMEOUT_S)
    try:
        for path in list(open_temporary_paths):
            path.unlink(missing_ok=True)
        Console(stderr=True).show_cursor()  # a progress bar hides it
    finally:
        os._exit(INTERRUPTED_EXIT_STATUS)
