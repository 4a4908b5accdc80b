"""ONNX Runtime's own operators."""

from typing import Any

import numpy as np

from .problem import (
    MICROSOFT,
    Case,
    Operand,
    Problem,
    constant,
    floats,
    integers,
    node,
    normal,
    weights,
)

QUANTIZATION = floats(1 / 32), constant(128, np.uint8)


def own(op: str, *operands: Operand, **attributes: Any) -> Problem:
    return node(op, *operands, domain=MICROSOFT, **attributes)


def codes(*shape: int) -> Any:
    return integers(256, *shape, dtype=np.uint8)


def matmul_in_blocks(rows: int, columns: int) -> Problem:
    packed = constant(codes(columns, 768 // 32, 16), np.uint8), weights(columns, 768 // 32)
    return own("MatMulNBits", normal(rows, 768), *packed, K=768, N=columns, bits=4, block_size=32)


def group_query_attention(n: int) -> Problem:
    past = 512 * n
    new = [normal(1, 1, heads * 64, seed=i) for i, heads in enumerate([16, 4, 4])]
    cache = [normal(1, 4, past, 64, seed=seed) for seed in (0, 1)]
    lengths = np.array([past], np.int32), constant(past + 1, np.int32)
    heads = {"num_heads": 16, "kv_num_heads": 4}
    return own("GroupQueryAttention", *new, *cache, *lengths, outputs=3, **heads)


def embed_layer_norm(n: int) -> Problem:
    ids = integers(4000, 4 * n, 128, dtype=np.int32)
    tables = weights(4000, 768), weights(128, 768)
    norm = weights(768), weights(768, seed=1)
    return own("EmbedLayerNormalization", ids, None, *tables, None, *norm, outputs=2)


FAMILIES = {
    "Fused operators, in the domain `com.microsoft`": [
        Case("BiasGelu", lambda n: own("BiasGelu", normal(128 * n, 3072), weights(3072))),
        Case("QuickGelu", lambda n: own("QuickGelu", normal(128 * n, 3072))),
    ],
    "Normalisation, in the domain `com.microsoft`": [
        Case(
            "SkipLayerNormalization",
            lambda n: own(
                "SkipLayerNormalization",
                normal(n, 512, 768),
                normal(n, 512, 768, seed=1),
                weights(768),
            ),
        ),
        Case("EmbedLayerNormalization", embed_layer_norm),
    ],
    "Attention, in the domain `com.microsoft`": [
        Case(
            "MultiHeadAttention",
            lambda n: own(
                "MultiHeadAttention", *(normal(n, 128, 768, seed=i) for i in range(3)), num_heads=12
            ),
        ),
        Case("GroupQueryAttention", group_query_attention),
    ],
    "Quantisation, in the domain `com.microsoft`": [
        Case(
            "QLinearAdd",
            lambda n: own(
                "QLinearAdd",
                codes(1024 * n, 768),
                *QUANTIZATION,
                codes(768),
                *QUANTIZATION,
                *QUANTIZATION,
            ),
        ),
        Case(
            "QLinearSigmoid",
            lambda n: own("QLinearSigmoid", codes(512 * n, 768), *QUANTIZATION, *QUANTIZATION),
        ),
        Case(
            "DynamicQuantizeMatMul",
            lambda n: own(
                "DynamicQuantizeMatMul",
                normal(64 * n, 768),
                constant(integers(120, 768, 768) - 60, np.int8),
                floats(0.01),
            ),
        ),
    ],
    "Weights in blocks, in the domain `com.microsoft`": [
        Case("MatMulNBits/one-row", lambda n: matmul_in_blocks(1, 2048 * n)),
        Case("MatMulNBits/prompt", lambda n: matmul_in_blocks(32 * n, 768)),
    ],
}
