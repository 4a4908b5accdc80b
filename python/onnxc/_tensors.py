"""Describes a model's tensors, and checks arrays against them."""

from typing import TYPE_CHECKING, Any, List, Mapping, NamedTuple, Optional, Sequence, Tuple, Union

from ._errors import InputError
from ._numpy import np

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]
    Buffer = Union[Array, "DeviceArray"]


class OpenExtent(int):
    """An OpenExtent stands in a shape for an extent that may differ between runs. It equals -1."""

    label: str  # This is the model's name for the axis, or "".
    min: int
    max: Optional[int]
    typical: int

    def __new__(cls, label: str, least: int, most: Optional[int], typical: int) -> "OpenExtent":
        extent = super().__new__(cls, -1)
        extent.label, extent.min, extent.max, extent.typical = label, least, most, typical
        return extent

    def __reduce__(self) -> Tuple[Any, ...]:
        return OpenExtent, (self.label, self.min, self.max, self.typical)

    def __repr__(self) -> str:
        if self.max is None and self.min <= 1:
            return self.label or "?"
        bounds = f"{self.min}..{'' if self.max is None else self.max}"
        return f"{self.label}={bounds}" if self.label else bounds


class TensorInfo(NamedTuple):
    name: str
    dtype: "np.dtype[Any]"
    shape: Tuple[int, ...]


class DeviceArray:
    """A DeviceArray refers to a dense, row-major tensor in the memory of a CUDA GPU."""

    def __init__(
        self, gpu: int, address: int, shape: Sequence[int], dtype: "np.dtype[Any]"
    ) -> None:
        self.gpu = gpu
        self.address = address
        self.shape = tuple(map(int, shape))
        self.dtype = dtype
        self.nbytes = byte_size(self.shape, dtype)


def byte_size(shape: Sequence[int], dtype: "np.dtype[Any]") -> int:
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    return size


def address_of(buffer: "Buffer") -> int:
    return buffer.address if isinstance(buffer, DeviceArray) else buffer.ctypes.data


class Variant(NamedTuple):
    """A variant is the model at one set of input shapes."""

    inputs: Tuple[TensorInfo, ...]
    outputs: Tuple[TensorInfo, ...]


def _takes_extent(own: int, given: int) -> bool:
    if isinstance(own, OpenExtent):
        return own.min <= given and (own.max is None or given <= own.max)
    return own == given


def takes_shape(info: TensorInfo, shape: Tuple[int, ...]) -> bool:
    return len(shape) == len(info.shape) and all(map(_takes_extent, info.shape, shape))


def _check_names(given: object, infos: Sequence[TensorInfo]) -> None:
    names = [info.name for info in infos]
    if not isinstance(given, Mapping):
        example = ", ".join(f"{name!r}: array" for name in names)
        raise InputError(f"the inputs are a {type(given).__name__}; give a dict: {{{example}}}")
    faults = [f"the model has no input {name!r}" for name in given if name not in names]
    faults += [f"input {name!r} is missing" for name in names if name not in given]
    if faults:
        raise InputError(f"{', and '.join(faults)}; the model's inputs are {names}")


def dense_array(value: object, info: TensorInfo) -> "Array":
    array = np.asarray(value)
    if array.dtype.name != info.dtype.name:  # Names match whatever the byte order.
        raise InputError(
            f"input {info.name!r} is {array.dtype.name}, and the model takes {info.dtype.name}; "
            f"convert it with numpy.asarray(..., dtype={info.dtype.name!r})"
        )
    if array.dtype == np.uint8 and array.ndim == 3 and len(info.shape) == 4:
        array = array[None]  # A camera's frame comes without the batch axis that its input has.
    return np.require(array, info.dtype, ["C", "A"])


def dense_inputs(given: Mapping[str, object], infos: Sequence[TensorInfo]) -> "List[Array]":
    """Returns the arrays in the model's order. Only those that are not C-contiguous are copied."""
    _check_names(given, infos)
    return [dense_array(given[info.name], info) for info in infos]


def select_variant(arrays: "Sequence[Array]", variants: Sequence[Variant]) -> Variant:
    shapes = [array.shape for array in arrays]
    offered = [[info.shape for info in variant.inputs] for variant in variants]
    if shapes in offered:
        return variants[offered.index(shapes)]
    for variant in variants:
        if all(map(takes_shape, variant.inputs, shapes)):
            return variant

    for index, info in enumerate(variants[0].inputs):
        if not any(takes_shape(variant.inputs[index], shapes[index]) for variant in variants):
            choices = sorted({variant[index] for variant in offered})
            raise InputError(
                f"input {info.name!r} has shape {shapes[index]}, and the model takes "
                f"{' or '.join(map(str, choices))}; reshape it, or compile for that shape"
            )
    raise InputError(
        f"the inputs' shapes {shapes} do not go together; "
        f"the model takes {' or '.join(map(str, offered))}"
    )
