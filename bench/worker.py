"""Holds one model in one engine, and times it on request. engines.py starts this script.

Each line of its input is a command, which it answers with a number of milliseconds:

    prepare SIZE   runs that sample once, and answers with the time since loading began
    time SECONDS   repeats the sample for that long, and answers with a step's median time
    save FILE      writes the latest outputs as an .npz file
"""

import argparse
import importlib
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from adapters import Engine, Job, Runs
from samples import Model

WARM_UP_SECONDS = 0.02  # At the start of each turn, to refill the caches and wake the threads.


def time_steps(runs: Runs) -> list[float]:
    """Runs the sample once, and returns each step's milliseconds."""
    runs.rewind()
    times = []
    for step in runs.steps:
        start = time.perf_counter()
        step()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def time_for(runs: Runs, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        times += time_steps(runs)
    return times


def take_turn(runs: Runs, seconds: float) -> float:
    """A sample that outlasts a whole turn runs just once, since a cold start hardly adds to it."""
    start = time.perf_counter()
    warm_up = time_for(runs, WARM_UP_SECONDS)
    outlasts = time.perf_counter() - start > WARM_UP_SECONDS + 2 * seconds
    return statistics.median(warm_up if outlasts else time_for(runs, seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--file", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--setting", required=True)
    args = parser.parse_args()

    # What an engine prints must not pass for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    adapter = importlib.import_module(f"adapters.{args.adapter}")
    job = Job(Model.at(args.model), args.file, args.threads, args.setting)

    engine: Engine | None = None
    for line in sys.stdin:
        command, _, argument = line.rstrip("\n").partition(" ")
        if command == "prepare":
            sample = job.model.sample(argument)
            start = time.perf_counter()
            engine = engine or adapter.load(job)
            runs = engine(sample)
            time_steps(runs)
            print((time.perf_counter() - start) * 1e3, file=replies)
        elif command == "time":
            print(take_turn(runs, float(argument)), file=replies)
        else:
            np.savez(argument, allow_pickle=False, **runs.outputs())
            print(0, file=replies)


if __name__ == "__main__":
    main()
