"""Runs the node test cases of the installed onnx package through the onnxc command.

A case passes, is refused while compiling, or is wrong. A crash and a failed run count as wrong, and
only wrong cases make the exit status 1.
"""

import argparse
import enum
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx.backend.test.case import node

Array = npt.NDArray[Any]

# The results of these are random, or their inputs stand for pictures and text.
NOT_NUMERIC = re.compile(r"Random.*|Bernoulli|Multinomial|ImageDecoder|TfIdfVectorizer")
COMMAND_SECONDS = 300


class Verdict(enum.Enum):
    PASSED = "passed"
    REFUSED = "refused"
    WRONG = "wrong"


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, Array]
    outputs: list[Array]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str = ""
    needed_constants: bool = False


def fits_npy_file(value: onnx.ValueInfoProto) -> bool:
    if not value.type.HasField("tensor_type"):
        return False
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return bool(dtype.isbuiltin == 1 and dtype.kind in "biuf")


def is_numeric_inference(name: str, graph: onnx.GraphProto) -> bool:
    return (
        "training" not in name
        and all(map(fits_npy_file, [*graph.input, *graph.output]))
        and not any(step.domain or NOT_NUMERIC.fullmatch(step.op_type) for step in graph.node)
    )


def to_array(value: Any) -> Array:
    is_proto = isinstance(value, onnx.TensorProto)
    return np.asarray(onnx.numpy_helper.to_array(value) if is_proto else value)


def collect_cases() -> list[Case]:
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        defined: list[Any] = node.collect_testcases(None)
    cases = {}
    for test in defined:
        if is_numeric_inference(test.name, test.model.graph):
            inputs, outputs = (list(map(to_array, values)) for values in test.data_sets[0])
            names = [value.name for value in test.model.graph.input]
            named = dict(zip(names, inputs, strict=True))
            cases[test.name] = Case(test.name, test.model, named, outputs)
    return [cases[name] for name in sorted(cases)]


def with_constant_settings(case: Case) -> Case:
    """Makes constants of the scalars and the lists of integers.

    The cases feed at run time what exporters write as constants, such as axes.
    """
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = {}
    for name, array in case.inputs.items():
        if array.ndim == 0 or (array.ndim == 1 and array.dtype.kind == "i"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        else:
            inputs[name] = array
    return Case(case.name, model, inputs, case.outputs)


def difference(found: Array, expected: Array) -> str:
    """Describes how an output differs from the expected one, or returns "" if it does not."""
    rtol, atol = (1e-2, 1e-3) if expected.dtype == np.float16 else (1e-3, 1e-5)
    try:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol, atol, verbose=False, strict=True)
        else:
            np.testing.assert_array_equal(found, expected, verbose=False, strict=True)
    except AssertionError as error:
        return str(error)
    return ""


@dataclass(frozen=True)
class Checker:
    onnxc: Path
    target: str
    device: str | None

    def check(self, case: Case) -> Outcome:
        outcome = self._attempt(case)
        if outcome.verdict != Verdict.REFUSED or "known at compile time" not in outcome.reason:
            return outcome
        second = self._attempt(with_constant_settings(case))
        return Outcome(second.verdict, second.reason, second.verdict == Verdict.PASSED)

    def _attempt(self, case: Case) -> Outcome:
        with tempfile.TemporaryDirectory() as name:
            try:
                return self._compile_and_run(case, Path(name))
            except subprocess.TimeoutExpired:
                return Outcome(Verdict.WRONG, f"a command took over {COMMAND_SECONDS} s")

    def _compile_and_run(self, case: Case, folder: Path) -> Outcome:
        onnx.save(case.model, folder / "model.onnx")
        # The log is a new one, so that no tuning record chooses the kernels.
        flags = ["--target", self.target, "--log", "log.jsonl", "-o", "model.tar"]
        compiled = self._call(folder, ["model.onnx", *flags])
        if compiled.returncode != 0:
            is_refused = compiled.returncode == 1
            return Outcome(Verdict.REFUSED if is_refused else Verdict.WRONG, compiled.stderr)

        flags = ["--output-dir", "."]
        for number, array in enumerate(case.inputs.values()):
            np.save(folder / f"input_{number}.npy", array)
            flags += ["--input", f"input_{number}.npy"]
        ran = self._call(folder, ["run", "model.tar", *flags])
        if ran.returncode != 0:
            return Outcome(Verdict.WRONG, f"the run ended with {ran.returncode}: {ran.stderr}")
        for number, expected in enumerate(case.outputs):
            if reason := difference(np.load(folder / f"output_{number}.npy"), expected):
                return Outcome(Verdict.WRONG, f"output {number}: {reason}")
        return Outcome(Verdict.PASSED)

    def _call(self, folder: Path, words: list[str]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.onnxc, *words, *(["--device", self.device] if self.device else [])],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
            check=False,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnxc", type=Path, default="build/bin/onnxc")
    parser.add_argument("--target", default="host")
    parser.add_argument("--device", help="where to run, as for onnxc")
    parser.add_argument("--match", type=re.compile, default="", help="a pattern for cases' names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if not options.onnxc.is_file():
        parser.error(f"{options.onnxc} does not exist; build it, or name another with --onnxc")
    cases = [case for case in collect_cases() if options.match.search(case.name)]
    if not cases:
        parser.error("no case has a name that --match fits")

    checker = Checker(options.onnxc.resolve(), options.target, options.device)
    verdicts: Counter[Verdict] = Counter()
    with_constants = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for case, outcome in zip(cases, pool.map(checker.check, cases), strict=True):
            verdicts[outcome.verdict] += 1
            with_constants += outcome.needed_constants
            if outcome.verdict != Verdict.PASSED:
                reason = " ".join(outcome.reason.split())
                print(f"{outcome.verdict.value}: {case.name}: {reason}", flush=True)

    counts = ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict)
    print(f"ONNX {onnx.__version__} on {options.target}: {len(cases)} cases, {counts}")
    print(f"{with_constants} passed only once their axes and like inputs were made constants")
    return 1 if verdicts[Verdict.WRONG] else 0


if __name__ == "__main__":
    sys.exit(main())
