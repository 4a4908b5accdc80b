"""A model with a task of each common kind, so that a release's logs hold their keys.

Its weights are all alike, since keys do not depend on them.
"""

import onnx

WEIGHTS = {
    "stem": [16, 3, 7, 7],
    "dense": [16, 16, 3, 3],
    "bias": [16],
    "widen": [96, 16, 1, 1],
    "depthwise": [96, 1, 3, 3],
    "narrow": [16, 96, 1, 1],
    "classes": [10, 16],
    "square": [32, 32],
    "gain": [32],
}
GRAPH = """(float[1,3,224,224] image, float[1,16,14,14] features, float[1,24,32] tokens)
    => (float[1,10] scores, float[1,16,112,112] large, float[1,24,32] attended,
        float[1,16,14,14] quantized)
    <float zero = {0}, float six = {6}, float unit = {0.02}, float scale = {0.05},
     uint8 middle = {120}, int64[4] heads = {1, 24, 2, 16}, int64[3] rows = {1, 24, 32},
     int64[4] filters = {16, 16, 3, 3}> {
    WEIGHTS
    a0 = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(image, stem, bias)  a1 = Relu(a0)
    a2 = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a1)
    a3 = Conv<pads = [1, 1, 1, 1]>(a2, dense, bias)  a4 = Relu(a3)
    a5 = Conv<pads = [1, 1, 1, 1]>(a4, dense, bias)  a6 = Add(a5, a2)  a7 = Relu(a6)
    a8 = GlobalAveragePool(a7)  a9 = Flatten(a8)  scores = Gemm<transB = 1>(a9, classes)

    b0 = Conv(a1, widen)  b1 = Clip(b0, zero, six)
    b2 = Conv<group = 96, pads = [1, 1, 1, 1]>(b1, depthwise)  b3 = HardSwish(b2)
    large = Conv(b3, narrow, bias)

    c0 = LayerNormalization(tokens, gain, gain)  c1 = MatMul(c0, square)  c2 = Reshape(c1, heads)
    c3 = Transpose<perm = [0, 2, 1, 3]>(c2)  c4 = Transpose<perm = [0, 2, 3, 1]>(c2)
    c5 = MatMul(c3, c4)  c6 = Softmax(c5)  c7 = MatMul(c6, c3)
    c8 = Transpose<perm = [0, 2, 1, 3]>(c7)  c9 = Reshape(c8, rows)
    c10 = MatMul(c9, square)  c11 = Gelu(c10)  attended = Add(c11, tokens)

    d0 = ConstantOfShape<value = int8[1] {3}>(filters)  d1 = DequantizeLinear(d0, unit)
    d2 = QuantizeLinear(features, unit, middle)  d3 = DequantizeLinear(d2, unit, middle)
    d4 = Conv<pads = [1, 1, 1, 1]>(d3, d1)
    d5 = QuantizeLinear(d4, scale, middle)  quantized = DequantizeLinear(d5, scale, middle)
}"""


def write_layers(file):
    weights = " ".join(
        f"{name}_shape = Constant<value_ints = {shape}>() "
        f"{name} = ConstantOfShape<value = float[1] {{0.01}}>({name}_shape)"
        for name, shape in WEIGHTS.items()
    )
    header = '<ir_version: 9, opset_import: ["" : 20]> layers '
    onnx.save(onnx.parser.parse_model(header + GRAPH.replace("WEIGHTS", weights)), file)
