"""Pools, tags and scopes, for `with` statements."""

from __future__ import annotations

import contextlib
import ctypes
import operator
import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from ._library import Device, Error, c_string, check, device_number, library

_DEFAULT_POOL = 0
_PAUSE_DISCARD = 1
_NO_LIMIT = ctypes.c_size_t(-1).value


class PoolStats(NamedTuple):
    """The figures of vrk_pool_get_stats(). With no limit, limit_bytes is None."""

    limit_bytes: int | None
    allocated_bytes: int
    peak_allocated_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    graph_bytes: int
    paused_bytes: int
    host_bytes: int
    is_paused: bool


class _CPoolStats(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("pool", ctypes.c_uint64),
        ("name", ctypes.c_char * 64),
        *((name, ctypes.c_size_t) for name in PoolStats._fields[:-1]),
        ("is_paused", ctypes.c_bool),
    )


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

    def _call(self, function: str, *arguments: object) -> None:
        if not self._release.alive:
            raise Error("this pool has been released")
        check(getattr(library(), function)(ctypes.c_uint64(self.id), *arguments))

    def set_limit(self, limit_bytes: int | None) -> None:
        """The most that it may reserve on any one device. None removes the limit."""
        limit = _NO_LIMIT if limit_bytes is None else operator.index(limit_bytes)
        if limit < 0:
            raise Error(f"a pool's limit cannot be {limit}; None removes it")
        self._call("vrk_pool_set_limit", ctypes.c_size_t(min(limit, _NO_LIMIT)))

    def stats(self, device: Device = 0) -> PoolStats:
        raw = _CPoolStats(ctypes.sizeof(_CPoolStats))
        self._call("vrk_pool_get_stats", device_number(device), ctypes.byref(raw))
        stats = PoolStats(*(getattr(raw, name) for name in PoolStats._fields))
        return stats._replace(limit_bytes=None) if raw.limit_bytes == _NO_LIMIT else stats

    def pause(self, *, discard: bool = False) -> None:
        """Gives its device memory back, and keeps the contents on the host unless discarded.
        Nothing may touch its tensors until resume(). It needs expandable_segments:True."""
        self._call("vrk_pool_pause", ctypes.c_uint64(_PAUSE_DISCARD if discard else 0))

    def resume(self) -> None:
        """After an Error the pool is still paused, with nothing lost."""
        self._call("vrk_pool_resume")

    @contextlib.contextmanager
    def paused(self, discard: bool = False) -> Iterator[None]:
        """Pauses it for the `with` statement. If the resume fails, it stays paused."""
        self.pause(discard=discard)
        try:
            yield
        finally:
            self.resume()

    def __enter__(self) -> Pool:
        self._call("vrk_pool_use")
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
