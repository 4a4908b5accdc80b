"""What check.py finds, and its report."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2}  # As shares of the reference output's range.
ONNXC = "onnxc"
METHOD = """\
Errors are the largest differences from PyTorch's fp32 output on a CPU, as shares of its range; the
limit is 1e-3, or 1e-2 in fp16. The weights are seeded, and repeat so that they compress."""
TIMING_METHOD = """\
"device" is CUDA event time over back-to-back runs on buffers in GPU memory; "host" is wall time
from pageable host memory to host memory. Both engines replay CUDA graphs in alternating rounds,
in the same precision and with fp32 inputs and outputs. PyTorch runs the same ONNX graph, with
BatchNorm folded, one call for each node, cuDNN's benchmark mode on and TF32 off, in the faster
of its two layouts. Times are medians of the rounds. Ratios are medians of the rounds' ratios,
with the lowest and highest; below 1, onnxc is faster."""


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference as a share of the expected range; infinite if anything is a NaN."""
    error = float(np.abs(actual - expected).max() / np.ptp(expected))
    return math.inf if math.isnan(error) else error


@dataclass
class Result:
    """One model's results, which fill up as its measurement proceeds."""

    name: str
    target: str
    backend: str
    precision: str
    configs: dict[str, int]  # How many launches have configs of each origin.
    device: str = ""
    peer: str = ""
    errors: dict[str, float] = field(default_factory=dict)  # By engine and way of running.
    rounds_ms: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # Measure, engine.
    not_timed: str = ""  # The reason, where timing would mean nothing.
    failure: str = ""

    @staticmethod
    def read(path: Path) -> "Result":
        return Result(**json.loads(path.read_text()))

    def write(self, path: Path) -> None:
        """Leaves a whole file even if the process is killed."""
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(path)

    def fastest_peer(self, measure: str) -> str:
        times = self.rounds_ms[measure]
        return min(times.keys() - {ONNXC}, key=lambda engine: median(times[engine]))

    def ratios(self, measure: str) -> list[float]:
        times = self.rounds_ms[measure]
        pairs = zip(times[ONNXC], times[self.fastest_peer(measure)], strict=True)
        return [own / peer for own, peer in pairs]


def to_json(results: list[Result]) -> str:
    models = [
        asdict(result)
        | {"median_ratios": {name: median(result.ratios(name)) for name in result.rounds_ms}}
        for result in results
    ]
    return json.dumps({"tolerances": TOLERANCES, "models": models}, indent=2) + "\n"


def to_markdown(results: list[Result]) -> str:
    checks = [["Model", "Target", "Precision", "Configs", "onnxc's error", "Result"]]
    times = [["Model", "Measure", "onnxc (ms)", "PyTorch (ms)", "Layout", "onnxc / PyTorch"]]
    for result in results:
        configs = ", ".join(f"{count} {origin}" for origin, count in result.configs.items())
        errors = [error for engine, error in result.errors.items() if engine.startswith(ONNXC)]
        error = f"{max(errors):.1e}" if errors else "not checked"
        verdict = "failed" if result.failure else "passed"
        checks.append([result.name, result.target, result.precision, configs, error, verdict])
        times += [_timing_row(result, measure) for measure in result.rounds_ms]

    parts = _distinct([f"Device: {result.device}." for result in results if result.device])
    parts += [_table(checks), METHOD]
    if len(times) > 1:
        parts += [_table(times), TIMING_METHOD]
        parts += _distinct([f"Peer: {result.peer}." for result in results if result.peer])
    parts += _distinct([f"Nothing was timed: {r.not_timed}." for r in results if r.not_timed])
    for result in results:
        if result.failure:
            quoted = "".join(f"\n    {line}" for line in result.failure.splitlines())
            parts.append(f"{result.name} failed:\n{quoted}")
    return "\n\n".join(parts) + "\n"


def _timing_row(result: Result, measure: str) -> list[str]:
    peer, ratios = result.fastest_peer(measure), result.ratios(measure)
    medians = [f"{median(result.rounds_ms[measure][engine]):.3f}" for engine in (ONNXC, peer)]
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [result.name, measure, *medians, peer.removeprefix("PyTorch "), ratio]


def _table(rows: list[list[str]]) -> str:
    ruled = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in ruled)


def _distinct(lines: list[str]) -> list[str]:
    return list(dict.fromkeys(lines))
