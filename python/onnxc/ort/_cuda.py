"""Calls NVIDIA's driver, to name a GPU and to move tensors to and from its memory."""

import contextlib
import ctypes
import functools
import os
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import TYPE_CHECKING, Any, Iterator, List, Optional, Sequence

from .._numpy import np
from .._tensors import DeviceArray, address_of, byte_size
from ._errors import Fail

if TYPE_CHECKING:
    from .._tensors import Array, Buffer

# The runtime looks for the driver in the same places.
_LIBRARIES = [
    folder + name
    for folder in ("", "/usr/lib/aarch64-linux-gnu/tegra/", "/usr/lib/aarch64-linux-gnu/nvidia/")
    for name in ("libcuda.so.1", "libcuda.so.1.1", "libcuda.so")
]
# These attributes are the number of multiprocessors, and the compute capability.
_TARGET_ATTRIBUTES = (16, 75, 76)


@functools.lru_cache(maxsize=None)
def driver() -> Optional[ctypes.CDLL]:
    """Loads the driver but does not start it, which would be slow and spoil a later fork."""
    for name in _LIBRARIES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return None


def _call(function: str, *arguments: object) -> None:
    library = driver()
    if library is None:
        raise Fail("NVIDIA's driver, libcuda.so.1, does not load; install it, or use the CPU")
    status = getattr(library, function)(*arguments)
    if status != 0:
        reason = c_char_p()
        library.cuGetErrorString(status, byref(reason))
        raise Fail(f"{function} failed with error {status}: {(reason.value or b'').decode()}")


def _device(gpu: int) -> c_int:
    device = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), gpu)
    return device


def identify(gpu: int) -> List[object]:
    """Returns all that the compiler's target for this GPU depends on."""
    device = _device(gpu)
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), device)
    number = c_int()
    _call("cuDriverGetVersion", byref(number))
    identity = [name.value.decode(errors="replace"), number.value]
    for attribute in _TARGET_ATTRIBUTES:
        _call("cuDeviceGetAttribute", byref(number), attribute, device)
        identity.append(number.value)
    return identity


@functools.lru_cache(maxsize=None)
def _primary_context(gpu: int) -> c_void_p:
    """The runtime and PyTorch work in this context too. It is retained until the process ends."""
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _device(gpu))
    return context


@contextlib.contextmanager
def _current(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _free(gpu: int, address: c_void_p, process: int) -> None:
    if os.getpid() == process:
        with contextlib.suppress(Fail), _current(gpu):  # A lost GPU has nothing to free.
            _call("cuMemFree_v2", address)


def allocate(gpu: int, shape: Sequence[int], dtype: "np.dtype[Any]") -> DeviceArray:
    address = c_void_p()
    with _current(gpu):
        _call("cuMemAlloc_v2", byref(address), c_size_t(max(byte_size(shape, dtype), 1)))
    array = DeviceArray(gpu, address.value or 0, shape, dtype)
    weakref.finalize(array, _free, gpu, address, os.getpid()).atexit = False
    return array


def wait_for_stream(gpu: int, stream: int) -> None:
    with _current(gpu):
        _call("cuStreamSynchronize", c_void_p(stream))


def _transfer(function: str, gpu: int, target: "Buffer", source: "Buffer") -> None:
    if source.nbytes > 0:
        addresses = c_void_p(address_of(target)), c_void_p(address_of(source))
        with _current(gpu):
            _call(function, *addresses, c_size_t(source.nbytes))


def on_host(buffer: "Buffer") -> "Array":
    """Returns an array itself, and a copy of what lies on a GPU."""
    if not isinstance(buffer, DeviceArray):
        return buffer
    array = np.empty(buffer.shape, buffer.dtype)
    _transfer("cuMemcpyDtoH_v2", buffer.gpu, array, buffer)
    return array


def copy(source: "Buffer", target: "Buffer") -> None:
    """Copies between dense buffers of one shape and type, wherever they lie."""
    if isinstance(target, DeviceArray):
        _transfer("cuMemcpyHtoD_v2", target.gpu, target, on_host(source))
    else:
        target[...] = on_host(source)
