"""Seeded models whose independent layers between them call for every CUDA template.

Their extents are random, so most leave partial tiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, shape_inference


@dataclass(frozen=True)
class Extents:
    """The largest that a model's layers have."""

    channels: int
    side: int  # Of an image.
    matrix: int


SMALL = Extents(channels=24, side=8, matrix=40)
LARGE = Extents(channels=160, side=30, matrix=400)


class LayerModel:
    """An ONNX model under construction, with an array for each of its inputs."""

    def __init__(self, seed: int, is_integer: bool = False) -> None:
        self.random = np.random.default_rng(seed)
        self.inputs: dict[str, NDArray[Any]] = {}
        self.is_integer = is_integer
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high, endpoint=True))

    def input(self, *shape: int) -> str:
        if self.is_integer:
            return self.input_of(self.random.integers(0, 256, shape, dtype=np.uint8))
        return self.input_of(self.random.standard_normal(shape, dtype=np.float32))

    def input_of(self, array: NDArray[Any]) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def constant(self, array: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return str(self._constants[-1].name)

    def weights(self, *shape: int, terms: int) -> str:
        """Floats are scaled so that a sum of `terms` products stays near 1."""
        if self.is_integer:
            return self.constant(self.random.integers(-127, 128, shape, dtype=np.int8))
        return self.constant(self.random.standard_normal(shape, dtype=np.float32) / terms**0.5)

    def node(self, operator: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Returns the first output. Those that no node reads become the model's outputs."""
        name = f"{operator}{len(self._nodes)}"
        results = [f"{name}.{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(operator, inputs, results, name, **attributes))
        return results[0]

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def scalar(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def save_inputs(self) -> None:
        for name, array in self.inputs.items():
            np.save(f"{name}.npy", array)

    def finish(self) -> onnx.ModelProto:
        read = {name for node in self._nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        graph = helper.make_graph(self._nodes, "layers", inputs, [], self._constants)
        opsets = [helper.make_opsetid("", 17)]
        model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
        values = shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
        model.graph.output.extend(value for value in values if value.name not in read)
        return model


def every_template(seed: int, extents: Extents, is_integer: bool) -> Iterator[LayerModel]:
    """Models of integers have only the convolutions and products, whose sums are exact."""
    builders = [_plain_layers, _fused_convolutions]
    if not is_integer:
        builders += [_transformer_layers, _selections]
    for add_layers in builders:
        model = LayerModel(seed, is_integer)
        add_layers(model, extents)
        yield model


def _plain_layers(model: LayerModel, extents: Extents) -> None:
    channels = model.between(16, extents.channels)
    _convolutions(model, extents, channels, taps=3)
    _convolutions(model, extents, channels + 1, taps=1)
    _convolutions(model, extents, channels, model.between(2, 5), stride=2)
    _convolutions(model, extents, model.between(1, 4), model.between(3, 7), model.between(1, 2))
    _convolutions(model, extents, 9, taps=3, groups=3)
    _convolutions(model, extents, channels, 3, model.between(1, 2), groups=channels)
    _products(model, extents, rows=model.between(5, extents.matrix))
    _products(model, extents, rows=model.between(1, 4))
    _long_products(model, extents)
    rows, depth, columns = (model.between(5, extents.matrix) for _ in range(3))
    factors = model.input(2, rows, depth), model.input(2, depth, columns)
    model.node("MatMulInteger" if model.is_integer else "MatMul", *factors)
    if not model.is_integer:
        _pools_and_rows(model, extents)
        _irregular_layers(model, extents)


def _convolutions(
    model: LayerModel, extents: Extents, channels: int, taps: int, stride: int = 1, groups: int = 1
) -> None:
    """Floats pass through two, since in fp16 only a tensor between layers holds halves."""
    height, width = (stride * model.between(4, extents.side) for _ in range(2))
    x = model.input(model.between(1, 2), channels, height, width)
    window = {"strides": [stride] * 2, "pads": [taps // 2] * 4, "group": groups}
    for _ in range(1 if model.is_integer else 2):
        filters = channels if groups > 1 else model.between(16, extents.channels)
        shape = (filters, channels // groups, taps, taps)
        weights = model.weights(*shape, terms=channels // groups * taps**2)
        if model.is_integer:
            zero_point = model.constant(np.array(model.between(1, 254), np.uint8))
            model.node("ConvInteger", x, weights, zero_point, outputs=1, **window)
        else:
            bias = model.weights(filters, terms=1)
            x = model.node("Relu", model.node("Conv", x, weights, bias, outputs=1, **window))
        channels = filters


def _products(model: LayerModel, extents: Extents, rows: int) -> None:
    depth, middle, columns = (model.between(16, extents.matrix) for _ in range(3))
    x, weights = model.input(rows, depth), model.weights(depth, middle, terms=depth)
    if model.is_integer:
        model.node("MatMulInteger", x, weights)
    else:
        x = model.node("Tanh", model.node("MatMul", x, weights))
        model.node("MatMul", x, model.weights(middle, columns, terms=middle))


def _long_products(model: LayerModel, extents: Extents) -> None:
    """A deep pipeline needs many K tiles, whose rows are aligned for `cp.async`."""
    for _ in range(3):
        depth, columns = 64 * model.between(6, 10), 16 * model.between(2, 4)
        x = model.input(model.between(20, extents.matrix), depth)
        weights = model.weights(depth, columns, terms=depth)
        if model.is_integer:
            model.node("MatMulInteger", x, weights)
        else:
            model.node("MatMul", model.node("Tanh", x), weights)


def _pools_and_rows(model: LayerModel, extents: Extents) -> None:
    side = model.between(5, extents.side)
    x = model.input(1, model.between(3, extents.channels), side, side + 1)
    x = model.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = model.node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    model.node("GlobalAveragePool", x)
    # Few and long rows may be split among blocks. Each shape is a task, with a config of its own.
    for rows in (1, 2, 3):
        model.node("ReduceSumSquare", model.input(rows, model.between(4_000, 9_000)), axes=[1])


def _irregular_layers(model: LayerModel, extents: Extents) -> None:
    length = model.between(10, extents.matrix)
    x = model.input(3, length)
    model.node("CumSum", x, model.constant(np.array(1, np.int64)))
    model.node("TopK", x, model.constant(np.array([5], np.int64)), outputs=2)
    indices = model.constant(model.random.integers(0, length, (3, 7)))
    model.node("ScatterElements", x, indices, model.input(3, 7), axis=1, reduction="add")
    # A large state may be stepped by many blocks.
    for operator, gates, least in (("LSTM", 4, 4), ("LSTM", 4, 64), ("GRU", 3, 64)):
        features, hidden = model.between(4, 24), least + model.between(0, extents.channels)
        weights = [model.weights(1, gates * hidden, k, terms=k) for k in (features, hidden)]
        model.node(operator, model.input(3, 2, features), *weights, hidden_size=hidden)


def _selections(model: LayerModel, extents: Extents) -> None:
    """The sizes of these outputs depend on data, so their model is no single CUDA graph."""
    count = model.between(10, extents.matrix)
    model.node("NonZero", model.node("Relu", model.input(3, count)))
    boxes, scores = model.input(1, count, 4), model.input(1, 2, count)
    model.node("NonMaxSuppression", boxes, scores, model.integers(5), model.scalar(0.3))


def _fused_convolutions(model: LayerModel, extents: Extents) -> None:
    """Each chain comes twice, since its stages may also run separately."""

    def layer(x: str, channels: int, filters: int, taps: int = 1, **window: Any) -> str:
        terms = channels // window.get("group", 1)
        weights = model.weights(filters, terms, taps, taps, terms=terms * taps**2)
        window["pads"] = [taps // 2] * 4
        if model.is_integer:
            sums = model.node("ConvInteger", x, weights, **window)
            return model.node("Cast", sums, to=onnx.TensorProto.UINT8)
        bias = model.weights(filters, terms=1)
        return model.node("Tanh", model.node("Conv", x, weights, bias, **window))

    for stride, taps in ((1, 3), (2, 5)):
        if not model.is_integer:
            # A camera's frame becomes floats within the first convolution.
            shape = (1, model.between(8, 2 * extents.side), model.between(8, 2 * extents.side), 3)
            frame = model.input_of(model.random.integers(0, 256, shape, dtype=np.uint8))
            planes = model.node("Transpose", frame, perm=[0, 3, 1, 2])
            x = model.node("Cast", planes, to=onnx.TensorProto.FLOAT)
            layer(model.node("Div", x, model.scalar(255)), 3, 16, taps, strides=[stride] * 2)
        narrow, wide, squeezed = 8, model.between(16, extents.channels), model.between(4, 12)
        height, width = (stride * model.between(4, extents.side) for _ in range(2))
        x = layer(model.input(model.between(1, 2), 3, height, width), 3, narrow)
        x = layer(layer(x, narrow, wide), wide, wide, taps, group=wide, strides=[stride] * 2)
        if not model.is_integer:
            gate = layer(model.node("GlobalAveragePool", x), wide, squeezed)
            x = layer(model.node("Mul", x, layer(gate, squeezed, wide)), wide, wide + 1)
            wide += 1
        # Two heads on one image become one wider convolution.
        for filters in (5, 18):
            model.node("Transpose", layer(x, wide, filters, taps), perm=[0, 2, 3, 1])


def _transformer_layers(model: LayerModel, extents: Extents) -> None:
    tokens = model.between(9, extents.matrix)
    _attention(model, queries=tokens, cached=0, groups=1, mask=None)
    _attention(model, queries=tokens + 1, cached=0, groups=1, mask="padding")
    _attention(model, queries=model.between(9, 20), cached=tokens, groups=2, mask="causal")
    for queries in (1, model.between(2, 8)):
        _attention(model, queries, model.between(1, 4 * extents.matrix), groups=2, mask="padding")

    for length in (model.between(20, 4 * extents.matrix), 8 * model.between(2, 40)):
        shape = (model.between(2, extents.side), length)
        model.node("Softmax", model.input(*shape))
        summed = model.node("Add", model.input(*shape), model.input(*shape))
        normed = model.node("LayerNormalization", summed, model.weights(length, terms=1))
        model.node("Transpose", normed)
        x = model.input(*shape)
        squares = model.node("ReduceMean", model.node("Mul", x, x), axes=[1])
        model.node("Div", x, model.node("Sqrt", model.node("Add", squares, model.scalar(1e-5))))
    image = model.input(1, 3, 4 * extents.side, model.between(60, 90))
    model.node("InstanceNormalization", image, *(model.weights(3, terms=1) for _ in range(2)))


def _attention(model: LayerModel, queries: int, cached: int, groups: int, mask: str | None) -> None:
    """Spells attention out as exporters do. `groups` heads of queries share one of keys."""
    heads, size, keys = model.between(1, 2), 8 * model.between(1, 8), cached + queries
    width = model.between(16, 40)
    x = model.node("Tanh", model.input(1, queries, width))

    def project(count: int) -> str:
        rows = model.node("MatMul", x, model.weights(width, count * size, terms=width))
        split = model.node("Reshape", rows, model.integers(1, queries, count, size))
        return model.node("Transpose", split, perm=[0, 2, 1, 3])

    def of_all_keys() -> str:
        own = project(heads)
        if cached:
            own = model.node("Concat", model.input(1, heads, cached, size), own, axis=2)
        if groups == 1:
            return own
        own = model.node("Unsqueeze", own, model.integers(2))
        own = model.node("Expand", own, model.integers(1, heads, groups, keys, size))
        return model.node("Reshape", own, model.integers(1, heads * groups, keys, size))

    query, key, value = project(heads * groups), of_all_keys(), of_all_keys()
    scores = model.node("MatMul", query, model.node("Transpose", key, perm=[0, 1, 3, 2]))
    scores = model.node("Mul", scores, model.scalar(size**-0.5))
    if mask == "causal":
        is_seen = model.constant(np.tri(queries, keys, cached, dtype=np.bool_))
        scores = model.node("Where", is_seen, scores, model.scalar(-np.inf))
    elif mask == "padding":
        is_padding = model.node("Greater", model.input(1, 1, 1, keys), model.scalar(0.5))
        bias = model.node("Where", is_padding, model.scalar(-1e4), model.scalar(0))
        scores = model.node("Add", scores, bias)
    model.node("MatMul", model.node("Softmax", scores), value)
