"""The three measurements: time, instructions and memory."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from .model import LARGE_LOAD, BenchError, Cell, Contestant, block_count, load_key
from .workers import Answer, Stage, Worker

PROCESSES = 3  # a contestant's speed varies with where its memory happens to land
FEWEST_CLEAN_ROUNDS = 5
CALLGRIND_SLOWDOWN = 8


@dataclass
class Timing:
    """What one contestant's processes have said about one load."""

    cell: Cell
    rounds: list[Answer] = field(default_factory=list)
    slow_calls: list[float] = field(default_factory=list)
    uses_wall_clock: bool = False

    def clean_rounds(self) -> list[Answer]:
        return [r for r in self.rounds if not (self.uses_wall_clock and r["was_preempted"])]

    def mean(self, key: str) -> float:
        total = sum(r[key] * r["pairs"] for r in self.rounds)
        return float(total / sum(r["pairs"] for r in self.rounds))

    def settle(self) -> None:
        if not self.rounds or self.cell.error or self.cell.never_warm:
            return
        clean = self.clean_rounds()
        self.cell.disturbed = len(clean) < min(FEWEST_CLEAN_ROUNDS, len(self.rounds))
        kept = self.rounds if self.cell.disturbed else clean
        times = [r["wall_ns" if self.uses_wall_clock else "cpu_ns"] for r in kept]
        self.cell.ns, self.cell.best_ns, self.cell.rounds = median(times), min(times), len(times)
        self.cell.slow_call_ns = median(self.slow_calls or [0]) or None
        self.cell.driver_calls = self.mean("driver_calls")
        self.cell.driver_ns = self.mean("driver_ns")


def await_warmth(worker: Worker, timing: Timing) -> bool:
    try:
        warmth = worker.hear()
    except BenchError as error:
        timing.cell.error = str(error)
        return False
    timing.uses_wall_clock |= warmth["threads"] > 1
    if warmth["is_warm"]:
        timing.cell.host_bytes = warmth["host_bytes"] or None
    else:
        timing.cell.never_warm = True
        timing.cell.ns = warmth["latest_ns"] or None
    return bool(warmth["is_warm"])


def take_turns(players: list[tuple[Worker, Timing]], rounds: int, seconds: float) -> None:
    """A round each, in turn, until each has had its `rounds` undisturbed, or its `seconds`."""
    goals = [len(timing.clean_rounds()) + rounds for _, timing in players]
    spent = [0.0] * len(players)
    turns = [0] * len(players)
    waiting = list(range(len(players)))
    while waiting:
        for index in list(waiting):
            worker, timing = players[index]
            try:
                answer = worker.ask("round")
                timing.rounds.append(answer)
                spent[index] += answer["cpu_ns"] * answer["pairs"] / 1e9
                turns[index] += 1
                has_enough = len(timing.clean_rounds()) >= goals[index]
                if has_enough or spent[index] > seconds or turns[index] >= 4 * rounds:
                    timing.slow_calls.append(worker.ask("calls")["slow_call_ns"])
                    waiting.remove(index)
            except BenchError as error:
                timing.cell.error = str(error)
                waiting.remove(index)


def time_together(
    stage: Stage, entries: list[tuple[str, Contestant, Cell]], rounds: int, on_gpu: bool
) -> None:
    timings = [(load, who, Timing(cell, uses_wall_clock=on_gpu)) for load, who, cell in entries]
    processes = 1 if on_gpu or block_count(entries[0][0]) >= LARGE_LOAD else PROCESSES
    # A GPU's memory holds one contestant at a time.
    heats = [[entry] for entry in timings] if on_gpu else [timings] * processes
    for heat in heats:
        with ExitStack() as stack:
            started = [
                (stack.enter_context(stage.start("time", who, load)), timing)
                for load, who, timing in heat
                if not timing.cell.error and not timing.cell.never_warm
            ]
            warm = [player for player in started if await_warmth(*player)]
            take_turns(warm, -(-rounds // processes), rounds * 0.01 / processes)
    for _, _, timing in timings:
        timing.settle()
        if on_gpu:
            timing.cell.driver_calls = timing.cell.driver_ns = None


def count_instructions(stage: Stage, load: str, who: Contestant, cell: Cell, folder: Path) -> None:
    profile = folder / re.sub(r"[^\w.-]", "_", f"{who.name}.{load_key(load)}.callgrind")
    callgrind = ("valgrind", "-q", "--tool=callgrind", "--instr-atstart=no")
    under = (*callgrind, "--callgrind-out-file=" + str(profile).replace("%", "%%"))
    with stage.start("count", who, load, under, CALLGRIND_SLOWDOWN) as worker:
        pairs = worker.hear()["pairs"]
        worker.process.wait()
    if pairs:
        total = re.findall(r"^totals: (\d+)", profile.read_text(errors="replace"), re.MULTILINE)
        cell.instructions = int(total[0]) / pairs
    else:
        cell.never_warm = cell.ns is None


def measure_memory(stage: Stage, load: str, who: Contestant, cell: Cell) -> None:
    with stage.start("memory", who, load) as worker:
        for key, value in worker.hear().items():
            setattr(cell, key, value)
    if who.takes_whole_device:
        cell.peak_reserved_bytes = None
