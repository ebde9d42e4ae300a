"""Watching a PyTorch that keeps its own allocator.

An out-of-memory error is only noted when it happens, since many are caught. It is diagnosed once it
has stopped the work: it ends a thread or a notebook's cell, or nothing is allocated after it."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ._diagnosis import diagnose, say
from ._library import Error
from ._publisher import Publisher
from ._startup._vramkeep_hook import when_torch_is_imported
from ._ticker import Ticker

MOST_EVENTS = 100_000_000
_QUIET_SECONDS = 10
_PLUGIN_WARNING = "warning: top cannot show PyTorch's counters beside a CUDAPluggableAllocator"


class _Failure(NamedTuple):
    device: int
    request: int
    allowed: int
    free: int
    stats: dict[str, Any]
    time: float

    def as_message(self, total: int) -> str:
        """In PyTorch's words, for when the program has kept the error to itself."""

        def size(count: int) -> str:
            return f"{count / 2**20:.2f} MiB"

        allocated = self.stats["allocated_bytes"]["all"]["current"]
        cached = self.stats["reserved_bytes"]["all"]["current"] - allocated
        limit = f"{size(self.allowed)} allowed; " if self.allowed < total else ""
        return (
            f"CUDA out of memory. Tried to allocate {size(self.request)}. GPU {self.device} has a "
            f"total capacity of {size(total)} of which {size(self.free)} is free. {limit}Of the "
            f"allocated memory {size(allocated)} is allocated by PyTorch, and {size(cached)} is "
            "reserved by PyTorch but unallocated."
        )


def _count_allocations(stats: dict[str, Any]) -> int:
    return int(stats["allocation"]["all"]["allocated"])


@contextlib.contextmanager
def _harmless(job: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"warning: cannot {job}: {error}")


class _Observer:
    def __init__(self, torch: Any, folder: Path, events: int, stacks: bool, caught: bool) -> None:
        self.torch = torch
        self.folder = folder
        self.events = events
        self.stacks = stacks
        self.diagnoses_next = caught
        self.pid: int | None = None  # of the process that started CUDA
        self.failure: _Failure | None = None
        self.diagnosing = threading.RLock()
        self.diagnoses_when_quiet = True  # once, as a server may fail all day
        self.ticker: Ticker | None = None
        self.publisher: Publisher | None = None
        self.has_plugin = False

    def listen_for_plugins(self) -> None:
        """A MemPool's allocator may wait for the GIL under PyTorch's lock, as vLLM's does. A tick
        waits for that lock with the GIL, so there must be no more ticks."""

        def on_plugin(*functions: int) -> Any:
            if self.publisher and not self.has_plugin:
                say(_PLUGIN_WARNING)
            self.has_plugin = True
            self.stop_ticking()
            return make_plugin(*functions)

        make_plugin = self.torch._C._cuda_customAllocator
        self.torch._C._cuda_customAllocator = on_plugin
        kind = self.torch.cuda.memory.CUDAPluggableAllocator
        self.has_plugin = any(type(thing) is kind for thing in gc.get_referrers(kind))

    def start(self) -> None:
        """PyTorch calls this as it initialises CUDA."""
        if self.pid:
            return
        self.pid = os.getpid()
        native = self.torch._C
        with _harmless("observe PyTorch"):
            backend = self.torch.cuda.get_allocator_backend()
            if getattr(self.torch.cuda, "_is_on_vramkeep", False):
                return  # which publishes, and explains its errors, by itself
            if backend != "native":
                raise Error(f"its allocator is {backend}, and only the native one has a history")
            if not native._cuda_isHistoryEnabled():
                self.torch.cuda.memory._record_memory_history(
                    "all",
                    context="alloc" if self.stacks else None,
                    stacks="python",
                    max_entries=self.events,
                )
            native._cuda_attach_out_of_memory_observer(self.note_failure)
            self.listen_for_endings()
            if self.has_plugin:
                say(_PLUGIN_WARNING)
            else:
                self.ticker = Ticker(self.on_tick)
                with _harmless("publish PyTorch's counters"):
                    self.publisher = Publisher(native._cuda_getDeviceCount(), self.read_stats)

    def read_stats(self, device: int) -> dict[str, Any]:
        stats: dict[str, Any] = self.torch._C._cuda_memoryStats(device)
        return stats

    def on_tick(self) -> None:
        try:
            if self.publisher:
                self.publisher.publish()
            age = time.monotonic() - failure.time if (failure := self.failure) else 0
            if age > _QUIET_SECONDS and self.diagnoses_when_quiet and self.has_stalled():
                self.diagnoses_when_quiet = False
                with _harmless("diagnose the error"):
                    self.diagnose("")
        except Exception as error:
            say(f"warning: cannot read PyTorch's counters: {error}")
            self.stop_ticking()

    def stop_ticking(self) -> None:
        if self.ticker:
            self.ticker.stop()
        if self.publisher and self.pid == os.getpid():
            self.publisher.withdraw()

    def has_stalled(self) -> bool:
        """Whether nothing has been allocated since a failure that is still to be diagnosed."""
        if not (failure := self.failure) or self.pid != os.getpid():
            return False
        now = self.read_stats(failure.device)
        return _count_allocations(now) == _count_allocations(failure.stats)

    def listen_for_endings(self) -> None:
        import multiprocessing.util

        def on_uncaught(kind: Any, error: BaseException, traceback: Any) -> None:
            earlier_hook(kind, error, traceback)
            self.on_error(error)

        def on_uncaught_in_thread(ending: Any) -> None:
            earlier_thread_hook(ending)
            self.on_error(ending.exc_value)

        earlier_hook, sys.excepthook = sys.excepthook, on_uncaught
        earlier_thread_hook, threading.excepthook = threading.excepthook, on_uncaught_in_thread
        atexit.register(self.on_exit)
        # A child that multiprocessing has forked ends without atexit.
        multiprocessing.util.Finalize(None, self.on_exit, exitpriority=0)
        if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
            shell.events.register("post_run_cell", self.on_cell)

    def note_failure(self, device: int, request: int, allowed: int, free: int) -> None:
        with _harmless("note an out-of-memory error"):
            stats = self.read_stats(device)
            self.failure = _Failure(device, request, allowed, free, stats, time.monotonic())
            if self.diagnoses_next:
                self.diagnoses_next = False
                self.diagnose("")

    def message_in(self, error: BaseException | None) -> str | None:
        """Frameworks raise errors of their own from PyTorch's."""
        seen = set()
        while error and id(error) not in seen:
            if isinstance(error, self.torch.cuda.OutOfMemoryError):
                return str(error)
            seen.add(id(error))
            error = error.__cause__ or error.__context__
        return None

    def on_cell(self, result: Any) -> None:
        self.on_error(getattr(result, "error_in_exec", None))

    def on_error(self, error: BaseException | None) -> None:
        with _harmless("diagnose the error"):
            if (message := self.message_in(error)) is not None:
                self.diagnose(message)

    def on_exit(self) -> None:
        self.stop_ticking()
        self.on_error(sys.exc_info()[1] or getattr(sys, "last_value", None))
        with _harmless("diagnose the error"):
            if self.has_stalled():
                self.diagnose("")

    def diagnose(self, message: str) -> None:
        if self.pid != os.getpid():
            return
        with self.diagnosing:
            failure, self.failure = self.failure, None
            if failure:
                total = self.torch.cuda.get_device_properties(failure.device).total_memory
                message = message or failure.as_message(total)
                snapshot = self.torch.cuda.memory._snapshot()
                diagnose(snapshot, failure.device, message, self.folder)


def observe(
    output: str | os.PathLike[str] = ".",
    *,
    events: int = 100_000,
    stacks: bool = True,
    caught: bool = False,
) -> None:
    """Does from inside what `vramkeep observe` does, with the same options. It neither imports
    PyTorch nor starts CUDA. A process is observed once, as it was first asked to be."""
    if not isinstance(events, int) or not 1 <= events <= MOST_EVENTS:
        raise Error(f"events is {events!r}, and must be a whole number from 1 to {MOST_EVENTS}")
    folder = Path(output).absolute()

    def attach(torch: Any) -> None:
        if not getattr(torch.cuda, "_is_observed_by_vramkeep", False):
            torch.cuda._is_observed_by_vramkeep = True
            observer = _Observer(torch, folder, events, stacks, caught)
            if hasattr(torch._C, "_cuda_customAllocator"):  # a build with no CUDA lacks it
                observer.listen_for_plugins()
            torch.cuda._lazy_call(observer.start)

    when_torch_is_imported(attach)
