#!/usr/bin/env python3
"""Runs the Python module and `vramkeep observe` against the real packages, with no GPU.

They are too large for CI. Build the tests, and then any of:
    tests/adapters/check_real_packages.py [BUILD_FOLDER]
    tests/adapters/check_real_packages.py [BUILD_FOLDER] --torch 2.4.1 2.10.0 2.16.0
    tests/adapters/check_real_packages.py [BUILD_FOLDER] --run PROGRAM [ARGUMENT...]

The first uses what this Python has. The second installs each release, with transformers, in an
environment of its own under BUILD_FOLDER/torch, which takes about 7 GB each. The third runs
a program of yours on the same fakes.

PyTorch's own allocator code runs, on the fake runtime and driver. CuPy has a static runtime, so
its two questions to that are answered here, and it runs on the simulated device.
"""

import argparse
import ctypes
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import TestCase, mock

MIB = 1 << 20
expect = TestCase()


def empty(size):
    import torch

    return torch.empty(size, dtype=torch.uint8, device="cuda")


def check_torch():
    import torch
    import vramkeep

    vramkeep.use_in_torch()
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
    with expect.assertRaisesRegex(vramkeep.Error, "already initialised"):
        vramkeep.use_in_torch()

    ctypes.CDLL("libcuda.so.1").fake_cuda_set_sticky_error(700)
    with expect.assertRaisesRegex(RuntimeError, "vramkeep: .*ILLEGAL_ADDRESS"):
        empty(30 * MIB)


def check_torch_statistics():
    """Each question goes to PyTorch's own allocator too, in a child, and the answers must agree."""
    import torch
    import vramkeep
    from torch.cuda import memory_reserved  # as a library may have, before use_in_torch

    def ask():
        modules = [torch.cuda]
        if hasattr(getattr(torch, "accelerator", None), "memory_stats"):
            modules.append(torch.accelerator)
        answers = [memory_reserved()]
        for module in modules:
            kept = empty(100 * MIB), empty(1000)
            empty(300 * MIB)
            answers += module.memory_allocated("cuda:0"), module.max_memory_allocated()
            answers += memory_reserved(kept[0].device), module.memory_reserved(1)
            module.empty_cache()
            module.reset_peak_memory_stats()
            module.reset_accumulated_memory_stats()
            stats = module.memory_stats()
            answers.append(
                {k: v for k, v in stats.items() if k.startswith(("alloc", "reserved_bytes."))}
            )
            answers.append(sorted(s["total_size"] for s in torch.cuda.memory_snapshot()))
            del kept
            module.empty_cache()
        if hasattr(modules[-1], "get_memory_info"):
            kept = empty(100 * MIB)
            answers.append(modules[-1].get_memory_info(kept.device))
        if hasattr(torch.cuda, "get_per_process_memory_fraction"):
            torch.cuda.set_per_process_memory_fraction(0.5)
            answers.append(torch.cuda.get_per_process_memory_fraction())
        return answers, torch.cuda.memory_summary().count("\n")

    reader, writer = os.pipe()
    if not os.fork():
        try:
            os.write(writer, pickle.dumps(ask()))
        finally:
            os._exit(0)
    os.close(writer)
    vramkeep.use_in_torch()
    expect.maxDiff = None
    expect.assertEqual(ask(), pickle.load(os.fdopen(reader, "rb")))


def check_torch_history():
    import torch
    import vramkeep
    from torch.cuda import _memory_viz

    def load_weights():
        return empty(100 * MIB)

    vramkeep.use_in_torch()
    torch.cuda.memory._record_memory_history()
    with vramkeep.tag("weights"), vramkeep.scope(torch.device("cuda")) as scope:
        weights = load_weights()
    expect.assertEqual(scope.peak_allocated_bytes, vramkeep.memory_allocated(weights.device))
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)
    event = snapshot["device_traces"][0][-1]
    expect.assertEqual((event["action"], event["user_metadata"]), ("alloc", "weights"))
    expect.assertEqual([frame["name"] for frame in event["frames"][:2]], ["empty", "load_weights"])
    expect.assertIn("100.0MiB", _memory_viz.segsum(snapshot))
    torch.cuda.memory._record_memory_history(None)
    empty(MIB)
    expect.assertFalse(any(torch.cuda.memory._snapshot()["device_traces"]))


def check_torch_refusals():
    """What docs/python.md says cannot work says so."""
    import torch
    import vramkeep

    cudnn = torch.backends.cudnn
    cudnn.benchmark = True
    with expect.assertWarnsRegex(UserWarning, "benchmark stays off"):
        vramkeep.use_in_torch()
    with expect.assertWarnsRegex(UserWarning, "benchmark stays off"):
        cudnn.benchmark = True
    with expect.assertWarnsRegex(UserWarning, "benchmark stays off"), cudnn.flags(benchmark=True):
        expect.assertFalse(cudnn.benchmark)

    tensor = empty(MIB)
    calls = [lambda: torch._C._cuda_attach_out_of_memory_observer(print)]
    calls.append(lambda: torch._C._cuda_getCheckpointState(0, (0, 1)))
    if hasattr(torch.cuda, "MemPool"):
        calls += torch.cuda.MemPool, tensor.untyped_storage()._share_cuda_
    for call in calls:
        with expect.assertRaisesRegex(RuntimeError, "support"):
            call()


def check_torch_compile():
    """The compiler lists the functions that we replace, and saves and restores some flags."""
    import torch
    import vramkeep

    vramkeep.use_in_torch()
    compiled = torch.compile(lambda values: values + 1, backend="aot_eager", fullgraph=True)
    expect.assertEqual(compiled(torch.ones(4)).sum(), 8)


def check_torch_two_devices():
    import torch
    import vramkeep

    vramkeep.use_in_torch("expandable_segments:True")
    values = torch.arange(MIB, dtype=torch.int32)
    expect.assertTrue(values.to("cuda:0").to("cuda:1").to("cuda:0").cpu().equal(values))
    expect.assertEqual(torch.cuda.max_memory_allocated("cuda:1"), 4 * MIB)


def check_transformers():
    # The model is made here. Left to itself, from_pretrained would fetch kernels from the hub.
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="NO")
    import torch
    import transformers
    import vramkeep

    vramkeep.use_in_torch()
    shape = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2)
    original = transformers.GPT2LMHeadModel(shape)
    with tempfile.TemporaryDirectory() as folder:
        original.save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cuda:0")
    expect.assertTrue(model.lm_head.weight.is_cuda)
    expect.assertTrue(model.lm_head.weight.cpu().equal(original.lm_head.weight))
    expect.assertGreaterEqual(torch.cuda.memory_allocated(), 4 * original.num_parameters())
    expect.assertEqual(torch.cuda.memory_allocated(), vramkeep.memory_allocated())


def check_torch_pool():
    import torch
    import vramkeep

    if not hasattr(torch.cuda, "MemPool"):
        with expect.assertRaisesRegex(vramkeep.Error, "MemPool"):
            vramkeep.torch_mem_pool()
        return
    torch.cuda.init()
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


def fakes_in(build):
    tests = build / "tests"
    runtime = "adapters/libtorch_runtime.so", "fakes/cudart/libfake_cudart_preload.so"
    return {
        "LD_PRELOAD": ":".join(str(tests / library) for library in runtime),
        "LD_LIBRARY_PATH": f"{tests}/adapters/torch:{tests}/fakes/cuda/lib",
        **{f"FAKE_CUDA_{name}": "1" for name in ("ALIGNS_RANGES", "ANY_ABI", "FREES_WAIT")},
    }


def run_checks(build):
    paths = [str(build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    fakes = fakes_in(build)
    runs = {
        name: (name.split("_")[1], __file__, {"VRK_TEST": name, "PYTHONPATH": ":".join(paths)})
        for name in globals()
        if name.startswith("check_")
    }
    observe = Path(__file__).with_name("test_observe.py")
    runs["test_observe"] = "torch", observe, {"VRK_BUILD": str(build)}
    failures = 0
    for name, (package, script, extra) in runs.items():
        verdict = f"skipped, for want of {package}"
        if importlib.util.find_spec(package):
            variables = {**os.environ, **({} if package == "cupy" else fakes), **extra}
            status = subprocess.run([sys.executable, script], env=variables).returncode
            verdict = "FAILED" if status else "passed"
        failures += verdict == "FAILED"
        print(name, verdict, flush=True)
    return failures


def run_on_release(build, release):
    print(f"== PyTorch {release}", flush=True)
    python = build / "torch" / release / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    is_old = tuple(map(int, release.split(".")[:2])) < (2, 6)
    others = "transformers<5" if is_old else "transformers", "accelerate", "ipykernel"
    subprocess.run([python, "-m", "pip", "install", "-q", f"torch=={release}", *others], check=True)
    return subprocess.run([python, __file__, build]).returncode


def main():
    if check := os.environ.get("VRK_TEST"):
        globals()[check]()
        return
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build", nargs="?", type=Path, default="build")
    parser.add_argument("--torch", nargs="+", default=[])
    parser.add_argument("--run", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    if arguments.run:
        os.execvpe(arguments.run[0], arguments.run, {**os.environ, **fakes_in(build)})
    failures = [run_on_release(build, release) for release in arguments.torch]
    sys.exit(any(failures or [run_checks(build)]))


if __name__ == "__main__":
    main()
