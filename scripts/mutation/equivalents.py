"""Reads the list of mutants that no test can notice."""

from __future__ import annotations

from pathlib import Path


def read(path: Path) -> set[str]:
    """The names in the file. Each run of names must be followed by an indented reason."""
    names: set[str] = set()
    unexplained = 0
    for number, line in enumerate([*path.read_text().splitlines(), ""], 1):
        if line.startswith("#"):
            continue
        if not line.strip():
            if unexplained:
                raise SystemExit(f"{path}:{unexplained}: an indented reason must follow this name")
        elif line[0].isspace():
            unexplained = 0
        else:
            names.add(line.rstrip())
            unexplained = number
    return names
