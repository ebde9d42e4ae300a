"""Runs test cases: once each to see which mutants they reach, and then against those mutants."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .build import Suite

SKIPPED = 77
LONGEST_CASE_SECONDS = 300


@dataclass(frozen=True)
class Case:
    suite: Suite
    name: str
    seconds: float
    reached: bytes  # a byte for each mutant

    @property
    def title(self) -> str:
        return f"{self.suite.name}/{self.name}"


@dataclass(frozen=True)
class Outcome:
    verdict: str  # killed, hung, survived or unreached
    killer: str = ""
    cases_left: int = 0  # they reach the mutant, but did not fit in the budget


def names_in(suite: Suite) -> list[str]:
    command = [suite.program, "--list"]
    return subprocess.check_output(command, env=suite.environment, text=True).split()


def run(suite: Suite, name: str, limit: float, **variables: str) -> int | None:
    """The case's exit status, or None if it ran past `limit` seconds."""
    with tempfile.TemporaryDirectory(prefix="mutate") as scratch:
        process = subprocess.Popen(
            [suite.program],
            cwd=suite.folder,
            env={**suite.environment, **variables, "VRK_TEST": name, "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        is_late = threading.Event()

        def end_group() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def give_up() -> None:
            is_late.set()
            end_group()

        # Until it is reaped, the process keeps its group's id from being given to another.
        timer = threading.Timer(limit, give_up)
        timer.start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        timer.cancel()
        timer.join()
        end_group()
        status = process.wait()
    return None if is_late.is_set() else status


def survey(suite: Suite, name: str, mutant_count: int) -> Case | None:
    """Runs a case with no mutant live. One that does not pass can tell us nothing."""
    with tempfile.NamedTemporaryFile(prefix="mutate") as reached:
        reached.truncate(mutant_count)
        start = time.monotonic()
        status = run(suite, name, LONGEST_CASE_SECONDS, VRK_MUTANTS_REACHED=reached.name)
        if status == 0:
            return Case(suite, name, time.monotonic() - start, Path(reached.name).read_bytes())
    if status != SKIPPED:
        print(f"Left out, since it fails with no mutant: {suite.name}/{name}")
    return None


def attack(number: int, cases: Sequence[Case], budget: float, last_killer: str) -> Outcome:
    """Runs the cases that reach a mutant, quickest first, until one fails or time is spent."""
    reaching = [case for case in cases if case.reached[number]]
    reaching.sort(key=lambda case: (case.title != last_killer, case.seconds))
    spent = 0.0
    for index, case in enumerate(reaching):
        spent += case.seconds
        if spent > budget and index > 0:
            return Outcome("survived", cases_left=len(reaching) - index)
        status = run(case.suite, case.name, 2 + 5 * case.seconds, VRK_MUTANT=str(number))
        if status not in (0, SKIPPED):
            return Outcome("hung" if status is None else "killed", case.title)
    return Outcome("survived" if reaching else "unreached")
