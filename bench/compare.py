#!/usr/bin/env python3
"""Times onnxc beside ONNX Runtime, OpenVINO and ncnn in float32, and beside the first in int8."""

import argparse
import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import engines
import quantized
import toolchain
from chart import speed_up_chart
from engines import PEERS, TUNED, UNTUNED, Case, Worker
from footprint import measure_footprint
from report import Report, Result
from toolchain import BenchmarkError, Command, Compiler, Tuning, WrongResultError, note

DEFAULT_MODELS = [
    "squeezenet1_1",
    "resnet18",
    "resnet50",
    "inception_v3",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "deit_tiny_patch16_224",
]


def parse_arguments() -> argparse.Namespace:
    parser = toolchain.make_parser(__doc__, DEFAULT_MODELS)
    toolchain.add_tuning_arguments(parser)
    add = parser.add_argument
    add("--threads", type=counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--peers", default=",".join(PEERS), metavar="NAME,...", help="default: %(default)s")
    add("--rounds", type=int, default=15, help="turns that each engine takes (default: 15)")
    add("--seconds", type=float, default=0.1, help="least length of a turn (default: 0.1)")
    add("--target", default="host", help="one that this CPU runs (default: host)")
    add("--no-int8", action="store_true", help="skip the models' NAME.int8.onnx")
    add("--speed-only", action="store_true", help="skip start-up, size, memory and equal bits")
    args = parser.parse_args()
    if min(args.rounds, args.seconds, *args.threads) <= 0:
        parser.error("--threads, --rounds and --seconds must be above zero")
    args.peers = list(dict.fromkeys(args.peers.split(",")))
    if not set(args.peers) <= set(PEERS):
        parser.error(f"--peers: choose from {', '.join(PEERS)}")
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


@dataclass(frozen=True)
class Benchmark:
    args: argparse.Namespace
    compiler: Compiler
    tuning: Tuning | None
    runtime: Path

    def measure(self, case: Case, artifacts: dict[str, Path]) -> Result:
        result = Result(case)
        workers: dict[str, Worker] = {}
        with ExitStack() as stack:

            def enter(label: str, engine: str, model: Path) -> None:
                worker = stack.enter_context(
                    engines.start_worker(engine, model, case, self.runtime)
                )
                expected = np.load(case.expected_output)
                result.errors[label] = toolchain.check_output(label, worker.output, expected)
                workers[label] = worker

            for label, artifact in artifacts.items():
                enter(label, "onnxc", artifact)
            for peer in self.args.peers:
                try:
                    enter(PEERS[peer], peer, engines.peer_model(peer, case))
                except BenchmarkError as error:
                    note(f"{case}: leaving out {PEERS[peer]}: {error}")
                    wrong = isinstance(error, WrongResultError)
                    result.left_out[PEERS[peer]] = "wrong result" if wrong else "cannot run"
            result.rounds_ms = engines.time_in_rounds(workers, self.args.rounds, self.args.seconds)
        if not self.args.speed_only:
            artifact = artifacts[result.subject]
            result.footprint = measure_footprint(self.compiler, self.runtime, case, artifact)
        return result

    def measure_int8(self, case: Case, float_artifact: Path) -> quantized.Result | None:
        narrow = Case(case.model.with_suffix(".int8.onnx"), case.cores)
        if self.args.no_int8 or not narrow.model.exists():
            return None
        *_, artifact = self.compile(narrow).values()
        turns = (self.args.rounds, self.args.seconds)
        return quantized.measure(case, float_artifact, narrow, artifact, self.runtime, *turns)

    def compile(self, case: Case) -> dict[str, Path]:
        name = f"{case.name}-t{case.threads}"
        options: Command = [*engines.dim_options(case), "--threads", str(case.threads)]
        options += ["--target", self.args.target]
        with toolchain.children_on(case.cores):
            artifacts = {UNTUNED: self.compiler.compile(case.model, f"{name}-untuned", options)}
            if self.tuning:
                artifacts[TUNED] = self.tuning.compile(self.compiler, case.model, name, options)
        return artifacts


def main() -> None:
    args = parse_arguments()
    cases = [
        Case(toolchain.zoo_model(args.zoo, name), choose_cores(threads))
        for name in args.models
        for threads in args.threads
    ]
    compiler = Compiler.from_arguments(args, "cpu")
    runtime = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so"
    if not runtime.is_file():
        raise BenchmarkError(f"{runtime} is missing; run `./dev build`")
    benchmark = Benchmark(args, compiler, Tuning.from_arguments(args), runtime)
    versions = [f"{PEERS[peer]} {engines.package_version(peer)}" for peer in args.peers]
    report = Report(
        peers=[PEERS[peer] for peer in args.peers],
        versions=[compiler.version(), *versions],
        rounds=args.rounds,
        seconds=args.seconds,
        tuning=str(benchmark.tuning or "none"),
    )
    for case in cases:
        note(f"{case}:")
        artifacts = benchmark.compile(case)
        report.results.append(result := benchmark.measure(case, artifacts))
        note(f"  {result}")
        if int8_result := benchmark.measure_int8(case, artifacts[result.subject]):
            report.int8_results.append(int8_result)
        # After each case, so that an interrupted run keeps what it has.
        (compiler.work_dir / "results.md").write_text(report.markdown())
        (compiler.work_dir / "results.json").write_text(report.json())
        (compiler.work_dir / "results.svg").write_text(speed_up_chart(report))
    print(report.markdown(), end="")
    note(f"wrote results.md, results.json and results.svg in {compiler.work_dir}")
    if any(result.footprint and not result.footprint.same_bits for result in report.results):
        raise BenchmarkError("an artifact gave other bits on two threads than on one")


if __name__ == "__main__":
    toolchain.exit_on_error(main)
