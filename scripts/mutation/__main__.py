"""Breaks the code that decides when memory may be reused, one condition at a time, and lists the
breaks that no test notices. The exit status is 1 if there are any, or if the list of equivalent
mutants is out of date."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import build, cases, equivalents
from .cases import Outcome
from .mutants import Mutant, Source

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build-mutate"
RESULTS = WORK / "results.json"
EQUIVALENT = Path(__file__).with_name("equivalent.txt")

# The files to mutate. Where a pattern follows, only statements or functions that it matches.
SCOPE = {
    "src/cache/order/*.[ch]": "",
    "src/cache/free*.c": "",
    "src/cache/quick_free.c": "",
    "src/cache/supply/alias_*.c": "",
    "src/cache/blocks.c": "",
    "src/cache/fast_path.h": "",
    "src/cache/supply/reclaim*.c": "",
    "src/cache/supply/adopt*.c": "",
    "src/heap/*.[ch]": "stamp|freed_at|proven|idle",
}
TESTS = ["tests/cache", "tests/record", "tests/debug"]
NOTICED = ("killed", "hung")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/mutate", description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, help=f"C files to mutate (default: {', '.join(SCOPE)})")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--survivors", action="store_true", help="run only what no earlier run has killed")
    add("--statements", action="store_true", help="also leave out calls and assignments")
    add(
        "--budget",
        type=float,
        default=4,
        metavar="SECONDS",
        help="processor time for the cases of one mutant (default: 4; 0 runs all that reach it)",
    )
    add("--quick", action="store_true", help=f"leave out {', '.join(cases.SLOW_SUITES)}")
    add("--sanitize", action="store_true", help="build with AddressSanitizer, which is slower")
    add("--cases", default="", metavar="REGEX", help="run only the cases whose suite/name matches")
    add("--tests", nargs="+", default=TESTS, metavar="FOLDER", help=f"default: {' '.join(TESTS)}")
    add("--list", action="store_true", help="print the mutants, and run nothing")
    options = parser.parse_args()
    for path in options.files:
        is_ours = path.is_file() and path.resolve().is_relative_to(ROOT / "src")
        if not is_ours or path.suffix not in (".c", ".h"):
            parser.error(f"{path} is not a C file under src/")
    if options.jobs < 1 or options.budget < 0:
        parser.error("--jobs must be at least 1, and --budget at least 0")
    options.files = [str(path.resolve().relative_to(ROOT)) for path in options.files]
    return options


def read_sources(named: Sequence[str]) -> dict[str, Source]:
    """The whole scope is always built, so that choosing other files costs no new build."""
    topics = {
        str(path.relative_to(ROOT)): topic
        for pattern, topic in SCOPE.items()
        for path in sorted(ROOT.glob(pattern))
    }
    sources, count = {}, 0
    for file in dict.fromkeys([*topics, *named]):
        sources[file] = Source(file, (ROOT / file).read_bytes(), topics.get(file, ""), count)
        count += len(sources[file].mutants)
    return sources


def save(outcomes: Mapping[str, Outcome]) -> None:
    fields = {name: vars(each) for name, each in list(outcomes.items())}
    RESULTS.write_text(json.dumps(fields, indent=1))


def campaign(
    options: argparse.Namespace,
    sources: Mapping[str, Source],
    mutants: Sequence[Mutant],
    outcomes: dict[str, Outcome],
) -> None:
    """Puts each mutant's outcome in `outcomes`, and saves them even if it is interrupted."""
    start = time.monotonic()

    def say(progress: str) -> None:
        print(f"{time.monotonic() - start:4.0f} s  {progress}", file=sys.stderr)

    say("Building")
    switched = {file: source.switched() for file, source in sources.items() if source.mutants}
    left_out = cases.SLOW_SUITES if options.quick else ()
    tree, binary = WORK / "tree", WORK / ("sanitized" if options.sanitize else "binary")
    build.copy_tree(ROOT, tree, switched)
    build.configure(tree, binary, ROOT.parent / "shared", "address" if options.sanitize else "")
    suites = build.build(binary, options.tests, left_out, options.jobs)
    names = [
        (suite, name)
        for suite in suites
        for name in cases.names_in(suite)
        if re.search(options.cases, f"{suite.name}/{name}")
    ]
    count = sum(len(source.mutants) for source in sources.values())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pool = ThreadPoolExecutor(options.jobs)
    try:
        say(f"Seeing which mutants each of {len(names)} cases reaches")
        surveyed = pool.map(lambda each: cases.survey(each[0], each[1], count), names)
        passing = [case for case in surveyed if case]

        def attack(mutant: Mutant) -> None:
            # What killed one mutant of a function often kills the next.
            function = mutant.name.split(":")[0] + ":"
            kin = [name for name in list(outcomes) if name.startswith(function)]
            kin.sort(key=lambda name: name != mutant.name)
            likely = list(dict.fromkeys(outcomes[name].killer for name in kin))
            outcome = cases.attack(mutant.number, passing, options.budget or math.inf, likely)
            # A few cases that miss a mutant say nothing of what the others did.
            is_partial = options.cases and mutant.name in outcomes
            if outcome.verdict != "unreached" or not is_partial:
                outcomes[mutant.name] = outcome

        say(f"Running {len(mutants)} mutants")
        for done, _ in enumerate(pool.map(attack, mutants), 1):
            if done % 50 == 0 or done == len(mutants):
                say(f"{done} done")
                save(outcomes)
    finally:
        pool.shutdown(cancel_futures=True)
        save(outcomes)


def report(mutants: Sequence[Mutant], outcomes: Mapping[str, Outcome], listed: set[str]) -> bool:
    """Prints what needs attention, and the counts. Gives whether all is well."""
    counts: Counter[str] = Counter()
    is_list_right = True
    for mutant in mutants:
        outcome, place = outcomes[mutant.name], f"{mutant.file}:{mutant.line}"
        if outcome.verdict in NOTICED:
            counts[outcome.verdict] += 1
            if mutant.name in listed:
                print(f"{place}: listed as equivalent, but {outcome.killer} fails\n{mutant.name}\n")
                is_list_right = False
        elif mutant.name in listed:
            counts["equivalent"] += 1
        else:
            counts[outcome.verdict] += 1
            why = "survived" if outcome.verdict == "survived" else "changes no value in any case"
            if outcome.cases_left:
                why += f", with {outcome.cases_left} slower cases not run"
            print(f"{place}: {why}\n{mutant.name}\n")
    print(
        f"{len(mutants)} mutants: {counts['killed'] + counts['hung']} killed "
        f"({counts['hung']} by a timeout), {counts['equivalent']} equivalent, "
        f"{counts['survived']} survived, {counts['unreached']} not reached"
    )
    return is_list_right and not counts["survived"] and not counts["unreached"]


def main() -> int:
    options = parse_options()
    listed = equivalents.read(EQUIVALENT)
    sources = read_sources(options.files)
    everything = [mutant for source in sources.values() for mutant in source.mutants]
    chosen = [
        mutant
        for mutant in everything
        if (mutant.file in options.files or not options.files)
        and (options.statements or not mutant.is_statement)
    ]
    stale = sorted(listed - {mutant.name for mutant in everything})
    for name in stale:
        print(f"{EQUIVALENT.relative_to(ROOT)}: stale, since there is no such mutant\n{name}\n")
    if options.list:
        print("\n".join(mutant.name for mutant in chosen))
        return 1 if stale else 0

    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    outcomes = {name: Outcome(**fields) for name, fields in saved.items()}
    to_run = chosen
    if options.survivors:
        killed = {name for name, outcome in outcomes.items() if outcome.verdict in NOTICED}
        settled = (killed ^ listed) & outcomes.keys()
        to_run = [mutant for mutant in chosen if mutant.name not in settled]
    if to_run:
        campaign(options, sources, to_run, outcomes)
    return 0 if report(chosen, outcomes, listed) and not stale else 1


if __name__ == "__main__":
    sys.exit(main())
