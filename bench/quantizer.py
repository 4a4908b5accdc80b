#!/usr/bin/env python3
"""Compares `--precision int8` with ONNX Runtime's static quantiser, in error and in speed.

    python models/pretrained.py && python bench/quantizer.py

Both calibrate on the same samples, and are judged on others against the float model. ONNX Runtime
gets its best of two files: with all operators quantised, and with only the products. Its error is
that of the file's own meaning, since its fast kernels saturate on a CPU without VNNI.
"""

import importlib
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from toolchain import (
    BUILD_DIR,
    Array,
    BenchmarkError,
    Compiler,
    exit_on_error,
    make_parser,
    note,
    table,
    with_spread,
)

# isort: split
# These come after toolchain, which switches off ONNX Runtime's usage reports.
import onnxruntime
from onnxruntime import quantization

Feed = dict[str, NDArray[Any]]
Engine = Callable[[Feed], Array]

MODELS = ["resnet18", "resnet50", "vit_b", "minilm", "ocr_detector"]
PEER_OPERATORS = {"all": None, "products": ["Conv", "ConvTranspose", "Gemm", "MatMul"]}
OWN, OWN_FLOAT = "int8", "fp32"
TIMED_SAMPLES = 8


@dataclass(frozen=True)
class Accuracy:
    error: float  # The length of all differences over that of all right outputs.
    cosine: float  # All outputs count as one vector here too.
    agreement: float

    def cells(self) -> list[str]:
        return [f"{self.error:.1%}", f"{self.cosine:.4f}", f"{self.agreement:.1%}"]


def read_feeds(folder: Path) -> list[Feed]:
    if not (files := sorted(folder.glob("*.npz"))):
        raise BenchmarkError(f"{folder} has no samples; make them with models/pretrained.py")
    return [dict(np.load(file)) for file in files]


def classes(output: Array) -> NDArray[Any]:
    """Returns the top of each row, or for a map of one channel which pixels are above a half."""
    is_map = output.ndim == 4 and output.shape[1] == 1
    return np.ravel(output > 0.5 if is_map else output.argmax(-1))


def accuracy(engine: Engine, feeds: list[Feed], expected: list[Array]) -> Accuracy:
    pairs = [(engine(feed), right) for feed, right in zip(feeds, expected, strict=True)]
    vectors = [(a.astype(np.float64).ravel(), b.astype(np.float64).ravel()) for a, b in pairs]
    distance = sum(np.square(a - b).sum() for a, b in vectors)
    length = sum(np.square(b).sum() for _, b in vectors)
    dot = sum(a @ b for a, b in vectors)
    cosine = dot / np.sqrt(length * sum(np.square(a).sum() for a, _ in vectors))
    agreeing = np.concatenate([classes(a) == classes(b) for a, b in pairs])
    return Accuracy(float(np.sqrt(distance / length)), float(cosine), float(agreeing.mean()))


def load_peer(model: Path, *, optimised: bool) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feed: np.asarray(session.run(None, feed)[0])


def load_own(artifact: Path) -> Engine:
    model = importlib.import_module("onnxc").load(artifact, threads=1)
    return lambda feed: np.asarray(model.run(feed)[model.outputs[0].name])


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def quantize_by_peer(case: Path, kind: str) -> Path:
    """Writes QDQ with uint8 activations and per-channel int8 weights, unless it is there."""
    result = case / f"onnxruntime-{onnxruntime.__version__}-{kind}.onnx"
    if result.exists():
        return result
    model = onnx.load(case / "model.onnx")
    if max(entry.version for entry in model.opset_import) < 13:  # Per-channel scales need it.
        model = onnx.version_converter.convert_version(model, 13)
    prepared = case / "prepared.onnx"
    onnx.save(model, prepared)
    quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        result,
        Reader(read_feeds(case / "calibration")),
        op_types_to_quantize=PEER_OPERATORS[kind],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )
    prepared.unlink()
    return result


def time_in_turns(engines: dict[str, Engine], feeds: list[Feed], rounds: int) -> dict[str, Array]:
    """Returns the milliseconds for a sample in each round. The first round only warms up."""
    times: dict[str, list[float]] = {label: [] for label in engines}
    for _ in range(rounds + 1):
        for label, engine in engines.items():
            engine(feeds[0])
            start = time.perf_counter()
            for feed in feeds:
                engine(feed)
            times[label].append(1e3 * (time.perf_counter() - start) / len(feeds))
    return {label: np.array(all_rounds[1:], np.float32) for label, all_rounds in times.items()}


def main() -> None:
    parser = make_parser(__doc__, MODELS)
    parser.set_defaults(zoo=BUILD_DIR / "pretrained")
    parser.add_argument("--target", default="x86-64:x86-64-v3", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    args = parser.parse_args()
    compiler = Compiler.from_arguments(args, "quantizer")
    sys.path.insert(0, str(BUILD_DIR.parent / "python"))
    library = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so"
    os.environ["ONNXC_RUNTIME_LIBRARY"] = str(library)
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)

    errors, speeds, gains = [], [], []
    for name in args.models:
        note(name)
        case = args.zoo / name
        feeds = read_feeds(case / "test")
        model, target = case / "model.onnx", ["--target", args.target]
        start = time.perf_counter()
        flags = [*target, "--precision", "int8", "--calibrate", case / "calibration"]
        artifact = compiler.compile(model, f"{name}.int8", flags)
        seconds = time.perf_counter() - start
        own = {
            OWN: load_own(artifact),
            OWN_FLOAT: load_own(compiler.compile(model, name, [*target])),
        }
        files = {kind: quantize_by_peer(case, kind) for kind in PEER_OPERATORS}

        expected = list(map(load_peer(model, optimised=True), feeds))
        ours = accuracy(own[OWN], feeds, expected)
        theirs = min(
            (accuracy(load_peer(f, optimised=False), feeds, expected) for f in files.values()),
            key=lambda result: result.error,
        )
        errors.append([name, *ours.cells(), *theirs.cells(), f"{ours.error / theirs.error:.2f}"])

        peers = {kind: load_peer(file, optimised=True) for kind, file in files.items()}
        times = time_in_turns(own | peers, feeds[:TIMED_SAMPLES], args.rounds)
        peer = min((times[kind] for kind in peers), key=lambda ms: float(np.median(ms)))
        gains.append(float(np.median(times[OWN_FLOAT] / times[OWN])))
        row = [name, f"{seconds:.0f}", f"{artifact.stat().st_size / 1e6:.1f}"]
        row += [f"{np.median(ms):.1f}" for ms in (times[OWN], times[OWN_FLOAT], peer)]
        row += [with_spread((ms / times[OWN]).tolist()) for ms in (times[OWN_FLOAT], peer)]
        speeds.append(row)

    measures = ["error", "cosine", "same top"]
    header = [f"{who} {what}" for who in ("onnxc", "ONNX Runtime") for what in measures]
    print(table(["Model", *header, "Ratio of errors"], errors), end="\n\n")
    header = ["Model", "Compile (s)", "MB", "int8 (ms)", "fp32 (ms)", "ONNX Runtime int8 (ms)"]
    print(table([*header, "Over fp32", "Over ONNX Runtime"], speeds))
    print(f"\nGeometric mean over fp32: {statistics.geometric_mean(gains):.2f}")


if __name__ == "__main__":
    exit_on_error(main)
