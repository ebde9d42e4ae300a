#!/usr/bin/env python3
"""Puts vramkeep under a torch.cuda.MemPool, on a real GPU."""

from host_support import MIB, expect, start

torch, vramkeep = start("torch")
pool = vramkeep.torch_mem_pool("memory_limit_mb:256")
with torch.cuda.use_mem_pool(pool):
    ones = torch.ones(100 * MIB, dtype=torch.uint8, device="cuda")
    with expect.assertRaises(torch.OutOfMemoryError):
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
expect.assertEqual(ones.sum().item(), 100 * MIB)
expect.assertEqual(vramkeep.memory_allocated(), 100 * MIB)
del ones, pool
torch.cuda.empty_cache()
expect.assertEqual(vramkeep.memory_reserved(), 0)
