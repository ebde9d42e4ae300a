"""Waiting for a program to import PyTorch. Every Python process under `vramkeep observe` runs this,
so it imports next to nothing."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Finder:
    """Finds nothing itself. It stays until torch has loaded, since programs also just look."""

    def __init__(self, then: Callable[[ModuleType], None]) -> None:
        self.then = then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                self.follow(spec.loader)
                return spec
        return None

    def follow(self, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            load(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                try:
                    self.then(module)
                except Exception as error:
                    print(f"vramkeep: warning: cannot observe PyTorch: {error}", file=sys.stderr)

        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            load = loader.exec_module
            loader.exec_module = exec_module


def when_torch_is_imported(then: Callable[[ModuleType], None]) -> None:
    if torch := sys.modules.get("torch"):
        then(torch)
    else:
        sys.meta_path.insert(0, _Finder(then))


def observe_as_the_command_asks(_: ModuleType) -> None:
    """Loads the package under another name: the program's Python may have none, or its own."""
    import importlib.util

    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("_vramkeep", f"{package}/__init__.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    asked = {key: os.environ.get(f"VRAMKEEP_OBSERVE_{key}") for key in _VARIABLES}
    module.observe(
        asked["OUTPUT"] or ".",
        stacks=not asked["NO_STACKS"],
        caught=bool(asked["CAUGHT"]),
        **({"events": int(asked["EVENTS"])} if asked["EVENTS"] else {}),
    )


_VARIABLES = "OUTPUT", "EVENTS", "NO_STACKS", "CAUGHT"
