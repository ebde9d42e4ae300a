"""Results as text, as JSON that can be read back, and as the figures in the manual."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

from .chart import draw
from .entry_points import entry_table
from .manual import manual_tables
from .model import ROOT, BenchError, Cell, Results
from .tables import failures, figure_tables
from .targets import target_table

FORMAT_VERSION = 1
PAGE = ROOT / "docs" / "performance.md"
START = "<!-- bench/compare --update-docs writes from here -->\n"
END = "<!-- to here -->\n"


def with_notes(results: Results, tables: list[str]) -> str:
    text = "\n".join(filter(None, tables))
    notes = [*results.left_out, *failures(results)]
    if "~" in text or "too slow" in text:
        notes.append(
            "A warm-up that took too long was stopped: `~` marks the pace that it had reached, and "
            '"too slow" one that had not yet allocated its blocks.'
        )
    if "?" in text:
        notes.append("`?` marks a time taken while other programs kept interrupting.")
    parts = [results.setting + "\n", text, "".join(f"- {note}\n" for note in notes)]
    return "\n".join(filter(None, parts))


def as_text(results: Results, each_trace: bool) -> str:
    tables = [target_table(results), entry_table(results), *figure_tables(results, each_trace)]
    return with_notes(results, tables)


def as_json(results: Results) -> str:
    return json.dumps({"version": FORMAT_VERSION, **asdict(results)}, indent=1) + "\n"


def read_json(path: Path) -> Results:
    try:
        saved = json.loads(path.read_bytes())
        if saved.pop("version") != FORMAT_VERSION:
            raise BenchError(f"{path} is in a format that this version does not read")
        saved["cells"] = {
            load: {name: Cell(**cell) for name, cell in row.items()}
            for load, row in saved["cells"].items()
        }
        results = Results(**saved)
        as_text(results, each_trace=True)
        return results
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise BenchError(f"{path} is not a result of bench/compare: {error}") from error


def write_folder(results: Results, folder: Path) -> None:
    (folder / "results.json").write_text(as_json(results))
    (folder / "results.md").write_text(as_text(results, each_trace=True))
    (folder / "chart.svg").unlink(missing_ok=True)
    if chart := draw(results):
        (folder / "chart.svg").write_text(chart)


def update_docs(results: Results) -> None:
    before, start, rest = PAGE.read_text().partition(START)
    _, end, after = rest.partition(END)
    chart = draw(results)
    if not start or not end:
        raise BenchError(f"{PAGE} has lost the comments that mark its tables")
    if not chart:
        raise BenchError("the manual needs a run that measured time")
    figures = with_notes(results, manual_tables(results))
    PAGE.write_text(f"{before}{START}\n{figures}\n{END}{after}")
    PAGE.with_suffix(".svg").write_text(chart)
