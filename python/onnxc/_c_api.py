"""Calls <onnxc/runtime.h> through ctypes, which releases the GIL during every call."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Sequence, Tuple, Union

import numpy as np

from ._errors import Error, InputError
from ._installation import LIBRARY_VARIABLE, find_library
from ._tensors import TensorInfo, Variant

if TYPE_CHECKING:
    from ._tensors import Array


class _ModuleOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("borrow_memory", c_size_t),
        ("gpu", c_size_t),
        ("map_file", c_size_t),
    )


class _ExecutorOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_size_t))


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
    )


_STATUS = c_int
_INVALID_INPUT = 9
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
    "onnxc_type_name": (c_char_p, [c_int]),
    "onnxc_executor_create": (_STATUS, [c_void_p, c_void_p, c_void_p]),
    "onnxc_executor_release": (None, [c_void_p]),
    "onnxc_executor_bind_input": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_bind_output": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_set_input_shape": (_STATUS, [c_void_p, c_size_t, c_void_p, c_size_t]),
    "onnxc_executor_run": (_STATUS, [c_void_p]),
    "onnxc_last_error": (c_char_p, []),
}


@functools.lru_cache(maxsize=None)
def _open_library(path: str) -> ctypes.CDLL:
    """Loads the library, whose calls raise an Error where they would return a failure."""

    def raise_failure(status: Any, *_call: object) -> Any:
        if status != 0:
            kind = InputError if status == _INVALID_INPUT else Error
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

    def _tensors(self, variant: int, role: str) -> Tuple[TensorInfo, ...]:
        count = getattr(self.library, f"onnxc_module_{role}_count")(self.handle)
        describe = getattr(self.library, f"onnxc_module_variant_{role}_info")
        tensors = []
        for index in range(count):
            pointer = POINTER(_TensorInfo)()
            describe(self.handle, variant, index, byref(pointer))
            info = pointer.contents
            dtype = np.dtype(self.library.onnxc_type_name(info.type).decode())
            shape = tuple(info.shape[axis] for axis in range(info.rank))
            tensors.append(TensorInfo(info.name.decode(), dtype, shape))
        return tuple(tensors)


class Executor:
    """Owns an onnxc_executor. One thread of `process` uses it at a time."""

    def __init__(self, module: Module, threads: int) -> None:
        self.process = os.getpid()
        self._library = module.library
        self._handle = c_void_p()
        options = _ExecutorOptions(struct_size=ctypes.sizeof(_ExecutorOptions), threads=threads)
        self._library.onnxc_executor_create(module.handle, byref(options), byref(self._handle))
        _release_with(self, self._library.onnxc_executor_release, self._handle)

    def run(self, inputs: "Sequence[Array]", outputs: "Sequence[Array]") -> None:
        library, handle = self._library, self._handle
        for index, array in enumerate(inputs):
            library.onnxc_executor_bind_input(handle, index, array.ctypes.data, array.nbytes)
            shape = (c_int64 * array.ndim)(*array.shape)
            library.onnxc_executor_set_input_shape(handle, index, shape, array.ndim)
        for index, array in enumerate(outputs):
            library.onnxc_executor_bind_output(handle, index, array.ctypes.data, array.nbytes)
        library.onnxc_executor_run(handle)
