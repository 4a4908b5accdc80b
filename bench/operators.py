"""Times each family of operators beside ONNX Runtime, at a realistic size and at ten times that.

    build/bench-venv/bin/python bench/operators.py [PATTERN...]

A pattern picks cases by name or by family, as `TopK`, `ReduceSum/rows`, `*/short-rows` and
`Pooling` do. The status is 1 if a case is wrong, is slow, or grows faster than its job.
docs/operators.md has the method.
"""

import argparse
import fnmatch
import math
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from operator_cases import FAMILIES, Case, Problem
from operator_cases.problem import Tensor
from toolchain import BenchmarkError, WrongResultError, check_output, exit_on_error, table

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
import onnxc
from onnxc._c_api import Executor, Module

SCALES = (1, 10)
LARGEST_RATIO = 1.5
# Time may grow this many times more than the job, since only the small job fits the caches. A
# quadratic method would give ten.
LARGEST_EXCESS_GROWTH = 2.5


@dataclass(frozen=True)
class Loaded:
    """A model with its inputs bound. The engine keeps the outputs, so a run allocates nothing."""

    run: Callable[[], object]
    outputs: Callable[[], Sequence[Tensor]]


Engine = Callable[[Problem], Loaded]


class BoundProblem(Executor):
    """Calls the C API, without the checks and the copies that the Python package adds."""

    def __init__(self, artifact: Path, problem: Problem) -> None:
        self._module = Module(artifact, gpu=0, map_file=False)
        super().__init__(self._module, threads=1)
        inputs, outputs = self._module.variants()[0]
        self._inputs = [np.asarray(problem.inputs[port.name], order="C") for port in inputs]
        self._outputs = range(len(outputs))
        for index in self._outputs:
            self._library.onnxc_executor_own_output(self._handle, index)
        self.prepare(self._inputs)

    def run_again(self) -> None:
        self._library.onnxc_executor_run(self._handle)

    def outputs(self) -> list[Tensor]:
        return [self._copy(self._library.onnxc_executor_get_output, i) for i in self._outputs]


def load_onnxc(problem: Problem) -> Loaded:
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", onnxc.CompileWarning)  # Nothing is tuned, on purpose.
        log = Path(name, "empty.jsonl")
        log.touch()
        artifact = onnxc.compile(problem.model, Path(name, "case.tar"), threads=1, log=log)
        bound = BoundProblem(artifact, problem)
    return Loaded(bound.run_again, bound.outputs)


def load_onnx_runtime(problem: Problem) -> Loaded:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = problem.model.SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, values in problem.inputs.items():
        binding.bind_cpu_input(name, values)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return Loaded(lambda: session.run_with_iobinding(binding), binding.copy_outputs_to_cpu)


def check_outputs(case: Case, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        subject = f"output {number}"
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            found, wanted = (f"{x.dtype}{list(x.shape)}" for x in (ours, theirs))
            raise WrongResultError(f"{subject}: {found}, expected {wanted}")
        if case.is_random:
            spread = theirs.std()
            if not max(abs(ours.mean() - theirs.mean()), abs(ours.std() - spread)) < spread / 20:
                raise WrongResultError(f"{subject}: the mean or the deviation differs")
        elif ours.dtype.kind == "f":
            # The zero gives a range to an output whose elements are all alike.
            check_output(subject, np.append(ours, np.float32(0)), np.append(theirs, np.float32(0)))
        elif not np.array_equal(ours, theirs):
            raise WrongResultError(f"{subject}: {np.sum(ours != theirs)} elements differ")


def least_ms(models: Sequence[Loaded], seconds: float) -> list[float]:
    """Gives each model two turns of at least one run, and returns each one's least time."""
    least = [math.inf] * len(models)
    for _ in range(2):
        for number, model in enumerate(models):
            spent = 0.0
            while spent < seconds / 2:
                start = time.thread_time()
                model.run()
                elapsed = time.thread_time() - start
                least[number] = min(least[number], elapsed * 1000)
                spent += elapsed
    return least


@dataclass(frozen=True)
class Result:
    """The times have an entry for each scale."""

    case: Case
    ours_ms: Sequence[float]
    peer_ms: Sequence[float]

    @property
    def ratios(self) -> list[float]:
        return [ours / peer for ours, peer in zip(self.ours_ms, self.peer_ms, strict=True)]

    def excess_growth(self, times: Sequence[float]) -> float:
        return times[1] / times[0] / self.case.growth

    @property
    def faults(self) -> list[str]:
        grows = self.excess_growth(self.ours_ms) > LARGEST_EXCESS_GROWTH
        return ["slow"] * (max(self.ratios) > LARGEST_RATIO) + ["grows"] * grows

    def row(self) -> list[str]:
        cells = [self.case.name]
        for ours, peer, ratio in zip(self.ours_ms, self.peer_ms, self.ratios, strict=True):
            cells += [f"{ours:.3f}", f"{peer:.3f}", f"{ratio:.2f}"]
        cells += [f"{self.excess_growth(times):.1f}" for times in (self.ours_ms, self.peer_ms)]
        return [*cells, ", ".join(self.faults)]


HEADER = ["Case", "onnxc, ms", "ONNX Runtime", "Ratio", "Ten times: onnxc", "ONNX Runtime"]
HEADER += ["Ratio", "Growth over the job's", "ONNX Runtime's", "Fault"]


def measure(case: Case, peer: Engine, seconds: float) -> Result:
    times = []
    for scale in SCALES:
        problem = case.build(scale)
        models = load_onnxc(problem), peer(problem)
        times.append(least_ms(models, seconds))
        expected = case.exact(*problem.inputs.values()) if case.exact else models[1].outputs()
        check_outputs(case, models[0].outputs(), expected)
    ours_ms, peer_ms = zip(*times, strict=True)
    return Result(case, ours_ms, peer_ms)


def select_cases(patterns: Sequence[str]) -> list[Case]:
    chosen: dict[str, Case] = {}
    for pattern in patterns:
        matches = {
            case.name: case
            for family, cases in FAMILIES.items()
            for case in cases
            if fnmatch.filter([family, case.name, case.name.partition("/")[0]], pattern)
        }
        if not matches:
            raise BenchmarkError(f"no case or family matches {pattern!r}; --list shows them")
        chosen |= matches
    return list(chosen.values())


def report(cases: Sequence[Case], peer: Engine, seconds: float) -> bool:
    """Prints each row as soon as it is known, and returns whether all cases hold."""
    print(table(HEADER, []))
    ratios, faulty = [], []
    for case in cases:
        try:
            result = measure(case, peer, seconds)
        except (WrongResultError, onnxc.Error) as error:
            cells = [case.name, *[""] * (len(HEADER) - 2), " ".join(str(error).split())]
        else:
            cells = result.row()
            ratios += result.ratios
        print(f"| {' | '.join(cells)} |", flush=True)
        faulty += [case.name] if cells[-1] else []
    if ratios:
        print(f"\nonnxc takes {geometric_mean(ratios):.2f} of the time, in geometric mean.")
    print(f"{len(faulty)} of {len(cases)} cases have a fault. {' '.join(faulty)}".rstrip())
    return not faulty


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--list", action="store_true", help="only show the families and cases")
    parser.add_argument("--seconds", type=float, default=0.04, help="for each engine and size")
    args = parser.parse_args()
    if not args.seconds > 0:
        parser.error("--seconds must be positive")
    if args.list:
        for family, cases in FAMILIES.items():
            print(f"{family}: {' '.join(case.name for case in cases)}")
        return
    sys.exit(0 if report(select_cases(args.patterns), load_onnx_runtime, args.seconds) else 1)


if __name__ == "__main__":
    exit_on_error(main)
