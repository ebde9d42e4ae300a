"""Sets the stage, runs what was picked, and writes the results."""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import builds, measure, output
from .model import (
    ENTRY_POINTS,
    ENTRY_POINTS_ON_TRACES,
    LARGE_LOAD,
    LOADS_FOR_MALLOC,
    SLOW_TO_COUNT,
    THREADED_LOADS,
    BenchError,
    Cell,
    Contestant,
    Results,
    block_count,
    is_entry_point,
    is_trace,
    is_variant,
    load_key,
    say,
)
from .options import METRICS, parse, pick, pick_contestants, pick_loads
from .workers import Stage

Entry = tuple[str, Contestant, Cell]
PROCESSORS = len(os.sched_getaffinity(0))


def choose_driver(stage: Stage, choice: str) -> str | None:
    """Gives the GPU's name, or puts the stand-in in its place."""
    if choice != "standin":
        try:
            return stage.device_name()
        except BenchError:
            if choice == "real":
                raise
    stage.library_path = [stage.program.parent / "standin"]
    return None


def describe(gpu: str | None, versions: list[str], conf: str) -> str:
    models = re.findall(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    driver = f"on {gpu}" if gpu else "with no GPU, on the stand-in driver"
    host = f"{models[0] if models else platform.machine()}, {PROCESSORS} processors"
    facts = [host, " ".join(platform.libc_ver()), *versions, *([conf] if conf else [])]
    return f"Measured {driver}: {'; '.join(facts)}."


def takes_part(who: Contestant, load: str, on_gpu: bool) -> bool:
    name = who.name.partition(" #")[0]
    if name.startswith("ratio"):
        return is_trace(load)
    if is_entry_point(name) and is_trace(load):
        return name.removesuffix("-exp") in ENTRY_POINTS_ON_TRACES
    if is_entry_point(name) or load == "alternating":
        return any(
            entry.contestant == name and load in (entry.default_load, entry.named_load)
            for entry in ENTRY_POINTS
        )
    if who.is_runtime and not on_gpu:
        return load not in THREADED_LOADS and block_count(load) < LARGE_LOAD
    if who.name == "malloc":
        return load in LOADS_FOR_MALLOC or "size-" in load
    return not (who.is_yardstick and load.endswith("kernels"))


def is_quick_to_count(who: Contestant, load: str) -> bool:
    if is_trace(load):
        return who.is_ours and not is_variant(who.name)
    return who.is_ours or (block_count(load) < LARGE_LOAD and who.name not in SLOW_TO_COUNT)


def in_parallel(title: str, entries: list[Entry], job: Callable[[Entry], None]) -> None:
    """For figures that do not depend on what else is running."""

    def attempt(entry: Entry) -> None:
        try:
            job(entry)
        except BenchError as error:
            entry[2].error = str(error)

    if entries:
        say(title)
    with ThreadPoolExecutor(PROCESSORS) as pool:
        list(pool.map(attempt, [e for e in entries if not e[2].error and not e[2].never_warm]))


def take_measurements(
    options: argparse.Namespace, stage: Stage, entries: list[Entry], results: Results
) -> None:
    metrics = pick(options.metrics, list(METRICS), "metric")
    if "time" in metrics:
        heats: dict[str, list[Entry]] = {}
        for entry in entries:
            # The machine's speed drifts, so a load takes turns with the one it is compared to.
            load = "two-devices" if entry[0] == "two-processes" else entry[0]
            heats.setdefault(load, []).append(entry)
        for load, heat in heats.items():
            say(f"Timing {load_key(load)}")
            measure.time_together(stage, heat, options.rounds, results.on_gpu)
    if results.on_gpu:
        # The other figures do not depend on the device, and need the stand-in's accounts.
        return
    if "instructions" in metrics and not shutil.which("valgrind"):
        results.left_out.append("Instructions were not counted: valgrind is not installed.")
    elif "instructions" in metrics:
        counted = [
            (load, who, cell)
            for load, who, cell in entries
            if load not in THREADED_LOADS
            and not who.is_runtime
            and (options.contestants or is_quick_to_count(who, load))
        ]
        counted.sort(key=lambda entry: -block_count(entry[0]))
        in_parallel(
            "Counting instructions",
            counted,
            lambda entry: measure.count_instructions(stage, *entry, options.output),
        )
    if "memory" in metrics:
        sized = [
            (load, who, cell)
            for load, who, cell in entries
            if is_trace(load) and who.name in results.measured_columns() and not who.is_yardstick
        ]
        in_parallel("Sizing devices", sized, lambda entry: measure.measure_memory(stage, *entry))


def run(options: argparse.Namespace) -> Results:
    pick(options.metrics, list(METRICS), "metric")
    headers = builds.build_ours(options.build)
    folder = options.build.resolve() / "bench"
    modules = {path.stem: path for path in folder.glob("*.so")}
    stage = Stage(folder / "bench_worker", modules, builds.runtime_folders(headers), options.limit)
    gpu = choose_driver(stage, options.driver)
    loads = pick_loads(options, bool(gpu))
    contestants = pick_contestants(options, bool(gpu))
    needs = {load: stage.requirement(load) for load in loads}

    versions, left_out = [], []
    for module in builds.PEER_MODULES:
        if any(who.module == module for who in contestants):
            try:
                modules[module] = builds.build_peer(module, headers, options.offline)
                versions.append(builds.peer_version(module, headers))
            except BenchError as error:
                left_out.append(f"{module} was left out: {error}")
    contestants = [who for who in contestants if who.module in modules]
    left_out += [f"{load_key(load)} was left out: {need}" for load, need in needs.items() if need]

    labels = {who.name: who.label for who in contestants}
    results = Results(describe(gpu, versions, options.conf), bool(gpu), labels, {}, left_out)
    entries = [
        (load, who, results.cells.setdefault(load_key(load), {}).setdefault(who.name, Cell()))
        for load in loads
        for who in contestants
        if not needs[load] and takes_part(who, load, bool(gpu))
    ]
    options.output = options.output or options.build / "comparison"
    options.output.mkdir(parents=True, exist_ok=True)
    take_measurements(options, stage, entries, results)
    return results


def main() -> int:
    options = parse()
    started = time.monotonic()
    try:
        results = output.read_json(options.saved) if options.saved else run(options)
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
            output.write_folder(results, options.output)
            say(f"Wrote {options.output} after {time.monotonic() - started:.0f} s\n")
        text = (
            output.as_json(results) if options.json else output.as_text(results, options.each_trace)
        )
        print(text, end="")
        if options.update_docs:
            output.update_docs(results)
    except (BenchError, OSError) as error:
        say(f"bench/compare: {error}")
        return 2
    ours = [
        cell
        for row in results.cells.values()
        for name, cell in row.items()
        if name.startswith("vramkeep") or is_variant(name)
    ]
    return int(any(cell.error for cell in ours))


if __name__ == "__main__":
    sys.exit(main())
