"""Publishing PyTorch's counters for `vramkeep top`, as src/format/shared_stats.h lays out.

The library is not loaded for this, so it and its settings cannot affect the job."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import uuid
from collections.abc import Callable
from typing import Any

_VERSION = 1
_FIGURE_COUNT = 8
_HEADER = struct.Struct(f"=8s7I{_FIGURE_COUNT}I4x")
_LABEL = struct.Struct("=2q48s96s")
_FIGURES = struct.Struct(f"={_FIGURE_COUNT}q")
_SLOT_SIZE = _LABEL.size + _FIGURES.size
_CLOSE_ON_EXEC_AND_ALLOW_SEALING = 3


def _labels(count: int) -> list[bytes]:
    """These calls need no context, so none is made on a device that the job does not use."""
    driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    labels = []
    for number in range(count):
        device, total = ctypes.c_int(), ctypes.c_size_t()
        name, identity = ctypes.create_string_buffer(96), ctypes.create_string_buffer(16)
        if error := (
            driver.cuDeviceGet(ctypes.byref(device), number)
            or driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
            or driver.cuDeviceGetName(name, len(name), device)
            or driver.cuDeviceGetUuid_v2(identity, device)
        ):
            raise OSError(f"the driver gave error {error} for device {number}")
        text = f"GPU-{uuid.UUID(bytes=identity.raw)}".encode()
        labels.append(_LABEL.pack(number, total.value, text, name.value))
    return labels


def _map_new_file(size: int) -> mmap.mmap:
    """Some builds of Python lack os.memfd_create."""
    create = ctypes.CDLL(None, use_errno=True).memfd_create
    descriptor = create(b"vramkeep-stats", _CLOSE_ON_EXEC_AND_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.fchmod(descriptor, 0o400)
        os.ftruncate(descriptor, size)
        return mmap.mmap(descriptor, size)  # which keeps a descriptor of its own, for top to find
    finally:
        os.close(descriptor)


class Publisher:
    def __init__(self, device_count: int, read_stats: Callable[[int], dict[str, Any]]) -> None:
        self.read_stats = read_stats
        self.published: list[list[int]] = [[] for _ in range(device_count)]
        self.changes = 0
        labels = _labels(device_count)
        self.image = _map_new_file(_HEADER.size + device_count * _SLOT_SIZE)
        for device, label in enumerate(labels):
            start = _HEADER.size + device * _SLOT_SIZE
            self.image[start : start + len(label)] = label
        places = _HEADER.size, _SLOT_SIZE, _FIGURE_COUNT, *range(_LABEL.size, _SLOT_SIZE, 8)
        header = _HEADER.pack(b"vramkeep", _VERSION, 0, os.getpid(), device_count, *places)
        self.image[: len(header)] = header

    def publish(self) -> None:
        for device, before in enumerate(self.published):
            stats = self.read_stats(device)
            figures: list[int] = []
            for family in "allocated_bytes", "reserved_bytes", "inactive_split_bytes":
                gauge = stats[family]["all"]
                figures += gauge["peak"], gauge["peak"] - gauge["current"]
            figures.append(stats["num_ooms"])
            if figures != before:
                # It goes in the place of the count of resets, which makes top copy the slot again.
                self.changes += 1
                self.published[device] = figures
                end = _HEADER.size + (device + 1) * _SLOT_SIZE
                self.image[end - _FIGURES.size : end] = _FIGURES.pack(*figures, self.changes)

    def withdraw(self) -> None:
        """No figures are better than stale ones."""
        self.image[:8] = bytes(8)
