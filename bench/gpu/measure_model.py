"""Checks and times one model for check.py. A fault or a hang then costs only this process.

usage: measure_model.py RESULT.json LIBRARY.so MODELS_FOLDER SECONDS
"""

import lzma
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gpu_results import ONNXC, TOLERANCES, Array, Result, relative_error
from onnxc_library import SIMULATOR_PREFIX, Executor, OnnxcError, gpu_name
from torch_graph import TorchGraph

ROUNDS = 7
WARMUP_RUNS = 3

# PyTorch leaves parts of these without annotations.
cuda: Any = torch.cuda
cudnn: Any = torch.backends.cudnn

Run = Callable[[], None]
Timer = Callable[[Run, int], float]


class WrongOutputError(Exception):
    """An engine's output is too far from the reference."""


@dataclass(frozen=True)
class Engine:
    """One way to run the model, and to fetch the output of its latest run."""

    run: Run
    output: Callable[[], Array]


def onnxc_on_host(executor: Executor, image: Array, like: Array) -> Engine:
    output = np.full_like(like, np.nan)
    executor.bind("input", image.ctypes.data, image.nbytes)
    executor.bind("output", output.ctypes.data, output.nbytes)
    return Engine(executor.run, lambda: output)


def onnxc_on_device(executor: Executor, image: torch.Tensor, like: Array) -> Engine:
    output = torch.full(like.shape, torch.nan, device="cuda")
    executor.bind("device_input", image.data_ptr(), image.numel() * image.element_size())
    executor.bind("device_output", output.data_ptr(), like.nbytes)
    stream = cuda.current_stream().cuda_stream
    return Engine(lambda: executor.run_on_stream(stream), lambda: output.cpu().numpy())


class CapturedPeer:
    """PyTorch's run as a CUDA graph. This keeps alive all the memory that the graph refers to."""

    def __init__(self, network: TorchGraph, image: Array) -> None:
        self._network = network
        self._host_input = torch.from_numpy(image)
        self._input = self._host_input.cuda()
        for _ in range(WARMUP_RUNS):  # cuDNN chooses its algorithms here.
            network(self._input)
        self._graph = cuda.CUDAGraph()
        with cuda.graph(self._graph, stream=cuda.current_stream()):
            self._output = network(self._input)
        self._host_output = torch.full(self._output.shape, torch.nan)

    def on_device(self) -> Engine:
        return Engine(self._graph.replay, lambda: self._output.cpu().numpy())

    def on_host(self) -> Engine:
        def run() -> None:
            self._input.copy_(self._host_input, non_blocking=True)
            self._graph.replay()
            self._host_output.copy_(self._output)

        return Engine(run, self._host_output.numpy)


def event_ms(run: Run, count: int) -> float:
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / count


def wall_ms(run: Run, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) * 1000 / count


def time_in_turns(
    engines: dict[str, Engine], timer: Timer, seconds: float
) -> dict[str, list[float]]:
    """Each engine's mean milliseconds in each round. The order reverses from round to round."""
    turn_ms = 1000 * seconds / ROUNDS / len(engines)
    counts = {}
    for name, engine in engines.items():
        timer(engine.run, WARMUP_RUNS)
        counts[name] = max(1, int(turn_ms / timer(engine.run, WARMUP_RUNS)))
    rounds: dict[str, list[float]] = {name: [] for name in engines}
    for index in range(ROUNDS):
        for name in reversed(engines) if index % 2 else engines:
            rounds[name].append(timer(engines[name].run, counts[name]))
    return rounds


class Measurement:
    """Fills in a result, and saves it after each step."""

    def __init__(self, result_file: Path, library: Path, models: Path) -> None:
        self._file = result_file
        self._library = library
        self._models = models
        self._result = Result.read(result_file)
        arrays = np.load(models / f"{self._result.name}.npz")
        self._image: Array = arrays["input"]
        self._expected: Array = arrays["output"]

    def complete(self, seconds: float) -> None:
        try:
            self._measure(seconds)
        except (OnnxcError, WrongOutputError) as error:
            self._result.failure = str(error)
        self._result.write(self._file)

    def _measure(self, seconds: float) -> None:
        result = self._result
        executor = Executor(self._library, self._unpack("tar"))
        result.device = gpu_name() if result.backend == "cuda" else "the CPU"
        own = onnxc_on_host(executor, self._image, self._expected)
        own.run()
        self._check(ONNXC, own.output())

        model = onnx.load(self._unpack("onnx"))
        if result.backend != "cuda":
            result.not_timed = "the modules are not for CUDA"
        elif result.device.startswith(SIMULATOR_PREFIX):
            result.not_timed = "the device is a simulator"
        elif not cuda.is_available():
            result.not_timed = "PyTorch has no CUDA here"
        else:
            self._time(executor, model, seconds)
            return
        peer = TorchGraph(model, "cpu")
        self._check("PyTorch on the CPU", peer(torch.from_numpy(self._image)).numpy())

    def _time(self, executor: Executor, model: onnx.ModelProto, seconds: float) -> None:
        cudnn.benchmark = True
        cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        cuda.set_stream(cuda.Stream())  # The default stream cannot be captured.
        self._result.peer = f"PyTorch {torch.__version__}, cuDNN {cudnn.version()}"
        dtype = torch.float16 if self._result.precision == "fp16" else torch.float32
        peers = {
            f"PyTorch {layout}": CapturedPeer(
                TorchGraph(model, "cuda", channels_last=layout == "NHWC", dtype=dtype), self._image
            )
            for layout in ("NCHW", "NHWC")
        }
        image = torch.from_numpy(self._image).cuda()
        engines = {name: peer.on_device() for name, peer in peers.items()}
        engines[ONNXC] = onnxc_on_device(executor, image, self._expected)
        self._compare("device", engines, event_ms, seconds / 2)
        engines = {name: peer.on_host() for name, peer in peers.items()}
        engines[ONNXC] = onnxc_on_host(executor, self._image, self._expected)
        self._compare("host", engines, wall_ms, seconds / 2)

    def _compare(
        self, measure: str, engines: dict[str, Engine], timer: Timer, seconds: float
    ) -> None:
        """Times count only if the timed runs themselves gave the right output."""
        rounds = time_in_turns(engines, timer, seconds)
        for name, engine in engines.items():
            self._check(f"{name}, {measure}", engine.output())
        self._result.rounds_ms[measure] = rounds
        self._result.write(self._file)

    def _check(self, engine: str, output: Array) -> None:
        error = relative_error(output, self._expected)
        if not np.isfinite(error):
            raise WrongOutputError(f"{engine}: the output holds a NaN or an infinity")
        self._result.errors[engine] = error
        self._result.write(self._file)
        if error > TOLERANCES[self._result.precision]:
            raise WrongOutputError(f"{engine}: the output is off by {error:.1e} of its range")

    def _unpack(self, extension: str) -> Path:
        path = self._file.with_name(f"{self._result.name}.{extension}")
        with lzma.open(self._models / f"{path.name}.xz") as packed, path.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
        return path


if __name__ == "__main__":
    Measurement(*map(Path, sys.argv[1:4])).complete(float(sys.argv[4]))
