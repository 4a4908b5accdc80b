"""CLBlast's C API, and as much of OpenCL's as it needs, through ctypes."""

import ctypes
import time
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from toolchain import Array, BenchmarkError

Enqueue = Callable[[], None]

CL_DEVICE_TYPE_ALL = c_uint64(0xFFFFFFFF)
CL_DEVICE_NAME = 0x102B
CL_MEM_READ_WRITE = c_uint64(1)
ROW_MAJOR, NO_TRANSPOSE, CROSS_CORRELATION = 101, 111, 151
ZERO = c_size_t(0)


class Clblast:
    """CLBlast on the machine's one OpenCL device. Its routines return what enqueues them."""

    def __init__(self) -> None:
        try:
            self._opencl = ctypes.CDLL("libOpenCL.so.1")
            self._clblast = ctypes.CDLL("libclblast.so.1")
        except OSError as error:
            raise BenchmarkError(f"{error}; install libclblast1 and an OpenCL driver") from None
        device = self._only_device()
        name = ctypes.create_string_buffer(256)
        _call(self._opencl.clGetDeviceInfo, device, CL_DEVICE_NAME, c_size_t(len(name)), name, None)
        self.device_name = name.value.decode(errors="replace")
        self._context = _create(self._opencl.clCreateContext, None, 1, byref(device), None, None)
        self._queue = _create(self._opencl.clCreateCommandQueue, self._context, device, c_uint64(0))
        self._buffers: list[c_void_p] = []

    def buffer(self, floats: int) -> c_void_p:
        """Allocates device memory, which lives until `release_buffers`."""
        size = c_size_t(4 * max(floats, 1))
        buffer = _create(self._opencl.clCreateBuffer, self._context, CL_MEM_READ_WRITE, size, None)
        self._buffers.append(buffer)
        return buffer

    def upload(self, array: Array) -> c_void_p:
        buffer = self.buffer(array.size)
        self.write(buffer, array)
        return buffer

    def write(self, buffer: c_void_p, array: Array) -> None:
        self._copy(self._opencl.clEnqueueWriteBuffer, buffer, array)

    def download(self, buffer: c_void_p, shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, np.float32)
        self._copy(self._opencl.clEnqueueReadBuffer, buffer, array)
        return array

    def release_buffers(self) -> None:
        while self._buffers:
            _call(self._opencl.clReleaseMemObject, self._buffers.pop())

    def mean_ms(self, steps: list[Enqueue], runs: int) -> float:
        """Enqueues the runs back to back, so that they share one wait for the device."""
        start = time.perf_counter()
        for step in steps * runs:
            step()
        _call(self._opencl.clFinish, self._queue)
        return (time.perf_counter() - start) * 1e3 / runs

    def gemm(self, sizes: tuple[int, int, int], a: c_void_p, b: c_void_p, c: c_void_p) -> Enqueue:
        """c[m, n] = a[m, k] b[k, n]. Its temporary memory is allocated ahead of the runs."""
        m, n, k = map(c_size_t, sizes)
        form = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, m, n, k)
        queue, spare_bytes = byref(self._queue), c_size_t()
        layouts = (ZERO, k, ZERO, n, ZERO, n)
        _call(self._clblast.CLBlastSGemmTempBufferSize, *form, *layouts, queue, byref(spare_bytes))
        spare = self.buffer(spare_bytes.value // 4)
        operands = (c_float(1), a, ZERO, k, b, ZERO, n, c_float(0), c, ZERO, n)
        routine = self._clblast.CLBlastSgemmWithTempBuffer
        return lambda: _call(routine, *form, *operands, queue, None, spare)

    def im2col(self, window: list[int], image: c_void_p, columns: c_void_p) -> Enqueue:
        """The window is channels, then height and width of image, kernel, pad, stride, dilation."""
        return self._windowed(self._clblast.CLBlastSim2col, window, [image, columns])

    def convgemm(self, window: list[int], filters: int, buffers: list[c_void_p]) -> Enqueue:
        """The buffers are one image, the weights and the result."""
        return self._windowed(self._clblast.CLBlastSconvgemm, [*window, filters, 1], buffers)

    def _windowed(self, routine: Any, sizes: list[int], buffers: list[c_void_p]) -> Enqueue:
        arguments = [*map(c_size_t, sizes), *(word for one in buffers for word in (one, ZERO))]
        return lambda: _call(routine, CROSS_CORRELATION, *arguments, byref(self._queue), None)

    def _copy(self, function: Any, buffer: c_void_p, array: Array) -> None:
        host = (c_size_t(array.nbytes), c_void_p(array.ctypes.data))
        _call(function, self._queue, buffer, True, ZERO, *host, 0, None, None)

    def _only_device(self) -> c_void_p:
        """With one device, onnxc cannot have chosen another."""
        platforms, count = (c_void_p * 16)(), c_uint()
        self._opencl.clGetPlatformIDs(len(platforms), platforms, byref(count))
        devices = []
        for platform in platforms[: count.value]:
            found, count = (c_void_p * 16)(), c_uint()
            arguments = (CL_DEVICE_TYPE_ALL, len(found), found, byref(count))
            self._opencl.clGetDeviceIDs(c_void_p(platform), *arguments)
            devices += found[: count.value]
        if len(devices) != 1:
            raise BenchmarkError(
                f"found {len(devices)} OpenCL devices, and need exactly one; "
                "name one driver's .icd file in OCL_ICD_VENDORS"
            )
        return c_void_p(devices[0])


def _call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise BenchmarkError(f"{function.__name__} failed with status {status}")


def _create(function: Any, *arguments: object) -> c_void_p:
    status = c_int()
    function.restype = c_void_p
    handle = function(*arguments, byref(status))
    if status.value:
        raise BenchmarkError(f"{function.__name__} failed with status {status.value}")
    return c_void_p(handle)
