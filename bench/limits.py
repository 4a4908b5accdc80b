"""Measures what it costs to be refused at each limit, and compiles and runs 2.4 GB of weights.

    build/bench-venv/bin/python bench/limits.py [--only nodes]

Times are the compiler's CPU time, so they hold on a busy machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, parser

MOST_SECONDS = 2
MOST_MB = 500
HEADER = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]> g '
RELU = "(float[1] x) => (float[1] y) { y = Relu(x) }"


def parsed(graph: str) -> Any:
    return parser.parse_model(HEADER + graph)


def field(number: int, content: bytes) -> bytes:
    """A message as a field of another, which no library builds at these sizes and depths."""
    length, size = b"", len(content)
    while size >= 128:
        length, size = length + bytes([size % 128 + 128]), size // 128
    return bytes([number * 8 + 2]) + length + bytes([size]) + content


def write(file: Path, model: Any, more_of_graph: bytes = b"") -> None:
    file.write_bytes(model.SerializeToString() + field(7, more_of_graph))


def from_text(graph: str) -> Callable[[Path], None]:
    return lambda file: write(file, parsed(graph))


def repeating(number: int, content: bytes, times: int) -> Callable[[Path], None]:
    return lambda file: write(file, parsed(RELU), field(number, content) * times)


def looping(initializers: str, nodes: str) -> Callable[[Path], None]:
    """Repeats the nodes in a loop that is short enough to be unrolled."""
    body = f"b (int64 i, bool c, float[] s) => (bool d, float[] t) {{ d = Identity(c) {nodes} }}"
    return from_text(
        f"(float[100000] x) => (float[] y) <int64 n = {{8}}, {initializers}>"
        f'{{ y = Loop<body = {body}>(n, "", x) }}'
    )


def doubling_functions(file: Path) -> None:
    start = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    functions = "".join(
        f"{start} F{i} (x) => (y) {{ a = local.F{i + 1}(x) y = local.F{i + 1}(a) }}"
        for i in range(40)
    )
    last = f"{start} F40 (x) => (y) {{ y = Relu(x) }}"
    write(file, parsed("(float[1] x) => (float[1] y) { y = local.F0(x) }" + functions + last))


def nested_subgraphs(file: Path) -> None:
    graph = b""
    for _ in range(10_000):
        graph = field(1, field(5, field(6, graph)))
    write(file, parsed(RELU), graph)


def large_file(file: Path) -> None:
    write(file, parsed(RELU))
    os.truncate(file, 3 << 30)


def external(name: str, shape: list[int], offset: int) -> Any:
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", "weights"), ("offset", str(offset))):
        tensor.external_data.add(key=key, value=value)
    return tensor


def heavy_weights(file: Path) -> None:
    model = parsed("(float[1] x) => (float[] y) { y = Add(x, w) }")
    model.graph.initializer.append(external("w", [9 << 28], 0))
    with file.with_name("weights").open("wb") as weights:
        weights.truncate(9 << 30)
    write(file, model)


REFUSALS: dict[str, Callable[[Path], None]] = {
    "file size": large_file,
    "entries": repeating(13, b"", 100_000_000),
    "nodes": repeating(1, helper.make_node("Relu", ["x"], ["z"]).SerializeToString(), 5_000_000),
    "inlined nodes": doubling_functions,
    "tensors": looping("int64 k = {0}", "p = SplitToSequence(x) t = SequenceAt(p, k)"),
    "tables": looping("int64 k = {8000000}", "w = HannWindow(k) t = Concat<axis = 0>(s, w)"),
    "nesting": nested_subgraphs,
    "rank": from_text(
        "(float[1] x) => (float[] y) <int64 a = {0}, int64 b = {4000000}, int64 c = {1}>"
        "{ axes = Range(a, b, c) y = Unsqueeze(x, axes) }"
    ),
    "tensor size": from_text("(float[2000000,2000000] x) => (float[] y) { y = Relu(x) }"),
    "weights": heavy_weights,
}


class Outcome(NamedTuple):
    status: int
    said: str
    cpu_seconds: float
    peak_mb: float


def measure(*command: str | Path) -> Outcome:
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    return Outcome(os.waitstatus_to_exitcode(status), said, seconds, usage.ru_maxrss * 1024 / 1e6)


def write_refused(name: str, file: Path) -> None:
    REFUSALS[name](file)


def check_refusal(name: str, onnxc: Path, folder: Path) -> bool:
    # A child's peak memory starts at its parent's, so this process builds no model.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_refused, name, folder / "model.onnx").result()
    status, said, seconds, peak_mb = measure(onnxc, folder / "model.onnx", "-o", folder / "out.tar")
    reason = next((line for line in said.splitlines() if "error" in line), said)
    print(f"{name:14}{seconds:5.2f} s{peak_mb:5.0f} MB  ...{reason[-90:]}", flush=True)
    return status == 1 and seconds < MOST_SECONDS and peak_mb < MOST_MB


def write_large_model(folder: Path) -> None:
    """A chain of matrix products, with its input and numpy's result."""
    layers, width = 9, 8192
    random = np.random.default_rng(0)
    row = random.standard_normal((1, width), dtype=np.float32)
    np.save(folder / "input.npy", row)
    nodes = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(layers))
    model = parsed(f"(float[1,{width}] v0) => (float[] v{layers}) {{ {nodes} }}")
    with (folder / "weights").open("wb") as weights:
        for i in range(layers):
            matrix = random.standard_normal((width, width), dtype=np.float32) / width**0.5
            model.graph.initializer.append(external(f"w{i}", [width, width], weights.tell()))
            matrix.tofile(weights)
            row = row @ matrix
    np.save(folder / "expected.npy", row)
    write(folder / "model.onnx", model)


def check_large_model(onnxc: Path, folder: Path) -> bool:
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_large_model, folder).result()
    artifact = folder / "large.tar"
    compiled = measure(onnxc, folder / "model.onnx", "-o", artifact)
    ran = measure(onnxc, "run", artifact, "--input", folder / "input.npy", "--output-dir", folder)
    if compiled.status != 0 or ran.status != 0:
        sys.exit(compiled.said + ran.said)
    expected = np.load(folder / "expected.npy")
    error = float(np.abs(np.load(folder / "output_0.npy") - expected).max() / np.ptp(expected))
    print(
        f"{artifact.stat().st_size / 1e9:.2f} GB compile in {compiled.cpu_seconds:.0f} s "
        f"and {compiled.peak_mb:.0f} MB, and run with an error of {error:.0e} of the range"
    )
    return error < 1e-4


def main() -> int:
    arguments = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    arguments.add_argument("--onnxc", type=Path, default=Path("build/bin/onnxc"))
    arguments.add_argument("--only", default="", help="checks whose name contains this")
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        holds = [
            check_refusal(name, options.onnxc, Path(folder))
            for name in REFUSALS
            if options.only in name
        ]
        if options.only in "large model":
            holds.append(check_large_model(options.onnxc, Path(folder)))
    return 0 if holds and all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
