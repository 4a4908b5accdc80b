"""Holds one model in one engine, and times it on request. engines.py starts this script.

It saves the first output and prints the milliseconds from loading to that output. It then answers
each line of its input, a number of seconds, with the median milliseconds of runs for that long.
Each engine's package is imported only when chosen, so that a process holds a single engine.
"""

import argparse
import ctypes
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Run = Callable[[], Array]  # Computes the output, from host memory to host memory.

WARM_UP_SECONDS = 0.02  # Before each turn, to refill the caches and wake the threads.


@dataclass(frozen=True)
class Job:
    model: Path  # In the engine's own format.
    images: Array
    output: Array  # For the engines that can write into a caller's buffer.
    threads: int
    runtime: Path  # onnxc's library.


def load_onnxc(job: Job) -> Run:
    from onnxc_library import Executor

    threads_before = len(list(Path("/proc/self/task").iterdir()))
    executor = Executor(job.runtime, job.model)  # It starts a thread for each core in the mask.
    threads = len(list(Path("/proc/self/task").iterdir())) - threads_before + 1
    if threads != job.threads:
        sys.exit(f"onnxc started {threads} threads, not {job.threads}; pick like cores by taskset")
    executor.bind("input", job.images.ctypes.data, job.images.nbytes)
    executor.bind("output", job.output.ctypes.data, job.output.nbytes)

    def run() -> Array:
        executor.run()
        return job.output

    return run


def load_onnxruntime(job: Job) -> Run:
    """Fully optimised, with spinning workers and buffers bound in advance."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = job.threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input(session.get_inputs()[0].name, job.images)
    output = onnxruntime.OrtValue.ortvalue_from_numpy(job.output)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output)

    def run() -> Array:
        session.run_with_iobinding(binding)
        return job.output

    return run


def load_openvino(job: Job) -> Run:
    """Set for latency, with static shapes and buffers bound in advance."""
    import openvino

    core = openvino.Core()
    model = core.read_model(job.model)
    model.reshape(list(job.images.shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bf16 or fp16 where a CPU has them.
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_HYPER_THREADING": True,  # The affinity mask has chosen the CPUs.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(job.images, shared_memory=True))
    request.set_output_tensor(openvino.Tensor(job.output, shared_memory=True))

    def run() -> Array:
        request.infer(share_inputs=True, share_outputs=True)
        return job.output

    return run


def load_ncnn(job: Job) -> Run:
    """With Winograd, packed layouts and its pools of memory."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for name in ("winograd_convolution", "sgemm_convolution", "packing_layout"):
        setattr(net.opt, f"use_{name}", True)
    for name in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{name}", False)
    if net.load_param(str(job.model)) or net.load_model(str(job.model.with_suffix(".bin"))):
        sys.exit(f"ncnn cannot load {job.model}")
    images = ncnn.Mat(job.images, batch_index=0).clone()

    def run() -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", images)
            status, output = extractor.extract("out0")
        if status != 0:
            sys.exit(f"ncnn failed with status {status}")
        return np.array(output.numpy(batch_index=0), dtype=np.float32)

    return run


# A peer's key is the name of its Python package.
LOADERS: dict[str, Callable[[Job], Run]] = {
    "onnxc": load_onnxc,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "ncnn": load_ncnn,
}


def import_engine(name: str, runtime: Path) -> None:
    """Does ahead of time what must not count as loading a model."""
    # Importing openvino would import its converter, which starts telemetry. None forbids an import.
    sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry"]))  # type: ignore[arg-type]
    if name == "onnxc":
        sys.path.append(str(Path(__file__).with_name("gpu")))
        importlib.import_module("onnxc_library")
        ctypes.CDLL(str(runtime))
    else:
        importlib.import_module(name)


def median_ms(run: Callable[[], object], seconds: float, least_runs: int = 1) -> float:
    """Repeats the call for that long, and returns its median time."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < least_runs:
        run()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=LOADERS)
    for name in ("model", "input", "expected", "output", "runtime"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()

    # What an engine prints must not pass for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    import_engine(args.engine, args.runtime)
    unwritten = np.full_like(np.load(args.expected), np.nan)
    job = Job(args.model, np.load(args.input), unwritten, args.threads, args.runtime)

    start = time.perf_counter()
    run = LOADERS[args.engine](job)
    output = run()
    first_result_ms = (time.perf_counter() - start) * 1e3
    np.save(args.output, output)
    print(first_result_ms, file=replies)
    for seconds in sys.stdin:
        median_ms(run, WARM_UP_SECONDS)
        print(median_ms(run, float(seconds), least_runs=2), file=replies)


if __name__ == "__main__":
    main()
