"""As much of PyTorch as test_observe.py needs: a splitting cache on one device, with its history.

check_real_packages.py runs the same tests on the real one."""

import collections
import ctypes
import os
import re
import sys
from types import SimpleNamespace

__version__ = "stand-in"
uint8 = None

_TOTAL = 1 << 30
_settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
_split_limit = re.search(r"max_split_size_mb:(\d+)", _settings)
_splits_below = int(_split_limit[1]) << 20 if _split_limit else _TOTAL
if "expandable_segments:True" in _settings:
    _splits_below = 0  # which frees as much
_segments, _observers, _queued = [], [], []
_state = SimpleNamespace(started=False, history=None, stacks=False, top=1 << 40, count=0, ooms=0)
_peaks = collections.Counter()


class OutOfMemoryError(RuntimeError):
    pass


def _start():
    if not _state.started:
        ctypes.CDLL("libcuda.so.1").cuInit(0)
        _state.started = True
        for call in _queued:
            call()


def _note(action, size, frames=(), **more):
    if _state.history is not None:
        _state.history.append(dict(action=action, size=size, stream=0, frames=list(frames), **more))


def _is_free(block):
    return block["state"] == "inactive"


def _stats(device=0):
    blocks = [(block, segment) for segment in _segments for block in segment["blocks"]]
    now = {
        "allocated_bytes": sum(b["size"] for b, _ in blocks if not _is_free(b)),
        "reserved_bytes": sum(b["size"] for b, _ in blocks),
        "inactive_split_bytes": sum(
            b["size"] for b, s in blocks if _is_free(b) and s["blocks"][1:]
        ),
    }
    stats = {"allocation": {"all": {"allocated": _state.count}}, "num_ooms": _state.ooms}
    for key, value in now.items():
        _peaks[key] = max(_peaks[key], value)
        stats[key] = {"all": {"current": value, "peak": _peaks[key]}}
    return stats


def _current(key):
    return _stats()[key]["all"]["current"]


def _block(address, size):
    return dict(address=address, size=size, requested_size=0, state="inactive", frames=[])


def _grow(size):
    if _current("reserved_bytes") + size > _TOTAL:
        for idle in [s for s in _segments if all(map(_is_free, s["blocks"]))]:
            _segments.remove(idle)
            _note("segment_free", idle["total_size"], addr=idle["address"])
    reserved, allocated = _current("reserved_bytes"), _current("allocated_bytes")
    if reserved + size > _TOTAL:
        _state.ooms += 1
        _note("oom", size, device_free=_TOTAL - reserved)
        for observer in _observers:
            observer(0, size, _TOTAL, _TOTAL - reserved)
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {size >> 20}.00 MiB. GPU 0 has a total capacity "
            f"of 1024.00 MiB of which {_TOTAL - reserved >> 20}.00 MiB is free. Of the allocated "
            f"memory {allocated >> 20}.00 MiB is allocated by PyTorch, and "
            f"{reserved - allocated >> 20}.00 MiB is reserved by PyTorch but unallocated."
        )
    address = _state.top = _state.top - size
    segment = dict(device=0, address=address, total_size=size, stream=0, segment_type="large")
    _segments.append({**segment, "is_expandable": False, "blocks": [_block(address, size)]})
    _note("segment_alloc", size, addr=address)
    return _segments[-1]["blocks"][0], _segments[-1]["blocks"]


class empty:
    """Sizes must be whole multiples of 2 MiB, from 10 MiB up. Free blocks are never merged."""

    block = None

    def __init__(self, size, dtype, device):
        _start()
        fits = [
            (block, segment["blocks"])
            for segment in _segments
            for block in segment["blocks"]
            if _is_free(block) and (block["size"] == size or size < block["size"] < _splits_below)
        ]
        block, blocks = min(fits, key=lambda fit: fit[0]["size"]) if fits else _grow(size)
        if block["size"] > size:
            rest = _block(block["address"] + size, block["size"] - size)
            blocks.insert(blocks.index(block) + 1, rest)
        code = sys._getframe(1).f_code
        frames = [dict(name=code.co_name, filename=code.co_filename, line=1)] * _state.stacks
        block.update(size=size, requested_size=size, state="active_allocated", frames=frames)
        self.block = block
        _state.count += 1
        _note("alloc", size, frames, addr=block["address"])
        _stats()

    def __del__(self, note=_note):
        if self.block:
            self.block["state"] = "inactive"
            for action in "free_requested", "free_completed":
                note(action, self.block["size"], addr=self.block["address"])


def _record_memory_history(enabled="all", context="all", stacks="all", max_entries=None):
    _state.history, _state.stacks = collections.deque(maxlen=max_entries), bool(context)


class CUDAPluggableAllocator:
    def __init__(self, library, malloc, free):
        _C._cuda_customAllocator(1, 2)


_C = SimpleNamespace(
    _cuda_customAllocator=lambda malloc, free: None,
    _cuda_attach_out_of_memory_observer=_observers.append,
    _cuda_getDeviceCount=lambda: 1,
    _cuda_isHistoryEnabled=lambda: _state.history is not None,
    _cuda_memoryStats=_stats,
)
cuda = SimpleNamespace(
    OutOfMemoryError=OutOfMemoryError,
    _lazy_call=lambda call: call() if _state.started else _queued.append(call),
    get_allocator_backend=lambda: "native",
    get_device_properties=lambda device: SimpleNamespace(total_memory=_TOTAL),
    is_initialized=lambda: _state.started,
    memory_allocated=lambda: _current("allocated_bytes"),
    memory_reserved=lambda: _current("reserved_bytes"),
    memory=SimpleNamespace(
        CUDAPluggableAllocator=CUDAPluggableAllocator,
        _record_memory_history=_record_memory_history,
        _snapshot=lambda: {"segments": _segments, "device_traces": [list(_state.history or ())]},
    ),
)
