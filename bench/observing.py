#!/usr/bin/env python3
"""Times what `vramkeep observe` adds to PyTorch's calls, and the module's reading of a counter.

bench/observing.py BUILD_FOLDER                                       # on a GPU
tests/adapters/check_real_packages.py --run bench/observing.py build  # on the fake runtime
"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

ROUNDS = 3


def microseconds(call: Callable[[], object], count: int, depth: int = 0) -> float:
    """The process's CPU time, so that the observer's thread counts. The best of several runs."""
    if depth:
        return microseconds(call, count, depth - 1)
    return min(timeit.repeat(call, timer=time.process_time, number=count, repeat=5)) / count * 1e6


def measure() -> dict[str, float]:
    import torch

    device = torch.device("cuda")

    def allocate(size: int = 4096) -> None:
        torch.empty(size, dtype=torch.uint8, device=device)

    def fail() -> None:
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            allocate(1 << 46)

    return {
        "a caught error": microseconds(fail, 500),
        "a tensor, 10 frames deep": microseconds(allocate, 50_000, 2),
        "a tensor, 60 frames deep": microseconds(allocate, 50_000, 52),
    }


def main() -> None:
    if sys.argv[1:] == ["--child"]:
        print(json.dumps(measure()))
        return
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = Path(sys.argv[1])
    observe = [str(build / "vramkeep"), "observe"]
    launchers = {"alone": [], "observe": observe, "observe --no-stacks": [*observe, "--no-stacks"]}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in launchers}
    for _ in range(ROUNDS):
        for name, launcher in launchers.items():
            child = [*launcher, sys.executable, __file__, "--child"]
            runs[name].append(json.loads(subprocess.check_output(child)))
    print(f"{'microseconds':26}", *(f"{name:>20}" for name in runs))
    for load in runs["alone"][0]:
        best = (min(run[load] for run in each) for each in runs.values())
        print(f"{load:26}", *(f"{figure:20.1f}" for figure in best))

    sys.path.insert(0, str(build / "python"))
    import vramkeep

    print(
        f"{'vramkeep.memory_allocated':26} {microseconds(vramkeep.memory_allocated, 50_000):20.1f}"
    )


if __name__ == "__main__":
    main()
