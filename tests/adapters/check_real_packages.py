#!/usr/bin/env python3
"""Runs the Python module against the real torch and cupy packages, with no GPU.

They are too large for CI. Install them, build the tests, and run:
    tests/adapters/check_real_packages.py [BUILD_FOLDER]

PyTorch's own allocator code runs, on the fake runtime and driver. CuPy has a static runtime, so
its two questions to that are answered here, and it runs on the simulated device.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import TestCase, mock

MIB = 1 << 20
expect = TestCase()


def start_torch():
    """Leaves out PyTorch's checks of the device's properties, which the fake runtime lacks."""
    import torch

    torch._C._cuda_init()
    torch.cuda._initialized = True


def empty(size):
    import torch

    return torch.empty(size, dtype=torch.uint8, device="cuda")


def check_torch():
    import torch
    import vramkeep

    vramkeep.use_in_torch()
    start_torch()
    tensors = [empty(0), empty(100 * MIB)]
    expect.assertEqual(vramkeep.memory_allocated(), 100 * MIB)

    tensors[1].record_stream(torch.cuda.Stream())
    tensors.clear()
    expect.assertEqual(vramkeep.memory_allocated(), 0)
    expect.assertEqual(vramkeep.memory_stats()["active_bytes.all.current"], 100 * MIB)
    torch.cuda.empty_cache()
    expect.assertEqual(vramkeep.memory_reserved(), 0)

    for _ in range(100):
        with expect.assertRaisesRegex(torch.OutOfMemoryError, "CUDA out of memory.*larger than"):
            empty(1 << 40)
    torch.cuda.set_per_process_memory_fraction(0.001)
    with expect.assertRaisesRegex(torch.OutOfMemoryError, "per_process_memory_fraction"):
        empty(100 * MIB)
    with expect.assertRaisesRegex(RuntimeError, "does not yet support"):
        torch.cuda.memory_stats()
    with expect.assertRaisesRegex(vramkeep.Error, "already initialised"):
        vramkeep.use_in_torch()

    ctypes.CDLL("libcuda.so.1").fake_cuda_set_sticky_error(700)
    with expect.assertRaisesRegex(RuntimeError, "vramkeep: .*ILLEGAL_ADDRESS"):
        empty(30 * MIB)


def check_torch_pool():
    import torch
    import vramkeep

    start_torch()
    pool = vramkeep.torch_mem_pool("memory_limit_mb:256")
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(100 * MIB)
        with expect.assertRaises(torch.OutOfMemoryError):
            empty(200 * MIB)
    expect.assertEqual(vramkeep.memory_allocated(), 100 * MIB)
    expect.assertEqual(torch.cuda.memory_allocated(), 100 * MIB)
    del tensor, pool
    torch.cuda.empty_cache()
    expect.assertEqual(vramkeep.memory_reserved(), 0)


def check_cupy():
    import cupy
    import vramkeep

    memory = cupy.cuda.memory
    real_allocator = memory.CFunctionAllocator

    def allocator_on_device_0(*arguments):
        real_allocator(*arguments)
        return SimpleNamespace(
            malloc=lambda size: memory.MemoryPointer(
                memory.CFunctionAllocatorMemory(size, *arguments[:3], 0), 0
            )
        )

    mock.patch.object(memory, "CFunctionAllocator", allocator_on_device_0).start()
    mock.patch("cupy.cuda.get_device_id", lambda: 0).start()
    mock.patch("cupy.cuda.get_current_stream", lambda: SimpleNamespace(ptr=0xABC00)).start()
    vramkeep.use_in_cupy("driver:sim,sim_capacity_mb:256")

    cycle = [cupy.cuda.alloc(0), cupy.cuda.alloc(200 * MIB)]
    expect.assertEqual(vramkeep.memory_allocated(), 200 * MIB)
    expect.assertIn("0xabc00", vramkeep.memory_summary())
    with expect.assertRaisesRegex(memory.OutOfMemoryError, "out of memory: cannot allocate"):
        cupy.cuda.alloc(100 * MIB)
    cycle.append(cycle)
    del cycle
    cupy.cuda.alloc(100 * MIB)
    expect.assertEqual(vramkeep.memory_allocated(), 0)


def main():
    if check := os.environ.get("VRK_TEST"):
        globals()[check]()
        return
    build = Path(sys.argv[1] if len(sys.argv) > 1 else "build").resolve()
    paths = [str(build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    fakes = {"LD_PRELOAD": str(build / "tests/fakes/cudart/libfake_cudart_preload.so")}
    for check, extra in ("check_torch", fakes), ("check_torch_pool", fakes), ("check_cupy", {}):
        variables = {**os.environ, **extra, "VRK_TEST": check, "PYTHONPATH": ":".join(paths)}
        subprocess.run([sys.executable, __file__], env=variables, check=True)
        print(check, "passed")


if __name__ == "__main__":
    main()
