"""The C library, through ctypes, which releases the GIL during each call."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Mapping
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

Settings = Mapping[str, str | int]


class Error(RuntimeError):
    """A failure that the library reports. `code` is its ncclResult_t."""

    def __init__(self, message: str, code: int = 5) -> None:
        super().__init__(message)
        self.code = code


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


_COLLECTIVE = [c_void_p, c_void_p, c_size_t, c_int]
_QUEUE = [c_void_p, c_void_p]  # The communicator and the stream.
_PARAMETERS: dict[str, list[type]] = {
    "ncclCommInitRank": [c_void_p, c_int, UniqueId, c_int],
    "ncclAllReduce": [*_COLLECTIVE, c_int, *_QUEUE],
    "ncclReduceScatter": [*_COLLECTIVE, c_int, *_QUEUE],
    "ncclReduce": [*_COLLECTIVE, c_int, c_int, *_QUEUE],
    "ncclBroadcast": [*_COLLECTIVE, c_int, *_QUEUE],
    "ncclGather": [*_COLLECTIVE, c_int, *_QUEUE],
    "ncclScatter": [*_COLLECTIVE, c_int, *_QUEUE],
    "ncclAllGather": [*_COLLECTIVE, *_QUEUE],
    "ncclAlltoAll": [*_COLLECTIVE, *_QUEUE],
    "ncclSend": [c_void_p, c_size_t, c_int, c_int, *_QUEUE],
    "ncclRecv": [c_void_p, c_size_t, c_int, c_int, *_QUEUE],
    "tuttiScheduleShow": [c_char_p, c_int, c_int, c_size_t, c_void_p],
}


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libnccl.so.2"))
    for name, parameters in _PARAMETERS.items():
        getattr(loaded, name).argtypes = parameters
    loaded.ncclGetLastError.restype = loaded.tuttiGetVersion.restype = c_char_p
    return loaded


def check(result: int, comm: c_void_p | None = None) -> None:
    if result != 0:
        raise Error(library().ncclGetLastError(comm).decode(errors="replace"), result)


def c_integer(name: str, value: int) -> int:
    """ctypes would cut off what does not fit an int, and does not know NumPy's integers."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}, and must be an integer")
    if not -(2**31) <= value < 2**31:
        raise ValueError(f"{name} is {value}, which is out of range")
    return int(value)


def version() -> str:
    """Tutti's version, as "major.minor.patch"."""
    return str(library().tuttiGetVersion().decode())


@contextlib.contextmanager
def variables(settings: Settings) -> Iterator[None]:
    """What this thread makes meanwhile has these NCCL_ and TUTTI_ variables, whatever the environment says."""
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            check(library().tuttiSetThreadVariable(name.encode(), str(value).encode()))
            stack.callback(library().tuttiSetThreadVariable, name.encode(), None)
        yield
