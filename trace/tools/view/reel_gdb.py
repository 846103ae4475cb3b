"""Makes gdb print a reel::Tensor as its type, shape and values: `source reel_gdb.py`.

It only reads memory, so it works on core files too.
"""

import struct
from typing import Any

import gdb

# In the order of reel::DType, with the codes of the struct module.
TYPES = [
    ("bool", "?"),
    ("int8", "b"),
    ("int16", "h"),
    ("int32", "i"),
    ("int64", "q"),
    ("uint8", "B"),
    ("uint16", "H"),
    ("uint32", "I"),
    ("uint64", "Q"),
    ("float16", "e"),
    ("bfloat16", "H"),
    ("float32", "f"),
    ("float64", "d"),
    ("variant", ""),
    ("string", ""),
    ("complex64", ""),
    ("complex128", ""),
]
MOST_AXES = 64
MOST_ELEMENTS = 1000


def read(address: int, codes: str) -> tuple[Any, ...]:
    memory = gdb.selected_inferior().read_memory(address, struct.calcsize(codes))
    return struct.unpack(codes, memory)


def small_vector(address: int) -> list[int]:
    items, count = read(address, "PI")
    if count > MOST_AXES:
        raise ValueError("no tensor has so many axes")
    return list(read(items, f"{count}q")) if count else []


def element(address: int, dtype: str, code: str) -> str:
    (value,) = read(address, code)
    if dtype == "bfloat16":
        (value,) = struct.unpack("f", struct.pack("I", value << 16))
    return f"{value:.8g}" if isinstance(value, float) else str(value).lower()


class Elements:
    """The ends of each long axis, up to a limit for all."""

    def __init__(self, dtype: str, code: str) -> None:
        self.dtype = dtype
        self.code = code
        self.left = MOST_ELEMENTS

    def text(self, address: int, axes: list[tuple[int, int]]) -> str:
        self.left -= 1
        if not axes:
            return element(address, self.dtype, self.code)
        (extent, stride), step = axes[0], struct.calcsize(self.code)
        shown = range(extent) if extent <= 8 else [0, 1, 2, -1, extent - 3, extent - 2, extent - 1]
        parts = [
            "..." if i < 0 or self.left <= 0 else self.text(address + i * stride * step, axes[1:])
            for i in shown
        ]
        return "[" + ", ".join(parts) + "]"


def describe(body: int) -> str:
    offsets = read(int(gdb.parse_and_eval("(long)&reel_tensor_offsets")), "7i")
    data_at, dtype_at, device_at, shape_at, strides_at, valued_at, ranked_at = offsets
    dtype, code = TYPES[read(body + dtype_at, "B")[0]]
    shape = small_vector(body + shape_at)
    extents = ", ".join("?" if extent < 0 else str(extent) for extent in shape)
    head = f"{dtype}[{extents if read(body + ranked_at, '?')[0] else '...'}]"
    on_gpu, index = read(body + device_at, "Bh")
    (data,) = read(body + data_at, "P")
    if not read(body + valued_at, "?")[0]:
        return f"{head} with no value yet"
    if on_gpu:
        return f"{head} on cuda:{index}"
    if not code or not data:
        return head
    axes = list(zip(shape, small_vector(body + strides_at), strict=True))
    return f"{head} {Elements(dtype, code).text(data, axes)}"


class TensorPrinter:
    def __init__(self, tensor: Any) -> None:
        self.body = int(tensor["body_"])

    def to_string(self) -> str:
        try:
            return describe(self.body) if self.body else "Tensor(undefined)"
        except (gdb.error, IndexError, OverflowError, ValueError):
            return f"Tensor(not readable, at {self.body:#x})"


def printer_for(value: Any) -> TensorPrinter | None:
    if value.type.code in (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF):
        value = value.referenced_value()
    is_tensor = value.type.unqualified().strip_typedefs().tag == "reel::Tensor"
    return TensorPrinter(value) if is_tensor else None


gdb.pretty_printers.append(printer_for)
