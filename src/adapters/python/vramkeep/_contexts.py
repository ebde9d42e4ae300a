"""Pools, tags and scopes, for `with` statements."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Iterator

from ._library import Device, Error, c_string, check, device_number, library

_DEFAULT_POOL = 0


class _PoolsInUse(threading.local):
    def __init__(self) -> None:
        self.stack: list[Pool] = []


_in_use = _PoolsInUse()


class Pool:
    """A private pool. Inside `with pool:`, this thread's allocations come from it.
    Pools of one name are one pool. It is released by release(), or with the object."""

    def __init__(self, name: str | None = None) -> None:
        handle = ctypes.c_uint64()
        label = None if name is None else c_string(name)
        check(library().vrk_pool_open(ctypes.byref(handle), label))
        self.id = handle.value
        self._release = weakref.finalize(self, library().vrk_pool_release, self.id)
        self._release.atexit = False  # type: ignore[misc]

    def release(self) -> None:
        """Lets its unused memory go. Live blocks stay valid."""
        check(self._release() or 0)

    def __enter__(self) -> Pool:
        if not self._release.alive:
            raise Error("this pool has been released")
        check(library().vrk_pool_use(self.id))
        _in_use.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _in_use.stack.pop()
        outer = [pool.id for pool in _in_use.stack if pool._release.alive]
        check(library().vrk_pool_use(outer[-1] if outer else _DEFAULT_POOL))


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Labels this thread's allocations, in recordings and reports. Tags nest."""
    check(library().vrk_push_tag(c_string(name)))
    try:
        yield
    finally:
        check(library().vrk_pop_tag())


class Scope:
    """What scope() has measured: so far while it is open, and for good once it has ended."""

    def __init__(self, device: Device) -> None:
        handle = ctypes.c_uint64()
        check(library().vrk_scope_begin(ctypes.byref(handle), device_number(device)))
        self._id: int | None = handle.value
        self._words = (ctypes.c_size_t * 7)()  # a vrk_scope_stats
        self._words[0] = ctypes.sizeof(self._words)

    def _read(self, word: int) -> int:
        if self._id is not None:
            check(library().vrk_scope_read(self._id, self._words))
        return int(self._words[word])

    def _end(self) -> None:
        ending, self._id = self._id, None
        check(library().vrk_scope_end(ending, self._words))

    @property
    def start_allocated_bytes(self) -> int:
        return self._read(1)

    @property
    def peak_allocated_bytes(self) -> int:
        return self._read(2)

    @property
    def allocated_bytes(self) -> int:
        return self._read(3)

    @property
    def start_reserved_bytes(self) -> int:
        return self._read(4)

    @property
    def peak_reserved_bytes(self) -> int:
        return self._read(5)

    @property
    def reserved_bytes(self) -> int:
        return self._read(6)


@contextlib.contextmanager
def scope(device: Device = 0) -> Iterator[Scope]:
    """Measures a device's peaks over all threads, and leaves the statistics' own peaks alone."""
    measured = Scope(device)
    try:
        yield measured
    finally:
        measured._end()
