"""Convolutions and matrix products, each with the ways in which CLBlast can compute it."""

from ctypes import c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from clblast_library import Clblast, Enqueue
from toolchain import Array, BenchmarkError, check_output

Pair = tuple[int, int]
Methods = dict[str, list[Enqueue]]  # Each is built, has run once and gave NumPy's result.


@dataclass(frozen=True)
class Convolution:
    """Of one image, with no groups and no bias."""

    image: tuple[int, ...]  # Channels, height and width.
    filters: int
    kernel: Pair
    pads: Pair
    strides: Pair
    dilations: Pair

    def methods(self, clblast: Clblast) -> Methods:
        image, weights = _random(self.image, (self.filters, self.image[0], *self.kernel))
        expected = self._reference(image, weights)
        window = [*self.image, *self.kernel, *self.pads, *self.strides, *self.dilations]
        pixels, terms = expected[0].size, weights[0].size
        gemm = partial(clblast.gemm, (self.filters, pixels, terms))
        on_image, on_weights = clblast.upload(image), clblast.upload(weights)
        result = clblast.buffer(expected.size)
        methods = {
            "Convgemm": [clblast.convgemm(window, self.filters, [on_image, on_weights, result])]
        }
        if (self.kernel, self.pads, self.strides) == ((1, 1), (0, 0), (1, 1)):
            methods["Gemm"] = [gemm(on_weights, on_image, result)]
        else:
            columns = clblast.buffer(terms * pixels)
            im2col = clblast.im2col(window, on_image, columns)
            methods["im2col and Gemm"] = [im2col, gemm(on_weights, columns, result)]
        return _checked(clblast, methods, result, expected, str(self))

    def _reference(self, image: Array, weights: Array) -> Array:
        padded = np.pad(image, [(0, 0), *((pad, pad) for pad in self.pads)])
        spans = [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilations, strict=True)]
        steps = (slice(None, None, step) for step in (1, *self.strides, *self.dilations))
        windows = sliding_window_view(padded, (1, *spans))[:, :, :, 0][tuple(steps)]
        return np.tensordot(weights, windows, axes=([1, 2, 3], [0, 3, 4]))

    def __str__(self) -> str:
        image, kernel = ("x".join(map(str, sizes)) for sizes in (self.image, self.kernel))
        return f"{image} to {self.filters}, {kernel}, stride {self.strides[0]}"


@dataclass(frozen=True)
class MatrixProduct:
    rows: int
    columns: int
    terms: int

    def operands(self) -> list[Array]:
        return _random((self.rows, self.terms), (self.terms, self.columns))

    def methods(self, clblast: Clblast) -> Methods:
        a, b = self.operands()
        expected = a @ b
        result = clblast.buffer(expected.size)
        sizes = (self.rows, self.columns, self.terms)
        methods = {"Gemm": [clblast.gemm(sizes, clblast.upload(a), clblast.upload(b), result)]}
        return _checked(clblast, methods, result, expected, str(self))

    def save(self, model: Path) -> None:
        """Writes a model of one node, named as this product, whose operands are both inputs."""
        shapes = {
            "a": (self.rows, self.terms),
            "b": (self.terms, self.columns),
            "c": (self.rows, self.columns),
        }
        a, b, c = (
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in shapes.items()
        )
        node = onnx.helper.make_node("MatMul", ["a", "b"], ["c"], str(self))
        graph = onnx.helper.make_graph([node], str(self), [a, b], [c])
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model_gen_version(graph, opset_imports=opsets), model)

    def __str__(self) -> str:
        return f"matmul_{self.rows}x{self.columns}x{self.terms}"


Layer = Convolution | MatrixProduct


def dense_convolutions(model: Path) -> dict[str, Layer]:
    """By the name of the ONNX node."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(model), data_prop=True).graph
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in [*graph.input, *graph.value_info, *graph.output]
    }
    found: dict[str, Layer] = {}
    for node in graph.node:
        attributes = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
        if node.op_type != "Conv" or attributes.get("group", 1) != 1:
            continue
        image, pads = shapes[node.input[0]], attributes.get("pads", [0] * 4)
        if len(image) != 4 or image[0] != 1 or pads[:2] != pads[2:]:
            raise BenchmarkError(f"{node.name}: need one image, padded alike on both sides")
        found[node.name] = Convolution(
            image=tuple(image[1:]),
            filters=shapes[node.output[0]][1],
            kernel=tuple(attributes["kernel_shape"]),
            pads=tuple(pads[:2]),
            strides=tuple(attributes.get("strides", (1, 1))),
            dilations=tuple(attributes.get("dilations", (1, 1))),
        )
    return found


def _random(*shapes: tuple[int, ...]) -> list[Array]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def _checked(
    clblast: Clblast, methods: Methods, result: c_void_p, expected: Array, layer: str
) -> Methods:
    for name, steps in methods.items():
        clblast.write(result, np.zeros_like(expected))
        clblast.mean_ms(steps, runs=1)
        check_output(f"{layer}, {name}", clblast.download(result, expected.shape), expected)
    return methods
