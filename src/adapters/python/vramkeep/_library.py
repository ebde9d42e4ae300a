"""Finding the library and calling it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
import re
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    import torch

# A number, "cuda:1" or a torch.device. "cuda" and None mean PyTorch's current device.
Device = Union[int, str, "torch.device", None]

TABLE, JSON = 0, 1
_SONAME = "libvramkeep.so.0"
_MOST_DEVICES = 2**31  # ctypes would cut a larger number short, and so name another device


class Error(RuntimeError):
    """A call to the library failed."""

    __module__ = "vramkeep"


def _installed_with_us(pointer: str, name: str) -> str:
    """The build leaves a file here that gives each folder, relative to this one."""
    here = Path(__file__).resolve().parent
    with contextlib.suppress(OSError):
        return str((here / (here / pointer).read_text().strip() / name).resolve(strict=True))
    return name


@functools.cache
def library_path() -> str:
    """The library in use: one already loaded, so that the process has one allocator, or else the
    one installed with this module, or else whichever the loader finds."""
    with contextlib.suppress(OSError):
        ctypes.CDLL(_SONAME, os.RTLD_NOLOAD)
        return _SONAME
    return _installed_with_us("library_folder.txt", _SONAME)


def command_path() -> str:
    return _installed_with_us("command_folder.txt", "vramkeep")


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(library_path())
    except OSError as error:
        raise Error(f"{error}; install vramkeep, or add its folder to LD_LIBRARY_PATH") from error
    loaded.vrk_last_error.restype = c_char_p
    loaded.vrk_record_stream.argtypes = [c_void_p, c_void_p]
    for name in "vrk_pool_use", "vrk_pool_release":
        getattr(loaded, name).argtypes = [c_uint64]
    for name in "vrk_scope_read", "vrk_scope_end":
        getattr(loaded, name).argtypes = [c_uint64, POINTER(c_size_t)]
    return loaded


def last_error() -> str:
    message: bytes = library().vrk_last_error()
    return message.decode(errors="replace")


def check(status: int) -> None:
    if status != 0:
        raise Error(last_error())


def c_string(text: str) -> bytes:
    if "\0" in text:
        raise Error(f"{text!r} contains a null character")
    return os.fsencode(text)


def address_of(name: str) -> int:
    return ctypes.cast(getattr(library(), name), c_void_p).value or 0


def formatted(function: str, *arguments: int) -> str:
    text = c_void_p()
    check(getattr(library(), function)(ctypes.byref(text), *arguments))
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(text)


def _current_device() -> int:
    torch = sys.modules.get("torch")
    return int(torch.cuda.current_device()) if torch and torch.cuda.is_initialized() else 0


def device_number(device: Device) -> int:
    if device is None:
        return _current_device()
    if hasattr(device, "__index__"):
        number = operator.index(device)
    elif named := re.fullmatch(r"cuda(?::([0-9]+))?", str(device)):
        number = int(named[1]) if named[1] else _current_device()
    else:
        raise Error(f'{device!r} is not a CUDA device: give a number, "cuda:1" or a torch.device')
    if abs(number) >= _MOST_DEVICES:
        raise Error(f"there is no device {number}")
    return number


def configure(settings: str) -> None:
    """Applies "key:value,key:value" on top of VRAMKEEP_ALLOC_CONF, whole or not at all."""
    check(library().vrk_configure(c_string(settings)))


def start(settings: str) -> None:
    """Brings out a bad setting or a missing driver now, rather than in the first allocation."""
    configure(settings)
    check(library().vrk_device_count(ctypes.byref(c_int())))


def empty_cache() -> None:
    """Returns all unused memory to the driver."""
    check(library().vrk_empty_cache())


def record_stream(pointer: int, stream: int) -> None:
    """Declares that another stream uses an allocation. The stream must outlive the free.
    For a CuPy array, pass array.data.mem.ptr and stream.ptr."""
    check(library().vrk_record_stream(pointer, stream))
