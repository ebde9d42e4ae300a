"""What a warm pair costs through each way into vramkeep, beside the most that it may.

About 35 of the instructions, and of each limit, are the benchmark's own loop."""

from __future__ import annotations

from .model import ENTRY_POINTS, Cell, EntryPoint, Results
from .tables import Figure, Row, charged_time_of, instructions_of, number, render, time_of

HEAD = ["Entry point", "Limit", "Instructions", "Driver calls", "ns", "ns, charged"]


def calls_of(cell: Cell) -> float | None:
    return cell.driver_calls


def row_for(results: Results, entry: EntryPoint, build: str) -> Row:
    cells = [
        results.cells.get(load or "", {}).get(entry.contestant + build, Cell())
        for load in (entry.default_load, entry.named_load)
    ]

    def both(figure: Figure, limit: int | None = None, decimals: int = 0) -> str:
        values = [figure(cell) for cell in cells]
        known = [round(value, decimals) for value in values if value is not None]
        if not known:
            return ""
        text = " / ".join(number(value, decimals).removesuffix(".0") or "-" for value in values)
        return text + ", missed" * (limit is not None and max(known) > limit)

    figures = [
        both(instructions_of, entry.instructions),
        both(calls_of, entry.driver_calls, 1),
        both(time_of),
        both(charged_time_of),
    ]
    limit = number(entry.instructions)
    limit += "" if entry.driver_calls is None else f"; {entry.driver_calls} calls"
    return [entry.title + build, limit if any(figures) else "", *figures]


def entry_table(results: Results) -> str:
    builds = sorted({"".join(name.partition(" #")[1:]) for name in results.labels})
    rows = [row_for(results, entry, build) for entry in ENTRY_POINTS for build in builds]
    return render("Entry points: one size, on the default stream / on a named one", HEAD, rows)
