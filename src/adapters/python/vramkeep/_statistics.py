"""The library's statistics and snapshots."""

from __future__ import annotations

import ctypes
import json
import os
from typing import Any

from ._library import JSON, TABLE, Device, c_string, check, device_number, formatted, library

# vrk_stats as 64-bit words, as far as 0.1.0 had it. Its size comes first.
_FIELDS = "current", "peak", "allocated", "freed"
_POOLS = "all", "small_pool", "large_pool"
_FAMILIES = (
    *("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes"),
    *("inactive_split_bytes", "allocation", "active", "segment", "inactive_split"),
)
_GAUGES = "oversize_allocations", "oversize_segments"
_COUNTERS = (
    *("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc"),
    *("num_device_free", "max_split_size"),
)
_FAMILY_WORDS = len(_POOLS) * len(_FIELDS)
_WORD_COUNT = 1 + len(_FAMILIES) * _FAMILY_WORDS + len(_GAUGES) * len(_FIELDS) + len(_COUNTERS)
_Words = ctypes.c_int64 * _WORD_COUNT
_ALLOCATED = 1 + _FAMILIES.index("allocated_bytes") * _FAMILY_WORDS
_RESERVED = 1 + _FAMILIES.index("reserved_bytes") * _FAMILY_WORDS
_PEAK = _FIELDS.index("peak")


def _read(device: Device) -> Any:
    words = _Words(8 * _WORD_COUNT)
    check(library().vrk_get_stats(device_number(device), words))
    return words


def nested_stats(device: Device) -> dict[str, Any]:
    """In the shape of torch.cuda.memory_stats_as_nested_dict()."""
    words = iter(_read(device)[1:])
    stats: dict[str, Any] = {
        family: {pool: dict(zip(_FIELDS, words)) for pool in _POOLS} for family in _FAMILIES
    }
    stats.update((gauge, dict(zip(_FIELDS, words))) for gauge in _GAUGES)
    stats.update(zip(_COUNTERS, words))
    return stats


def _format_stats(device: Device, text_format: int) -> str:
    return formatted("vrk_format_stats", device_number(device), text_format)


def memory_stats(device: Device = 0) -> dict[str, int]:
    """The statistics under the keys of torch.cuda.memory_stats(), such as "segment.all.peak"."""

    def flatten(prefix: str, tree: dict[str, Any]) -> dict[str, int]:
        flat: dict[str, int] = {}
        for key, value in tree.items():
            if isinstance(value, dict):
                flat.update(flatten(f"{prefix}{key}.", value))
            elif isinstance(value, int):
                flat[prefix + key] = value
        return flat

    return flatten("", json.loads(_format_stats(device, JSON)))


def memory_summary(device: Device = 0) -> str:
    """The statistics as a table."""
    return _format_stats(device, TABLE)


def memory_allocated(device: Device = 0) -> int:
    return int(_read(device)[_ALLOCATED])


def memory_reserved(device: Device = 0) -> int:
    return int(_read(device)[_RESERVED])


def max_memory_allocated(device: Device = 0) -> int:
    return int(_read(device)[_ALLOCATED + _PEAK])


def max_memory_reserved(device: Device = 0) -> int:
    return int(_read(device)[_RESERVED + _PEAK])


def reset_peak_memory_stats(device: Device = 0) -> None:
    check(library().vrk_reset_peak_stats(device_number(device)))


def reset_accumulated_memory_stats(device: Device = 0) -> None:
    check(library().vrk_reset_accumulated_stats(device_number(device)))


def save_snapshot(path: str | os.PathLike[str]) -> None:
    """Writes the segments, and the history if one is kept, in PyTorch's snapshot format."""
    check(library().vrk_save_snapshot(c_string(os.fspath(path))))
