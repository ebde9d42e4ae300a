"""The part of a run that the manual shows."""

from __future__ import annotations

from .model import ENTRY_POINTS, Cell, Results
from .tables import TRACES, charged_time_of, combined, number, render, row_titles, time_text
from .targets import target_table

LOADS = (TRACES, "hot", "random-1000", "random-1000000", "holes-1000000", "two-streams")
YARDSTICKS = ("malloc", "harness")


def times(results: Results) -> str:
    columns = {k: label for k, label in results.measured_columns().items() if k not in YARDSTICKS}
    titles = row_titles(results, each_trace=False)
    rows = [
        [titles[load], *(time_text(results, load, name) for name in columns)]
        for load in LOADS
        if load in titles
    ]
    charged = (number(combined(results, TRACES, name, charged_time_of)) for name in columns)
    rows.insert(1, ["The traces, with driver calls charged", *charged])
    return render("Nanoseconds a pair", ["Load", *columns.values()], rows)


def entry_points(results: Results) -> str:
    rows = []
    for entry in ENTRY_POINTS:
        load = entry.named_load or entry.default_load or ""
        cell = results.cells.get(load, {}).get(entry.contestant, Cell())
        count = number(cell.instructions)
        if entry.instructions and round(cell.instructions or 0) > entry.instructions:
            count += f", over the target of {entry.instructions:,}"
        rows.append([entry.title, number(cell.ns), number(charged_time_of(cell)), count])
    return render("Entry points", ["One size, through", "ns", "ns, charged", "Instructions"], rows)


def manual_tables(results: Results) -> list[str]:
    return [times(results), entry_points(results), target_table(results)]
