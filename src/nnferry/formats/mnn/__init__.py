"""MNN, Alibaba's runtime."""

import struct

from nnferry.formats.base import Format, Marks, Runtime
from nnferry.options import HalfPrecision


def _is_mnn(data: memoryview) -> bool:
    """MNN has no identifier: look for a FlatBuffers root whose slots 3 and 7 refer to the operators and the names."""
    try:
        (table,) = struct.unpack_from("<I", data)
        vtable = table - struct.unpack_from("<i", data, table)[0]
        if table % 4 or vtable < 4:
            return False
        vtable_size, table_size, *slots = struct.unpack_from("<10H", data, vtable)
        if not 20 <= vtable_size <= 128 or not all(4 <= slots[index] <= table_size - 4 for index in (3, 7)):
            return False
        # Slot 0 refers to a string here, whereas in TFLite it holds the version, 3.
        return all(struct.unpack_from("<I", data, table + slots[i])[0] % 4 == 0 for i in (0, 3, 7) if slots[i])
    except struct.error:
        return False


HALF_PRECISION = HalfPrecision(
    "with precision=low",
    "run it with precision=high",
    sums_in_half=("conv", "matmul", "average_pool", "cumsum"),
    saturates=True,
)

FORMAT = Format(
    "mnn",
    __name__,
    title="MNN",
    suffixes=(".mnn",),
    runtime=Runtime("MNN", module="MNN", extra="verify", has_coarse_kernels=True, quantizes_activations=True),
    marks=Marks(structure=_is_mnn),
    companions=lambda path: [path.with_name(path.name + ".weight")],
    oldest_release=(3, 0),
    half_precision=HALF_PRECISION,
    approximates_gelu=True,
    narrows_int64=True,
)
