#!/usr/bin/env python3
"""Trains with vramkeep as PyTorch's allocator, on a real GPU."""

from host_support import MIB, expect, start

torch, vramkeep = start("torch")
vramkeep.use_in_torch()


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        loss.backward()
        optimizer.step()
    return loss.item()


torch.manual_seed(1)
layers = torch.nn.Linear(64, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
inputs = torch.randn(4096, 64, device="cuda")
early_loss = train(5)
driver_allocations = vramkeep.memory_stats()["num_device_alloc"]
expect.assertLess(train(200), early_loss / 2)
expect.assertEqual(vramkeep.memory_stats()["num_device_alloc"], driver_allocations)

# A slow reader on another stream must still see its tensor after that is freed.
side = torch.cuda.Stream()
ones = torch.ones(16 * MIB, dtype=torch.int32, device="cuda")
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    torch.cuda._sleep(500_000_000)
    total = ones.sum()
ones.record_stream(side)
del ones
zeros = torch.zeros(16 * MIB, dtype=torch.int32, device="cuda")
torch.cuda.synchronize()
expect.assertEqual(total.item(), 16 * MIB)

# A graph's scratch memory stays its own while other tensors come and go.
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = (zeros + 2) * 3
bystanders = [torch.full_like(zeros, 7) for _ in range(4)]
graph.replay()
expect.assertTrue((result == 6).all().item() and all((t == 7).all().item() for t in bystanders))

with expect.assertRaises(torch.OutOfMemoryError):
    torch.empty(1 << 46, dtype=torch.uint8, device="cuda")
reserved = vramkeep.memory_reserved()
del bystanders
torch.cuda.empty_cache()
expect.assertLess(vramkeep.memory_reserved(), reserved)
print(vramkeep.memory_summary())
