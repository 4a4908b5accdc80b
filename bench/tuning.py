#!/usr/bin/env python3
"""Shows what a short tuning finds, beside a long one and none."""

import os
import time
from contextlib import ExitStack
from statistics import median

import engines
import toolchain
from engines import Case, Entrant
from samples import Model
from toolchain import Command, Compiler, note, with_spread

LONG = "long tuning"


def main() -> None:
    parser = toolchain.make_parser(__doc__, ["resnet18"])
    add = parser.add_argument
    add("--short", default="60s", help="default: %(default)s")
    add("--long", default="20m", help="default: %(default)s")
    add("--rounds", type=int, default=31, help="turns that each artifact takes (default: 31)")
    args = parser.parse_args()
    compiler = Compiler.from_arguments(args, "tuning")
    runtime = compiler.program.parents[1] / "lib" / "libonnxc_runtime.so"
    cores = tuple(sorted(os.sched_getaffinity(0))[:2])
    rows = []
    for name in args.models:
        case = Case(Model.at(toolchain.zoo_model(args.zoo, name)), cores)
        builds: dict[str, Command] = {
            LONG: ["--tune", "--tune-time", args.long],
            "short tuning": ["--tune", "--tune-time", args.short],
            "untuned": [],
        }

        artifacts, costs = {}, {}
        for number, (label, options) in enumerate(builds.items()):
            note(f"{name}: {label}")
            log = compiler.work_dir / f"{name}-{number}.jsonl"
            log.write_text("")
            start = time.monotonic()
            with toolchain.children_on(cores):
                threads = ["--threads", str(case.threads)]
                artifacts[label] = compiler.compile(
                    case.model.file, log.stem, options + threads, log
                )
            trials = sum('"trial"' in line for line in log.read_text().splitlines())
            costs[label] = [f"{time.monotonic() - start:.0f}", str(trials)]

        with ExitStack() as stack:
            workers = {
                label: stack.enter_context(
                    engines.start_worker(Entrant("onnxc", artifact), case, runtime)
                )
                for label, artifact in artifacts.items()
            }
            expected = case.model.sample("").expected["output"]
            for label, worker in workers.items():
                worker.prepare()
                toolchain.check_output(label, worker.outputs()["output"], expected)
            times = engines.time_in_rounds(workers, args.rounds, 0.1)
        for label, own in times.items():
            ratios = [a / b for a, b in zip(own, times[LONG], strict=True)]
            rows.append([name, label, *costs[label], f"{median(own):.2f}", with_spread(ratios)])
    header = ["Model", "Build", "Took (s)", "Trials", "Run (ms)", f"Over the {LONG}'s"]
    print(toolchain.table(header, rows))


if __name__ == "__main__":
    toolchain.exit_on_error(main)
