"""The engines that the benchmark compares, and the processes that hold them."""

import importlib.metadata
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import onnx

from toolchain import Array, BenchmarkError, Command, children_on, run

TUNED, UNTUNED = "onnxc tuned", "onnxc untuned"
# Labels, by the name of the Python package.
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "ncnn": "ncnn"}


@dataclass(frozen=True)
class Case:
    """One model of the zoo, run with one thread on each of the cores."""

    model: Path
    cores: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.model.stem

    @property
    def threads(self) -> int:
        return len(self.cores)

    @property
    def input(self) -> Path:
        return self.model.with_suffix(".input.npy")

    @property
    def expected_output(self) -> Path:
        return self.model.with_suffix(".output.npy")

    def __str__(self) -> str:
        return f"{self.name} on {self.threads} thread{'s' if self.threads > 1 else ''}"


class Worker:
    """A process of peers.py that has given its first result.

    Between turns it is stopped by a signal, so that none of its threads can spin while another
    engine is timed.
    """

    def __init__(self, process: subprocess.Popen[str], messages: IO[str], output: Path) -> None:
        self._process = process
        self._messages = messages
        self.first_result_ms = self._take_reply()
        self.output: Array = np.load(output)

    def median_ms(self, seconds: float) -> float:
        print(seconds, file=self._process.stdin, flush=True)
        self._process.send_signal(signal.SIGCONT)
        return self._take_reply()

    def _take_reply(self) -> float:
        assert self._process.stdout is not None
        reply = self._process.stdout.readline()
        if not reply:
            status = self._process.wait()
            self._messages.seek(0)
            raise BenchmarkError(f"exited with status {status}\n{self._messages.read()}".rstrip())
        self._process.send_signal(signal.SIGSTOP)
        # This returns only when every thread has stopped.
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return float(reply)


@contextmanager
def start_worker(engine: str, model: Path, case: Case, runtime: Path) -> Iterator[Worker]:
    """The engine is a key of peers.py, and the model is in that engine's format."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as messages:
        output = Path(folder, "output.npy")
        command: Command = [sys.executable, Path(__file__).with_name("peers.py"), engine]
        command += ["--model", model, "--input", case.input, "--expected", case.expected_output]
        command += ["--output", output, "--runtime", runtime, "--threads", str(case.threads)]
        # Importing NumPy would otherwise start a pool of threads that spin for a while.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        with children_on(case.cores):
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=messages, text=True, env=env
            )
        with process:
            try:
                yield Worker(process, messages, output)
            finally:
                process.kill()


def time_in_rounds(
    workers: dict[str, Worker], rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Times each engine once a round, rotating their order so that none always goes first."""
    labels = list(workers)
    times: dict[str, list[float]] = {label: [] for label in labels}
    for round_index in range(rounds):
        first = round_index % len(labels)
        for label in labels[first:] + labels[:first]:
            times[label].append(workers[label].median_ms(seconds))
    return times


def package_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise BenchmarkError(f"{package} is missing; install bench/requirements.txt") from None


def peer_model(peer: str, case: Case) -> Path:
    """Returns the model in the peer's format. ncnn's is kept beside the ONNX file."""
    if peer != "ncnn":
        return case.model
    param = case.model.with_suffix(f".pnnx-{package_version('pnnx')}.param")
    if not param.exists() or param.stat().st_mtime < case.model.stat().st_mtime:
        _convert_for_ncnn(case, param)
    return param


def _convert_for_ncnn(case: Case, param: Path) -> None:
    package = importlib.util.find_spec("pnnx")  # Importing it would import PyTorch.
    assert package is not None and package.origin is not None
    shape = ",".join(map(str, np.load(case.input, mmap_mode="r").shape))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)  # pnnx leaves several copies of the weights beside its input.
        onnx.save(onnx.load(case.model), folder / "model.onnx")
        pnnx = Path(package.origin).with_name("pnnx")
        run([pnnx, "model.onnx", f"inputshape=[{shape}]", "fp16=0"], cwd=folder)
        if not (folder / "model.ncnn.param").exists():
            raise BenchmarkError("pnnx wrote no model")
        shutil.move(folder / "model.ncnn.bin", param.with_suffix(".bin"))
        shutil.move(folder / "model.ncnn.param", param)


def dim_options(case: Case) -> Command:
    """Binds the input's symbolic dimensions to the saved input's sizes."""
    declared = onnx.load(case.model, load_external_data=False).graph.input[0]
    sizes = np.load(case.input, mmap_mode="r").shape
    options: Command = []
    for dimension, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
        if dimension.dim_param:
            options += ["--dim", f"{dimension.dim_param}={size}"]
    return options
