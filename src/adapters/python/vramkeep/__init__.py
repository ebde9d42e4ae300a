"""Watches PyTorch's own allocator, or puts PyTorch or CuPy on vramkeep's.

import vramkeep
vramkeep.observe()  # explains an out-of-memory error, and changes nothing
vramkeep.use_in_torch("expandable_segments:True")  # or this, before any CUDA tensor exists
"""

from ._contexts import Pool, PoolStats, Scope, scope, tag
from ._cupy import use_in_cupy
from ._library import Device, Error, configure, empty_cache, library_path, record_stream
from ._observer import observe
from ._statistics import (
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    save_snapshot,
)
from ._torch import torch_mem_pool, use_in_torch

__all__ = [
    "Device",
    "Error",
    "Pool",
    "PoolStats",
    "Scope",
    "configure",
    "empty_cache",
    "library_path",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "observe",
    "record_stream",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "save_snapshot",
    "scope",
    "tag",
    "torch_mem_pool",
    "use_in_cupy",
    "use_in_torch",
]
