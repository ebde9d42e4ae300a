"""PyTorch on our allocator, or on segments from it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from . import _torch_answers
from ._library import Error, address_of, library, library_path, start

if TYPE_CHECKING:
    import torch


def use_in_torch(settings: str = "") -> None:
    """Replaces PyTorch's CUDA allocator. Call it before PyTorch initialises CUDA."""
    import torch

    if torch.cuda.is_initialized():
        raise Error(
            "PyTorch has already initialised CUDA: call use_in_torch() before making any CUDA "
            "tensor, or use torch_mem_pool()"
        )
    start(settings)
    pluggable = torch.cuda.memory.CUDAPluggableAllocator(
        library_path(), "vrk_torch_malloc", "vrk_torch_free"
    )
    hooks = pluggable.allocator()
    hooks.set_record_stream_fn(address_of("vrk_torch_record_stream"))
    hooks.set_reset_fn(address_of("vrk_torch_empty_cache"))
    hooks.set_memory_fraction_fn(address_of("vrk_torch_set_memory_fraction"))
    hooks.set_base_alloc_fn(address_of("vrk_torch_segment_base"))
    torch.cuda.memory.change_current_allocator(pluggable)
    _torch_answers.install(torch)
    library().vrk_use_python_stacks()  # where that fails, the stacks are C's


@functools.cache
def _segment_allocator() -> Any:
    """Kept for good, since a MemPool may hold only a bare pointer to it."""
    import torch

    return torch.cuda.memory.CUDAPluggableAllocator(
        library_path(), "vrk_torch_pool_malloc", "vrk_torch_pool_free"
    ).allocator()


def torch_mem_pool(settings: str = "", **options: bool) -> torch.cuda.MemPool:
    """A pool for torch.cuda.use_mem_pool() whose segments come from vramkeep. PyTorch's own cache
    stays on top. The options, such as use_on_oom, go to torch.cuda.MemPool."""
    import torch

    if not hasattr(torch.cuda, "MemPool"):
        raise Error(f"PyTorch {torch.__version__} has no torch.cuda.MemPool")
    start(settings)
    return torch.cuda.MemPool(_segment_allocator(), **options)
