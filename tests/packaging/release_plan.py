"""A model whose artifact has a plan with a loop and a branch, a state, checks and metadata."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

MODEL = """<ir_version: 9, opset_import: ["" : 20], metadata_props: ["purpose" : "a fixture"]>
plan (int64[length] tokens, int64 trips, float[seen,16] past)
    => (float[16] settled, int64[1,found] places, bool[length] drawn, float[total,16] present)
    <float half = {0.5}, float zero = {0}, float two = {2}, bool yes = {1}, int64[1] first = {0}> {
    embedded = Gather(table, tokens)
    mixed = MatMul(embedded, square)
    present = Concat<axis = 0>(past, mixed)
    sums = ReduceSum<keepdims = 0>(present, first)
    looped = Loop(trips, yes, sums) <body = trip (int64 i, bool goes, float[16] so_far)
        => (bool goes_on, float[16] next) {
        goes_on = Identity(goes)  halved = Mul(so_far, half)  next = Add(halved, sums) }>
    top = ReduceMax<keepdims = 0>(looped)
    is_positive = Greater(top, zero)
    settled = If(is_positive) <
        then_branch = softened () => (float[16] shares) {
            rows = Gather(square, tokens)  bias = ReduceSum<keepdims = 0>(rows, first)
            logits = Add(looped, bias)  shares = Softmax(logits) },
        else_branch = negated () => (float[16] opposite) { opposite = Neg(looped) }>
    places = NonZero(tokens)
    numbers = Cast<to = 1>(tokens)
    noise = RandomUniformLike(numbers)
    drawn = Less(noise, two)
}"""


def write_plan():
    """Writes plan.onnx, its inputs, and what ONNX's reference gives with an empty state."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for name, shape in {"table": (10, 16), "square": (16, 16)}.items():
        weights = random.uniform(-0.5, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, "plan.onnx")

    inputs = {"tokens": np.array([3, 0, 9, 1, 0]), "trips": np.array(9)}
    names = ["settled", "places", "drawn"]
    outputs = ReferenceEvaluator(model).run(
        names, {**inputs, "past": np.zeros((0, 16), np.float32)}
    )
    np.savez("plan.input.npz", **inputs)
    np.savez("plan.output.npz", *outputs)
