"""Checks that the compiler's time grows linearly with a model's nodes, and its memory with weights.

    build/bench-venv/bin/python bench/scaling.py [--target cuda] [--only residual]

Each kind of graph is compiled at two sizes, a factor of ten apart. Times are the process's CPU
time, the least of three runs, so they hold on a busy machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SMALL, LARGE = 2_000, 20_000
# Ten, and room for the caches that only the small graph fits. A quadratic step would give 100.
LARGEST_GROWTH = 20
MEMORY_ALLOWANCE_MB = 300
CHANNELS = 8


class Model:
    """A graph under construction, with one input, "x"."""

    def __init__(self) -> None:
        self.shape = [1, CHANNELS, 4, 4]
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.random = np.random.default_rng(0)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, list(inputs), [name], **attributes))
        return name

    def constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.random(shape, dtype=np.float32) + np.float32(0.5))

    def conv(self, x: str) -> str:
        return self.node("Conv", x, self.weights(CHANNELS, CHANNELS, 1, 1))


Builder = Callable[[Model, int], str]


def chain(
    link: Callable[[Model, str], str], start: Callable[[Model], str] = lambda _: "x"
) -> Builder:
    def build(model: Model, nodes: int) -> str:
        x = start(model)
        while len(model.nodes) < nodes:
            x = link(model, x)
        return x

    return build


def there_and_back(model: Model, x: str) -> str:
    flat = model.node("Reshape", x, model.constant([1, -1]))
    return model.node("Reshape", flat, model.constant(model.shape))


def wide(join: str, **attributes: Any) -> Builder:
    def build(model: Model, nodes: int) -> str:
        source = model.conv("x")
        branches = [model.node("Add", source, model.weights(4)) for _ in range(nodes)]
        return model.node(join, *branches, **attributes)

    return build


def large_convolutions(model: Model, layers: int) -> str:
    model.shape = [1, 512, 14, 14]
    x = "x"
    for _ in range(layers):
        x = model.node("Conv", x, model.weights(512, 512, 3, 3), pads=[1] * 4)
        x = model.node("BatchNormalization", x, *(model.weights(512) for _ in range(4)))
    return x


def large_products(model: Model, layers: int) -> str:
    model.shape = [16, 2048]
    x = "x"
    for _ in range(layers):
        x = model.node("Gemm", x, model.weights(2048, 2048), transB=1)
    return x


GRAPHS: dict[str, Builder] = {
    "elementwise": chain(lambda m, x: m.node("Abs", m.node("Mul", x, m.weights(4)))),
    "conv-relu": chain(lambda m, x: m.node("Relu", m.conv(x))),
    "residual": chain(lambda m, x: m.node("Add", x, m.node("Relu", m.conv(x)))),
    "reshapes": chain(there_and_back),
    "scales-after-conv": chain(
        lambda m, x: m.node("Mul", x, m.constant(np.float32(1.0001))), lambda m: m.conv("x")
    ),
    "wide-sum": wide("Sum"),
    "wide-concat": wide("Concat", axis=2),
}
# Each with the layers that make about 300 MB of weights.
HEAVY_GRAPHS: dict[str, tuple[Builder, int]] = {
    "large-convolutions": (large_convolutions, 32),
    "large-products": (large_products, 18),
}


def write_model(name: str, size: int, path: Path) -> None:
    model = Model()
    result = (GRAPHS[name] if name in GRAPHS else HEAVY_GRAPHS[name][0])(model, size)
    graph = helper.make_graph(
        model.nodes,
        name,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, model.shape)],
        [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
        model.constants,
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


@dataclass
class Usage:
    cpu_seconds: float
    peak_mb: float
    model_mb: float


def measure(name: str, size: int, options: argparse.Namespace) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.onnx"
        # A child's peak memory starts from its parent's, so this process never holds a model.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_model, name, size, model).result()
        command = [options.onnxc.resolve(), model, "--target", options.target]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as compiler:
            assert compiler.stdout is not None
            messages = compiler.stdout.read()
            _, status, usage = os.wait4(compiler.pid, 0)
        if status != 0:
            sys.exit(
                f"onnxc failed on {name} of size {size}, with status {status}:\n{messages[-2000:]}"
            )
        return Usage(
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss * 1024 / 1e6,
            model.stat().st_size / 1e6,
        )


def least_of_three(name: str, size: int, options: argparse.Namespace) -> Usage:
    return min((measure(name, size, options) for _ in range(3)), key=lambda run: run.cpu_seconds)


def report_memory(usage: Usage) -> bool:
    limit = 3 * usage.model_mb + MEMORY_ALLOWANCE_MB
    print(f"model {usage.model_mb:.0f} MB, peak {usage.peak_mb:.0f} MB of {limit:.0f}", flush=True)
    return usage.peak_mb < limit


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--onnxc", type=Path, default=Path("build/bin/onnxc"))
    parser.add_argument("--target", default="host")
    parser.add_argument("--only", default="", help="graphs whose name contains this")
    options = parser.parse_args()

    holds = True
    for name in (name for name in GRAPHS if options.only in name):
        small, large = (least_of_three(name, nodes, options) for nodes in (SMALL, LARGE))
        growth = large.cpu_seconds / small.cpu_seconds
        print(
            f"{name:20}{small.cpu_seconds:6.2f} s to{large.cpu_seconds:6.2f} s, {growth:4.1f}x;",
            end=" ",
        )
        holds &= report_memory(large) and growth < LARGEST_GROWTH
    for name in (name for name in HEAVY_GRAPHS if options.only in name):
        print(f"{name:20}", end="")
        holds &= report_memory(measure(name, HEAVY_GRAPHS[name][1], options))
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
