#!/usr/bin/env python3
"""Times onnxc beside ONNX Runtime on the same files and cores, after checking their outputs."""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from engines import BenchmarkError, Case, Engine, Onnxc, Peer, TunedOnnxc
from report import Report, Result

BUILD_DIR = Path(__file__).resolve().parents[1] / "build"
DEFAULT_MODELS = ["squeezenet1_1", "resnet18", "resnet50", "inception_v3", "mobilenet_v2"]
TOLERANCE = 1e-3  # As a share of the range of PyTorch's output.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=DEFAULT_MODELS, help=f"default: {' '.join(DEFAULT_MODELS)}")
    add("--threads", type=counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--rounds", type=int, default=5, help="turns that each engine takes (default: 5)")
    add("--seconds", type=float, default=2, help="length of one turn (default: 2)")
    add("--tune-time", default="60s", help="for each model and thread count (default: 60s)")
    add("--reuse-logs", action="store_true", help="tune only where no earlier run left a log")
    add("--zoo", type=Path, default=BUILD_DIR / "zoo", help="default: build/zoo")
    add("--onnxc", type=Path, default=BUILD_DIR / "bin" / "onnxc", help="default: build/bin/onnxc")
    add("--work-dir", type=Path, help="for artifacts and logs (default: build/bench/<zoo's name>)")
    add("--json", type=Path, metavar="FILE", help="also write every round's time to this file")
    args = parser.parse_args()
    if min(args.rounds, args.seconds, *args.threads) <= 0:
        parser.error("--threads, --rounds and --seconds must be above zero")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: the folder {args.json.parent} does not exist")
    return args


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def choose_cores(count: int) -> tuple[int, ...]:
    """Picks CPUs from the affinity mask, using two threads of one core only as a last resort."""
    allowed = sorted(os.sched_getaffinity(0))
    if count > len(allowed):
        raise BenchmarkError(f"only {len(allowed)} CPUs are available; lower --threads {count}")
    taken: Counter[str] = Counter()
    rank_in_core = {}
    for cpu in allowed:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        core = siblings.read_text() if siblings.exists() else str(cpu)
        rank_in_core[cpu] = taken[core]
        taken[core] += 1
    return tuple(sorted(allowed, key=lambda cpu: rank_in_core[cpu])[:count])


def find_cases(args: argparse.Namespace) -> list[Case]:
    cases = [
        Case(args.zoo / f"{name}.onnx", choose_cores(threads))
        for name in args.models
        for threads in args.threads
    ]
    for case in cases:
        for file in (case.model, case.input, case.expected_output):
            if not file.exists():
                raise BenchmarkError(f"{file} is missing; make it with models/export.py")
    return cases


def prepare_and_check(engine: Engine, case: Case) -> float:
    """Returns the engine's error against PyTorch, or raises if that is beyond the tolerance."""
    engine.prepare(case)
    actual, expected = engine.infer(case), np.load(case.expected_output)
    subject = f"{case}, {engine.label}"
    if actual.shape != expected.shape:
        raise BenchmarkError(f"{subject}: output shape {actual.shape}, expected {expected.shape}")
    error = float(np.abs(actual - expected).max() / np.ptp(expected))
    verdict = f"{subject}: differs from PyTorch by {error:.1e} of the output's range"
    if not error <= TOLERANCE:  # Written so that NaN fails.
        raise BenchmarkError(f"{verdict}; the limit is {TOLERANCE:.0e}")
    print(verdict, file=sys.stderr)
    return error


def time_in_rounds(
    engines: list[Engine], case: Case, rounds: int, seconds: float
) -> dict[str, list[float]]:
    """Times each engine once a round, rotating their order so that none always goes first."""
    times: dict[str, list[float]] = {engine.label: [] for engine in engines}
    for round_index in range(rounds):
        first = round_index % len(engines)
        for engine in engines[first:] + engines[:first]:
            times[engine.label].append(engine.median_ms(case, seconds))
        latest = ", ".join(f"{label} {each[-1]:.2f} ms" for label, each in times.items())
        print(f"{case}, round {round_index + 1} of {rounds}: {latest}", file=sys.stderr)
    return times


def compare(args: argparse.Namespace) -> Report:
    cases = find_cases(args)
    onnxc = args.onnxc.resolve()
    if not onnxc.is_file():
        raise BenchmarkError(f"{onnxc} is missing; run `./dev build` or pass --onnxc")
    work_dir = args.work_dir or BUILD_DIR / "bench" / args.zoo.resolve().name
    work_dir.mkdir(parents=True, exist_ok=True)

    baseline = Peer("onnxruntime", "ONNX Runtime")
    tuned = TunedOnnxc(onnxc, work_dir, args.tune_time, reuse_logs=args.reuse_logs)
    engines = [baseline, Onnxc(onnxc, work_dir), tuned]
    versions = list(dict.fromkeys(engine.version() for engine in engines))

    results = []
    for case in cases:
        errors = {engine.label: prepare_and_check(engine, case) for engine in engines}
        times = time_in_rounds(engines, case, args.rounds, args.seconds)
        results.append(Result(case, errors, times))
    tuning = f"{args.tune_time} for each row"
    if args.reuse_logs:
        tuning = f"earlier runs' logs where present, else {tuning}"
    return Report(results, baseline.label, versions, args.rounds, args.seconds, tuning)


def main() -> None:
    args = parse_arguments()
    try:
        report = compare(args)
        print(report.markdown())
        if args.json:
            args.json.write_text(report.json())
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
