"""Gives a model seeded weights that compress well, however a compiler packs them.

A layer has `PERIOD` random filters, and the one from input channel i to output channel o is number
(`STEP` * o + i) mod `PERIOD`. Tiling the channels, or transforming each filter as Winograd's method
does, leaves long repeats. Dense kernels do the same work as for any other weights. Both numbers are
prime, so a kernel that confuses channels, tiles or filter taps still gets another result.
"""

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch_graph import TorchGraph

PERIOD = 509
STEP = 97
SEED = 1
# Most units pass their ReLU, which keeps a deep network from magnifying rounding errors.
BIAS_MEAN = 0.5
BIAS_DEVIATION = 0.3


def give_patterned_weights(model: onnx.ModelProto, image: Tensor) -> None:
    """Replaces all weights, scaled so that the signal from images like this one stays alive."""
    generator = torch.Generator().manual_seed(SEED)
    graph = TorchGraph(model, "cpu")
    values = graph.constants | {graph.input: _variations(image)}
    for step in graph.steps:
        if step.operator in ("Conv", "Gemm"):
            _, weight, bias = step.inputs
            values[weight] = _pattern(values[weight].shape, generator)
            values[bias] = torch.zeros_like(values[bias])
            variance, mean = torch.var_mean(step.run(values).transpose(0, 1).flatten(1), dim=1)
            scale = variance.mean().rsqrt()
            values[weight] *= scale
            values[bias].normal_(BIAS_MEAN, BIAS_DEVIATION, generator=generator).sub_(mean * scale)
        values[step.output] = step.run(values)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(values[tensor.name].numpy(), tensor.name))


def _pattern(shape: torch.Size, generator: torch.Generator) -> Tensor:
    outputs, inputs, *window = shape
    filters = torch.randn(PERIOD, *window, generator=generator)
    return filters[(STEP * torch.arange(outputs)[:, None] + torch.arange(inputs)) % PERIOD]


def _variations(image: Tensor) -> Tensor:
    """The image with its colours rotated, and mirrored negatives of those."""
    rotated = torch.cat([image.roll(shift, dims=1) for shift in range(3)])
    return torch.cat([rotated, -rotated.flip(3)])
