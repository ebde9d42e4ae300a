"""CuPy on our allocator."""

from __future__ import annotations

import gc

from ._library import Error, address_of, last_error, library, start
from ._statistics import memory_reserved

_OUT_OF_MEMORY = 1


def use_in_cupy(settings: str = "") -> None:
    """Replaces CuPy's memory pool. As there, a block is freed in the order of the stream that was
    current when it was allocated."""
    import cupy

    start(settings)
    functions = address_of("vrk_cupy_malloc"), address_of("vrk_cupy_free")

    def try_allocating(size: int, stream: int) -> cupy.cuda.MemoryPointer | None:
        pointer = cupy.cuda.memory.CFunctionAllocator(stream, *functions, library()).malloc(size)
        return pointer if pointer.ptr or size == 0 else None

    def allocate(size: int) -> cupy.cuda.MemoryPointer:
        stream = cupy.cuda.get_current_stream().ptr
        pointer = try_allocating(size, stream)
        if pointer is None:
            gc.collect()  # dead arrays in reference cycles hold memory until then
            pointer = try_allocating(size, stream)
        if pointer is not None:
            return pointer
        message = last_error()
        if library().vrk_cupy_last_status() != _OUT_OF_MEMORY:
            raise Error(message)
        error = cupy.cuda.memory.OutOfMemoryError(size, memory_reserved(cupy.cuda.get_device_id()))
        error.args = (message,)
        raise error

    cupy.cuda.set_allocator(allocate)
