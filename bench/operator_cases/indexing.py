"""Operators that move elements, by their coordinates or by indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .problem import Case, Problem, constant, distinct, floats, integers, node, normal


def transpose(form: str, shape: Sequence[int], order: list[int], dtype: DTypeLike = "f4") -> Case:
    def build(n: int) -> Problem:
        x = np.abs(normal(shape[0] * n, *shape[1:]) * 30).astype(dtype)
        return node("Transpose", x, perm=order)

    return Case(f"Transpose/{form}", build)


def pad(mode: str) -> Case:
    pads = constant([0, 0, 3, 3] * 2)
    return Case(f"Pad/{mode}", lambda n: node("Pad", normal(1, 32, 112 * n, 112), pads, mode=mode))


def sliced(form: str, shape: Sequence[int], *bounds: list[int]) -> Case:
    """The bounds are the starts, ends, axes and steps."""
    operands = [constant(bound) for bound in bounds]
    return Case(
        f"Slice/{form}", lambda n: node("Slice", normal(shape[0] * n, *shape[1:]), *operands)
    )


def joined(form: str, shape: Sequence[int], parts: int, axis: int) -> Case:
    def build(n: int) -> Problem:
        operands = [normal(shape[0] * n, *shape[1:], seed=part) for part in range(parts)]
        return node("Concat", *operands, axis=axis)

    return Case(f"Concat/{form}", build)


def scatter_sums(n: int) -> Problem:
    """A graph network's messages, which PyTorch exports with an index for each element."""
    targets = np.repeat(integers(1000 * n, 5000 * n, 1), 64, axis=1)
    return node(
        "ScatterElements", normal(1000 * n, 64), targets, normal(5000 * n, 64), reduction="add"
    )


def scatter_in_rows(n: int) -> Problem:
    order = np.tile(distinct(32000, 32000), (4 * n, 1))
    return node(
        "ScatterElements", normal(4 * n, 32000), order, normal(4 * n, 32000, seed=1), axis=1
    )


def scatter_points(n: int) -> Problem:
    places = np.stack(np.divmod(distinct(512 * n * 512, 50_000 * n), 512), axis=1)
    return node("ScatterND", normal(512 * n, 512), places, normal(50_000 * n))


def max_unpool(n: int) -> Problem:
    corners = np.arange(64 * 56 * n * 112).reshape(1, 64, 56 * n, 112)[:, :, ::2, ::2]
    places = corners + integers(2, *corners.shape)
    window: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return node("MaxUnpool", normal(*places.shape), places, **window)


END = 1 << 40

FAMILIES = {
    "Data movement": [
        transpose("matrix", [512, 768], [1, 0]),
        transpose("heads", [1, 512, 12, 64], [0, 2, 1, 3]),
        transpose("channels-last", [1, 64, 80, 80], [0, 2, 3, 1]),
        transpose("three-channels-first", [1, 360, 360, 3], [0, 3, 1, 2]),
        transpose("three-channels-last", [1, 3, 360, 360], [0, 2, 3, 1]),
        transpose("bytes", [1, 640, 640, 3], [0, 3, 1, 2], np.uint8),
        transpose("windows", [1, 8, 7, 8, 7, 96], [0, 1, 3, 2, 4, 5]),
        *map(pad, ["constant", "reflect", "edge", "wrap"]),
        sliced("columns", [512, 2304], [768], [1536], [1], [1]),
        sliced("every-other", [3, 640, 640], [1, 1], [END, END], [1, 2], [2, 2]),
        sliced("reversed", [512, 768], [-1], [-END], [1], [-1]),
        joined("channels", [1, 32, 56, 56], 4, 1),
        joined("last-axis", [100_000, 1], 4, 1),
        Case(
            "Split",
            lambda n: node("Split", normal(256 * n, 2304), outputs=3, axis=1, num_outputs=3),
        ),
        Case("Tile", lambda n: node("Tile", normal(128 * n, 100), constant([4, 8]))),
        Case("Expand", lambda n: node("Expand", normal(4096 * n, 1), constant([1, 100]))),
        Case(
            "DepthToSpace",
            lambda n: node("DepthToSpace", normal(1, 48, 90 * n, 90), blocksize=4, mode="CRD"),
        ),
        Case(
            "SpaceToDepth", lambda n: node("SpaceToDepth", normal(1, 3, 320 * n, 320), blocksize=2)
        ),
        Case("Trilu", lambda n: node("Trilu", normal(2 * n, 512, 512))),
    ],
    "Gathers": [
        Case("Gather/rows", lambda n: node("Gather", normal(8000, 768), integers(8000, 512 * n))),
        Case(
            "Gather/columns",
            lambda n: node("Gather", normal(512 * n, 768), integers(768, 400), axis=1),
        ),
        Case("Gather/table", lambda n: node("Gather", normal(256), integers(256, 200_000 * n))),
        Case("Gather/boxes", lambda n: node("Gather", normal(8400, 4), integers(8400, 50_000 * n))),
        Case(
            "GatherElements/rows",
            lambda n: node(
                "GatherElements", normal(256 * n, 768), integers(768, 256 * n, 768), axis=1
            ),
        ),
        Case(
            "GatherElements/columns",
            lambda n: node("GatherElements", normal(1000, 256), integers(1000, 600 * n, 256)),
        ),
        Case(
            "GatherND/points",
            lambda n: node("GatherND", normal(512, 512), integers(512, 100_000 * n, 2)),
        ),
        Case(
            "GatherND/rows",
            lambda n: node("GatherND", normal(64, 64, 128), integers(64, 3000 * n, 2)),
        ),
        Case(
            "OneHot",
            lambda n: node("OneHot", integers(100, 4000 * n), constant(100), floats([0, 1])),
        ),
        Case(
            "ReverseSequence",
            lambda n: node("ReverseSequence", normal(100, 16 * n, 256), integers(100, 16 * n) + 1),
        ),
    ],
    "Scatters": [
        Case("ScatterElements/sums", scatter_sums),
        Case("ScatterElements/rows", scatter_in_rows),
        Case("ScatterND/points", scatter_points),
        Case(
            "ScatterND/rows",
            lambda n: node(
                "ScatterND",
                normal(1024 * n, 384),
                distinct(1024 * n, 512 * n)[:, None],
                normal(512 * n, 384),
            ),
        ),
        Case("MaxUnpool", max_unpool),
        Case(
            "TensorScatter",
            lambda n: node(
                "TensorScatter",
                normal(1, 8, 512 * n, 128),
                normal(1, 8, 16, 128),
                np.array([100]),
                opset=24,
            ),
        ),
    ],
}
