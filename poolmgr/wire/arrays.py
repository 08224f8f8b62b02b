"""Packs and reads NumPy arrays. This file, and so numpy, is imported only when the data holds one."""

import math
import re
from typing import Any

import numpy
from msgpack import packb, unpackb

_PLAIN_DTYPE = re.compile(r"[<>|][biufcSUVmM]\d{1,9}(\[\w{1,12}\])?", re.ASCII)
_ELEMENTS_AT = 16  # the elements start at a multiple of this in the extension's data, so they are aligned
_BEFORE_DESCRIPTION = 10  # the signature, the kind, and the description's length
_MAX_DESCRIPTION = 2**16 - _ELEMENTS_AT
_MAX_ELEMENTS = 2**26  # as many as the largest payload has bytes
_BYTE = numpy.dtype(numpy.uint8)


def plain_scalar(scalar: numpy.generic) -> Any:
    """Return the Python value of a NumPy scalar."""
    if isinstance(scalar, numpy.floating):
        return float(scalar)
    if isinstance(scalar, numpy.complexfloating):
        return complex(scalar)
    if isinstance(scalar, numpy.datetime64 | numpy.timedelta64) and isinstance(scalar.item(), int):
        return scalar.astype(f"{scalar.dtype.kind}8[us]").item()  # Python's times have no nanoseconds
    return scalar.item()


def pack(array: numpy.ndarray[Any, Any]) -> tuple[bytes, memoryview]:
    """Return the start of an array's body, and its elements. Those of a contiguous array are not copied."""
    if type(array) not in (numpy.ndarray, numpy.memmap, numpy.recarray, numpy.matrix):
        raise TypeError(f"cannot send a {type(array).__name__}: send the plain arrays that it consists of")
    if array.dtype.hasobject:
        raise TypeError("cannot send an array of objects: convert it with astype() or tolist()")
    dtype = _describe(array.dtype)
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    description = packb([dtype, array.shape, order])
    try:
        fits = len(description) <= _MAX_DESCRIPTION and _dtype(dtype) == array.dtype
    except ValueError:
        fits = False
    if not fits:
        raise TypeError(f"cannot send an array of {array.dtype.name}: convert it to a plain dtype")
    description += bytes(-(_BEFORE_DESCRIPTION + len(description)) % _ELEMENTS_AT)
    elements = numpy.ascontiguousarray(array.T if order == "F" else array).reshape(-1).view(_BYTE)
    return len(description).to_bytes(2) + description, elements.data


def read(data: bytes, start: int) -> numpy.ndarray[Any, Any]:
    """Return a writable array for the body at `start`. It takes over `data`, which nothing else may use."""
    end = start + 2 + int.from_bytes(data[start : start + 2])
    described, shape, order = unpackb(data[start + 2 : end].rstrip(b"\0"))
    dtype = _dtype(described)
    if order not in ("C", "F") or _count(shape) * dtype.itemsize != len(data) - end:
        raise ValueError
    # This is NumPy's way to adopt the memory of a bytes object. `frombuffer` would make it read-only.
    memory = numpy.empty(0, _BYTE)
    memory.__setstate__((1, (len(data),), _BYTE, False, data))  # type: ignore[arg-type]
    array = numpy.ndarray(shape, dtype, memory, end, order=order)
    return array if array.flags.aligned else array.copy(order)


def _describe(dtype: numpy.dtype[Any]) -> Any:
    if dtype.subdtype is not None:
        return [_describe(dtype.base), list(dtype.shape)]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
    fields = [[name, _describe(dtype.fields[name][0]), dtype.fields[name][1]] for name in dtype.names]
    return {"fields": fields, "itemsize": dtype.itemsize}


def _dtype(described: Any) -> numpy.dtype[Any]:
    """Build a dtype from `_describe`'s result. No description gives one that holds objects."""
    dtype: numpy.dtype[Any]
    match described:
        case str() if _PLAIN_DTYPE.fullmatch(described):
            dtype = numpy.dtype(described)
        case [base, shape] if _count(shape):
            dtype = numpy.dtype((_dtype(base), tuple(shape)))
        case {"fields": fields, "itemsize": int(itemsize)}:
            names, formats, offsets = zip(*fields, strict=True)
            formats = tuple(map(_dtype, formats))
            dtype = numpy.dtype(
                {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
            )
        case _:
            raise ValueError
    if dtype.itemsize <= 0:  # a few bytes could then stand for any number of elements
        raise ValueError
    return dtype


def _count(shape: Any) -> int:
    """Return a shape's number of elements. An empty array is limited too, since its rows can be iterated."""
    if type(shape) is not list or len(shape) > 64 or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError
    if math.prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise ValueError
    return math.prod(shape)
