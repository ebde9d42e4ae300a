"""Checks that includes keep to the layers, and that no two structs share a name.

Usage: check_layers.py SRC
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A file may include from its own layer and from those before it.
LAYERS = "base config heap format driver cache record diagnose debug api adapters tools".split()

# The cache's headers that may be included from outside it, and from where. "" is anywhere.
CACHE_INTERFACE = {
    "cache/allocator.h": ("",),
    "cache/inspect.h": ("",),
    "cache/counters.h": ("",),
    "cache/fast_path.h": ("api/", "tools/replay/"),
    "cache/restore.h": ("tools/replay/",),
    "cache/order/quarantine.h": ("debug/",),
}

SUFFIXES = (".c", ".h", ".cpp", ".hpp", ".cu")
COMMENT_OR_LITERAL = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">]', re.MULTILINE)
STRUCT = re.compile(
    r"(?P<typedef>\btypedef\s+)?\b(?:struct|union)\b\s*"
    r"(?:__attribute__\s*\(\(.*?\)\)\s*)?(?P<tag>\w+)?\s*\{"
)


def blank(text: str, *, literals: bool) -> str:
    """Takes out comments, and literals too if asked. Line numbers stay as they were."""

    def replace(match: re.Match[str]) -> str:
        if match[0][0] != "/" and not literals:
            return match[0]
        return " " + "\n" * match[0].count("\n")

    return COMMENT_OR_LITERAL.sub(replace, text)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def includes(root: Path, name: str, text: str) -> Iterator[tuple[int, str]]:
    """Each included file that lies under `root`, found as the compiler would find it."""
    for match in INCLUDE.finditer(blank(text, literals=False)):
        folders = [(root / name).parent, root] if match[1] == '"' else [root]
        for folder in folders:
            if (folder / match[2]).is_file():
                header = os.path.relpath(folder / match[2], root)
                if not header.startswith("../"):
                    yield line_of(match), header
                break


def layer_of(name: str) -> str:
    return name.split("/")[0]


def objection(name: str, header: str) -> str | None:
    """Why the file `name` may not include `header`."""
    ours, theirs = layer_of(name), layer_of(header)
    if theirs in LAYERS and LAYERS.index(theirs) > LAYERS.index(ours):
        return f"{theirs} is a later layer than {ours}"
    if theirs == "cache" != ours and not name.startswith(CACHE_INTERFACE.get(header, ())):
        allowed = " and ".join(CACHE_INTERFACE.get(header, ()))
        return f"it is only for {allowed}" if allowed else "it is private to the cache"
    if name.startswith("cache/order/") and header.startswith("cache/supply/"):
        return "when memory is safe to reuse must not depend on where it comes from"
    return None


def struct_names(text: str) -> Iterator[tuple[int, str]]:
    """The tag of each struct or union that is defined, and the name that a typedef gives it."""
    code = blank(text, literals=True)
    for match in STRUCT.finditer(code):
        names = {match["tag"]} if match["tag"] else set()
        if match["typedef"]:
            end, depth = match.end(), 1
            while depth and end < len(code):
                depth += {"{": 1, "}": -1}.get(code[end], 0)
                end += 1
            names.update(re.findall(r"^\s*(\w+)\s*;", code[end:].partition(";")[0] + ";"))
        for name in sorted(names):
            yield line_of(match), name


def faults(root: Path) -> Iterator[str]:
    defined_at: dict[str, str] = {}
    for path in sorted(path for path in root.rglob("*") if path.suffix in SUFFIXES):
        name, text = path.relative_to(root).as_posix(), path.read_text(encoding="utf-8")
        if layer_of(name) not in LAYERS:
            yield f"{path}: is in no layer; the table is in {Path(__file__).name}"
            continue
        for line, header in includes(root, name, text):
            if reason := objection(name, header):
                yield f"{path}:{line}: may not include {header}: {reason}"
        for line, struct in struct_names(text):
            if struct in defined_at:
                yield f"{path}:{line}: struct {struct} is also defined at {defined_at[struct]}"
            defined_at.setdefault(struct, f"{path}:{line}")


def main() -> int:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        print(__doc__, file=sys.stderr)
        return 2
    found = list(faults(Path(sys.argv[1])))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
