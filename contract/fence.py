"""GPU memory between pages that are not mapped, so that even a harmless-looking read past its edge is a fault."""

import weakref
from typing import Any

import torch


def _checked(status: Any, *values: Any) -> Any:
    if int(status):
        raise MemoryError(f"CUDA could not map guarded memory: {status!r}")
    return values[0] if values else None


class _Mapping:
    def __init__(self, size: int, device: torch.device) -> None:
        from cuda.bindings import driver

        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device.index
        access = driver.CUmemAccessDesc()
        access.location, access.flags = properties.location, driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        page = _checked(*driver.cuMemGetAllocationGranularity(properties, minimum))
        size = max(-(-size // page), 1) * page
        reserved = int(_checked(*driver.cuMemAddressReserve(size + 2 * page, 0, 0, 0)))
        handle = _checked(*driver.cuMemCreate(size, properties, 0))
        _checked(*driver.cuMemMap(reserved + page, size, 0, handle, 0))
        _checked(*driver.cuMemRelease(handle))  # the mapping keeps the memory
        _checked(*driver.cuMemSetAccess(reserved + page, size, [access], 1))

        def unmap() -> None:
            driver.cuCtxSynchronize()
            driver.cuMemUnmap(reserved + page, size)
            driver.cuMemAddressFree(reserved, size + 2 * page)

        weakref.finalize(self, unmap)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (reserved + page, False),
            "version": 2,
        }


def fenced_bytes(size: int, device: torch.device) -> torch.Tensor:
    """At least `size` bytes, with an unmapped page on either side."""
    return torch.as_tensor(_Mapping(size, device), device=device)
