"""Compares an artifact of open shape with artifacts that are compiled for each size.

It also measures what the first run at a size costs, and how long compiling takes. It takes the
models without state from models/shipped.py, at their own sizes, and the zoo's at several batches.
"""

import os
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnx

from samples import SETS, Feed, Model
from toolchain import (
    BenchmarkError,
    Command,
    Compiler,
    add_folder_argument,
    check_output,
    exit_on_error,
    make_parser,
    note,
    shipped_model,
    table,
    zoo_model,
)

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
import onnxc

MODELS = ["yolo11n", "minilm", "ocr-detector", "ocr-recogniser", "resnet50"]
BATCHES = (1, 3, 8)  # For the zoo's models.
RUNS_IN_TURN = 3
FRESH_EXECUTORS = 15


@dataclass(frozen=True)
class Subject:
    """A model, with the artifacts that it is compiled to."""

    name: str
    model: Path
    feeds: dict[str, Feed]  # Keyed by size. The smallest comes first, and the largest last.
    compiler: Compiler
    threads: int

    def compile(self, label: str, feed: Feed) -> tuple[Path, float]:
        """Returns the artifact for the feed's shapes, and the compiler's CPU time."""
        options: Command = ["--threads", str(self.threads)]
        for name, array in feed.items():
            options += ["--shape", f"{name}={'x'.join(map(str, array.shape))}"]
        before = children_seconds()
        artifact = self.compiler.compile(self.model, f"{self.name}-{label}", options)
        return artifact, children_seconds() - before

    def load(self, artifact: Path) -> onnxc.Model:
        return onnxc.load(artifact, threads=self.threads)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_open_batch(source: Path, folder: Path) -> tuple[Path, dict[str, Feed]]:
    """Returns a copy of a model of the zoo that takes any batch, and its inputs."""
    model = onnx.load(source)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    onnx.save(model, folder / source.name)
    image = Model.at(source).sample("").steps[0]["input"][:1]
    return folder / source.name, {f"batch-{n}": {"input": image.repeat(n, 0)} for n in BATCHES}


def as_shipped(source: Path) -> tuple[Path, dict[str, Feed]]:
    model = Model.at(source)
    if model.state:
        raise BenchmarkError(f"{model.name} has state; compare.py and generation.py time it")
    return source, {size: model.sample(size).steps[0] for size in model.sizes}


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
    small, large = (list(subject.feeds.values())[end] for end in (0, -1))
    for _ in range(FRESH_EXECUTORS):
        with subject.load(artifact) as model:
            model.run(large)
            first = seconds_of_run(model, small)
            # The repeated run follows the large one too, so that both find the caches alike.
            model.run(large)
            extra.append(first - seconds_of_run(model, small))
    return median(extra)


def measure(subject: Subject, seconds: float) -> tuple[list[list[str]], list[str], list[float]]:
    """Returns a row for each size, the model's summary, and the ratios of the times."""
    artifact, open_compiling = subject.compile("open", {})
    rows, ratios, fixed_compiling = [], [], []
    with subject.load(artifact) as any_size:
        for size, feed in subject.feeds.items():
            note(f"{subject.name} at {size}")
            for_shape, compiling = subject.compile(size, feed)
            fixed_compiling.append(compiling)
            with subject.load(for_shape) as one_size:
                outputs = any_size.run(feed)
                for name, expected in one_size.run(feed).items():
                    if np.ptp(expected) > 0:
                        check_output(f"{subject.name}'s {name}", outputs[name], expected)
                times = least_times([any_size, one_size], feed, seconds)
            ratios.append(times[0] / times[1])
            milliseconds = [f"{1e3 * one:.2f}" for one in times]
            rows.append([f"{subject.name}, {size}", *milliseconds, f"{ratios[-1]:.3f}"])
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
    parser = make_parser(__doc__, MODELS)
    add_folder_argument(parser, "shipped")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=5, help="for each size (default: 5)")
    args = parser.parse_args()
    compiler = Compiler.from_arguments(args, "open-shapes")
    library = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so.1"
    os.environ.setdefault("ONNXC_RUNTIME_LIBRARY", str(library))

    rows, summaries, ratios = [], [], []
    for name in args.models:
        if name in SETS["shipped"]:
            model, feeds = as_shipped(shipped_model(args.shipped, name))
        else:
            model, feeds = with_open_batch(zoo_model(args.zoo, name), compiler.work_dir)
        subject = Subject(name, model, feeds, compiler, args.threads)
        of_sizes, summary, of_model = measure(subject, args.seconds)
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
