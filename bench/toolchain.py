"""What the benchmarks share: running onnxc, checking an output and printing a table."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Command = list[str | Path]

BUILD_DIR = Path(__file__).resolve().parents[1] / "build"
TOLERANCE = 1e-3  # As a share of the range of the right output.

# ONNX Runtime reports its use unless this is set when it is imported. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class BenchmarkError(Exception):
    """A failure that the user can act on."""


class WrongResultError(BenchmarkError):
    """An output that is beyond the tolerance."""


@dataclass(frozen=True)
class Compiler:
    """onnxc, with a folder for its artifacts and logs."""

    program: Path
    work_dir: Path

    @classmethod
    def from_arguments(cls, args: argparse.Namespace, benchmark: str) -> "Compiler":
        if not args.onnxc.is_file():
            raise BenchmarkError(f"{args.onnxc} is missing; run `./dev build` or pass --onnxc")
        work_dir = args.work_dir or BUILD_DIR / "bench" / benchmark / args.zoo.resolve().name
        work_dir.mkdir(parents=True, exist_ok=True)
        return cls(args.onnxc.resolve(), work_dir.resolve())

    def version(self) -> str:
        return run([self.program, "--version"]).partition("\n")[0]

    def compile(self, model: Path, name: str, options: Command, log: Path | None = None) -> Path:
        """Returns the artifact. Without a log, it has the fallback configs."""
        if log is None:
            log = self.work_dir / "empty.jsonl"
            log.write_text("")
        artifact = self.work_dir / f"{name}.tar"
        run([self.program, model, "-o", artifact, "--log", log, *options])
        return artifact

    def infer(self, artifact: Path, inputs: Sequence[Path], options: Command) -> Array:
        with tempfile.TemporaryDirectory() as folder:
            files = [word for file in inputs for word in ("--input", str(file))]
            run([self.program, "run", artifact, *files, "--output-dir", folder, *options])
            output: Array = np.load(Path(folder, "output_0.npy"))
            return output


@dataclass(frozen=True)
class Tuning:
    """Where tuned artifacts get their records."""

    time: str
    reuse_logs: bool
    log: Path | None  # One for all artifacts, which is only read.

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> "Tuning | None":
        if args.log and not args.log.is_file():
            raise BenchmarkError(f"--log: there is no file {args.log}")
        return None if args.no_tune else cls(args.tune_time, args.reuse_logs, args.log)

    def compile(self, compiler: Compiler, model: Path, name: str, options: Command) -> Path:
        log = self.log or compiler.work_dir / f"{name}.jsonl"
        if self.log or (self.reuse_logs and log.exists()):
            artifact = compiler.compile(model, name, options, log)
        else:
            # Starting from an earlier log would add its tuning time to this run's. That log is
            # replaced only when the new one is complete.
            new_log = log.with_suffix(".partial.jsonl")
            new_log.write_text("")
            note(f"{name}: tuning for {self.time}")
            tune: Command = ["--tune", "--tune-time", self.time]
            artifact = compiler.compile(model, name, [*options, *tune], new_log)
            new_log.replace(log)
        origins = [launch["config"]["origin"] for launch in launches(artifact)]
        if "fallback" in origins:
            note(f"{name}: {origins.count('fallback')} of {len(origins)} launches are not tuned")
        return artifact

    def __str__(self) -> str:
        if self.log:
            return f"the records of {self.log.name}"
        reused = "earlier runs' logs where present, else " if self.reuse_logs else ""
        return f"{reused}{self.time} for each row"


def make_parser(description: str | None, models: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("models", nargs="*", default=models, help=f"default: {' '.join(models)}")
    add_folder_argument(parser, "zoo")
    add("--onnxc", type=Path, default=BUILD_DIR / "bin" / "onnxc", help="default: build/bin/onnxc")
    add("--work-dir", type=Path, help="for artifacts, logs and results (default: in build/bench)")
    return parser


def add_folder_argument(parser: argparse.ArgumentParser, name: str) -> None:
    """Adds the option that says where a set of models is."""
    help_text = f"default: build/{name}"
    parser.add_argument(f"--{name}", type=Path, default=BUILD_DIR / name, help=help_text)


def add_tuning_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tune-time", default="60s", help="for each artifact (default: 60s)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--reuse-logs", action="store_true", help="tune only where no earlier run left a log")
    add("--log", type=Path, metavar="FILE", help="take this log's records instead of tuning")
    add("--no-tune", action="store_true", help="measure only the fallback configs")


def zoo_model(zoo: Path, name: str) -> Path:
    """Returns NAME.onnx, which has NAME.input.npy and PyTorch's NAME.output.npy beside it."""
    for suffix in ("onnx", "input.npy", "output.npy"):
        if not (file := zoo / f"{name}.{suffix}").exists():
            raise BenchmarkError(f"{file} is missing; make it with models/export.py")
    return zoo.resolve() / f"{name}.onnx"


def shipped_model(shipped: Path, name: str) -> Path:
    """Returns NAME/model.onnx, which has samples of several sizes beside it."""
    if not (file := shipped / name / "about.json").exists():
        raise BenchmarkError(f"{file} is missing; make it with models/shipped.py")
    return shipped.resolve() / name / "model.onnx"


def manifest(artifact: Path) -> Any:
    with tarfile.open(artifact) as archive:
        member = archive.extractfile("graph.json")
        assert member is not None
        return json.load(member)


def launches(artifact: Path) -> Any:
    return manifest(artifact)["variants"][0]["launches"]


def check_output(
    subject: str, actual: Array, expected: Array, tolerance: float = TOLERANCE
) -> float:
    """Returns the error as a share of the expected range, or raises if it is too large.

    A single number has no range, so its own magnitude stands in.
    """
    if actual.shape != expected.shape:
        raise WrongResultError(f"{subject}: shape {actual.shape}, expected {expected.shape}")
    scale = np.ptp(expected) if expected.size > 1 else np.abs(expected).max()
    error = float(np.abs(actual - expected).max() / scale)
    if not error <= tolerance:  # Written so that NaN fails.
        raise WrongResultError(f"{subject}: off by {error:.1e} of the range, over {tolerance:.0e}")
    return error


def run(command: Command, *, cwd: Path | None = None, text: str = "") -> str:
    """Gives the command the text, and returns what it prints."""
    result = subprocess.run(command, cwd=cwd, input=text, capture_output=True, text=True)
    if result.returncode != 0:
        failure = f"`{shlex.join(map(str, command))}` exited with status {result.returncode}"
        raise BenchmarkError(f"{failure}\n{result.stderr}".rstrip())
    return result.stdout


@contextmanager
def children_on(cores: Iterable[int]) -> Iterator[None]:
    """Pins the processes that are started meanwhile, which inherit this one's mask."""
    own_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own_cores)


def with_spread(ratios: list[float]) -> str:
    """Returns the median, and the quartiles in brackets."""
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    low, middle, high = quantiles(ratios, n=4, method="inclusive")
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Markdown, with all columns but the first aligned to the right."""
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def note(message: str) -> None:
    print(message, file=sys.stderr)


def exit_on_error(main: Callable[[], None]) -> None:
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
