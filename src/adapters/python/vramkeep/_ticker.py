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
        _thread.start_new_thread(self.run, (threading.get_native_id(),))

    def run(self, starter: int) -> None:
        if threading.get_native_id() != starter:  # under gevent, this is no thread
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are the job's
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
