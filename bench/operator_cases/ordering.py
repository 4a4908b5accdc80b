"""Operators whose work depends on the order or the values of the elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .problem import Case, Problem, Tensor, constant, floats, integers, mask, node, normal, uniform

Shapes = Callable[[int], tuple[int, ...]]


def top_k(form: str, shape: Shapes, k: int | None, axis: int = -1) -> Case:
    """Without `k`, the whole axis is sorted."""

    def build(n: int) -> Problem:
        x = normal(*shape(n))
        return node("TopK", x, constant([k or x.shape[axis]]), axis=axis, outputs=2)

    return Case(f"TopK/{form}", build, growth=10 if k else 12)


def top_k_of_ascending(n: int) -> Problem:
    """Each element beats all before it, which is the worst order for a selection."""
    x = np.arange(100_000 * n, dtype=np.float32)
    return node("TopK", x, constant([50]), outputs=2)


def cum_sum(form: str, shape: Shapes, axis: int, **attributes: Any) -> Case:
    return Case(
        f"CumSum/{form}", lambda n: node("CumSum", normal(*shape(n)), constant(axis), **attributes)
    )


def clustered_boxes(count: int) -> Tensor:
    """Returns boxes as a detector gives them, with 20 around each object."""
    objects = uniform(0, 640, count // 20, 2)[integers(count // 20, count)]
    corners = objects + 4 * normal(count, 2)
    return np.hstack([corners, corners + uniform(30, 50, count, 2)])[None]


def suppression(form: str, boxes: int, classes: int, limit: int, least_score: float) -> Case:
    def build(n: int) -> Problem:
        count = boxes * n
        # All scores differ, since ONNX leaves the order of equal ones open.
        ranks = uniform(0, 1, 1, classes, count).argsort(axis=-1).astype(np.float32)
        limits = constant([limit]), floats([0.5]), floats([least_score])
        return node("NonMaxSuppression", clustered_boxes(count), ranks / count, *limits)

    return Case(f"NonMaxSuppression/{form}", build)


def bigrams(n: int) -> Problem:
    pairs = np.stack(np.divmod(np.arange(0, 10_000, 5), 100), axis=1)
    return node(
        "TfIdfVectorizer",
        integers(100, 16, 500 * n),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, 100],
        ngram_indexes=range(100 + len(pairs)),
        pool_int64s=[*range(100), *pairs.ravel().tolist()],
    )


FAMILIES = {
    "Sorting and running totals": [
        top_k("logits", lambda n: (64, 5000 * n), 50),
        top_k("one-line", lambda n: (400_000 * n,), 10),
        top_k("detections", lambda n: (1, 67_200 * n), 300),
        top_k("experts", lambda n: (2048 * n, 8), 2),
        top_k("neighbours", lambda n: (256 * n, 1024), 20),
        top_k("best", lambda n: (400 * n, 1000), 1),
        top_k("columns", lambda n: (1, 80, 2000 * n), 5, axis=1),
        top_k("whole-line", lambda n: (32_000 * n,), None),
        top_k("whole-rows", lambda n: (500 * n, 100), None),
        Case("TopK/ascending", top_k_of_ascending),
        cum_sum("rows", lambda n: (512 * n, 768), 1),
        cum_sum("columns", lambda n: (512 * n, 768), 0),
        cum_sum("one-line", lambda n: (400_000 * n,), 0),
        cum_sum("phases", lambda n: (1, 48_000 * n, 9), 1),
        cum_sum("reversed", lambda n: (512 * n, 768), 1, reverse=1, exclusive=1),
        Case("CumSum/int64", lambda n: node("CumSum", integers(2, 512 * n, 512), constant(1))),
    ],
    "Sizes from data": [
        Case("NonZero/sparse", lambda n: node("NonZero", mask(0.01, 640 * n, 640))),
        Case("NonZero/dense", lambda n: node("NonZero", mask(0.5, 4 * n, 256, 256))),
        Case(
            "Compress/rows",
            lambda n: node("Compress", normal(8400 * n, 84), mask(0.3, 8400 * n), axis=0),
        ),
        Case(
            "Compress/elements",
            lambda n: node("Compress", normal(200_000 * n), mask(0.5, 200_000 * n)),
        ),
        Case("Unique/labels", lambda n: node("Unique", integers(20, 50_000 * n))),
        Case(
            "Unique/ids", lambda n: node("Unique", integers(10_000 * n, 20_000 * n), outputs=4), 12
        ),
        suppression("one-class", 2000, 1, 300, 0.0),
        suppression("classes", 840, 80, 100, 0.98),
    ],
    "Counting n-grams": [Case("TfIdfVectorizer", bigrams)],
}
