"""A thread that the job cannot see, and so cannot wait for by joining all that it finds."""

from __future__ import annotations

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable

_PERIOD_SECONDS = 0.1


class Ticker:
    """Calls `tick` ten times a second."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self.tick = tick
        self.pid = os.getpid()
        self.is_stopped = False
        self.ticking = threading.RLock()
        # Signals are the job's. The thread inherits this mask, so it never takes one.
        started = threading.Event()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self.run, (started,))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        started.wait()

    def run(self, started: threading.Event) -> None:
        started.set()
        while True:
            time.sleep(_PERIOD_SECONDS)
            with self.ticking:
                if self.is_stopped:
                    return
                self.tick()

    def stop(self) -> None:
        """Waits for a tick under way. A thread that is inside PyTorch at exit aborts the process."""
        self.is_stopped = True
        if self.pid == os.getpid():
            with self.ticking:
                pass
