"""Starting bench_worker, and hearing its answers."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .model import BenchError, Contestant

Answer = dict[str, Any]
PATIENCE = 15  # times the limit on processor time, after which a silent worker is killed

# Each contestant runs as shipped, whatever the caller's shell has set.
SETTINGS = re.compile(r"VRAMKEEP_ALLOC_CONF|PYTORCH_\w*(ALLOC_CONF|CACHING)|RMM_\w+")


class Worker:
    def __init__(self, command: list[str], environment: dict[str, str], patience: float) -> None:
        self.patience = patience
        self.complaints = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.complaints,
            text=True,
        )

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        self.complaints.close()

    def hear(self) -> Answer:
        assert self.process.stdout
        text = ""
        watchdog = threading.Timer(self.patience, self.process.kill)
        watchdog.start()
        try:
            for line in self.process.stdout:
                if line == "\n":
                    return dict(json.loads(text))
                text += line
        finally:
            watchdog.cancel()
        status = self.process.wait()
        self.complaints.seek(0)
        lines = [line for line in self.complaints.read().splitlines() if line][-2:]
        raise BenchError("; ".join(lines) or f"its process ended with status {status}")

    def ask(self, request: str) -> Answer:
        assert self.process.stdin
        try:
            os.write(self.process.stdin.fileno(), f"{request}\n".encode())
        except BrokenPipeError:
            pass  # hear() gives the reason
        return self.hear()


@dataclass
class Stage:
    """All that it takes to start any contestant."""

    program: Path
    modules: dict[str, Path]
    library_path: list[Path]
    limit_seconds: float

    def environment(self, extra: dict[str, str]) -> dict[str, str]:
        kept = {key: value for key, value in os.environ.items() if not SETTINGS.fullmatch(key)}
        folders = [*map(str, self.library_path), kept.get("LD_LIBRARY_PATH", "")]
        return {**kept, "LD_LIBRARY_PATH": ":".join(filter(None, folders)), **extra}

    def start(
        self, mode: str, who: Contestant, load: str, under: tuple[str, ...] = (), slack: int = 1
    ) -> Worker:
        arguments = [mode, self.modules[who.module], f"bench_{who.symbol}", load]
        command = [*under, self.program, *arguments, self.limit_seconds * slack]
        patience = PATIENCE * self.limit_seconds * slack
        environment = self.environment(who.environment)
        if who.is_preloaded:
            preload = self.program.parents[1] / "libvramkeep_preload.so"
            environment["LD_PRELOAD"] = f"{environment.get('LD_PRELOAD', '')} {preload}"
        return Worker(list(map(str, command)), environment, patience)

    def device_name(self) -> str:
        with Worker([str(self.program), "device"], self.environment({}), 60) as worker:
            return str(worker.hear()["name"])

    def requirement(self, load: str) -> str | None:
        """What the load needs and this machine lacks. A load that makes no sense is an error."""
        with Worker([str(self.program), "device", load], self.environment({}), 60) as worker:
            return str(worker.hear()["lacks"]) or None
