"""Opens snapshots from the library with PyTorch's own torch.cuda._memory_viz.

Usage: check_viewer.py LIBVRAMKEEP_SO, with torch where Python can find it. Only the one file of
the viewer is loaded, so any wheel will do, and no GPU is needed.
"""

import ctypes
import importlib.util
import pickle
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

MIB = 1 << 20
SKIPPED = 77


def load_viewer() -> ModuleType:
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        print("skipped, as torch is not installed")
        sys.exit(SKIPPED)
    path = Path(torch.origin).parent / "cuda" / "_memory_viz.py"
    spec = importlib.util.spec_from_file_location("memory_viz", path)
    assert spec and spec.loader
    viewer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(viewer)
    return viewer


def allocate(library: ctypes.CDLL, size: int, stream: int = 0) -> ctypes.c_void_p:
    pointer = ctypes.c_void_p()
    library.vrk_malloc(ctypes.byref(pointer), ctypes.c_size_t(size), ctypes.c_void_p(stream))
    return pointer


def take_snapshot(library: ctypes.CDLL, settings: str, path: Path) -> Any:
    assert library.vrk_configure(settings.encode()) == 0
    assert library.vrk_push_tag("poids \u00e9".encode()) == 0
    for _ in range(1000):
        assert library.vrk_free(allocate(library, 100)) == 0
    blocks = [allocate(library, 1000 + 700_000 * i, 64 * (i % 2)) for i in range(30)]
    assert library.vrk_pop_tag() == 0
    assert library.vrk_add_marker(b"epoch 1") == 0
    for block in blocks[::3]:
        assert library.vrk_free(block) == 0
    assert library.vrk_empty_cache() == 0
    assert not allocate(library, 8192 * MIB)
    assert library.vrk_save_snapshot(bytes(path)) == 0
    return pickle.loads(path.read_bytes())


def check(viewer: ModuleType, library: ctypes.CDLL, snapshot: Any) -> None:
    summary = viewer.segsum(snapshot)
    assert f"total_reserved: {viewer.Bytes(library.vrk_memory_reserved(0))}" in summary, summary
    allocated = sum(segment["allocated_size"] for segment in snapshot["segments"])
    assert allocated == library.vrk_memory_allocated(0)
    trace = viewer.trace(snapshot)
    assert "raise OutOfMemoryError" in trace and "del " in trace, trace
    assert "ffi_call" in viewer.memory(snapshot, format_flamegraph=str)
    assert "stream_64" in viewer.segments(snapshot, format_flamegraph=str)
    assert "MemoryViz.js" in viewer.trace_plot(snapshot)
    assert "MemoryViz.js" in viewer.segment_plot(snapshot)
    assert snapshot["external_annotations"][-1]["name"] == "epoch 1"
    assert any(entry["user_metadata"] == "poids \u00e9" for entry in snapshot["device_traces"][0])


def main() -> None:
    viewer = load_viewer()
    library = ctypes.CDLL(sys.argv[1])
    library.vrk_memory_reserved.restype = library.vrk_memory_allocated.restype = ctypes.c_size_t
    common = "driver:sim,sim_capacity_mb:4096,record_stacks:True"
    with tempfile.TemporaryDirectory() as folder:
        for settings in ("record_events:9000", "record_events:25", "expandable_segments:True"):
            snapshot = take_snapshot(library, f"{common},{settings}", Path(folder) / "s.pickle")
            check(viewer, library, snapshot)
            print(f"{settings}: opened")


if __name__ == "__main__":
    main()
