"""The engines that the benchmark compares.

Every call to an engine is a process of its own, pinned to the case's cores, which has ended by the
time the call returns. So no engine's worker threads are left spinning while another is timed.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[np.float32]
Command = list[str | Path]


class BenchmarkError(Exception):
    """A failure that the user can act on."""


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


class Engine(ABC):
    """A program with `run` and `bench` commands that take the options of onnxc's."""

    label: str

    @abstractmethod
    def version(self) -> str:
        """Returns the product's name and version."""

    def prepare(self, case: Case) -> None:  # noqa: B027 (engines that read ONNX need no step)
        """Compiles or converts the model. Called once, before `infer` and `median_ms`."""

    @abstractmethod
    def command(self, verb: str, case: Case) -> Command:
        """Returns the start of the `run` or `bench` command line."""

    def infer(self, case: Case) -> Array:
        """Returns the model's output for the saved input."""
        with tempfile.TemporaryDirectory() as folder:
            options: Command = ["--input", case.input, "--output-dir", folder]
            run_on_cores([*self.command("run", case), *options], case)
            output: Array = np.load(Path(folder, "output_0.npy"))
            return output

    def median_ms(self, case: Case, seconds: float) -> float:
        """Runs the model repeatedly for that long, and returns the median time of one run."""
        options = ["--json", "--seconds", f"{seconds:g}"]
        report = run_on_cores([*self.command("bench", case), *options], case)
        return float(json.loads(report)["median_ms"])


class Onnxc(Engine):
    """onnxc with its fallback configs, as built from an empty log."""

    label = "onnxc untuned"

    def __init__(self, program: Path, work_dir: Path) -> None:
        self._program = program
        self._work_dir = work_dir

    def version(self) -> str:
        # A build without --version can still be timed.
        reply = subprocess.run([self._program, "--version"], capture_output=True, text=True)
        return reply.stdout.partition("\n")[0] if reply.returncode == 0 else "onnxc"

    def prepare(self, case: Case) -> None:
        log = self._file(case, "jsonl")
        log.write_text("")
        self._compile(case, ["--log", log], show_stderr=False)

    def command(self, verb: str, case: Case) -> Command:
        return [self._program, verb, self._file(case, "tar")]

    def _file(self, case: Case, extension: str) -> Path:
        variant = self.label.replace(" ", "-")
        return self._work_dir / f"{case.name}-{variant}-t{case.threads}.{extension}"

    def _compile(self, case: Case, options: Command, *, show_stderr: bool) -> None:
        command: Command = [self._program, case.model, "-o", self._file(case, "tar")]
        run_on_cores([*command, *_dim_options(case), *options], case, show_stderr=show_stderr)


class TunedOnnxc(Onnxc):
    """onnxc tuned from scratch for each model and thread count."""

    label = "onnxc tuned"

    def __init__(self, program: Path, work_dir: Path, tune_time: str, *, reuse_logs: bool) -> None:
        super().__init__(program, work_dir)
        self._tune_time = tune_time
        self._reuse_logs = reuse_logs

    def prepare(self, case: Case) -> None:
        log = self._file(case, "jsonl")
        if self._reuse_logs and log.exists():
            self._compile(case, ["--log", log], show_stderr=True)
            return
        # Starting from an earlier log would add its tuning time to this run's. That log is
        # replaced only when the new one is complete.
        new_log = self._file(case, "partial.jsonl")
        new_log.write_text("")
        options: Command = ["--tune", "--tune-time", self._tune_time, "--log", new_log]
        self._compile(case, options, show_stderr=True)
        new_log.replace(log)


class Peer(Engine):
    """An engine with a Python API, driven through peers.py."""

    def __init__(self, name: str, label: str) -> None:
        self.label = label
        self._launcher: Command = [sys.executable, Path(__file__).with_name("peers.py"), name]

    def version(self) -> str:
        return f"{self.label} {_run([*self._launcher, 'version']).strip()}"

    def command(self, verb: str, case: Case) -> Command:
        timed_input: Command = ["--input", case.input] if verb == "bench" else []
        return [*self._launcher, verb, case.model, *timed_input]


def run_on_cores(command: Command, case: Case, *, show_stderr: bool = False) -> str:
    """Runs an engine's command with the case's cores and thread count, and returns its stdout."""
    own_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, case.cores)  # The child inherits the mask.
    try:
        return _run([*command, "--threads", str(case.threads)], show_stderr=show_stderr)
    finally:
        os.sched_setaffinity(0, own_cores)


def _run(command: Command, *, show_stderr: bool = False) -> str:
    result = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=None if show_stderr else subprocess.PIPE,
        text=True,
        # Importing NumPy would otherwise start a pool of threads that spin for a while.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    if result.returncode != 0:
        failure = f"`{shlex.join(map(str, command))}` exited with status {result.returncode}"
        raise BenchmarkError(f"{failure}\n{result.stderr or ''}".rstrip())
    return result.stdout


def _dim_options(case: Case) -> Command:
    """Binds the input's symbolic dimensions to the saved input's sizes."""
    declared = onnx.load(case.model, load_external_data=False).graph.input[0]
    sizes = np.load(case.input, mmap_mode="r").shape
    options: Command = []
    for dimension, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
        if dimension.dim_param:
            options += ["--dim", f"{dimension.dim_param}={size}"]
    return options
