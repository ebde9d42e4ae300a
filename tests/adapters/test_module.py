"""The Python module on the simulated device. check_real_packages.py covers its two hosts."""

import ctypes
import pickle
import tempfile
import unittest
from pathlib import Path

import vramkeep

MIB = 1 << 20


class ModuleTest(unittest.TestCase):
    def test_statistics_follow_the_one_allocator(self) -> None:
        library = ctypes.CDLL(vramkeep.library_path())
        block = ctypes.c_void_p()
        self.assertEqual(library.vrk_malloc(ctypes.byref(block), ctypes.c_size_t(5 << 30), None), 0)
        self.assertEqual(vramkeep.memory_allocated(), 5120 * MIB)
        self.assertEqual(vramkeep.memory_stats()["segment.large_pool.current"], 1)
        self.assertIn("5.00 GiB", vramkeep.memory_summary())
        with tempfile.TemporaryDirectory() as folder:
            vramkeep.save_snapshot(Path(folder, "now.pickle"))
            snapshot = pickle.loads(Path(folder, "now.pickle").read_bytes())
        self.assertEqual(snapshot["segments"][0]["total_size"], 5120 * MIB)
        vramkeep.record_stream(block.value or 0, 1 << 40)
        library.vrk_free(block)
        self.assertEqual(vramkeep.memory_reserved(), 5120 * MIB)
        vramkeep.empty_cache()
        self.assertEqual(vramkeep.memory_reserved(), 0)
        self.assertEqual(vramkeep.max_memory_reserved(), 5120 * MIB)
        vramkeep.reset_peak_memory_stats()
        self.assertEqual(vramkeep.max_memory_allocated(), 0)
        vramkeep.reset_accumulated_memory_stats()
        self.assertEqual(vramkeep.memory_stats()["allocation.all.allocated"], 0)

    def test_failures_are_exceptions_that_name_the_cause(self) -> None:
        with self.assertRaisesRegex(vramkeep.Error, "expandable_segments"):
            vramkeep.configure("expandeable_segments:True")
        with self.assertRaisesRegex(vramkeep.Error, "null character"):
            vramkeep.configure("caching:True\0caching:False")
        with self.assertRaisesRegex(vramkeep.Error, "device"):
            vramkeep.memory_stats(7)


if __name__ == "__main__":
    unittest.main()
