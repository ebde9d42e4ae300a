#!/usr/bin/env python3
"""On a real GPU: `vramkeep observe` cures a job, and PyTorch's own calls answer from vramkeep."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from host_support import BUILD, MIB, expect, start

# A small tensor pins a segment of 70% of the free memory, and then 80% is asked for.
JOB = """
import torch
free = torch.cuda.mem_get_info()[0]
torch.empty(free * 7 // 10, dtype=torch.uint8, device="cuda")
kept = torch.ones(30 << 20, dtype=torch.uint8).cuda()
print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), flush=True)
input()
large = torch.empty(free * 8 // 10, dtype=torch.uint8, device="cuda")
print("finished", kept.cpu().sum().item())
"""


def observe(folder, line="true"):
    command = BUILD / "vramkeep", "observe", "--", sys.executable, "-c", JOB
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    shell = "sh", "-c", f'{line}; exec "$@"', "sh"
    return subprocess.Popen([*shell, *command], cwd=folder, text=True, **pipes)


def check_top(job):
    wanted = [int(word) for word in job.stdout.readline().split()]
    expect.assertTrue(wanted, "" if wanted else job.stderr.read())
    top = BUILD / "vramkeep", "top", "--json", "--pid", str(job.pid)
    deadline = time.monotonic() + 5
    shown = []
    while wanted not in shown and time.monotonic() < deadline:
        rows = json.loads(subprocess.check_output(top))["processes"]
        shown = [[row["allocated_bytes"], row["reserved_bytes"]] for row in rows]
    expect.assertIn(wanted, shown)
    print("top shows PyTorch's allocated and reserved bytes:", *wanted)


def read_cure(job, folder):
    _, said = job.communicate("\n")
    print(said)
    expect.assertEqual(job.returncode, 1)
    expect.assertRegex(said, "Cause: .*(ragment|pieces)")
    expect.assertEqual(sorted(path.suffix for path in Path(folder).iterdir()), [".html", ".pickle"])
    (line,) = (line for line in said.splitlines() if line.lstrip().startswith("export "))
    return line


def train():
    """The backward pass allocates on other threads, while stacks are being recorded."""
    model = torch.nn.Conv2d(3, 16, 3).cuda()
    for _ in range(3):
        model(torch.ones(8, 3, 32, 32, device="cuda")).sum().backward()
    expect.assertEqual(model.bias.grad.tolist(), [3 * 8 * 30 * 30] * 16)


def check_use_in_torch():
    vramkeep.use_in_torch("expandable_segments:True")
    with warnings.catch_warnings(record=True):
        torch.backends.cudnn.benchmark = True
    torch.cuda.memory._record_memory_history()
    train()
    before = torch.cuda.memory_allocated()
    with vramkeep.scope("cuda") as scope:
        tensor = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
    expect.assertEqual(torch.cuda.memory_allocated(tensor.device), before + 100 * MIB)
    expect.assertEqual(scope.reserved_bytes, torch.cuda.memory_reserved())
    last = torch.cuda.memory._snapshot()["device_traces"][0][-1]
    expect.assertEqual(last["frames"][0]["name"], "check_use_in_torch")
    expect.assertIn("Allocated memory", torch.cuda.memory_summary())
    print("use_in_torch trains, and answers PyTorch's statistics and snapshot")


torch, vramkeep = start("torch")
with tempfile.TemporaryDirectory() as folder:
    with observe(folder) as job:
        check_top(job)
        cure = read_cure(job, folder)
    with observe(folder, cure) as job:
        check_use_in_torch()  # while the job starts
        out, said = job.communicate("\n")
    expect.assertIn(f"finished {30 * MIB}", out, said)
    print("with that line, the job finishes")
