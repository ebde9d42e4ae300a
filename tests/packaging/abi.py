"""Describes the binary interface, and compares that with abi.txt or rewrites it.

The description has every exported symbol with its version and prototype, every typedef and
constant, and the layout of every struct, from all of include/vramkeep/*.h on a 64-bit machine.
"""

from __future__ import annotations

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"
EXPORTED = '__attribute__((visibility("default"))) '
INCLUDES = "".join(f'#include "{header}"\n' for header in sorted(INCLUDE.glob("vramkeep/*.h")))


def run(*command: str | Path, given: str = "") -> str:
    return subprocess.check_output(command, input=given, text=True)


def preprocess(compiler: str) -> tuple[str, list[str]]:
    """Gives the declarations of our headers on one line, and their macros that are constants."""
    is_ours, code, macros = False, [], []
    for line in run(compiler, "-E", "-dD", "-I", INCLUDE, "-xc", "-", given=INCLUDES).splitlines():
        if re.match(r'# \d+ "', line):
            is_ours = str(INCLUDE) in line
        elif is_ours and not line.startswith("#"):
            code.append(line)
        elif is_ours and re.match(r"#define VRK_(?!VERSION)\w+ (\(\(\w+\)|\()?-?\d", line):
            macros.append(line.split()[1])
    return " ".join(" ".join(code).split()).replace("_Bool", "bool"), macros


def tidy(declaration: str) -> str:
    """Drops attributes and the spacing on which compilers differ."""
    bare = re.sub(r"__attribute__\(\((?:[^()]|\([^()]*\))*\)\)", "", declaration)
    return re.sub(r" (?=[,)])|(?<=[(*]) ", "", " ".join(bare.split()))


def measure(compiler: str, code: str, macros: list[str]) -> list[str]:
    """Has the compiler itself give the sizes, offsets and values."""
    probes = [(f"constant {name} = %lld", f"(long long){name}") for name in macros]
    for kind, name, body in re.findall(r"\b(struct|union|enum) (\w*) ?\{(.*?)\}", code):
        if kind == "enum":
            for value in re.findall(r"(?:^|,) *(\w+)", body):
                probes.append((f"enum {name}: {value} = %lld", f"(long long){value}"))
            continue
        probes.append((f"{kind} {name}: %zu bytes", f"sizeof({kind} {name})"))
        for field in filter(None, map(tidy, body.split(";"))):
            member = re.findall(r"\w+", re.sub(r"\[.*|\)\(.*", "", field))[-1]
            probes.append((f"{kind} {name}: at %zu, {field}", f"offsetof({kind} {name}, {member})"))
    prints = "".join(f'printf("{text}\\n", {value});' for text, value in probes)
    source = f"#include <stdio.h>\n{INCLUDES}int main(void) {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        run(compiler, "-I", INCLUDE, "-xc", "-", "-o", f"{folder}/probe", given=source)
        return run(f"{folder}/probe").splitlines()


def exports(library: Path) -> dict[str, str]:
    rows = (line.split() for line in run("nm", "-D", "--defined-only", library).splitlines())
    return {symbol.split("@")[0]: symbol for _, kind, symbol in rows if kind != "A"}


def describe(compiler: str, library: Path, preload: Path) -> list[str]:
    code, macros = preprocess(compiler)
    prototypes = {}
    for declaration in map(tidy, re.findall(re.escape(EXPORTED) + "([^;]*);", code)):
        prototypes[re.findall(r"(\w+)\(", declaration)[0]] = declaration
    symbols = exports(library)
    if strays := symbols.keys() ^ prototypes.keys():
        sys.exit(f"either declared or exported, but not both: {', '.join(sorted(strays))}")
    return (
        [f"{symbols[name]}: {prototypes[name]}" for name in sorted(symbols)]
        + [f"preload: {name}" for name in sorted(exports(preload))]
        + sorted(map(tidy, re.findall(r"(typedef [^;{]*);", code)))
        + measure(compiler, code, macros)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler")
    parser.add_argument("library", type=Path)
    parser.add_argument("preload", type=Path)
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    now = describe(arguments.compiler, arguments.library, arguments.preload)
    record = HERE / "abi.txt"
    if arguments.update:
        record.write_text("\n".join(now) + "\n")
    changes = difflib.unified_diff(record.read_text().splitlines(), now, n=0, lineterm="")
    if report := "\n".join(changes):
        sys.exit(
            f"{report}\n\nThe binary interface has changed. A line that is gone breaks programs, "
            "unless a struct has only grown at its end.\nTo accept the change: "
            "cmake --build build --target update_abi"
        )


if __name__ == "__main__":
    main()
