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
SLOW_SUITES = ("cuda_stress", "cuda_faults", "properties")


@dataclass(frozen=True)
class Case:
    suite: Suite
    name: str
    seconds: float
    cost: float  # in processor seconds, which a busy machine does not stretch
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


def run(suite: Suite, name: str, limit: float, **variables: str) -> tuple[int | None, float]:
    """The case's exit status, or None if it ran past `limit` seconds, and its processor time."""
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
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return None if is_late.is_set() else process.returncode, usage.ru_utime + usage.ru_stime


def survey(suite: Suite, name: str, mutant_count: int) -> Case | None:
    """Runs a case with no mutant live. One that does not pass can tell us nothing."""
    with tempfile.NamedTemporaryFile(prefix="mutate") as reached:
        reached.truncate(mutant_count)
        start = time.monotonic()
        status, cost = run(suite, name, LONGEST_CASE_SECONDS, VRK_MUTANTS_REACHED=reached.name)
        if status == 0:
            seconds = time.monotonic() - start
            return Case(suite, name, seconds, cost, Path(reached.name).read_bytes())
    if status != SKIPPED:
        print(f"Left out, since it fails with no mutant: {suite.name}/{name}")
    return None


def attack(number: int, cases: Sequence[Case], budget: float, likely: Sequence[str]) -> Outcome:
    """Runs the cases that reach a mutant until one fails or the budget is spent: first those that
    are `likely` to kill it, and then the cheapest."""
    reaching = [case for case in cases if case.reached[number]]
    ranks = {title: rank for rank, title in enumerate(likely)}
    reaching.sort(key=lambda case: (ranks.get(case.title, len(ranks)), case.cost))
    spent = 0.0
    for index, case in enumerate(reaching):
        spent += 0 if case.title in likely else case.cost
        if spent > budget and index > 0:
            return Outcome("survived", cases_left=len(reaching) - index)
        limit = 5 + 5 * case.seconds
        status, _ = run(case.suite, case.name, limit, VRK_MUTANT=str(number))
        # A case that fails by itself just now, as on a busy machine, has noticed nothing.
        if status not in (0, SKIPPED) and run(case.suite, case.name, limit)[0] == 0:
            return Outcome("hung" if status is None else "killed", case.title)
    return Outcome("survived" if reaching else "unreached")
