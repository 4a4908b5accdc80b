"""What a case is made of: a model of one operator, and seeded inputs for it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Tensor = NDArray[Any]
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Problem:
    model: onnx.ModelProto
    inputs: dict[str, Tensor]


@dataclass(frozen=True)
class Case:
    name: str
    # Takes the scale, which is 1 or 10.
    build: Callable[[int], Problem]
    # The job at scale 10 is this many times the job at scale 1.
    growth: float = 10
    # Random numbers differ between the engines, so only their distributions are compared.
    is_random: bool = False
    # Computes the outputs from the inputs, where the peer's are too inexact to judge by.
    exact: Callable[..., list[Tensor]] | None = None


@dataclass(frozen=True)
class Constant:
    """An operand that is stored in the model. A bare array is an input of the run."""

    values: Tensor


Operand = Tensor | Constant | None


def node(op: str, *operands: Operand, outputs: int = 1, opset: int = 21, **rest: Any) -> Problem:
    """Returns a model of one node. `rest` holds its attributes, and perhaps its domain."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    results = [f"y{i}" for i in range(outputs)]
    nodes = [helper.make_node(op, names, results, **rest)]
    return graph(nodes, dict(zip(names, operands, strict=True)), results, opset)


def graph(
    nodes: list[onnx.NodeProto], operands: dict[str, Operand], results: list[str], opset: int = 21
) -> Problem:
    inputs = {name: x for name, x in operands.items() if isinstance(x, np.ndarray)}
    constants = {name: x.values for name, x in operands.items() if isinstance(x, Constant)}
    body = helper.make_graph(
        nodes,
        "case",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return Problem(helper.make_model(body, opset_imports=opsets, ir_version=10), inputs)


def _generator(*shape: int) -> np.random.Generator:
    return np.random.default_rng(shape)


@functools.cache
def _normal_numbers() -> Tensor:
    return _generator().standard_normal(1 << 23, dtype=np.float32)


def normal(*shape: int, seed: int = 0) -> Tensor:
    """Drawing millions of numbers for each case would take longer than timing it."""
    numbers = _normal_numbers()[int(_generator(seed, *shape).integers(1 << 16)) :]
    size = math.prod(shape)
    return (numbers[:size].copy() if size <= numbers.size else np.resize(numbers, size)).reshape(
        shape
    )


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return _generator(*shape).random(shape, dtype=np.float32) * np.float32(high - low) + low


def integers(high: int, *shape: int, dtype: DTypeLike = np.int64) -> Tensor:
    """Returns numbers from 0 up to `high`."""
    return _generator(high, *shape).integers(high, size=shape).astype(dtype)


def distinct(high: int, count: int) -> Tensor:
    return _generator(high, count).choice(high, count, replace=False)


def mask(share: float, *shape: int) -> Tensor:
    return uniform(0, 1, *shape) < share


def weights(*shape: int, seed: int = 0) -> Constant:
    return Constant(normal(*shape, seed=seed + 1) * np.float32(0.05))


def constant(values: ArrayLike, dtype: DTypeLike = np.int64) -> Constant:
    return Constant(np.array(values, dtype))


def floats(values: ArrayLike) -> Constant:
    return constant(values, np.float32)
