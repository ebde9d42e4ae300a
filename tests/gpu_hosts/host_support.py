"""What the scripts here share. Each takes the build folder, and exits with 77 if it cannot run."""

import importlib
import sys
from pathlib import Path
from unittest import TestCase

BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__, "../../../build")).resolve()
MIB = 1 << 20
expect = TestCase()


def start(host_name):
    """Gives the host's module and ours, if there is a GPU for them."""
    sys.path.insert(0, str(BUILD / "python"))
    vramkeep = importlib.import_module("vramkeep")
    try:
        host = importlib.import_module(host_name)
        if not host.cuda.is_available():
            raise RuntimeError(f"{host_name} finds no GPU")
    except (ImportError, RuntimeError) as error:
        print("skipped:", error)
        sys.exit(77)
    print(host_name, host.__version__)
    return host, vramkeep
