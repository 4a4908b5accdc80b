#!/usr/bin/env python3
"""Times the opencl target beside CLBlast on the same device, after checking their outputs.

onnxc's times are those of layers within their network, with their bias and activation. CLBlast's
are those of its fastest method for each bare convolution, with the parameters that it ships.
"""

import argparse
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

import toolchain
from clblast_layers import Layer, MatrixProduct, dense_convolutions
from clblast_library import Clblast, Enqueue
from toolchain import Array, BenchmarkError, Command, Compiler, Tuning

MATMUL = "matmul"  # Stands among the models for the products below.
DEFAULT_MODELS = ["squeezenet1_1", "resnet18", "inception_v3", "mobilenet_v2", MATMUL]
# Squares, then the projections of DeiT-Tiny's attention and of BERT-Base's feed-forward layers.
PRODUCTS = [
    *(MatrixProduct(size, size, size) for size in (256, 512, 1024)),
    MatrixProduct(197, 576, 192),
    MatrixProduct(128, 3072, 768),
    MatrixProduct(128, 768, 3072),
]
TURN_MS = 30  # CLBlast repeats a layer for at least this long.


@dataclass(frozen=True)
class Subject:
    model: Path
    inputs: list[Path]
    expected: Array
    layers: dict[str, Layer]  # By ONNX node.


@dataclass(frozen=True)
class Timing:
    """One layer's milliseconds in each round."""

    layer: Layer
    method: str
    onnxc: list[float]
    clblast: list[float]


def network(model: Path) -> Subject:
    expected = np.load(model.with_suffix(".output.npy"))
    return Subject(model, [model.with_suffix(".input.npy")], expected, dense_convolutions(model))


def one_product(product: MatrixProduct, folder: Path) -> Subject:
    model = folder / f"{product}.onnx"
    product.save(model)
    a, b = product.operands()
    inputs = [model.with_suffix(f".{name}.npy") for name in "ab"]
    np.save(inputs[0], a)
    np.save(inputs[1], b)
    return Subject(model, inputs, a @ b, {str(product): product})


def profile(compiler: Compiler, artifact: Path, nodes: list[str], seconds: float) -> list[float]:
    """Returns the milliseconds of the layer that holds each node."""
    command: Command = [compiler.program, "profile", artifact, "--json", "--seconds", str(seconds)]
    layers = json.loads(toolchain.run(command))["layers"]
    times = {node: layer["ms"] for layer in layers for node in layer["nodes"]}
    if missing := [node for node in nodes if node not in times]:
        raise BenchmarkError(f"the profile of {artifact} has no layer for {missing[0]}")
    return [times[node] for node in nodes]


def fastest_method(clblast: Clblast, layer: Layer) -> tuple[str, list[Enqueue], int]:
    """Returns its name, its steps and the number of runs that fill a turn."""
    methods = layer.methods(clblast)
    times = {name: min(clblast.mean_ms(methods[name], 1) for _ in range(3)) for name in methods}
    name = min(times, key=lambda name: times[name])
    return name, methods[name], math.ceil(TURN_MS / times[name])


def measure(
    compiler: Compiler, clblast: Clblast, subject: Subject, artifact: Path, args: argparse.Namespace
) -> list[Timing]:
    methods = {layer: fastest_method(clblast, layer) for layer in set(subject.layers.values())}
    timings = [Timing(layer, methods[layer][0], [], []) for layer in subject.layers.values()]
    for _ in range(args.rounds):
        own = profile(compiler, artifact, list(subject.layers), args.seconds)
        peer = {layer: clblast.mean_ms(steps, runs) for layer, (_, steps, runs) in methods.items()}
        for timing, own_ms in zip(timings, own, strict=True):
            timing.onnxc.append(own_ms)
            timing.clblast.append(peer[timing.layer])
    clblast.release_buffers()
    return timings


def totals(timings: list[Timing]) -> tuple[float, float, float]:
    """onnxc's sum, CLBlast's sum and the speed-up, each as the median over the rounds."""
    own = np.sum([timing.onnxc for timing in timings], axis=0).tolist()
    peer = np.sum([timing.clblast for timing in timings], axis=0).tolist()
    return median(own), median(peer), median(b / a for a, b in zip(own, peer, strict=True))


def tables(results: dict[str, list[Timing]]) -> tuple[str, str]:
    """Returns one with a row for each model, and one with a row for each layer."""
    columns = ["onnxc (ms)", "CLBlast (ms)", "Speed-up"]
    models, layers = [], []
    for name, timings in results.items():
        lost = sum(totals([timing])[2] < 1 for timing in timings)
        models.append([name, *(f"{x:.2f}" for x in totals(timings)), f"{lost} of {len(timings)}"])
        for one in timings:
            layers.append([name, str(one.layer), *(f"{x:.2f}" for x in totals([one])), one.method])
    return (
        toolchain.table(["Model", *columns, "Layers lost"], models),
        toolchain.table(["Model", "Layer", *columns, "CLBlast's method"], layers),
    )


def parse_arguments() -> argparse.Namespace:
    parser = toolchain.make_parser(__doc__, DEFAULT_MODELS)
    toolchain.add_tuning_arguments(parser)
    add = parser.add_argument
    add("--matmul-tune-time", default="10s", help="for each product (default: 10s)")
    add("--rounds", type=int, default=3, help="turns that each side takes (default: 3)")
    add("--seconds", type=float, default=0.5, help="length of onnxc's turn (default: 0.5)")
    args = parser.parse_args()
    if min(args.rounds, args.seconds) <= 0:
        parser.error("--rounds and --seconds must be above zero")
    return args


def main() -> None:
    args = parse_arguments()
    compiler = Compiler.from_arguments(args, "opencl")
    tuning = Tuning.from_arguments(args)
    clblast = Clblast()
    subjects = [
        (network(toolchain.zoo_model(args.zoo, name)), tuning)
        for name in args.models
        if name != MATMUL
    ]
    if MATMUL in args.models:
        brief = replace(tuning, time=args.matmul_tune_time) if tuning else None
        subjects += [(one_product(product, compiler.work_dir), brief) for product in PRODUCTS]

    results = {}
    options: Command = ["--target", "opencl", "--device", "local"]
    for subject, source in subjects:
        name = subject.model.stem
        toolchain.note(f"{name}:")
        if source:
            artifact = source.compile(compiler, subject.model, name, options)
        else:
            artifact = compiler.compile(subject.model, f"{name}-untuned", options)
        output = compiler.infer(artifact, subject.inputs, [])
        toolchain.check_output(f"{name}, onnxc", output, subject.expected)
        results[name] = measure(compiler, clblast, subject, artifact, args)
        toolchain.note(f"  speed-up {totals(results[name])[2]:.2f}")

    by_model, by_layer = tables(results)
    method = f"Device: {clblast.device_name}. Rounds: {args.rounds}. Tuning: {tuning or 'none'}."
    (compiler.work_dir / "results.md").write_text(f"{by_model}\n\n{method}\n\n{by_layer}\n")
    print(f"{by_model}\n\n{method}")
    toolchain.note(f"every layer is in {compiler.work_dir / 'results.md'}")


if __name__ == "__main__":
    toolchain.exit_on_error(main)
