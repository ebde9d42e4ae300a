#!/usr/bin/env python3
"""Computes with vramkeep as CuPy's allocator, on a real GPU."""

from host_support import MIB, expect, start

cupy, vramkeep = start("cupy")
vramkeep.use_in_cupy()

for stream in cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True):
    with stream:
        for step in range(200):
            values = cupy.full(4 * MIB, step, dtype=cupy.int32)
            expect.assertEqual(int((values + 1).sum()), (step + 1) * 4 * MIB)
    del values
expect.assertLess(vramkeep.memory_stats()["num_device_alloc"], 20)
expect.assertEqual(cupy.get_default_memory_pool().total_bytes(), 0)

with expect.assertRaises(cupy.cuda.memory.OutOfMemoryError):
    cupy.empty(1 << 46, dtype=cupy.uint8)
vramkeep.empty_cache()
expect.assertEqual(vramkeep.memory_reserved(), 0)
print(vramkeep.memory_summary())
