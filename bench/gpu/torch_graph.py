"""Runs a convolutional network's ONNX graph in PyTorch, so that no model library is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]


def _padding(attributes: Attributes) -> list[int]:
    pads: list[int] = attributes.get("pads", [0, 0, 0, 0])
    if pads[:2] != pads[2:]:
        raise ValueError(f"PyTorch cannot pad unevenly, by {pads}")
    return pads[:2]


def _conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
    groups = attributes.get("group", 1)
    return functional.conv2d(x, weight, bias, strides, _padding(attributes), dilations, groups)


def _gemm(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if {"alpha": 1, "beta": 1} | attributes != {"alpha": 1, "beta": 1, "transB": 1}:
        raise ValueError(f"a Gemm with {attributes} is not a linear layer")
    return functional.linear(x, weight, bias)


def _window(attributes: Attributes) -> Attributes:
    return {
        "kernel_size": attributes["kernel_shape"],
        "stride": attributes.get("strides", 1),
        "padding": _padding(attributes),
        "ceil_mode": bool(attributes.get("ceil_mode", 0)),
    }


# Each is the call that torchvision's own module makes. `measure_model` checks the whole network's
# output, so a form of an operator that these get wrong is not timed.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, x, y: x + y,
    "AveragePool": lambda attributes, x: functional.avg_pool2d(
        x, **_window(attributes), count_include_pad=bool(attributes.get("count_include_pad", 0))
    ),
    "Clip": lambda _, x, low, high: functional.hardtanh(x, low, high),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _conv,
    "Flatten": lambda _, x: x.flatten(1),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: functional.adaptive_avg_pool2d(x, 1),
    "HardSigmoid": lambda _, x: functional.hardsigmoid(x),
    "HardSwish": lambda _, x: functional.hardswish(x),
    "MaxPool": lambda attributes, x: functional.max_pool2d(x, **_window(attributes)),
    "Mul": lambda _, x, y: x * y,
    "Relu": lambda _, x: functional.relu(x),
    "Sigmoid": lambda _, x: torch.sigmoid(x),
}


@dataclass(frozen=True)
class Step:
    """One node of the graph."""

    operator: str
    attributes: Attributes
    inputs: list[str]
    output: str

    def run(self, values: dict[str, Any]) -> Tensor:
        return OPERATORS[self.operator](self.attributes, *(values[name] for name in self.inputs))


class TorchGraph:
    """A model with one input and one output, with its weights on a device.

    It computes in `dtype`, but takes and gives float32.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        device: str,
        *,
        channels_last: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        graph = model.graph
        self.input: str = graph.input[0].name
        self.output: str = graph.output[0].name
        self._channels_last = channels_last
        self._dtype = dtype
        self.constants: dict[str, Any] = {
            tensor.name: self._lay_out(torch.tensor(numpy_helper.to_array(tensor), device=device))
            for tensor in graph.initializer
        }
        self.steps: list[Step] = []
        for node in graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            if node.op_type in OPERATORS:
                self.steps.append(Step(node.op_type, attributes, list(node.input), node.output[0]))
            elif node.op_type == "Constant" and not attributes["value"].dims:
                # As a number: reading a tensor's value would end a CUDA graph's capture.
                self.constants[node.output[0]] = numpy_helper.to_array(attributes["value"]).item()
            else:
                known = ", ".join(OPERATORS)
                raise ValueError(f"node {node.name} is a {node.op_type}; the peer runs {known}")
        self._last_reader = {name: step for step in self.steps for name in step.inputs}

    def __call__(self, images: Tensor) -> Tensor:
        values = self.constants | {self.input: self._lay_out(images)}
        for step in self.steps:
            values[step.output] = step.run(values)
            # As in an eager module, dead tensors are freed, so their memory is reused while cached.
            for name in step.inputs:
                if self._last_reader[name] is step and name != self.output:
                    values.pop(name, None)
        output: Tensor = values[self.output]
        return output.float()

    def _lay_out(self, tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            tensor = tensor.to(self._dtype)
        if self._channels_last and tensor.dim() == 4:
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor
