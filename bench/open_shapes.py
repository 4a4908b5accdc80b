"""Compares an artifact of open shape with artifacts that are compiled for each size.

It also measures what the first run at a size costs, and how long compiling takes. The zoo must
hold NAME.onnx for each model: all-MiniLM-L6-v2 as minilm, PP-OCRv4's two networks as ocr-detector
and ocr-recogniser, and resnet50 from models/export.py.
"""

import os
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx

from toolchain import (
    BenchmarkError,
    Command,
    Compiler,
    check_output,
    exit_on_error,
    make_parser,
    note,
    table,
)

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
import onnxc

Shape = tuple[int, ...]
Feed = dict[str, Any]

# Every input of a model has the same shape. The smallest size comes first, and the largest last.
SIZES: dict[str, list[Shape]] = {
    "minilm": [(1, 9), (3, 23), (1, 70), (1, 141)],
    "ocr-detector": [(1, 3, 192, 384), (1, 3, 480, 352), (1, 3, 416, 832)],
    "ocr-recogniser": [(1, 3, 48, 320), (1, 3, 48, 517), (3, 3, 48, 401)],
    "resnet50": [(1, 3, 224, 224), (3, 3, 224, 224), (8, 3, 224, 224)],
}
RUNS_IN_TURN = 3
FRESH_EXECUTORS = 15


@dataclass(frozen=True)
class Subject:
    """A model, with the artifacts that it is compiled to."""

    name: str
    model: Path
    compiler: Compiler
    threads: int

    def compile(self, shape: Shape | None, inputs: list[str]) -> tuple[Path, float]:
        """Returns the artifact for a shape or for any, and the compiler's CPU time."""
        options: Command = ["--threads", str(self.threads)]
        label = spelled(shape) if shape else "open"
        for name in inputs:
            options += ["--shape", f"{name}={label}"]
        before = children_seconds()
        artifact = self.compiler.compile(self.model, f"{self.name}-{label}", options)
        return artifact, children_seconds() - before

    def load(self, artifact: Path) -> onnxc.Model:
        return onnxc.load(artifact, threads=self.threads)


def spelled(shape: Shape) -> str:
    return "x".join(map(str, shape))


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_open_batch(source: Path, folder: Path) -> Path:
    """Returns the model, or a copy with an open batch if all its extents are fixed."""
    if not source.exists():
        raise BenchmarkError(f"{source} is missing; --help says which model it is")
    model = onnx.load(source)
    if not all(axis.dim_value > 0 for axis in model.graph.input[0].type.tensor_type.shape.dim):
        return source
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    onnx.save(model, folder / source.name)
    return folder / source.name


def feed_for(model: onnxc.Model, shape: Shape) -> Feed:
    """Floats are random. Integers are 1, which is valid as a token, a mask and a token type."""
    floats = np.random.default_rng(0).uniform(-1, 1, shape)
    return {
        info.name: (floats if np.dtype(info.dtype).kind == "f" else np.ones(shape)).astype(
            info.dtype
        )
        for info in model.inputs
    }


def seconds_of_run(model: onnxc.Model, feed: Feed) -> float:
    start = time.perf_counter()
    model.run(feed)
    return time.perf_counter() - start


def least_times(models: list[onnxc.Model], feed: Feed, seconds: float) -> list[float]:
    """The models take turns, so that a busy spell of the machine hits all alike."""
    least = [float("inf")] * len(models)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for index, model in enumerate(models):
            least[index] = min(
                least[index], *(seconds_of_run(model, feed) for _ in range(RUNS_IN_TURN))
            )
    return least


def seconds_for_new_size(subject: Subject, artifact: Path) -> float:
    """Memory has grown before, so this is what a run pays for working out the sizes."""
    extra = []
    for _ in range(FRESH_EXECUTORS):
        with subject.load(artifact) as model:
            small, large = (feed_for(model, SIZES[subject.name][end]) for end in (0, -1))
            model.run(large)
            first = seconds_of_run(model, small)
            # The repeated run follows the large one too, so that both find the caches alike.
            model.run(large)
            extra.append(first - seconds_of_run(model, small))
    return median(extra)


def measure(subject: Subject, seconds: float) -> tuple[list[list[str]], list[str], list[float]]:
    """Returns a row for each size, the model's summary, and the ratios of the times."""
    artifact, open_compiling = subject.compile(None, [])
    rows, ratios, fixed_compiling = [], [], []
    with subject.load(artifact) as any_size:
        for shape in SIZES[subject.name]:
            note(f"{subject.name} at {spelled(shape)}")
            feed = feed_for(any_size, shape)
            for_shape, compiling = subject.compile(shape, list(feed))
            fixed_compiling.append(compiling)
            with subject.load(for_shape) as one_size:
                outputs = any_size.run(feed)
                for name, expected in one_size.run(feed).items():
                    if np.ptp(expected) > 0:
                        check_output(f"{subject.name}'s {name}", outputs[name], expected)
                times = least_times([any_size, one_size], feed, seconds)
            ratios.append(times[0] / times[1])
            milliseconds = [f"{1e3 * one:.2f}" for one in times]
            rows.append([f"{subject.name}, {spelled(shape)}", *milliseconds, f"{ratios[-1]:.3f}"])
    summary = [
        subject.name,
        f"{geometric_mean(ratios):.3f}",
        f"{max(ratios):.3f}",
        f"{1e3 * seconds_for_new_size(subject, artifact):.2f}",
        f"{open_compiling:.1f}",
        f"{open_compiling / median(fixed_compiling):.2f}",
    ]
    return rows, summary, ratios


def main() -> None:
    parser = make_parser(__doc__, list(SIZES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=5, help="for each size (default: 5)")
    args = parser.parse_args()
    if unknown := set(args.models) - set(SIZES):
        raise BenchmarkError(f"there are no sizes for {min(unknown)}; use {', '.join(SIZES)}")
    compiler = Compiler.from_arguments(args, "open-shapes")
    library = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so.1"
    os.environ.setdefault("ONNXC_RUNTIME_LIBRARY", str(library))

    rows, summaries, ratios = [], [], []
    for name in args.models:
        model = with_open_batch(args.zoo.resolve() / f"{name}.onnx", compiler.work_dir)
        of_sizes, summary, of_model = measure(
            Subject(name, model, compiler, args.threads), args.seconds
        )
        rows += of_sizes
        summaries.append(summary)
        ratios += of_model
    print(f"{compiler.version()}, untuned, on {args.threads} thread(s); the least of many runs.\n")
    print(table(["Model and size", "Open (ms)", "Fixed (ms)", "Open / fixed"], rows), end="\n\n")
    header = ["Model", "Mean ratio", "Worst", "New size (ms)", "Compiling (CPU s)", "Open / fixed"]
    print(table(header, summaries), end="\n\n")
    print(f"Over all sizes: {geometric_mean(ratios):.3f}, and {max(ratios):.3f} at worst.")


if __name__ == "__main__":
    exit_on_error(main)
