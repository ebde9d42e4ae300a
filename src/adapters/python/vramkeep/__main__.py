"""Starts the vramkeep command, which lies inside the package where pip has installed it."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from pathlib import Path

from ._library import command_path


def main() -> None:
    # The programs that the command runs must not inherit what Python did at its start: it ignores
    # these signals, and may set LC_CTYPE.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        locale = [entry for entry in given if entry.startswith(b"LC_CTYPE=")]
        os.environb.pop(b"LC_CTYPE", None)
        os.environb.update({b"LC_CTYPE": entry.partition(b"=")[2] for entry in locale})
    try:
        os.execvp(command_path(), ["vramkeep", *sys.argv[1:]])
    except OSError as error:
        print(f"vramkeep: cannot run {command_path()}: {error.strerror}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
