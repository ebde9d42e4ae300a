"""Who takes part, on which loads, and what is known about each meeting."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class BenchError(Exception):
    """A failure whose message is all that the user needs."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Contestant:
    name: str
    label: str
    module: str
    symbol: str
    environment: dict[str, str] = field(default_factory=dict)
    needs_gpu: bool = False
    takes_whole_device: bool = False

    @property
    def is_ours(self) -> bool:
        return self.module == "vramkeep"

    @property
    def is_yardstick(self) -> bool:
        return self.module == "host"


OUR_CONF = "VRAMKEEP_ALLOC_CONF"
TORCH_CONF = "PYTORCH_CUDA_ALLOC_CONF"
EXPANDABLE = "expandable_segments:True"

CONTESTANTS = [
    Contestant("vramkeep", "vramkeep", "vramkeep", "vramkeep"),
    Contestant("vramkeep-exp", "vramkeep, exp.", "vramkeep", "vramkeep", {OUR_CONF: EXPANDABLE}),
    Contestant("pytorch", "PyTorch", "pytorch", "pytorch"),
    Contestant("pytorch-exp", "PyTorch, exp.", "pytorch", "pytorch", {TORCH_CONF: EXPANDABLE}),
    Contestant("cub", "CUB", "cub", "cub"),
    Contestant("rmm-pool", "RMM pool", "rmm", "rmm_pool", takes_whole_device=True),
    Contestant("rmm-arena", "RMM arena", "rmm", "rmm_arena", takes_whole_device=True),
    Contestant("cuda-malloc", "cudaMalloc", "runtime", "cuda_malloc", needs_gpu=True),
    Contestant("cuda-async", "cudaMallocAsync", "runtime", "cuda_async", needs_gpu=True),
    Contestant("cuda-async-keep", "Async, kept", "runtime", "cuda_async_keeping", needs_gpu=True),
    Contestant("malloc", "glibc malloc", "host", "malloc"),
    Contestant("harness", "Harness alone", "host", "nothing"),
]

SYNTHETIC_LOADS = {
    "hot": "One size",
    "named-hot": "One size, named stream",
    "random-1000": "Random, 1,000 live",
    "named-random-1000": "Random, 1,000 live, named stream",
    "random-100000": "Random, 100,000 live",
    "random-1000000": "Random, 1,000,000 live",
    "holes-1000": "Equal holes, 1,000 blocks",
    "holes-1000000": "Equal holes, 1,000,000 blocks",
    "two-streams": "Two threads, a stream each",
    "two-devices": "Two threads, a device each",
    "two-processes": "Two processes, a device each",
    "handoff": "Freed by another thread",
    "named-kernels": "With kernels",
}
LARGE_LOAD = 100_000  # blocks
THREADED_LOADS = ("two-streams", "two-devices", "two-processes", "handoff")
SLOW_TO_COUNT = ("pytorch-exp", "rmm-arena")
LOADS_FOR_MALLOC = ("hot", *THREADED_LOADS)


def is_trace(load: str) -> bool:
    return load.startswith("trace:")


def load_key(load: str) -> str:
    """The load's name in results, which holds no folder."""
    return "trace:" + Path(load[len("trace:") :]).stem if is_trace(load) else load


def block_count(load: str) -> int:
    last = load.rpartition("-")[2]
    return int(last) if last.isdigit() and ("random-" in load or "holes-" in load) else 0


@dataclass
class Cell:
    """One contestant on one load. Costs are for a pair; None is a figure not taken."""

    ns: float | None = None
    best_ns: float | None = None
    rounds: int = 0
    never_warm: bool = False  # `ns` is then the pace at which its warm-up was stopped
    disturbed: bool = False  # other programs interrupted nearly every round
    slow_call_ns: float | None = None
    driver_calls: float | None = None
    instructions: float | None = None
    host_bytes: float | None = None
    peak_requested_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    min_capacity_bytes: int | None = None
    fits_larger: bool | None = None
    driver_allocs: int | None = None
    error: str | None = None


@dataclass
class Results:
    setting: str  # a sentence on the machine and the versions
    on_gpu: bool
    labels: dict[str, str]  # of the contestants, by name
    cells: dict[str, dict[str, Cell]]  # by load, then contestant
    left_out: list[str]
