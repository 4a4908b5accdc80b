"""The onnxc runtime's C API, and the CUDA driver's name for the GPU, through ctypes."""

import ctypes
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

SIMULATOR_PREFIX = "onnxc simulator: "


class OnnxcError(Exception):
    """A failure that the runtime reported."""


class Executor:
    """A loaded artifact with one input and one output. It lives until the process ends."""

    def __init__(self, library: Path, artifact: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        self._library.onnxc_last_error.restype = ctypes.c_char_p
        module, self._executor = c_void_p(), c_void_p()
        self._check(self._library.onnxc_module_load_file(bytes(artifact), None, byref(module)))
        self._check(self._library.onnxc_executor_create(module, None, byref(self._executor)))

    def bind(self, kind: str, address: int, size: int) -> None:
        """The kind is input, output, device_input or device_output."""
        call = getattr(self._library, f"onnxc_executor_bind_{kind}")
        self._check(call(self._executor, c_size_t(0), c_void_p(address), c_size_t(size)))

    def run(self) -> None:
        self._check(self._library.onnxc_executor_run(self._executor))

    def run_on_stream(self, stream: int) -> None:
        self._check(self._library.onnxc_executor_run_on_stream(self._executor, c_void_p(stream)))

    def _check(self, status: int) -> None:
        if status != 0:
            raise OnnxcError(self._library.onnxc_last_error().decode(errors="replace"))


def gpu_name() -> str:
    """Names the first GPU. A CUDA artifact must have been loaded, which starts the driver."""
    driver = ctypes.CDLL("libcuda.so.1")
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuDeviceGet(byref(device), 0) or driver.cuDeviceGetName(name, len(name), device):
        raise OnnxcError("the CUDA driver does not name its first device")
    return name.value.decode(errors="replace")
