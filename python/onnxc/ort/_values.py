"""An OrtValue is a tensor on the host or on a GPU."""

import ctypes
from typing import TYPE_CHECKING, Any, List, Optional, Sequence

from .._numpy import np
from .._tensors import DeviceArray, address_of, byte_size
from . import _cuda, _errors

if TYPE_CHECKING:
    from .._tensors import Array, Buffer

# These are ONNX's numbers for the element types that numpy has too.
_ONNX_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_DLPACK_HOST = 1
_DLPACK_REFUSAL = "DLPack is supported only on the host; bind a GPU's tensor by its address"


def type_string(numpy_name: str) -> str:
    """Returns a text such as "tensor(float)"."""
    return f"tensor({_ONNX_NAMES.get(numpy_name, numpy_name)})"


def dtype_of(element_type: Any) -> "np.dtype[Any]":
    """Takes ONNX's number of a type, its type string, or anything that numpy takes."""
    if not isinstance(element_type, (int, str)):
        element_type = np.dtype(element_type).name
    for name, number in _ONNX_NUMBERS.items():
        if element_type in (name, number, type_string(name)):
            return np.dtype(name)
    raise _errors.NotImplemented(
        f"tensors of the type {element_type} are not supported; use one of {list(_ONNX_NUMBERS)}"
    )


def gpu_of(device_type: str, device_id: Optional[int]) -> Optional[int]:
    """Returns None for the host."""
    if device_type not in ("cpu", "cuda", "gpu"):
        raise _errors.NotImplemented(f"there is no device {device_type!r}; use 'cpu' or 'cuda'")
    return None if device_type == "cpu" else device_id or 0


def new_buffer(gpu: Optional[int], shape: Sequence[int], dtype: "np.dtype[Any]") -> "Buffer":
    return np.empty(shape, dtype) if gpu is None else _cuda.allocate(gpu, shape, dtype)


def buffer_at(
    gpu: Optional[int], address: int, shape: Sequence[int], dtype: "np.dtype[Any]"
) -> "Buffer":
    """Refers to memory that the program owns."""
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0 or (not address and 0 not in shape):
        raise _errors.InvalidArgument(f"no tensor of shape {shape} lies at the address {address}")
    if 0 in shape:
        return new_buffer(None, shape, dtype)
    if gpu is not None:
        return DeviceArray(gpu, address, shape, dtype)
    memory = (ctypes.c_char * byte_size(shape, dtype)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def dense(array: "Array") -> "Array":
    """Returns the array itself if the runtime can read it in place, and else a copy."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


class OrtValue:
    """An OrtValue on the host shares its memory with the dense array that it was made of."""

    def __init__(self, buffer: "Buffer") -> None:
        self._buffer = buffer

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: "Array", device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        array = dense(np.asarray(numpy_obj))
        if gpu_of(device_type, device_id) is None:
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return cls(new_buffer(gpu_of(device_type, device_id), shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> "OrtValue":
        """Shares the memory of a tensor on the host, such as PyTorch's."""
        if data.__dlpack_device__()[0] != _DLPACK_HOST:
            raise _errors.NotImplemented(_DLPACK_REFUSAL)
        return cls(dense(np.from_dlpack(data)))

    def __dlpack__(self, **options: Any) -> Any:
        return self._on_host_for_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._on_host_for_dlpack().__dlpack_device__()

    def _on_host_for_dlpack(self) -> "Array":
        if isinstance(self._buffer, DeviceArray):
            raise _errors.NotImplemented(_DLPACK_REFUSAL)
        return self._buffer

    def numpy(self) -> "Array":
        return _cuda.on_host(self._buffer)

    def __array__(self, dtype: Any = None, copy: Optional[bool] = None) -> "Array":
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source = data._buffer if isinstance(data, OrtValue) else dense(data)
        if (source.shape, source.dtype) != (self._buffer.shape, self._buffer.dtype):
            raise _errors.InvalidArgument(
                f"the value is {self._buffer.dtype}{self.shape()}, and cannot be updated with "
                f"{source.dtype}{list(source.shape)}"
            )
        _cuda.copy(source, self._buffer)

    def shape(self) -> List[int]:
        return list(self._buffer.shape)

    def data_type(self) -> str:
        return type_string(self._buffer.dtype.name)

    def element_type(self) -> int:
        return _ONNX_NUMBERS[self._buffer.dtype.name]

    def device_name(self) -> str:
        return "cuda" if isinstance(self._buffer, DeviceArray) else "cpu"

    def data_ptr(self) -> int:
        return address_of(self._buffer)

    def tensor_size_in_bytes(self) -> int:
        return self._buffer.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False
