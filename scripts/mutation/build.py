"""Builds a copy of the tree that has the mutants in it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SWITCH = Path(__file__).with_name("switch.h")


@dataclass(frozen=True)
class Suite:
    name: str
    program: str
    folder: str
    environment: Mapping[str, str]


def output_of(*command: str | Path) -> str:
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        words = " ".join(map(str, command))
        raise SystemExit(f"{run.stdout[-4000:]}{run.stderr[-4000:]}\nThis failed: {words}")
    return run.stdout


def copy_tree(root: Path, tree: Path, switched: Mapping[str, bytes]) -> None:
    """Writes only what differs from the last copy, so that the next build is short."""
    listing = output_of("git", "-C", root, "ls-files", "-z", "-co", "--exclude-standard")
    names = {name for name in listing.split("\0") if (root / name).is_file()}
    for old in list(tree.rglob("*")):
        if old.is_file() and str(old.relative_to(tree)) not in names:
            old.unlink()
    for name in names:
        content, copy = (root / name).read_bytes(), tree / name
        if name in switched:
            content = f'#include "{SWITCH}"\n#line 1\n'.encode() + switched[name]
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            shutil.copymode(root / name, copy)


def list_suites(binary: Path, folders: Sequence[str]) -> list[Suite]:
    """The test programs under `folders`, as CTest would start them."""
    listing = output_of("ctest", "--test-dir", binary, "-L", "^cases$", "--show-only=json-v1")
    suites = []
    for test in json.loads(listing)["tests"]:
        properties = {each["name"]: each["value"] for each in test["properties"]}
        environment = {key: value for key, value in os.environ.items() if key[:4] != "VRK_"}
        environment.update(each.split("=", 1) for each in properties.get("ENVIRONMENT", []))
        for change in properties.get("ENVIRONMENT_MODIFICATION", []):
            environment.pop(change.removesuffix("=unset:"), None)
        folder = properties["WORKING_DIRECTORY"]
        if any(Path(folder).is_relative_to(binary / each) for each in folders):
            suites.append(Suite(test["name"], test.get("command", [""])[0], folder, environment))
    return suites


def configure(tree: Path, binary: Path, shared: Path, sanitizer: str) -> None:
    flags = [
        "-DVRAMKEEP_BUILD_TESTS=ON",
        "-DVRAMKEEP_CHECKED=ON",
        "-DCMAKE_BUILD_TYPE=None",
        "-DCMAKE_C_FLAGS=-O1 -w",
        f"-DVRAMKEEP_SHARED_DIR={shared}",
        f"-DVRAMKEEP_SANITIZE={sanitizer}",
    ]
    output_of("cmake", "-S", tree, "-B", binary, "-G", "Ninja", *flags)


def build(binary: Path, folders: Sequence[str], left_out: Sequence[str], jobs: int) -> list[Suite]:
    suites = list_suites(binary, folders)
    targets = [f"test_{suite.name}" for suite in suites if suite.name not in left_out]
    if not targets:
        raise SystemExit(f"There are no tests under {' or '.join(folders)}")
    output_of("ninja", "-C", binary, f"-j{jobs}", "vramkeep_command", *targets)
    return [suite for suite in list_suites(binary, folders) if suite.name not in left_out]
