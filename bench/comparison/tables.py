"""Results as Markdown tables, padded so that they also read well in a terminal."""

from __future__ import annotations

from collections.abc import Callable
from statistics import fmean, geometric_mean

from .model import LARGE_LOAD, SYNTHETIC_LOADS, THREADED_LOADS, Cell, Results, block_count, is_trace

TRACES = "traces"
Row = list[str]
Figure = Callable[[Cell], "float | None"]


def render(title: str, head: Row, rows: list[Row]) -> str:
    """Leaves out rows and columns with nothing in them."""
    rows = [row for row in rows if any(row[1:])]
    kept = [i for i in range(len(head)) if any(row[i] for row in rows)]
    if not kept:
        return ""
    grid = [[row[i].replace("|", "\\|") for i in kept] for row in [head, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*grid)]
    grid.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = (
        [row[0].ljust(widths[0]), *(text.rjust(w) for text, w in zip(row[1:], widths[1:]))]
        for row in grid
    )
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def number(value: float | None, decimals: int = 0) -> str:
    return "" if value is None else f"{value:,.{decimals}f}"


def cells_of(results: Results, load: str, name: str) -> list[Cell]:
    loads = filter(is_trace, results.cells) if load == TRACES else [load]
    return [results.cells.get(each, {}).get(name, Cell()) for each in loads]


def combined(results: Results, load: str, name: str, figure: Figure) -> float | None:
    """The figure for a load, or its geometric mean over the traces if each has it."""
    values = [figure(cell) for cell in cells_of(results, load, name)]
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    return geometric_mean(known) if all(known) else fmean(known)


def time_of(cell: Cell) -> float | None:
    return cell.ns


def charged_time_of(cell: Cell) -> float | None:
    return cell.ns + cell.driver_ns if cell.ns and cell.driver_ns is not None else None


def instructions_of(cell: Cell) -> float | None:
    return cell.instructions


def row_titles(results: Results, each_trace: bool) -> dict[str, str]:
    traces = [load for load in results.cells if is_trace(load)]
    titles = {TRACES: f"{len(traces)} traces"} if len(traces) > 1 else {}
    for load in results.cells:
        if not is_trace(load) or each_trace or len(traces) == 1:
            titles[load] = SYNTHETIC_LOADS.get(load, load)
    return titles


def time_text(results: Results, load: str, name: str) -> str:
    cells = cells_of(results, load, name)
    ns = combined(results, load, name, time_of)
    text = number(ns, 1 if ns and ns < 100 else 0)
    if any(cell.never_warm for cell in cells):
        return f"~{text}" if text else "too slow"
    if not text and any(cell.error for cell in cells):
        return "failed"
    return text + "?" * any(cell.disturbed for cell in cells)


def memory_table(results: Results) -> str:
    def over_requested(size: int | None, cell: Cell) -> float | None:
        return size / cell.peak_requested_bytes if size and cell.peak_requested_bytes else None

    columns = results.measured_columns()
    figures: list[tuple[str, Figure, int]] = [
        ("Peak reserved / requested", lambda c: over_requested(c.peak_reserved_bytes, c), 3),
        ("Smallest device / requested", lambda c: over_requested(c.min_capacity_bytes, c), 3),
        ("Driver allocations", lambda c: c.driver_allocs, 0),
    ]
    rows = [
        [title, *(number(combined(results, TRACES, name, figure), n) for name in columns)]
        for title, figure, n in figures
    ]
    doubts = ["Traces that fail on a larger device"]
    for name in columns:
        checked = [c for c in cells_of(results, TRACES, name) if c.fits_larger is not None]
        doubts.append(str(sum(not cell.fits_larger for cell in checked)) if checked else "")
    head = ["", *columns.values()]
    return render("Device memory on the traces", head, [*rows, doubts])


def figure_tables(results: Results, each_trace: bool) -> list[str]:
    titles = row_titles(results, each_trace)
    titles.pop("alternating", None)  # it is among the entry points

    def table(title: str, text: Callable[[str, str], str], with_models: bool = False) -> str:
        columns = results.columns() if with_models else results.measured_columns()
        rows = [[titles[load], *(text(load, name) for name in columns)] for load in titles]
        return render(title, ["Load", *columns.values()], rows)

    def plain(figure: Figure, decimals: int = 0) -> Callable[[str, str], str]:
        return lambda load, name: number(combined(results, load, name, figure), decimals)

    def host_bytes(load: str, name: str) -> str:
        is_telling = block_count(load) >= LARGE_LOAD and name != "harness"
        return plain(lambda cell: cell.host_bytes)(load, name) if is_telling else ""

    def charged(load: str, name: str) -> str:
        # A price says nothing of a call's cost under a lock that another thread waits for.
        is_modelled = load not in THREADED_LOADS and name not in ("malloc", "harness")
        return plain(charged_time_of)(load, name) if is_modelled else ""

    return [
        table("Nanoseconds a pair", lambda load, name: time_text(results, load, name)),
        table("Nanoseconds a pair, with driver calls charged (modelled)", charged, True),
        table("Instructions a pair", plain(instructions_of)),
        table("99.9th percentile of one call, in nanoseconds", plain(lambda c: c.slow_call_ns)),
        table("Driver calls a pair", plain(lambda cell: cell.driver_calls or None, 2)),
        table("Host bytes a block", host_bytes),
        memory_table(results),
    ]


def failures(results: Results) -> list[str]:
    return [
        f"{results.labels[name]} on {load}: {cell.error}"
        for load, row in results.cells.items()
        for name, cell in row.items()
        if cell.error
    ]
