"""Holds our lookups against NVIDIA's own libcuda.so.1, which answers them with no GPU.

A wrong version gives a function with other parameters, and no error. The fake driver's table says
which symbol each name and version stands for, so this checks that table too.
"""

import ctypes
import re
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SKIPPED = 77
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
FIRST_VERSION, FIRST_TWINS, FAKE_VERSION = 2000, 7000, 13000
# The fake's export of this name is chosen at run time, so its table names the function behind it.
EXPORTED_AS = {"look_up_with_status": "cuGetProcAddress_v2"}
WAYS_TO_ASK = [
    r"\(([A-Z][a-z]\w+), (\d{4,5})[,)]",  # X(MemAlloc, 3020)
    r'"cu(\w+)",\s+(\d{4,5})',
    r"PFN_cu(\w+)_v(\d{4,5})\b",
]


def read_requests():
    """Every (name, version) in the sources, whether or not the call is optional."""
    return {
        ("cu" + name, int(version))
        for folder in ("src", "bench")
        for path in (ROOT / folder).rglob("*.[ch]")
        for way in WAYS_TO_ASK
        for name, version in re.findall(way, path.read_text())
    }


def read_fake_table():
    """name -> version -> (symbol, per-thread symbol), or None for a form that the fake refuses."""
    table = {}
    text = (ROOT / "tests/fakes/cuda/src/symbol_list.h").read_text()
    for kind, arguments in re.findall(r"^([A-Z]+)\(([^)]*)\)", text, re.MULTILINE):
        name, version, *symbols = (EXPORTED_AS.get(w, w) for w in re.findall(r"\w+", arguments))
        if kind == "PLAIN":
            symbols *= 2
        elif kind == "TWINNED":
            symbols[1] = symbols[0] + symbols[1]
        table.setdefault(name, {})[int(version)] = tuple(symbols) or None
    return table


class Driver:
    def __init__(self, path):
        self.path = path
        self.library = ctypes.CDLL(str(path))
        version = ctypes.c_int()
        assert self.library.cuDriverGetVersion(ctypes.byref(version)) == 0
        self.version = version.value

    def look_up(self, name, version, flags=LEGACY_STREAM):
        address = ctypes.c_void_p()
        self.library.cuGetProcAddress_v2(
            name.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags), None
        )
        return address.value

    def export(self, symbol):
        return ctypes.cast(self.library[symbol], ctypes.c_void_p).value


class Lookups(unittest.TestCase):
    drivers = ()

    def test_the_sources_are_understood(self):
        for request in [("cuMemAlloc", 3020), ("cuCtxRecordEvent", 12050), ("cuCtxCreate", 3020)]:
            self.assertIn(request, read_requests())

    def test_each_request_gives_the_symbol_that_we_expect(self):
        table = read_fake_table()
        for name, version in sorted(read_requests()):
            with self.subTest(name=name, version=version):
                # What the fake lacks, such as cuLaunchKernel, is wanted in its first form.
                symbols = table[name].get(version) if name in table else (name,)
                self.assertTrue(symbols, "the fake has no working form of just this version")
                drivers = [driver for driver in self.drivers if driver.version >= version]
                self.assertTrue(drivers, "no driver here is new enough to tell")
                for driver in drivers:
                    found = driver.look_up(name, version)
                    self.assertEqual(found, driver.export(symbols[0]), driver.path)

    def test_the_fake_changes_form_at_the_same_versions(self):
        for driver in self.drivers:
            versions = range(FIRST_VERSION, min(driver.version, FAKE_VERSION) + 1, 10)
            for name, forms in read_fake_table().items():
                with self.subTest(name=name, driver=driver.path):
                    changes = {
                        version
                        for version in versions
                        if driver.look_up(name, version) != driver.look_up(name, version - 10)
                    }
                    self.assertEqual(changes, set(forms) & set(versions))
                    for version in filter(forms.get, changes):
                        plain, twin = forms[version]
                        self.assertEqual(driver.look_up(name, version), driver.export(plain), plain)
                        found = driver.look_up(name, max(version, FIRST_TWINS), PER_THREAD_STREAM)
                        self.assertEqual(found, driver.export(twin), twin)


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*/cuda-compat/libcuda.so.1"))
    if not paths:
        print("skipped: run tests/libcuda/fetch to install NVIDIA's driver library")
        sys.exit(SKIPPED)
    Lookups.drivers = [Driver(path) for path in paths]
    print(len(read_requests()), "requests, on drivers", [d.version for d in Lookups.drivers])
    unittest.main(argv=sys.argv[:1])
