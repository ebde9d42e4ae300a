"""The times as an SVG chart: a panel of bars for each of the main loads."""

from __future__ import annotations

from html import escape
from statistics import median

from .model import Results, is_trace
from .tables import TRACES, combined, row_titles, time_of, time_text

MAIN_LOADS = (TRACES, "hot", "random-1000", "two-streams")
MOST_PANELS = 4
MARGIN, LABEL_WIDTH, BAR_WIDTH, PANEL_WIDTH, ROW_HEIGHT, TOP = 20, 112, 240, 420, 22, 66
OURS, OTHERS, INK, FAINT = "#1a7f5a", "#aab2bd", "#1f2328", "#59636e"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(results: Results, load: str, title: str, names: list[str], x: int, y: int) -> list[str]:
    times = {name: combined(results, load, name, time_of) or 0 for name in names}
    # One very slow contestant would flatten the rest, so its bar is cut, and drawn as cut.
    limit = 8 * median(ns for ns in times.values() if ns)
    longest = max(ns for ns in times.values() if ns <= limit)
    parts = [text(x, y, title, 'font-weight="bold" font-size="14"')]
    left = x + LABEL_WIDTH
    for row, (name, ns) in enumerate(times.items()):
        top = y + 10 + row * ROW_HEIGHT
        width = BAR_WIDTH * min(ns / longest, 1)
        colour = OURS if name.startswith("vramkeep") else OTHERS
        parts += [
            text(left - 8, top + 13, results.labels[name], 'text-anchor="end"'),
            f'<rect x="{left}" y="{top}" width="{width:.1f}" height="16" fill="{colour}"/>',
            text(left + width + 6, top + 13, time_text(results, load, name)),
        ]
        if ns > longest:
            gap = f"M{left + BAR_WIDTH - 24} {top + 17}l8 -18"
            parts.append(f'<path d="{gap}" stroke="white" stroke-width="5"/>')
    return parts


def draw(results: Results) -> str:
    """Gives no text if nothing was timed."""
    names = [name for name in results.measured_columns() if name not in ("malloc", "harness")]
    titles = row_titles(results, each_trace=False)
    timed = [load for load in titles if any(combined(results, load, n, time_of) for n in names)]
    loads = sorted(timed, key=lambda load: load not in MAIN_LOADS and not is_trace(load))
    loads = loads[:MOST_PANELS]
    if not loads:
        return ""
    panel_height = len(names) * ROW_HEIGHT + 44
    width, height = 2 * (MARGIN + PANEL_WIDTH), TOP + (len(loads) + 1) // 2 * panel_height
    title = "Nanoseconds to allocate and free on a warm cache: shorter is faster"
    where = "On a GPU." if results.on_gpu else "Host time on a stand-in driver, with no GPU."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="12" fill="{INK}" role="img">',
        f"<title>{title}</title>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        text(MARGIN, 28, title, 'font-weight="bold" font-size="16"'),
        text(
            MARGIN,
            48,
            f'{where} Each panel has its own scale; "exp." is expandable segments.',
            f'fill="{FAINT}"',
        ),
    ]
    for index, load in enumerate(loads):
        x, y = MARGIN + index % 2 * PANEL_WIDTH, TOP + 16 + index // 2 * panel_height
        heading = titles[load] + ", geometric mean" * (load == TRACES)
        parts += panel(results, load, heading, names, x, y)
    return "\n".join([*parts, "</svg>\n"])
