"""Gives other engines the `run` and `bench` commands of onnxc. compare.py starts this script.

Each peer imports its package only when chosen, so that a process holds a single engine.
"""

import argparse
import importlib.metadata
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

WARM_UP_SECONDS = 0.3
MINIMUM_RUNS = 3


class Session(Protocol):
    """A model loaded into a peer, at its best settings, with its input bound."""

    def run(self) -> Array:
        """Computes the output, from host memory to host memory."""


class OnnxRuntimeSession:
    """ONNX Runtime, fully optimised, with spinning workers and buffers bound in advance."""

    def __init__(self, model: Path, images: Array, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "1")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        input_name = self._session.get_inputs()[0].name
        output_name = self._session.get_outputs()[0].name
        # Only a first run tells the output's shape; the declared one may be symbolic.
        self._output: Array = np.zeros_like(self._session.run(None, {input_name: images})[0])
        self._binding = self._session.io_binding()
        self._binding.bind_cpu_input(input_name, images)
        self._binding.bind_ortvalue_output(
            output_name, onnxruntime.OrtValue.ortvalue_from_numpy(self._output)
        )

    def run(self) -> Array:
        self._session.run_with_iobinding(self._binding)
        return self._output


# Keyed by the name of the peer's Python package.
PEERS: dict[str, Callable[[Path, Array, int], Session]] = {"onnxruntime": OnnxRuntimeSession}


def time_runs(session: Session, seconds: float) -> list[float]:
    """Runs the model for that long, and returns each run's time in milliseconds."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < MINIMUM_RUNS:
        session.run()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("version")
    run, bench = verbs.add_parser("run"), verbs.add_parser("bench")
    for verb in (run, bench):
        verb.add_argument("model", type=Path)
        verb.add_argument("--input", type=Path, required=True)
        verb.add_argument("--threads", type=int, required=True)
    run.add_argument("--output-dir", type=Path, required=True)
    bench.add_argument("--seconds", type=float, required=True)
    bench.add_argument("--json", action="store_true", required=True)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.verb == "version":
        print(importlib.metadata.version(args.peer))
        return
    images = np.load(args.input)
    session = PEERS[args.peer](args.model, images, args.threads)
    if args.verb == "run":
        np.save(args.output_dir / "output_0.npy", session.run())
        return
    time_runs(session, WARM_UP_SECONDS)
    times = time_runs(session, args.seconds)
    print(json.dumps({"median_ms": statistics.median(times), "runs": len(times)}))


if __name__ == "__main__":
    main()
