"""The Python module on the simulated device. check_real_packages.py covers its two hosts."""

import contextlib
import ctypes
import pickle
import sys
import tempfile
import unittest
from pathlib import Path

import vramkeep
from vramkeep._statistics import nested_stats

MIB = 1 << 20
vramkeep.configure("sim_devices:2")
library = ctypes.CDLL(vramkeep.library_path())


@contextlib.contextmanager
def allocated(size):
    block = ctypes.c_void_p()
    assert library.vrk_malloc(ctypes.byref(block), ctypes.c_size_t(size), None) == 0
    try:
        yield block.value
    finally:
        library.vrk_free(block)


def snapshot_now():
    with tempfile.TemporaryDirectory() as folder:
        vramkeep.save_snapshot(Path(folder, "now.pickle"))
        return pickle.loads(Path(folder, "now.pickle").read_bytes())


def live_blocks():
    blocks = (block for segment in snapshot_now()["segments"] for block in segment["blocks"])
    return [block for block in blocks if block["state"] == "active_allocated"]


class ModuleTest(unittest.TestCase):
    def setUp(self) -> None:
        vramkeep.empty_cache()
        vramkeep.reset_peak_memory_stats()

    def test_statistics_follow_the_one_allocator(self) -> None:
        block = ctypes.c_void_p()
        self.assertEqual(library.vrk_malloc(ctypes.byref(block), ctypes.c_size_t(5 << 30), None), 0)
        self.assertEqual(vramkeep.memory_allocated(), 5120 * MIB)
        self.assertEqual(vramkeep.memory_stats()["segment.large_pool.current"], 1)
        self.assertIn("5.00 GiB", vramkeep.memory_summary())
        self.assertEqual(snapshot_now()["segments"][0]["total_size"], 5120 * MIB)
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

    def test_a_device_may_be_named_in_any_way(self) -> None:
        class TorchDevice:
            def __str__(self) -> str:
                return "cuda:1"

        library.vrk_sim_set_device(1)
        with allocated(2 * MIB):
            library.vrk_sim_set_device(0)
            for device in 1, "cuda:1", TorchDevice():
                self.assertEqual(vramkeep.memory_allocated(device), 2 * MIB)
                self.assertEqual(vramkeep.memory_stats(device)["allocation.all.current"], 1)
            for device in 0, "cuda:0", "cuda", None:
                self.assertEqual(vramkeep.memory_allocated(device), 0)
        for device in "cpu", "cuda:", "cuda:-1", 1.0, 2**32 + 1, "cuda:99", -1:
            with self.assertRaisesRegex(vramkeep.Error, "device"):
                vramkeep.memory_allocated(device)

    def test_the_struct_is_read_as_the_library_spells_it(self) -> None:
        def flatten(tree, prefix=""):
            for key, value in tree.items():
                if isinstance(value, dict):
                    yield from flatten(value, f"{prefix}{key}.")
                else:
                    yield prefix + key, value

        with allocated(3 * MIB + 1), allocated(1000):
            with allocated(40 * MIB):
                library.vrk_malloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1 << 50), None)
            read, spelled = dict(flatten(nested_stats(0))), vramkeep.memory_stats()
        self.assertEqual(len(read), 122)
        self.assertEqual(read, {key: spelled[key] for key in read})

    def test_pools_nest_and_are_left_by_an_exception(self) -> None:
        def pool_of_a_new_block():
            with allocated(MIB) as block:
                segments = snapshot_now()["segments"]
            return next(s for s in segments if s["address"] == block)["segment_pool_id"]

        default, outer = pool_of_a_new_block(), vramkeep.Pool("outer")
        with outer:
            first = pool_of_a_new_block()
            with self.assertRaises(KeyError), vramkeep.Pool():
                second = pool_of_a_new_block()
                raise KeyError
            self.assertEqual(pool_of_a_new_block(), first)
        self.assertEqual(len({str(default), str(first), str(second)}), 3)
        self.assertEqual(pool_of_a_new_block(), default)
        self.assertEqual(vramkeep.Pool("outer").id, outer.id)
        outer.release()
        outer.release()
        with self.assertRaisesRegex(vramkeep.Error, "released"), outer:
            pass

    def test_a_pool_has_a_limit_and_can_pause(self) -> None:
        vramkeep.configure("expandable_segments:True")
        self.addCleanup(vramkeep.configure, "expandable_segments:False")
        pool = vramkeep.Pool("model")
        self.assertIsNone(pool.stats().limit_bytes)
        self.assertRaisesRegex(vramkeep.Error, "cannot be -1", pool.set_limit, -1)
        pool.set_limit(5120 * MIB)
        with pool, allocated(40 * MIB) as block:
            self.assertEqual(pool.stats("cuda:0")[:3], (5120 * MIB, 40 * MIB, 40 * MIB))
            ctypes.memmove(block, b"kept", 4)
            pool.pause()
            self.assertEqual(pool.stats()[-3:], (40 * MIB, 40 * MIB, True))
            pool.resume()
            self.assertEqual(ctypes.string_at(block, 4), b"kept")
            with self.assertRaises(KeyError), pool.paused(discard=True):
                self.assertEqual(pool.stats()[-2:], (0, True))
                raise KeyError
            self.assertFalse(pool.stats().is_paused)
        pool.release()
        self.assertRaisesRegex(vramkeep.Error, "released", pool.pause)

    def test_tags_and_python_stacks_are_recorded(self) -> None:
        self.assertEqual(library.vrk_use_python_stacks(), 0)
        vramkeep.configure("record_stacks:True")
        self.addCleanup(vramkeep.configure, "record_stacks:False")
        with vramkeep.tag("model"), vramkeep.tag("encoder"), allocated(MIB):
            line = sys._getframe().f_lineno - 1
            (block,) = live_blocks()
        self.assertEqual(block["user_metadata"], "model/encoder")
        self.assertEqual(block["frames"][0]["name"], "allocated")
        here = {"name": sys._getframe().f_code.co_name, "filename": __file__, "line": line}
        self.assertIn(here, block["frames"])
        with allocated(MIB):
            self.assertFalse(live_blocks()[0].get("user_metadata"))

    def test_a_scope_has_peaks_of_its_own(self) -> None:
        with allocated(20 * MIB), vramkeep.scope("cuda:0") as scope:
            with allocated(100 * MIB):
                self.assertEqual(scope.allocated_bytes, 120 * MIB)
            vramkeep.reset_peak_memory_stats()
        with allocated(500 * MIB):
            self.assertEqual(scope.start_allocated_bytes, 20 * MIB)
            self.assertEqual(scope.peak_allocated_bytes, 120 * MIB)
            self.assertEqual(scope.allocated_bytes, 20 * MIB)
            self.assertEqual(scope.start_reserved_bytes, 20 * MIB)
            self.assertEqual(scope.peak_reserved_bytes, 120 * MIB)
            self.assertEqual(scope.reserved_bytes, 120 * MIB)

    def test_failures_are_exceptions_that_name_the_cause(self) -> None:
        with self.assertRaisesRegex(vramkeep.Error, "expandable_segments"):
            vramkeep.configure("expandeable_segments:True")
        with self.assertRaisesRegex(vramkeep.Error, "null character"):
            vramkeep.configure("caching:True\0caching:False")
        with self.assertRaisesRegex(vramkeep.Error, "device"):
            vramkeep.memory_stats(7)


if __name__ == "__main__":
    unittest.main()
