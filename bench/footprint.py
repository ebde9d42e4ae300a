#!/usr/bin/env python3
"""Replays each trace in a folder under several settings, and prints the manual's memory table.

bench/footprint.py BUILD_FOLDER TRACE_FOLDER
"""

from __future__ import annotations

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from comparison.tables import number, render

SETTINGS = [
    "expandable_segments:False",
    "max_reserved_ratio:1.1",
    "expandable_segments:True",
    "expandable_segments:True,page_size_mb:2",
    "expandable_segments:True,max_reserved_ratio:1.01",
]
HEAD = [
    "Settings",
    "Smallest device",
    "Peak reserved, one stream",
    "Several streams",
    "First pass: driver calls",
    "Third pass: driver calls",
    "Waits",
    "Modelled ms",
]


@dataclass
class Footprint:
    has_one_stream: bool
    smallest_device: float
    peak_reserved: float
    passes: list[dict[str, float]]


def replay(build: Path, trace: Path, *flags: str) -> Any:
    done = subprocess.run(
        [str(build / "vramkeep"), "replay", str(trace), "--json", *flags], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(f"bench/footprint.py: the replay of {trace} failed")
    return json.loads(done.stdout)


def has_one_stream(trace: Path) -> bool:
    allocations = (line.split() for line in trace.read_text().splitlines() if line[:2] == "a ")
    return len({tuple(words[3:4]) for words in allocations}) == 1


def measure(build: Path, trace: Path, settings: str) -> Footprint:
    roomy = replay(build, trace, "--conf", settings, "--passes", "3")
    tight = replay(build, trace, "--conf", settings, "--min-capacity")
    requested = roomy["peak_requested_bytes"]
    return Footprint(
        has_one_stream(trace),
        tight["min_capacity_bytes"] / requested,
        roomy["peak_reserved_bytes"] / requested,
        roomy["passes"],
    )


def mean(values: list[float], decimals: int) -> str:
    return number(geometric_mean(values), decimals) if values else ""


def row_for(settings: str, found: list[Footprint]) -> list[str]:
    def third_pass(key: str) -> str:
        sums = (
            sum(each.passes[2][key] for each in found if each.has_one_stream == is_one)
            for is_one in (True, False)
        )
        return " / ".join(map(number, sums))

    return [
        f"`{settings}`",
        mean([each.smallest_device for each in found], 3),
        mean([each.peak_reserved for each in found if each.has_one_stream], 3),
        mean([each.peak_reserved for each in found if not each.has_one_stream], 3),
        mean([each.passes[0]["driver_calls"] for each in found], 0),
        *map(third_pass, ("driver_calls", "host_waits", "modelled_driver_ms")),
    ]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    traces = sorted(folder.glob("*.trace"))
    if not (build / "vramkeep").is_file() or not traces:
        sys.exit(f"bench/footprint.py: it needs {build}/vramkeep, and files *.trace in {folder}")
    rows = [row_for(each, [measure(build, trace, each) for trace in traces]) for each in SETTINGS]
    print(render(f"{len(traces)} traces, simulated", HEAD, rows), end="")


if __name__ == "__main__":
    main()
