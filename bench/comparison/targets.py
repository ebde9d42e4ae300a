"""The project's speed targets, each worked out from one run."""

from __future__ import annotations

from dataclasses import dataclass

from .model import Cell, Results
from .tables import TRACES, Figure, charged_time_of, combined, instructions_of, number, render

PEERS = ("pytorch", "pytorch-exp", "cub", "rmm-pool", "rmm-arena")


@dataclass
class Target:
    title: str
    value: float | None
    at_least: float | None = None
    at_most: float | None = None
    remark: str = ""

    def aim(self) -> str:
        if self.at_least:
            return f"at least {self.at_least:g}"
        return f"at most {self.at_most:g}" if self.at_most else ""

    def outcome(self) -> str:
        if self.value is None:
            return ""
        is_met = (self.at_least or 0) <= self.value <= (self.at_most or self.value)
        text = number(self.value, 2 if self.value < 50 else 0) + self.remark
        return text if is_met else f"{text}, missed"


def time_of(cell: Cell) -> float | None:
    """Interrupted threads take turns, which can flatter them, so such a time judges nothing."""
    return None if cell.disturbed else cell.ns


def ratio(over: float | None, under: float | None) -> float | None:
    return over / under if over and under else None


def narrowest_lead(results: Results, name: str) -> Target:
    leads = [
        (lead, f" ({results.labels[peer]}, {load.removeprefix('trace:')})")
        for load, row in results.cells.items()
        for peer in PEERS
        if peer in row and name in row and (lead := ratio(time_of(row[peer]), time_of(row[name])))
    ]
    lead, where = min(leads) if leads else (None, "")
    return Target("Times as fast as any other, at worst", lead, at_least=1, remark=where)


def targets_for(results: Results, name: str) -> list[Target]:
    def get(load: str, who: str = name, figure: Figure = time_of) -> float | None:
        return combined(results, load, who, figure)

    def growth(kind: str) -> float | None:
        return ratio(*(get(f"{kind}-{n}", figure=instructions_of) for n in (1_000_000, 1000)))

    def via(entry_point: str) -> str:
        return name.replace("vramkeep", f"via-{entry_point}")

    def lead(who: str, figure: Figure = time_of) -> float | None:
        pytorch = "pytorch-exp" if name.startswith("vramkeep-exp") else "pytorch"
        return ratio(get(TRACES, pytorch, figure), get(TRACES, who, figure))

    def ratio_cost(figure: Figure) -> float | None:
        with_it = get(TRACES, name.replace("vramkeep", "ratio"), figure)
        return ratio(with_it, get(TRACES, name, figure))

    ours = get(TRACES)
    host_bytes = get("holes-1000000", figure=lambda cell: cell.host_bytes)
    return [
        Target("Times as fast as PyTorch, on the traces", lead(name), 10),
        Target("The same, through `vrk_malloc_ex`", lead(via("options")), 10),
        Target("The same, through `vrk_free_on_stream`", lead(via("free-on-stream")), 10),
        Target(
            "The same, charged, on registered streams",
            lead(via("registered"), charged_time_of),
            10,
        ),
        Target("Times as fast as RMM's pool", ratio(get(TRACES, "rmm-pool"), ours), 2),
        Target(
            "Instructions a pair, on the traces", get(TRACES, figure=instructions_of), at_most=700
        ),
        Target("Slowdown with `max_reserved_ratio`", ratio_cost(time_of), at_most=1.5),
        Target("The same, charged", ratio_cost(charged_time_of)),
        narrowest_lead(results, name),
        Target(
            "Time ÷ `malloc`'s, for one size", ratio(get("hot"), get("hot", "malloc")), at_most=1.25
        ),
        Target(
            "Time of two threads ÷ two processes, on two devices",
            ratio(get("two-devices"), get("two-processes")),
            at_most=1.1,
        ),
        Target(
            "Instructions with 1,000,000 random blocks ÷ with 1,000", growth("random"), at_most=1.3
        ),
        Target("The same, for equal holes", growth("holes"), at_most=1.6),
        Target("Host bytes a block", host_bytes, at_most=160),
    ]


def target_table(results: Results) -> str:
    ours = [name for name in results.labels if name.startswith("vramkeep")]
    rows = [
        [row[0].title, row[0].aim(), *(target.outcome() for target in row)]
        for row in zip(*(targets_for(results, name) for name in ours))
        if any(target.value for target in row)
    ]
    return render("Targets", ["", "Target", *(results.labels[name] for name in ours)], rows)
