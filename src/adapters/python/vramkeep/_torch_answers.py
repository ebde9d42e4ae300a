"""Answering what PyTorch asks of its allocator and refuses to pass on to a plugged-in one.

The functions of torch._C are replaced, and not those of torch.cuda, which libraries may have
imported by name already."""

from __future__ import annotations

import json
import pickle
import tempfile
import warnings
from typing import Any

from ._library import JSON, configure, empty_cache, formatted
from ._statistics import (
    nested_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    save_snapshot,
)

# PyTorch's history is unbounded by default, and ours never is.
_MOST_EVENTS = 100_000_000
_EVENTS_FOR_UNBOUNDED = 1_000_000


def _snapshot(choice: tuple[Any, ...] | None = None) -> dict[str, Any]:
    """`choice` starts with the id of one of PyTorch's pools, in which we keep nothing."""
    with tempfile.TemporaryDirectory() as folder:
        save_snapshot(f"{folder.replace('%', '%%')}/now.pickle")
        with open(f"{folder}/now.pickle", "rb") as file:
            snapshot: dict[str, Any] = pickle.load(file)
    if choice and any(choice[:2]):
        snapshot["segments"] = []
    return snapshot


def _keep_history(events: int, stacks: bool) -> None:
    events = _EVENTS_FOR_UNBOUNDED if events > _MOST_EVENTS else events
    configure(f"record_events:{events},record_stacks:{stacks}")


def _record_history(
    enabled: str | None, context: str | None, _: str, events: int, clear: bool = False, *__: Any
) -> None:
    if clear:
        _keep_history(0, False)
    _keep_history(events if enabled == "all" else 0, bool(enabled and context))


def _record_history_legacy(enabled: bool, context: bool, events: int, *_: Any) -> None:
    _keep_history(events if enabled else 0, bool(enabled and context))


def _memory_fraction(_: int) -> float:
    return float(json.loads(formatted("vrk_format_settings", JSON))["per_process_memory_fraction"])


def _set_cudnn_benchmark(is_on: bool) -> None:
    """It asks for the largest free block, so the first convolution would raise an error."""
    if is_on:
        warnings.warn(
            "vramkeep: torch.backends.cudnn.benchmark stays off, since PyTorch cannot do it with a "
            "plugged-in allocator. cuDNN will choose its algorithms by heuristics",
            stacklevel=3,
        )


_ANSWERS = {
    "_set_cudnn_benchmark": _set_cudnn_benchmark,
    "_cuda_memoryStats": nested_stats,
    "_cuda_resetPeakMemoryStats": reset_peak_memory_stats,
    "_cuda_resetAccumulatedMemoryStats": reset_accumulated_memory_stats,
    "_cuda_memorySnapshot": _snapshot,
    "_cuda_record_memory_history": _record_history,
    "_cuda_record_memory_history_legacy": _record_history_legacy,
    "_cuda_getMemoryFraction": _memory_fraction,
    "_accelerator_emptyCache": empty_cache,
    "_accelerator_getDeviceStats": nested_stats,
    "_accelerator_resetPeakStats": reset_peak_memory_stats,
    "_accelerator_resetAccumulatedStats": reset_accumulated_memory_stats,
}


def install(torch: Any) -> None:
    wanted_benchmark = torch.backends.cudnn.benchmark
    torch._C._set_cudnn_benchmark(False)
    vars(type(torch.backends.cudnn))["benchmark"].setter = _set_cudnn_benchmark
    answers = {**_ANSWERS, "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized}
    for name, answer in answers.items():
        if hasattr(torch._C, name):
            setattr(torch._C, name, answer)
    torch.cuda._is_on_vramkeep = True
    _set_cudnn_benchmark(wanted_benchmark)
