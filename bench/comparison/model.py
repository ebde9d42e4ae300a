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
    is_preloaded: bool = False
    takes_whole_device: bool = False

    @property
    def is_ours(self) -> bool:
        return self.module in ("vramkeep", "resource") or self.is_preloaded

    @property
    def is_yardstick(self) -> bool:
        return self.module == "host"

    @property
    def is_runtime(self) -> bool:
        """The stand-in has only a price for it."""
        return self.module == "runtime" and not self.is_preloaded


@dataclass(frozen=True)
class EntryPoint:
    """One way into vramkeep, and the most that a warm pair through it may cost."""

    title: str
    contestant: str
    instructions: int | None
    driver_calls: int | None = None
    default_load: str | None = "hot"
    named_load: str | None = "named-hot"


OUR_CONF = "VRAMKEEP_ALLOC_CONF"
TORCH_CONF = "PYTORCH_CUDA_ALLOC_CONF"
EXPANDABLE = "expandable_segments:True"

CONTESTANTS = [
    Contestant("vramkeep", "vramkeep", "vramkeep", "vramkeep"),
    Contestant("vramkeep-exp", "vramkeep, exp.", "vramkeep", "vramkeep", {OUR_CONF: EXPANDABLE}),
    Contestant("ratio", "ratio", "vramkeep", "vramkeep", {OUR_CONF: "max_reserved_ratio:1.1"}),
    Contestant(
        "ratio-exp",
        "ratio-exp",
        "vramkeep",
        "vramkeep",
        {OUR_CONF: f"{EXPANDABLE},max_reserved_ratio:1.01"},
    ),
    Contestant("pytorch", "PyTorch", "pytorch", "pytorch"),
    Contestant("pytorch-exp", "PyTorch, exp.", "pytorch", "pytorch", {TORCH_CONF: EXPANDABLE}),
    Contestant("cub", "CUB", "cub", "cub"),
    Contestant("rmm-pool", "RMM pool", "rmm", "rmm_pool", takes_whole_device=True),
    Contestant("rmm-arena", "RMM arena", "rmm", "rmm_arena", takes_whole_device=True),
    Contestant("cuda-malloc", "cudaMalloc", "runtime", "cuda_malloc"),
    Contestant("cuda-async", "cudaMallocAsync", "runtime", "cuda_async", needs_gpu=True),
    Contestant("cuda-async-keep", "Async, kept", "runtime", "cuda_async_keeping"),
    Contestant("malloc", "glibc malloc", "host", "malloc"),
    Contestant("harness", "Harness alone", "host", "nothing"),
]

ENTRY_POINTS = [
    EntryPoint("`vrk_malloc`, `vrk_free`", "vramkeep", 420),
    EntryPoint("`vrk_malloc_ex`", "via-options", 550),
    EntryPoint("A private pool", "via-pool", 550),
    EntryPoint("Two devices in turn", "vramkeep", 550, None, None, "alternating"),
    EntryPoint("`vrk_free_on_stream`", "via-free-on-stream", 550),
    EntryPoint("A registered stream", "via-registered", 550, 0, None),
    EntryPoint("The cuDSS handler", "via-handler", 550),
    EntryPoint("The PyTorch hook", "via-torch", 550),
    EntryPoint("The CuPy hook", "via-cupy", 550),
    EntryPoint("`vrk::memory_resource`", "via-resource", 550),
    EntryPoint("`vrk_malloc_sync`, `vrk_free_sync`", "via-sync", None, named_load=None),
    EntryPoint("Preloaded `cudaMalloc`, `cudaFree`", "via-preload", 550, named_load=None),
    EntryPoint("The same, on the simulated device", "via-preload-sim", 550, named_load=None),
    EntryPoint("With `vrk_record_stream`", "via-recorded", 1000, 12, None),
    EntryPoint("Pinned memory", "via-pinned", 1000, 12),
]
ENTRY_POINTS_ON_TRACES = ("via-options", "via-free-on-stream", "via-registered")


def is_entry_point(name: str) -> bool:
    return name.startswith("via-")


def is_variant(name: str) -> bool:
    """Such a contestant is vramkeep again, and has a row of some table rather than a column."""
    return name.startswith(("via-", "ratio"))


def entry_contestants(name: str) -> list[Contestant]:
    symbol = name.removeprefix("via-").replace("-", "_")
    if symbol.startswith("preload"):
        settings = {OUR_CONF: "driver:sim"} if symbol == "preload_sim" else {}
        return [Contestant(name, name, "runtime", "cuda_malloc", settings, is_preloaded=True)]
    module = "resource" if symbol == "resource" else "vramkeep"
    expandable = Contestant(f"{name}-exp", f"{name}-exp", module, symbol, {OUR_CONF: EXPANDABLE})
    return [Contestant(name, name, module, symbol)] + [expandable] * (
        name in ENTRY_POINTS_ON_TRACES
    )


CONTESTANTS += [
    who
    for entry in ENTRY_POINTS
    if is_entry_point(entry.contestant)
    for who in entry_contestants(entry.contestant)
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
    "alternating": "One thread, two devices in turn",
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
    driver_ns: float | None = None  # their modelled cost on a GPU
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

    def columns(self) -> dict[str, str]:
        return {name: label for name, label in self.labels.items() if not is_variant(name)}

    def measured_columns(self) -> dict[str, str]:
        """Without those that the stand-in only has a price for."""
        modelled = () if self.on_gpu else [who.name for who in CONTESTANTS if who.is_runtime]
        return {name: label for name, label in self.columns().items() if name not in modelled}
