"""Saving and explaining an out-of-memory error of PyTorch's, with the vramkeep command."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from ._library import command_path

_PATIENCE_SECONDS = 120
_RANK_VARIABLES = (  # those of %r in a file name
    *("RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK"),
    *("PMI_RANK", "PMIX_RANK", "SLURM_PROCID"),
)


def say(*lines: str, to_paste: str = "") -> None:
    """In one write, so that the lines of several ranks do not mix."""
    rank = f"rank {_rank()}: " if _rank() else ""
    text = "".join(f"vramkeep: {rank}{line}\n" for line in lines)
    with contextlib.suppress(Exception):
        sys.stderr.write(f"{text}\n    {to_paste}\n\n" if to_paste else text)
        sys.stderr.flush()


def _rank() -> str:
    ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((rank for rank in ranks if rank.isdigit()), "")


def _forget_survived_failures(snapshot: dict[str, Any], device: int) -> None:
    """A replay would try to fit those requests too, and the program did without them."""
    for number, history in enumerate(snapshot["device_traces"]):
        failures = [event for event in history if event["action"] == "oom"]
        last = failures[-1] if failures and number == device else None
        history[:] = [event for event in history if event["action"] != "oom" or event is last]


def _save(snapshot: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(".part")
    try:
        part.write_bytes(pickle.dumps(snapshot, protocol=4))
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def _run(*arguments: str | Path, given: str = "") -> str:
    """Our settings are left out, since they have no bearing on PyTorch's allocator."""
    done = subprocess.run(
        [command_path(), *arguments],
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={key: value for key, value in os.environ.items() if key != "VRAMKEEP_ALLOC_CONF"},
        timeout=_PATIENCE_SECONDS,
    )
    if done.returncode not in (0, 1) or not (done.stdout or done.returncode == 0):
        raise RuntimeError(done.stderr.strip() or f"vramkeep ended with {done.returncode}")
    return done.stdout


def _cause(message: str) -> str:
    try:
        return f"Cause: {json.loads(_run('explain', '--json', given=message))['meaning']}"
    except RuntimeError as error:
        return f"The cause is unknown: {error}"


def diagnose(snapshot: dict[str, Any], device: int, message: str, folder: Path) -> None:
    """The snapshot comes first: a launcher may end this process once another rank has failed."""
    rank = f"-rank{_rank()}" if _rank() else ""
    path = folder / f"vramkeep-oom{rank}-{os.getpid()}.pickle"
    _forget_survived_failures(snapshot, device)
    _save(snapshot, path)
    say(
        f"PyTorch ran out of memory on device {device}. Snapshot: {shlex.quote(str(path))}",
        _cause(message),
    )
    tuning = json.loads(_run("tune", "--json", "--device", str(device), path))
    say(
        f"Replayed on a simulated device: {tuning['verdict']}",
        *(f"Note: {warning}." for warning in tuning["warnings"]),
        *(["Run it again with this:"] if tuning["line"] else []),
        to_paste=tuning["line"],
    )
    page = path.with_suffix(".html")
    _run("report", "--device", str(device), path, "-o", page)
    say(f"Report: {shlex.quote(str(page))}")
