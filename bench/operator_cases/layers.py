"""Products, attention, norms, losses, recurrent layers and control flow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .problem import Case, Problem, constant, graph, integers, node, normal, weights

Shapes = Callable[[int], tuple[int, ...]]


def product(name: str, left: Shapes, right: Shapes, **attributes: Any) -> Case:
    """Both factors are inputs."""
    op = name.partition("/")[0]
    return Case(name, lambda n: node(op, normal(*left(n)), normal(*right(n), seed=1), **attributes))


def along(name: str, shape: Shapes, *parameters: int, **attributes: Any) -> Case:
    """The operator takes a vector of weights for each of `parameters`, of that length."""
    op = name.partition("/")[0]
    vectors = [
        constant(1 + weights(length, seed=i).values, "f4") for i, length in enumerate(parameters)
    ]
    return Case(name, lambda n: node(op, normal(*shape(n)), *vectors, **attributes))


def recurrent(name: str, batch: int, units: int, directions: int = 1) -> Case:
    op = name.partition("/")[0]
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * units

    def build(n: int) -> Problem:
        matrices = [weights(directions, rows, units, seed=seed) for seed in (0, 1)]
        direction = "forward" if directions == 1 else "bidirectional"
        x, bias = normal(40 * n, batch, units), weights(directions, 2 * rows)
        return node(op, x, *matrices, bias, hidden_size=units, direction=direction)

    return Case(name, build)


def attention(n: int, queries: int, keys: int, **attributes: Any) -> Problem:
    operands = [normal(n, 8, length, 64, seed=i) for i, length in enumerate([queries, keys, keys])]
    return node("Attention", *operands, opset=23, **attributes)


def rotary_embedding(n: int) -> Problem:
    tables = weights(5120, 32), weights(5120, 32, seed=1)
    positions = np.arange(512 * n)[None]
    return node("RotaryEmbedding", normal(1, 12, 512 * n, 64), *tables, positions, opset=23)


def subgraph(nodes: list[Any], inputs: list[str], outputs: list[str]) -> Any:
    def declared(names: list[str]) -> list[Any]:
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

    return helper.make_graph(nodes, "body", declared(inputs), declared(outputs))


def scan(n: int) -> Problem:
    """A state-space model's step: the state decays, and takes in a row."""
    steps = [
        helper.make_node("Mul", ["state", "decay"], ["kept"]),
        helper.make_node("Add", ["kept", "row"], ["next"]),
        helper.make_node("Tanh", ["next"], ["shown"]),
    ]
    body = subgraph(steps, ["state", "row"], ["next", "shown"])
    nodes = [helper.make_node("Scan", ["first", "x"], ["last", "y"], body=body, num_scan_inputs=1)]
    inputs = {"first": normal(1024), "x": normal(200 * n, 1024)}
    return graph(nodes, {**inputs, "decay": weights(1024)}, ["last", "y"])


def branch(n: int) -> Problem:
    sides = {
        side: subgraph([helper.make_node(op, ["x"], [side])], [], [side])
        for side, op in (("then_branch", "Relu"), ("else_branch", "Neg"))
    }
    nodes = [helper.make_node("If", ["condition"], ["y"], **sides)]
    return graph(nodes, {"condition": np.array(True), "x": normal(512 * n, 768)}, ["y"])


def restacked(n: int) -> Problem:
    nodes = [
        helper.make_node("SplitToSequence", ["x"], ["parts"], axis=1, keepdims=0),
        helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=0, new_axis=1),
    ]
    return graph(nodes, {"x": normal(64 * n, 16, 384)}, ["y"])


FAMILIES = {
    "Matrices": [
        Case("MatMul/weights", lambda n: node("MatMul", normal(64 * n, 768), weights(768, 768))),
        Case("MatMul/one-row", lambda n: node("MatMul", normal(1, 768), weights(768, 768 * n))),
        product("MatMul/inputs", lambda n: (128 * n, 384), lambda _: (384, 512)),
        product("MatMul/vector", lambda n: (1000 * n, 384), lambda _: (384,)),
        product("MatMul/points", lambda n: (50_000 * n, 3), lambda _: (3, 3)),
        product("MatMul/small-batches", lambda n: (5000 * n, 4, 4), lambda n: (5000 * n, 4, 4)),
        product("MatMul/long-sums", lambda n: (16, 10_000 * n), lambda n: (10_000 * n, 16)),
        product("Gemm/transposed", lambda _: (8, 384), lambda n: (1000 * n, 384), transB=1),
        product(
            "Einsum/scores",
            lambda n: (n, 128, 8, 64),
            lambda n: (n, 128, 8, 64),
            equation="bqhd,bkhd->bhqk",
        ),
        product(
            "Einsum/masks",
            lambda _: (1, 100, 64),
            lambda n: (1, 64, 32 * n, 64),
            equation="bqc,bchw->bqhw",
        ),
        product(
            "Einsum/row-dots",
            lambda n: (512 * n, 384),
            lambda n: (512 * n, 384),
            equation="ij,ij->i",
        ),
        product("Einsum/outer", lambda n: (4096 * n,), lambda _: (64,), equation="i,j->ij"),
        along("Det/3x3", lambda n: (5000 * n, 3, 3)),
        along("Det/16x16", lambda n: (100 * n, 16, 16)),
    ],
    "Attention": [
        Case("Attention/encoder", lambda n: attention(n, 197, 197)),
        Case("Attention/causal", lambda n: attention(n, 256, 256, is_causal=1)),
        Case("Attention/one-query", lambda n: attention(1, 1, 512 * n)),
        Case("RotaryEmbedding", rotary_embedding),
    ],
    "Normalisation": [
        along("Softmax/rows", lambda n: (2048 * n, 197)),
        along("Softmax/vocabulary", lambda n: (1, 150_000 * n)),
        along("Softmax/short-rows", lambda n: (50_000 * n, 2)),
        along("Softmax/channels", lambda n: (1, 21, 128 * n, 128), axis=1),
        along("Softmax/columns", lambda n: (512 * n, 512), axis=0),
        along("LogSoftmax", lambda n: (80 * n, 5000)),
        along("Hardmax", lambda n: (400 * n, 1000)),
        along("LayerNormalization/rows", lambda n: (512 * n, 768), 768, 768),
        along("LayerNormalization/short-rows", lambda n: (16384 * n, 24), 24, 24),
        along("RMSNormalization", lambda n: (512 * n, 768), 768, opset=23),
        along("BatchNormalization", lambda n: (1, 64, 80 * n, 80), 64, 64, 64, 64),
        along("InstanceNormalization", lambda n: (1, 32, 112 * n, 112), 32, 32),
        along("GroupNormalization", lambda n: (1, 320, 32 * n, 32), 320, 320, num_groups=32),
        along("LpNormalization", lambda n: (1, 256, 30 * n, 40), axis=1),
        along("LRN", lambda n: (1, 96, 27 * n, 55), size=5),
        along("MeanVarianceNormalization", lambda n: (n, 64, 80, 80)),
    ],
    "Losses": [
        Case(
            "SoftmaxCrossEntropyLoss",
            lambda n: node(
                "SoftmaxCrossEntropyLoss", normal(40 * n, 10_000), integers(10_000, 40 * n)
            ),
        ),
        Case(
            "NegativeLogLikelihoodLoss",
            lambda n: node(
                "NegativeLogLikelihoodLoss",
                normal(n, 21, 128, 128),
                integers(21, n, 128, 128),
                reduction="none",
            ),
        ),
    ],
    "Recurrent layers": [
        recurrent("LSTM/one-sequence", 1, 256),
        recurrent("LSTM/bidirectional", 1, 64, directions=2),
        recurrent("LSTM/batch", 16, 128),
        recurrent("GRU/one-sequence", 1, 256),
        recurrent("GRU/batch", 64, 32),
        recurrent("RNN", 4, 128),
    ],
    "Control flow": [Case("Scan", scan), Case("If", branch)],
    "Sequences and optionals": [Case("SplitToSequence", restacked)],
}
