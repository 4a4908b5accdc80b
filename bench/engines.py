"""The engines that the benchmark compares, and the processes that hold them."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from converters import (
    FOR_LITERT,
    FOR_LITERT_STRICTLY,
    FOR_MNN,
    FOR_MNN_EXACTLY,
    FOR_NCNN,
    Converter,
)
from samples import Feed, Model, load_feed
from toolchain import BenchmarkError, Command, children_on

TUNED, UNTUNED = "onnxc tuned", "onnxc untuned"

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Case:
    """One model, run with one thread on each of the cores."""

    model: Model
    cores: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def threads(self) -> int:
        return len(self.cores)

    def __str__(self) -> str:
        return f"{self.name} on {self.threads} thread{'s' if self.threads > 1 else ''}"


@dataclass(frozen=True)
class Entrant:
    """One way to run a model."""

    adapter: str  # A module in adapters/, which also explains its settings.
    file: Path  # The model in that engine's format.
    setting: str = ""
    one_thread: bool = False  # It leaves the case's other cores idle.


@dataclass(frozen=True)
class Peer:
    """Another engine. All its settings are tried on each sample, and the fastest one races."""

    adapter: str
    label: str
    package: str
    # Each is used only if those before it give no right result. None stands for the ONNX file.
    converters: tuple[Converter | None, ...] = (None,)
    settings: tuple[str, ...] = ("",)
    settings_with_state: tuple[str, ...] = ("",)


PEERS = {
    peer.adapter: peer
    for peer in [
        Peer("onnxruntime", "ONNX Runtime", "onnxruntime"),
        Peer("openvino", "OpenVINO", "openvino", settings_with_state=("", "stateful")),
        Peer("ncnn", "ncnn", "ncnn", (FOR_NCNN,)),
        Peer(
            "mnn",
            "MNN",
            "mnn",
            (FOR_MNN, FOR_MNN_EXACTLY),
            settings=("", "session", "small-winograd", "session small-winograd"),
        ),
        Peer(
            "litert",
            "LiteRT",
            "ai-edge-litert",
            (FOR_LITERT, FOR_LITERT_STRICTLY),
            settings=("", "latest"),
        ),
    ]
}


class Worker:
    """A process of worker.py.

    Between commands it is stopped by a signal, so that none of its threads can spin while another
    engine is timed.
    """

    def __init__(self, process: subprocess.Popen[bytes], messages: IO[bytes]) -> None:
        self._process = process
        self._messages = messages

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def prepare(self, size: str = "") -> float:
        """Runs the sample once. The first call also loads, and returns how long both took in ms."""
        return self._ask(f"prepare {size}")

    def median_ms(self, seconds: float) -> float:
        return self._ask(f"time {seconds}")

    def outputs(self) -> Feed:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "outputs.npz")
            self._ask(f"save {file}")
            return load_feed(file)

    def _ask(self, command: str) -> float:
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        process.stdin.write(f"{command}\n".encode())
        process.send_signal(signal.SIGCONT)
        reply = process.stdout.readline()
        if not reply:
            status = process.wait()
            self._messages.seek(0)
            last_words = self._messages.read()[-1000:].decode(errors="replace")
            raise BenchmarkError(f"exited with status {status}\n{last_words}".rstrip())
        process.send_signal(signal.SIGSTOP)
        # This returns only when every thread has stopped.
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return float(reply)


@contextmanager
def start_worker(entrant: Entrant, case: Case, runtime: Path) -> Iterator[Worker]:
    """The runtime is onnxc's library."""
    command: Command = [sys.executable, Path(__file__).with_name("worker.py"), entrant.adapter]
    command += ["--model", case.model.file, "--file", entrant.file]
    command += [
        "--threads",
        str(1 if entrant.one_thread else case.threads),
        "--setting",
        entrant.setting,
    ]
    # Importing NumPy would otherwise start a pool of threads that spin for a while.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ONNXC_RUNTIME_LIBRARY": str(runtime)}
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile() as messages:
        with children_on(case.cores):
            process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=messages, env=env
            )
        with process:
            try:
                yield Worker(process, messages)
            finally:
                process.kill()


def time_in_rounds(
    workers: Mapping[Key, Worker], rounds: int, seconds: float
) -> dict[Key, list[float]]:
    """Times each engine once a round, rotating their order so that none always goes first."""
    labels = list(workers)
    times: dict[Key, list[float]] = {label: [] for label in labels}
    for round_index in range(rounds):
        first = round_index % len(labels)
        for label in labels[first:] + labels[:first]:
            times[label].append(workers[label].median_ms(seconds))
    return times
