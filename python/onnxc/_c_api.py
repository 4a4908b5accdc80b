"""Calls <onnxc/runtime.h> through ctypes, which releases the GIL during every call."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Tuple, Union

from ._errors import Error, InputError
from ._installation import LIBRARY_VARIABLE, find_library
from ._numpy import np
from ._seeds import Seeds
from ._tensors import DeviceArray, OpenExtent, TensorInfo, Variant

if TYPE_CHECKING:
    from ._tensors import Array, Buffer

    # A Placement gets an output's description and its shape in this run. It returns the buffer to
    # write that output to, or None for a new array.
    Placement = Callable[[TensorInfo, Tuple[int, ...]], Optional[Buffer]]


class RefusedCallError(Error):
    """The runtime has refused an argument, such as a shape that no variant takes."""


class _ModuleOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("borrow_memory", c_size_t),
        ("gpu", c_size_t),
        ("map_file", c_size_t),
    )


class _ExecutorOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_size_t))


class _AxisInfo(ctypes.Structure):
    _fields_ = (("label", c_char_p), ("min", c_int64), ("max", c_int64), ("typical", c_int64))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("axes", POINTER(_AxisInfo)),
    )


class _MetadataEntry(ctypes.Structure):
    _fields_ = (
        ("key", c_void_p),
        ("key_bytes", c_size_t),
        ("value", c_void_p),
        ("value_bytes", c_size_t),
    )


_OPEN = -1
_UNBOUNDED = 2**63 - 1
_STATUS = c_int
_ERROR_OF_STATUS = {1: RefusedCallError, 9: InputError}
_SIGNATURES: Dict[str, Tuple[Any, List[Any]]] = {
    "onnxc_module_load_file": (_STATUS, [c_char_p, c_void_p, c_void_p]),
    "onnxc_module_load_folder": (_STATUS, [c_char_p, c_void_p, c_void_p]),
    "onnxc_module_load_memory": (_STATUS, [c_char_p, c_size_t, c_void_p, c_void_p]),
    "onnxc_module_release": (None, [c_void_p]),
    "onnxc_module_input_count": (c_size_t, [c_void_p]),
    "onnxc_module_output_count": (c_size_t, [c_void_p]),
    "onnxc_module_variant_count": (c_size_t, [c_void_p]),
    "onnxc_module_variant_input_info": (_STATUS, [c_void_p, c_size_t, c_size_t, c_void_p]),
    "onnxc_module_variant_output_info": (_STATUS, [c_void_p, c_size_t, c_size_t, c_void_p]),
    "onnxc_module_state_count": (c_size_t, [c_void_p]),
    "onnxc_module_variant_state_info": (_STATUS, [c_void_p, c_size_t, c_size_t, c_void_p]),
    "onnxc_module_metadata_count": (c_size_t, [c_void_p]),
    "onnxc_module_metadata_entry": (_STATUS, [c_void_p, c_size_t, c_void_p]),
    "onnxc_type_name": (c_char_p, [c_int]),
    "onnxc_executor_create": (_STATUS, [c_void_p, c_void_p, c_void_p]),
    "onnxc_executor_release": (None, [c_void_p]),
    "onnxc_executor_bind_input": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_bind_output": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_bind_device_input": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_bind_device_output": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_prepare_variant": (_STATUS, [c_void_p, c_void_p]),
    "onnxc_executor_set_input_shape": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_set_seed": (_STATUS, [c_void_p, c_uint64]),
    "onnxc_executor_run": (_STATUS, [c_void_p]),
    "onnxc_executor_own_output": (_STATUS, [c_void_p, c_size_t]),
    "onnxc_executor_get_output_shape": (
        _STATUS,
        [c_void_p, c_size_t, c_void_p, c_size_t, c_void_p],
    ),
    "onnxc_executor_get_output": (_STATUS, [c_void_p, c_size_t, c_void_p]),
    "onnxc_executor_reset_state": (_STATUS, [c_void_p]),
    "onnxc_executor_get_state": (_STATUS, [c_void_p, c_size_t, c_void_p]),
    "onnxc_executor_set_state": (
        _STATUS,
        [c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t],
    ),
    "onnxc_last_error": (c_char_p, []),
}


@functools.lru_cache(maxsize=None)
def _open_library(path: str) -> ctypes.CDLL:
    """Loads the library, whose calls raise an Error where they would return a failure."""

    def raise_failure(status: Any, *_call: object) -> Any:
        if status != 0:
            kind = _ERROR_OF_STATUS.get(status, Error)
            raise kind(library.onnxc_last_error().decode(errors="replace"))
        return status

    try:
        library = ctypes.CDLL(path)
        for name, (result, parameters) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
            if result is _STATUS:
                function.errcheck = raise_failure
    except (OSError, AttributeError) as error:
        raise Error(
            f"cannot load the onnxc runtime: {error}; `onnxc deploy` puts it beside the artifact, "
            f"or set {LIBRARY_VARIABLE} to its path"
        ) from None
    return library


def _release_with(owner: object, release: Callable[[c_void_p], None], handle: c_void_p) -> None:
    process = os.getpid()

    def release_unless_forked() -> None:
        if os.getpid() == process:  # A forked child would wait for threads that it lacks.
            release(handle)

    # At exit, a daemon thread may still be using the handle.
    weakref.finalize(owner, release_unless_forked).atexit = False


def _extent(info: _TensorInfo, axis: int) -> int:
    if info.shape[axis] != _OPEN:
        return int(info.shape[axis])
    about = info.axes[axis]
    most = None if about.max == _UNBOUNDED else about.max
    return OpenExtent(about.label.decode(), about.min, most, about.typical)


class Module:
    """Owns an onnxc_module, which is released with this object."""

    def __init__(self, source: Union[Path, bytes], gpu: int, map_file: bool) -> None:
        library = _open_library(find_library(source if isinstance(source, Path) else None))
        self.library = library
        self.handle = c_void_p()
        options = byref(_ModuleOptions(ctypes.sizeof(_ModuleOptions), gpu=gpu, map_file=map_file))
        if isinstance(source, bytes):
            library.onnxc_module_load_memory(source, len(source), options, byref(self.handle))
        elif source.is_dir():
            library.onnxc_module_load_folder(bytes(source), options, byref(self.handle))
        else:
            library.onnxc_module_load_file(bytes(source), options, byref(self.handle))
        _release_with(self, library.onnxc_module_release, self.handle)

    def variants(self) -> Tuple[Variant, ...]:
        return tuple(
            Variant(self._tensors(variant, "input"), self._tensors(variant, "output"))
            for variant in range(self.library.onnxc_module_variant_count(self.handle))
        )

    def states(self, variant: int) -> Tuple[TensorInfo, ...]:
        return self._tensors(variant, "state")

    def metadata(self) -> Dict[str, str]:
        entries = {}
        entry = _MetadataEntry()
        for index in range(self.library.onnxc_module_metadata_count(self.handle)):
            self.library.onnxc_module_metadata_entry(self.handle, index, byref(entry))
            key = ctypes.string_at(entry.key, entry.key_bytes).decode()
            entries[key] = ctypes.string_at(entry.value, entry.value_bytes).decode()
        return entries

    def _tensors(self, variant: int, role: str) -> Tuple[TensorInfo, ...]:
        count = getattr(self.library, f"onnxc_module_{role}_count")(self.handle)
        describe = getattr(self.library, f"onnxc_module_variant_{role}_info")
        tensors = []
        for index in range(count):
            pointer = POINTER(_TensorInfo)()
            describe(self.handle, variant, index, byref(pointer))
            info = pointer.contents
            dtype = np.dtype(self.library.onnxc_type_name(info.type).decode())
            shape = tuple(_extent(info, axis) for axis in range(info.rank))
            tensors.append(TensorInfo(info.name.decode(), dtype, shape))
        return tuple(tensors)


class Executor:
    """Owns an onnxc_executor. One thread of `process` uses it at a time."""

    def __init__(self, module: Module, threads: int) -> None:
        self.process = os.getpid()
        self._library = module.library
        self._handle = c_void_p()
        self._seeds: Optional[Seeds] = None
        options = _ExecutorOptions(struct_size=ctypes.sizeof(_ExecutorOptions), threads=threads)
        self._library.onnxc_executor_create(module.handle, byref(options), byref(self._handle))
        _release_with(self, self._library.onnxc_executor_release, self._handle)

    def follow(self, seeds: Optional[Seeds]) -> None:
        """Takes one of these seeds, unless it has one already. None leaves the system's."""
        if seeds and seeds is not self._seeds:
            self._library.onnxc_executor_set_seed(self._handle, seeds.take())
            self._seeds = seeds

    def prepare(self, inputs: "Sequence[Buffer]") -> None:
        """Binds the inputs, which the caller keeps until they have been run. Refuses bad sizes."""
        library, handle = self._library, self._handle
        for index, buffer in enumerate(inputs):
            if isinstance(buffer, DeviceArray):
                library.onnxc_executor_bind_device_input(
                    handle, index, buffer.address, buffer.nbytes
                )
            else:
                library.onnxc_executor_bind_input(handle, index, buffer.ctypes.data, buffer.nbytes)
            rank = len(buffer.shape)
            shape = (c_int64 * rank)(*buffer.shape)
            library.onnxc_executor_set_input_shape(handle, index, shape, rank)
        library.onnxc_executor_prepare_variant(handle, byref(c_size_t()))

    def run(self, infos: Sequence[TensorInfo], place: "Optional[Placement]" = None) -> List[Any]:
        """Returns each of the outputs in `infos`: a new array, or the buffer that `place` gave."""
        library = self._library
        bound = [self._bind_output(index, info, place) for index, info in enumerate(infos)]
        library.onnxc_executor_run(self._handle)
        return [
            self._copy(library.onnxc_executor_get_output, index) if buffer is None else buffer
            for index, buffer in enumerate(bound)
        ]

    def reset_state(self) -> None:
        self._library.onnxc_executor_reset_state(self._handle)

    def get_state(self, index: int) -> "Array":
        return self._copy(self._library.onnxc_executor_get_state, index)

    def set_state(self, index: int, array: "Array") -> None:
        shape = (c_int64 * array.ndim)(*array.shape)
        self._library.onnxc_executor_set_state(
            self._handle, index, shape, array.ndim, array.ctypes.data, array.nbytes
        )

    def _bind_output(
        self, index: int, info: TensorInfo, place: "Optional[Placement]"
    ) -> "Optional[Buffer]":
        """Returns None for an output whose size only the run knows."""
        library, handle = self._library, self._handle
        shape = info.shape
        if _OPEN in shape:
            extents = (c_int64 * len(shape))()
            library.onnxc_executor_get_output_shape(handle, index, extents, len(shape), None)
            shape = tuple(extents)
            if _OPEN in shape:
                library.onnxc_executor_own_output(handle, index)
                return None
        buffer = None if place is None else place(info, shape)
        if isinstance(buffer, DeviceArray):
            library.onnxc_executor_bind_device_output(handle, index, buffer.address, buffer.nbytes)
            return buffer
        array = np.empty(shape, info.dtype) if buffer is None else buffer
        library.onnxc_executor_bind_output(handle, index, array.ctypes.data, array.nbytes)
        return array

    def _copy(self, get: Callable[..., object], index: int) -> "Array":
        tensor = _Tensor()
        get(self._handle, index, byref(tensor))
        dtype = self._library.onnxc_type_name(tensor.type).decode()
        array = np.empty([tensor.shape[axis] for axis in range(tensor.rank)], dtype)
        if tensor.bytes != 0:
            ctypes.memmove(array.ctypes.data, tensor.data, tensor.bytes)
        return array
