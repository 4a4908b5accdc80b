#!/usr/bin/env python3
"""Checks a bundle's modules against reference outputs, and times them beside PyTorch with cuDNN.

pack.py writes the bundle, with this script in it. The exit status is 0 if every model passed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_results import Result, to_json, to_markdown

BUNDLE = Path(__file__).resolve().parent
REPORT_SECONDS = 5  # Kept back from the time limit.
KEPT_OUTPUT_CHARACTERS = 3000

Command = list[str | Path]


class StepError(Exception):
    """A command failed or ran out of time."""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all models of the bundle")
    add("--output-dir", type=Path, default=Path(), help="for gpu-report.md and gpu-report.json")
    add("--time-limit", type=float, default=480, metavar="SECONDS", help="default: 480")
    add("--seconds", type=float, default=20, help="the most to time one model for (default: 20)")
    add("--library", type=Path, help="a libonnxc_runtime.so to use instead of building one")
    return parser


def run(command: Command, seconds: float) -> None:
    """Runs a command, and ends it with all of its children once the time is up."""
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=max(seconds, 0))
        except subprocess.TimeoutExpired:
            raise StepError(
                f"out of time after {max(seconds, 0):.0f} s; raise --time-limit"
            ) from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise StepError(f"exit status {process.returncode}\n{output[-KEPT_OUTPUT_CHARACTERS:]}")


def build_runtime(folder: Path, deadline: float) -> Path:
    print("building the runtime", file=sys.stderr)
    headers = [f"-DONNXC_{name}_INCLUDE_DIR={BUNDLE / 'include'}" for name in ("JSON", "XXHASH")]
    jobs = str(len(os.sched_getaffinity(0)))
    commands: list[Command] = [
        ["cmake", "-S", BUNDLE / "runtime", "-B", folder, *headers],
        ["cmake", "--build", folder, "--target", "onnxc_runtime", "--parallel", jobs],
    ]
    try:
        for command in commands:
            run(command, deadline - time.monotonic())
    except (StepError, OSError) as error:
        sys.exit(f"error: cannot build the runtime with CMake and a C++17 compiler: {error}")
    return folder / "libonnxc_runtime.so"


def measure(result: Result, library: Path, allowed_seconds: float, timed_seconds: float) -> Result:
    print(f"checking {result.name}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "result.json")
        result.write(file)
        worker: Command = [sys.executable, "-B", BUNDLE / "measure_model.py", file, library]
        try:
            run([*worker, BUNDLE / "models", str(timed_seconds)], allowed_seconds)
        except StepError as error:
            result = Result.read(file)
            result.failure = str(error)
            return result
        return Result.read(file)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    deadline = time.monotonic() + args.time_limit - REPORT_SECONDS
    if not (BUNDLE / "bundle.json").exists():
        parser.error("this copy is in no bundle; run pack.py, then the check.py in its folder")
    entries = json.loads((BUNDLE / "bundle.json").read_text())["models"]
    models = {entry["name"]: Result(**entry) for entry in entries}
    names = args.names or list(models)
    if unknown := [name for name in names if name not in models]:
        parser.error(f"the bundle has no {', '.join(unknown)}; it has {', '.join(models)}")
    args.output_dir.mkdir(parents=True, exist_ok=True)

    results: list[Result] = []
    with tempfile.TemporaryDirectory() as build:
        library = args.library.resolve() if args.library else build_runtime(Path(build), deadline)
        for name in names:
            # A model may overrun its share, but one that hangs leaves time for the others.
            left = deadline - time.monotonic()
            share = left / (len(names) - len(results))
            allowed = (share + left) / 2
            results.append(measure(models[name], library, allowed, min(args.seconds, share / 3)))
            (args.output_dir / "gpu-report.json").write_text(to_json(results))
            (args.output_dir / "gpu-report.md").write_text(to_markdown(results))
    print(to_markdown(results), end="")
    sys.exit(1 if any(result.failure for result in results) else 0)


if __name__ == "__main__":
    main()
