"""Puts PyTorch or CuPy on the vramkeep allocator, and reads its statistics.

import vramkeep
vramkeep.use_in_torch("expandable_segments:True")  # before any CUDA tensor exists
print(vramkeep.memory_summary())
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import json
import os
from ctypes import POINTER, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import cupy
    import torch

__all__ = [
    "Error",
    "configure",
    "empty_cache",
    "library_path",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "record_stream",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "save_snapshot",
    "torch_mem_pool",
    "use_in_cupy",
    "use_in_torch",
]

_SONAME = "libvramkeep.so.0"
_TABLE, _JSON = 0, 1
_OUT_OF_MEMORY = 1


class Error(RuntimeError):
    """A call to the library failed."""


@functools.cache
def library_path() -> str:
    """The library in use: one already loaded, so that the process has one allocator, or else the
    one installed with this module, or else whichever the loader finds."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
        return _SONAME
    here = Path(__file__).resolve().parent
    with contextlib.suppress(OSError):
        folder = here / (here / "library_folder.txt").read_text().strip()
        return str((folder / _SONAME).resolve(strict=True))
    return _SONAME


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(library_path())
    except OSError as error:
        raise Error(f"{error}; install vramkeep, or add its folder to LD_LIBRARY_PATH") from error
    library.vrk_last_error.restype = c_char_p
    library.vrk_format_stats.argtypes = [POINTER(c_void_p), c_int, c_int]
    library.vrk_record_stream.argtypes = [c_void_p, c_void_p]
    return library


def _last_error() -> str:
    message: bytes = _library().vrk_last_error()
    return message.decode(errors="replace")


def _check(status: int) -> None:
    if status != 0:
        raise Error(_last_error())


def _c_string(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} contains a null character")
    return os.fsencode(text)


def _address(name: str) -> int:
    return ctypes.cast(getattr(_library(), name), c_void_p).value or 0


def _format_stats(device: int, text_format: int) -> str:
    text = c_void_p()
    _check(_library().vrk_format_stats(ctypes.byref(text), device, text_format))
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(text)


def configure(settings: str) -> None:
    """Applies "key:value,key:value" on top of VRAMKEEP_ALLOC_CONF, whole or not at all."""
    _check(_library().vrk_configure(_c_string(settings)))


def empty_cache() -> None:
    """Returns all unused memory to the driver."""
    _check(_library().vrk_empty_cache())


def record_stream(pointer: int, stream: int) -> None:
    """Declares that another stream uses an allocation. The stream must outlive the free.
    For a CuPy array, pass array.data.mem.ptr and stream.ptr."""
    _check(_library().vrk_record_stream(pointer, stream))


def memory_stats(device: int = 0) -> dict[str, int]:
    """The statistics under the keys of torch.cuda.memory_stats(), such as "segment.all.peak"."""

    def flatten(prefix: str, tree: dict[str, Any]) -> dict[str, int]:
        flat: dict[str, int] = {}
        for key, value in tree.items():
            if isinstance(value, dict):
                flat.update(flatten(f"{prefix}{key}.", value))
            elif isinstance(value, int):
                flat[prefix + key] = value
        return flat

    return flatten("", json.loads(_format_stats(device, _JSON)))


def memory_summary(device: int = 0) -> str:
    """The statistics as a table."""
    return _format_stats(device, _TABLE)


def memory_allocated(device: int = 0) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def memory_reserved(device: int = 0) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_allocated(device: int = 0) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def max_memory_reserved(device: int = 0) -> int:
    return memory_stats(device)["reserved_bytes.all.peak"]


def reset_peak_memory_stats(device: int = 0) -> None:
    _check(_library().vrk_reset_peak_stats(device))


def reset_accumulated_memory_stats(device: int = 0) -> None:
    _check(_library().vrk_reset_accumulated_stats(device))


def save_snapshot(path: str | os.PathLike[str]) -> None:
    """Writes the segments, and the history if one is kept, in PyTorch's snapshot format."""
    _check(_library().vrk_save_snapshot(_c_string(os.fspath(path))))


def _start(settings: str) -> None:
    """Brings out a bad setting or a missing driver now, rather than in the first allocation."""
    configure(settings)
    _check(_library().vrk_device_count(ctypes.byref(c_int())))


def use_in_torch(settings: str = "") -> None:
    """Replaces PyTorch's CUDA allocator. Call it before PyTorch initialises CUDA."""
    import torch

    if torch.cuda.is_initialized():
        raise Error(
            "PyTorch has already initialised CUDA: call use_in_torch() before making any CUDA "
            "tensor, or use torch_mem_pool()"
        )
    _start(settings)
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(
        library_path(), "vrk_torch_malloc", "vrk_torch_free"
    )
    hooks = pluggable.allocator()
    hooks.set_record_stream_fn(_address("vrk_torch_record_stream"))
    hooks.set_reset_fn(_address("vrk_torch_empty_cache"))
    hooks.set_memory_fraction_fn(_address("vrk_torch_set_memory_fraction"))
    hooks.set_base_alloc_fn(_address("vrk_torch_segment_base"))
    torch.cuda.memory.change_current_allocator(pluggable)


@functools.cache
def _segment_allocator() -> Any:
    """Kept for good, since a MemPool may hold only a bare pointer to it."""
    import torch

    return torch.cuda.memory.CUDAPluggableAllocator(
        library_path(), "vrk_torch_pool_malloc", "vrk_torch_pool_free"
    ).allocator()


def torch_mem_pool(settings: str = "", **options: bool) -> torch.cuda.MemPool:
    """A pool for torch.cuda.use_mem_pool() whose segments come from vramkeep. PyTorch's own cache
    stays on top. The options, such as use_on_oom, go to torch.cuda.MemPool."""
    import torch

    _start(settings)
    return torch.cuda.MemPool(_segment_allocator(), **options)


def use_in_cupy(settings: str = "") -> None:
    """Replaces CuPy's memory pool. As there, a block is freed in the order of the stream that was
    current when it was allocated."""
    import cupy

    _start(settings)
    library = _library()
    functions = _address("vrk_cupy_malloc"), _address("vrk_cupy_free")

    def try_allocating(size: int, stream: int) -> cupy.cuda.MemoryPointer | None:
        pointer = cupy.cuda.memory.CFunctionAllocator(stream, *functions, library).malloc(size)
        return pointer if pointer.ptr or size == 0 else None

    def allocate(size: int) -> cupy.cuda.MemoryPointer:
        stream = cupy.cuda.get_current_stream().ptr
        pointer = try_allocating(size, stream)
        if pointer is None:
            gc.collect()  # dead arrays in reference cycles hold memory until then
            pointer = try_allocating(size, stream)
        if pointer is not None:
            return pointer
        message = _last_error()
        if library.vrk_cupy_last_status() != _OUT_OF_MEMORY:
            raise Error(message)
        error = cupy.cuda.memory.OutOfMemoryError(size, memory_reserved(cupy.cuda.get_device_id()))
        error.args = (message,)
        raise error

    cupy.cuda.set_allocator(allocate)
