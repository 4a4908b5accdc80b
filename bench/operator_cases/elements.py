"""Operators that work element by element, and reductions."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from .problem import Case, constant, floats, integers, mask, node, normal, uniform, weights

ROWS, COLUMNS = 512, 768


def unary(op: str, within: tuple[float, float] | None = None, **attributes: Any) -> Case:
    def operand(n: int) -> Any:
        return uniform(*within, ROWS * n, COLUMNS) if within else normal(ROWS * n, COLUMNS)

    name = "/".join([op, *map(str, attributes.values())])
    return Case(name, lambda n: node(op, operand(n), **attributes))


def binary(op: str, form: str, *other: int) -> Case:
    """`other` is the second operand's shape, in which -1 stands for the first one's rows."""

    def second(n: int) -> Any:
        return uniform(0.5, 2, *(ROWS * n if extent < 0 else extent for extent in other))

    return Case(f"{op}/{form}", lambda n: node(op, uniform(1, 9, ROWS * n, COLUMNS), second(n)))


def on_integers(op: str, dtype: DTypeLike, **attributes: Any) -> Case:
    def operands(n: int) -> list[Any]:
        return [integers(high, ROWS * n, COLUMNS, dtype=dtype) + 1 for high in (200, 7)]

    return Case(f"{op}/{np.dtype(dtype)}", lambda n: node(op, *operands(n), **attributes))


def cast(source: DTypeLike, target: DTypeLike) -> Case:
    to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    return Case(
        f"Cast/{np.dtype(source)}-{np.dtype(target)}",
        lambda n: node("Cast", uniform(0, 100, ROWS * n, COLUMNS).astype(source), to=to),
    )


# The shapes that are reduced, with their axes. A negative extent grows with the scale.
REDUCED_FORMS = {
    "rows": ((-512, 768), [1]),
    "columns": ((-512, 768), [0]),
    "channels": ((1, 21, -128, 160), [1]),
    "short-rows": ((-131072, 3), [1]),
    "few-columns": ((-131072, 3), [0]),
    "middle": ((-8, 128, 384), [1]),
    "one-line": ((1, -400000), [1]),
    "outer-axes": ((-8, 64, 28, 28), [0, 2, 3]),
}


def reduction(op: str, form: str, dtype: DTypeLike = np.float32) -> Case:
    extents, axes = REDUCED_FORMS[form]

    def build(n: int) -> Any:
        shape = [-extent * n if extent < 0 else extent for extent in extents]
        x = uniform(0.99, 1.01, *shape) if op == "ReduceProd" else normal(*shape)
        x = x if dtype == np.float32 else (x * 100).astype(dtype)
        return node(op, x, axis=axes[0]) if op.startswith("Arg") else node(op, x, constant(axes))

    return Case(f"{op}/{form}" + ("" if dtype == np.float32 else f"-{np.dtype(dtype)}"), build)


def random(op: str, **attributes: Any) -> Case:
    return Case(op, lambda n: node(op, uniform(0, 1, ROWS * n, COLUMNS), **attributes), 10, True)


FAMILIES = {
    "Activations": [
        *map(unary, ["Relu", "LeakyRelu", "Sigmoid", "HardSwish", "Elu", "Selu", "Softplus"]),
        *map(unary, ["Softsign", "Mish", "Gelu"]),
        unary("Gelu", approximate="tanh"),
        Case("Clip", lambda n: node("Clip", normal(ROWS * n, COLUMNS), floats(0), floats(1))),
        Case("PRelu", lambda n: node("PRelu", normal(n, 64, 80, 80), weights(64, 1, 1))),
    ],
    "Arithmetic, comparison and logic": [
        *map(unary, ["Exp", "Tanh", "Erf", "Round", "Sign", "IsNaN"]),
        *(unary(op, (0.1, 100)) for op in ("Log", "Sqrt", "Reciprocal")),
        binary("Add", "alike", -1, COLUMNS),
        binary("Mul", "row", COLUMNS),
        binary("Div", "column", -1, 1),
        binary("Max", "alike", -1, COLUMNS),
        binary("Pow", "alike", -1, COLUMNS),
        binary("Less", "alike", -1, COLUMNS),
        Case("Sub/short-rows", lambda n: node("Sub", normal(131072 * n, 3), normal(3))),
        Case("Sub/pairs", lambda n: node("Sub", normal(300 * n, 1, 2), normal(1, 600, 2))),
        Case("Pow/cube", lambda n: node("Pow", normal(ROWS * n, COLUMNS), floats(3))),
        Case("Pow/gamma", lambda n: node("Pow", uniform(0, 1, ROWS * n, COLUMNS), floats(2.2))),
        Case("Mod/float32", lambda n: node("Mod", normal(ROWS * n, COLUMNS), floats(0.3), fmod=1)),
        on_integers("Add", np.int64),
        on_integers("Mul", np.int64),
        on_integers("Div", np.int64),
        on_integers("Mod", np.int32),
        on_integers("Equal", np.int64),
        on_integers("BitwiseXor", np.uint8),
        on_integers("BitShift", np.uint32, direction="LEFT"),
        Case("And", lambda n: node("And", *(mask(p, 4 * ROWS * n, COLUMNS) for p in (0.5, 0.7)))),
        Case(
            "Where",
            lambda n: node("Where", mask(0.5, 128, 256), normal(12 * n, 128, 256), floats(-9)),
        ),
    ],
    "Trigonometry, and functions that keep their digits near zero": [
        *(unary(op, (-100, 100)) for op in ("Sin", "Cos", "Atan", "Asinh")),
        *(unary(op, (-0.99, 0.99)) for op in ("Tan", "Acos", "Atanh", "Cosh")),
    ],
    "Conversions": [
        *(cast(np.float32, to) for to in (np.float16, np.int32, np.int64, np.uint8, np.bool_)),
        *(cast(source, np.float32) for source in (np.float16, np.int64, np.uint8, np.float64)),
        cast(np.int64, np.int32),
    ],
    "Reductions": [
        *(reduction(op, form) for op in ("ReduceSum", "ReduceMax") for form in REDUCED_FORMS),
        *(reduction("ArgMax", form) for form in REDUCED_FORMS if form != "outer-axes"),
        *(reduction(op, "rows") for op in ("ReduceL2", "ReduceProd", "ReduceLogSumExp")),
        reduction("ReduceMean", "channels"),
        reduction("ReduceSum", "rows", np.int64),
        reduction("ReduceMin", "rows", np.int32),
    ],
    "Random numbers": [
        *map(random, ["RandomNormalLike", "RandomUniformLike", "Bernoulli"]),
        Case(
            "Multinomial",
            lambda n: node("Multinomial", normal(8, 5000 * n), sample_size=2000 * n),
            is_random=True,
        ),
    ],
    "Quantisation": [
        Case(
            "QuantizeLinear",
            lambda n: node(
                "QuantizeLinear", normal(ROWS * n, COLUMNS), floats(1 / 32), constant(128, np.uint8)
            ),
        ),
        Case(
            "DequantizeLinear",
            lambda n: node(
                "DequantizeLinear", integers(100, n, 64, 80, 80, dtype=np.int8), weights(64)
            ),
        ),
        Case(
            "DynamicQuantizeLinear",
            lambda n: node("DynamicQuantizeLinear", normal(ROWS * n, COLUMNS), outputs=3),
        ),
        Case(
            "MatMulInteger",
            lambda n: node(
                "MatMulInteger",
                integers(256, 64 * n, 768, dtype=np.uint8),
                constant(integers(120, 768, 768) - 60, np.int8),
            ),
        ),
        Case(
            "ConvInteger",
            lambda n: node(
                "ConvInteger",
                integers(256, 1, 64, 28 * n, 28, dtype=np.uint8),
                constant(integers(120, 64, 64, 3, 3), np.uint8),
                pads=[1] * 4,
            ),
        ),
    ],
    "Constants and shapes": [
        Case("Reshape", lambda n: node("Reshape", normal(ROWS * n, COLUMNS), constant([-1, 64]))),
        Case(
            "Range",
            lambda n: node("Range", np.array(0), np.array(400_000 * n), constant(1)),
        ),
        Case(
            "ConstantOfShape",
            lambda n: node(
                "ConstantOfShape",
                np.array([2 * ROWS * n, COLUMNS]),
                value=helper.make_tensor("value", TensorProto.FLOAT, [1], [1]),
            ),
        ),
    ],
}
