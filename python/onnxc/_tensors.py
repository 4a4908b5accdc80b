"""Describes a model's tensors, and checks arrays against them."""

from typing import TYPE_CHECKING, Any, List, Mapping, NamedTuple, Sequence, Tuple

import numpy as np

from ._errors import InputError

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]


class TensorInfo(NamedTuple):
    name: str
    dtype: "np.dtype[Any]"
    shape: Tuple[int, ...]


class Variant(NamedTuple):
    """A variant is the model at one set of input shapes."""

    inputs: Tuple[TensorInfo, ...]
    outputs: Tuple[TensorInfo, ...]


def _check_names(given: object, infos: Sequence[TensorInfo]) -> None:
    names = [info.name for info in infos]
    if not isinstance(given, Mapping):
        example = ", ".join(f"{name!r}: array" for name in names)
        raise InputError(f"the inputs are a {type(given).__name__}; give a dict: {{{example}}}")
    faults = [f"the model has no input {name!r}" for name in given if name not in names]
    faults += [f"input {name!r} is missing" for name in names if name not in given]
    if faults:
        raise InputError(f"{', and '.join(faults)}; the model's inputs are {names}")


def _dense_array(value: object, info: TensorInfo) -> "Array":
    array = np.asarray(value)
    if array.dtype.name != info.dtype.name:  # Names match whatever the byte order.
        raise InputError(
            f"input {info.name!r} is {array.dtype.name}, and the model takes {info.dtype.name}; "
            f"convert it with numpy.asarray(..., dtype={info.dtype.name!r})"
        )
    return np.require(array, info.dtype, ["C", "A"])


def dense_inputs(given: Mapping[str, object], infos: Sequence[TensorInfo]) -> "List[Array]":
    """Returns the arrays in the model's order. Only those that are not C-contiguous are copied."""
    _check_names(given, infos)
    return [_dense_array(given[info.name], info) for info in infos]


def select_variant(arrays: "Sequence[Array]", variants: Sequence[Variant]) -> Variant:
    shapes = [array.shape for array in arrays]
    offered = [[info.shape for info in variant.inputs] for variant in variants]
    if shapes in offered:
        return variants[offered.index(shapes)]

    for index, info in enumerate(variants[0].inputs):
        choices = sorted({variant[index] for variant in offered})
        if shapes[index] not in choices:
            raise InputError(
                f"input {info.name!r} has shape {shapes[index]}, and the model takes "
                f"{' or '.join(map(str, choices))}; reshape it, or compile for that shape"
            )
    raise InputError(
        f"the inputs' shapes {shapes} do not go together; "
        f"the model takes {' or '.join(map(str, offered))}"
    )
