"""The command line, and the loads and contestants that it picks."""

from __future__ import annotations

import argparse
import textwrap
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from .model import CONTESTANTS, OUR_CONF, ROOT, SYNTHETIC_LOADS, BenchError, Contestant, load_key

METRICS = ("time", "instructions", "memory")

HELP = """\
loads:
  traces        each recording in --traces, on its own streams; or trace:NAME, trace:FILE
  hot           one 4 KiB block, again and again; size-SIZE takes another size
  random-N      N live blocks, log-uniform from 512 B to 64 MiB, replaced in random order
  holes-N       N blocks of 4 KiB, of which every other is freed and then taken again
  kernels       on a GPU: buffers of random sizes, each written by a kernel, and a last wait
  named-LOAD    one of the last four on a created stream, not the default one
  alternating   hot in one thread, on a stream of each of two devices in turn
  two-streams   hot in two threads, with a stream each; two-devices gives each a device
  two-processes two-devices with nothing shared, which shows the machine's own slowdown
  handoff       two threads allocate 256 blocks each, then free each other's

contestants:
{contestants}
  -exp has expandable segments, ratio has max_reserved_ratio, and via- uses another entry point.
  harness does nothing. Its cost is part of every other figure, and is never subtracted.

PyTorch comes from conda-forge through micromamba (820 MB, once), RMM from PyPI, and CUB from the
toolkit. They are kept in $XDG_CACHE_HOME/vramkeep/peers, by default under ~/.cache. Counting
instructions needs valgrind, and leaves profiles for callgrind_annotate; the slowest cases are
counted only if -c is given. On a GPU only time is measured, one contestant after another.
"""


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parse() -> argparse.Namespace:
    names = textwrap.fill(", ".join(who.name for who in CONTESTANTS), 94, break_on_hyphens=False)
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Measures vramkeep beside other GPU allocators.\n"
        "Lists are separated by commas, and may use * as a shell does.",
        epilog=HELP.format(contestants=textwrap.indent(names, "  ")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-l", "--loads", type=words, metavar="LIST", help="default: all")
    add("-c", "--contestants", type=words, metavar="LIST", help="default: all")
    add("-m", "--metrics", type=words, metavar="LIST", help=f"default: {','.join(METRICS)}")
    add(
        "--library",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="measure this libvramkeep.so, not the build's; repeat it to compare several",
    )
    add("--conf", default="", metavar="SETTINGS", help="further settings for vramkeep")
    add("--traces", type=Path, metavar="FOLDER", help="default: ../shared/traces, or the shipped")
    add("--rounds", type=positive, default=30, metavar="N", help="of timing (default: 30)")
    add("--limit", type=positive, default=6, metavar="SECONDS", help="of a warm-up (default: 6)")
    add("--driver", choices=("auto", "standin", "real"), default="auto", help="default: auto")
    add("--offline", action="store_true", help="leave out peers that are not installed yet")
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="default: build")
    add("-o", "--output", type=Path, metavar="FOLDER", help="default: BUILD/comparison")
    add("--each-trace", action="store_true", help="print a row for every trace")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--from", dest="saved", type=Path, metavar="JSON", help="show an earlier run again")
    add("--update-docs", action="store_true", help="rewrite the figures of docs/performance.md")
    return parser.parse_args()


def pick(patterns: list[str] | None, names: list[str], kind: str) -> list[str]:
    for pattern in patterns or []:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise BenchError(f"there is no {kind} {pattern!r}; there are {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])]


def pick_loads(options: argparse.Namespace, on_gpu: bool) -> list[str]:
    shared, shipped = ROOT.parent / "shared" / "traces", ROOT / "examples" / "traces"
    folder = options.traces or (shared if any(shared.glob("*.trace")) else shipped)
    traces = [f"trace:{path}" for path in sorted(folder.glob("*.trace"))]
    if not traces:
        raise BenchError(f"there is no file *.trace in {folder}")
    impossible = "two-processes" if on_gpu else "named-kernels"
    usual = traces + [load for load in SYNTHETIC_LOADS if load != impossible]
    loads: list[str] = []
    for word in options.loads or ["*"]:
        pattern = "trace:*" if word == "traces" else word
        # The worker knows more loads than the usual ones, and explains a bad name.
        loads += [load for load in usual if fnmatchcase(load_key(load), pattern)] or [word]
    loads = list(dict.fromkeys(loads))
    if len(set(map(load_key, loads))) < len(loads):
        raise BenchError("two of the traces have the same file name")
    return loads


def variants(who: Contestant, options: argparse.Namespace) -> list[Contestant]:
    """One for each library that was named."""
    settings = ",".join(filter(None, (who.environment.get(OUR_CONF), options.conf)))
    who = replace(who, environment={OUR_CONF: settings} if settings else {})
    found = []
    for number, library in enumerate(options.library, start=1):
        path = str(library.resolve())
        if not library.is_file() or " " in path or ":" in path:
            raise BenchError(f"{library} must be a file, with no space or colon in its path")
        suffix = f" #{number}" if len(options.library) > 1 else ""
        # Loaded first, it answers to the soname that the module asks for.
        environment = {**who.environment, "LD_PRELOAD": path}
        found.append(
            replace(who, name=who.name + suffix, label=who.label + suffix, environment=environment)
        )
    return found or [who]


def pick_contestants(options: argparse.Namespace, on_gpu: bool) -> list[Contestant]:
    able = {who.name: who for who in CONTESTANTS if on_gpu or not who.needs_gpu}
    picked = [able[name] for name in pick(options.contestants, list(able), "contestant")]
    return [each for who in picked for each in (variants(who, options) if who.is_ours else [who])]
