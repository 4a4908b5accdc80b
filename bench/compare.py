#!/usr/bin/env python3
"""Times onnxc in float32 beside ONNX Runtime, OpenVINO, ncnn, MNN and LiteRT.

There are three sets of models, each with tables of its own:
  zoo       eight classifiers, tuned; two also run in int8, beside ONNX Runtime
  others    nine more classifiers, untuned
  shipped   published models, untuned, each from one artifact of open shape at several sizes
"""

import argparse
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx

import quantized
import toolchain
from chart import speed_up_chart
from converters import package_version
from engines import PEERS, TUNED, UNTUNED, Case
from footprint import measure_footprint
from race import Race, at_default_precision
from report import Report
from samples import SETS, Model
from toolchain import BUILD_DIR, BenchmarkError, Command, Compiler, Tuning, note


def parse_arguments() -> argparse.Namespace:
    parser = toolchain.make_parser(f"{__doc__}\nName sets, or single models.", list(SETS))
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    for name in ("others", "shipped"):
        toolchain.add_folder_argument(parser, name)
    toolchain.add_tuning_arguments(parser)
    add("--threads", type=counts, default=[1, 2], metavar="N,...", help="default: 1,2")
    add("--peers", default=",".join(PEERS), metavar="NAME,...", help="default: %(default)s")
    add("--rounds", type=int, default=15, help="turns that each engine takes (default: 15)")
    add("--seconds", type=float, default=0.1, help="least length of a turn (default: 0.1)")
    add("--target", default="host", help="one that this CPU runs (default: host)")
    add("--no-int8", action="store_true", help="skip the models' NAME.int8.onnx")
    add("--speed-only", action="store_true", help="skip start-up, size, memory and equal bits")
    add("--needs", action="store_true", help="print what ./dev must set up, and stop")
    args = parser.parse_args()
    if min(args.rounds, args.seconds, *args.threads) <= 0:
        parser.error("--threads, --rounds and --seconds must be above zero")
    args.peers = list(dict.fromkeys(args.peers.split(",")))
    if not set(args.peers) <= set(PEERS):
        parser.error(f"--peers: choose from {', '.join(PEERS)}")
    return args


def counts(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def names_by_set(words: list[str]) -> dict[str, list[str]]:
    """Spells out the sets. A model that is in none is looked for in the zoo's folder."""
    homes = {name: home for home, names in SETS.items() for name in names}
    chosen: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for word in words for name in SETS.get(word, [word])):
        chosen.setdefault(homes.get(name, "zoo"), []).append(name)
    return chosen


def find_model(args: argparse.Namespace, home: str, name: str) -> Model:
    find = toolchain.shipped_model if home == "shipped" else toolchain.zoo_model
    return Model.at(find(getattr(args, home), name))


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


def shape_options(model: Model) -> Command:
    """Binds a classifier's symbolic dimensions to its input's sizes. Other models stay open."""
    if model.is_open:
        return [word for pair in model.state.items() for word in ("--state", "=".join(pair))]
    declared = onnx.load(model.file, load_external_data=False).graph.input[0]
    sizes = model.sample("").steps[0]["input"].shape
    options: Command = []
    for dimension, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
        if dimension.dim_param:
            options += ["--dim", f"{dimension.dim_param}={size}"]
    return options


@dataclass(frozen=True)
class Benchmark:
    """Measures one set of models."""

    args: argparse.Namespace
    compiler: Compiler
    tuning: Tuning | None
    race: Race

    def run(self, title: str, cases: list[Case]) -> Report:
        race = self.race
        versions = [f"{peer.label} {package_version(peer.package)}" for peer in race.peers]
        report = Report(
            title=title,
            peers=[peer.label for peer in race.peers],
            narrow_peer=race.narrow_peer.label if race.narrow_peer else None,
            versions=[self.compiler.version(), *versions],
            rounds=race.rounds,
            seconds=race.seconds,
            tuning=str(self.tuning or "none"),
        )
        stem = self.compiler.work_dir / title
        for case in cases:
            self.measure(case, report)
            # After each case, so that an interrupted run keeps what it has.
            stem.with_suffix(".md").write_text(report.markdown())
            stem.with_suffix(".json").write_text(report.json())
            stem.with_suffix(".svg").write_text(speed_up_chart(report))
        note(f"wrote {stem}.md, .json and .svg")
        return report

    def measure(self, case: Case, report: Report) -> None:
        note(f"{case}:")
        artifacts = self.compile(case)
        for result in self.race.run(case, artifacts):
            note(f"  {result}")
            report.results.append(result)
        if case.model.is_open:
            return
        runtime, artifact = self.race.runtime, artifacts[result.subject]
        if not self.args.speed_only:
            result.footprint = measure_footprint(self.compiler, runtime, case, artifact)
        int8_file = case.model.file.with_suffix(".int8.onnx")
        if int8_file.exists() and not self.args.no_int8:
            int8 = Case(Model.at(int8_file), case.cores)
            *_, int8_artifact = self.compile(int8).values()
            turns = (self.race.rounds, self.race.seconds)
            measured = quantized.measure(case, artifact, int8, int8_artifact, runtime, *turns)
            report.int8_results.append(measured)

    def compile(self, case: Case) -> dict[str, Path]:
        name, file = f"{case.name}-t{case.threads}", case.model.file
        options: Command = [*shape_options(case.model), "--threads", str(case.threads)]
        options += ["--target", self.args.target]
        with toolchain.children_on(case.cores):
            artifacts = {UNTUNED: self.compiler.compile(file, f"{name}-untuned", options)}
            if self.tuning:
                artifacts[TUNED] = self.tuning.compile(self.compiler, file, name, options)
        return artifacts


def main() -> None:
    args = parse_arguments()
    names = names_by_set(args.models)
    if args.needs:
        own = [home for home in names if getattr(args, home) == BUILD_DIR / home]
        print(*(f"set:{home}" for home in own), *(f"peer:{x}" for x in args.peers), sep="\n")
        return
    sets = {home: [find_model(args, home, name) for name in names[home]] for home in names}
    peers = [PEERS[name] for name in args.peers]
    cores = [choose_cores(threads) for threads in args.threads]
    compiler, tuning = Compiler.from_arguments(args, "cpu"), Tuning.from_arguments(args)
    runtime = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so"
    if not runtime.is_file():
        raise BenchmarkError(f"{runtime} is missing; run `./dev build`")
    for peer in peers:
        package_version(peer.package)  # A missing package must not pass for a peer that fails.
    race = Race(peers, at_default_precision(peers), runtime, args.rounds, args.seconds)
    results = []
    for home, models in sets.items():
        benchmark = Benchmark(args, compiler, tuning if home == "zoo" else None, race)
        report = benchmark.run(home, [Case(model, some) for model in models for some in cores])
        print(report.markdown(), flush=True)
        results += report.results
    if any(result.footprint and not result.footprint.same_bits for result in results):
        raise BenchmarkError("an artifact gave other bits on two threads than on one")


if __name__ == "__main__":
    toolchain.exit_on_error(main)
