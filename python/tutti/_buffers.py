"""Finds where an array's elements lie, by NumPy's array interface or by DLPack, without copying them."""

import ctypes
import math
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

# ncclDataType_t, by the name that NumPy and PyTorch give the type.
TYPES = {
    "int8": 0, "uint8": 1, "int32": 2, "uint32": 3, "int64": 4, "uint64": 5, "float16": 6, "float32": 7, "float64": 8,
    "bfloat16": 9, "float8_e4m3fn": 10, "float8_e5m2": 11,
}  # fmt: skip


class Buffer(NamedTuple):
    address: int
    elements: int
    element_bytes: int
    type_name: str
    gpu: int | None = None
    is_read_only: bool = False
    owner: object = None  # It keeps the memory alive.

    @property
    def size(self) -> int:
        """In bytes."""
        return self.elements * self.element_bytes


class _DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    ]


_READ_ONLY, _IS_COPIED = 1, 2
_HOST_DEVICES, _GPU_DEVICES = {1, 3}, {2, 13}  # Plain and pinned; plain and managed.
_LEGACY_STREAM = 1
_KINDS = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _scattered(name: str) -> ValueError:
    return ValueError(f"{name} is not contiguous. Pass a copy whose elements lie in C order")


def _of_numpy(array: Any, name: str) -> Buffer:
    if array.dtype.hasobject:
        raise TypeError(f"{name} holds Python objects, which cannot be sent")
    if not array.flags.c_contiguous:
        raise _scattered(name)
    if not array.flags.aligned:
        raise ValueError(f"{name} is not aligned to its elements")
    address, is_read_only = array.__array_interface__["data"]
    # A NumPy scalar gives the address of a copy that is gone at once.
    if not hasattr(array, "__setitem__"):
        raise TypeError(f"{name} is a scalar. Pass an array")
    type_name = array.dtype.name if array.dtype.isnative else array.dtype.str
    return Buffer(address, array.size, array.itemsize, type_name, None, is_read_only, array)


def _of_dlpack(array: Any, name: str, stream: int) -> Buffer:
    device_type, device = array.__dlpack_device__()
    if device_type not in _HOST_DEVICES | _GPU_DEVICES:
        raise ValueError(f"{name} is neither in host memory nor on a CUDA GPU")
    gpu = device if device_type in _GPU_DEVICES else None
    options = {} if gpu is None else {"stream": stream or _LEGACY_STREAM}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # That is how a producer from before DLPack 1.0 answers.
        capsule = array.__dlpack__(**options)
    kind = _capsule_name(capsule)
    if kind == b"dltensor":
        tensor, flags = _DLTensor.from_address(_capsule_pointer(capsule, kind)), 0
    else:
        managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, kind))
        tensor, flags = managed.tensor, managed.flags
    shape = tensor.shape[: tensor.ndim]
    if tensor.strides and math.prod(shape) > 0:
        for axis, length in enumerate(shape):
            if length > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]):
                raise _scattered(name)
    if tensor.bits % 8 != 0:
        raise TypeError(f"{name} has elements of {tensor.bits} bits, which are not whole bytes")
    type_name = _KINDS.get(tensor.code, f"DLPack type {tensor.code}").format(tensor.bits)
    is_read_only = bool(flags & (_READ_ONLY | _IS_COPIED))
    address = (tensor.data or 0) + tensor.byte_offset
    return Buffer(address, math.prod(shape) * tensor.lanes, tensor.bits // 8, type_name, gpu, is_read_only, capsule)


def buffer_of(array: object, name: str, stream: int) -> Buffer:
    """On a GPU, `stream` is made to wait for the array's producer."""
    if isinstance(array, Buffer):
        return array
    if hasattr(array, "flags") and hasattr(array, "__array_interface__"):
        return _of_numpy(array, name)
    if hasattr(array, "__dlpack__"):
        return _of_dlpack(array, name, stream)
    raise TypeError(f"{name} is a {type(array).__name__}, and must be a NumPy array or have __dlpack__")
