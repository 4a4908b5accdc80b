"""The operator benchmark, with ONNX's reference in the place of ONNX Runtime."""

import contextlib
import io
import re
import unittest
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import operators
from operator_cases import FAMILIES, Case
from toolchain import BenchmarkError, WrongResultError

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
ALL_CASES = [case for cases in FAMILIES.values() for case in cases]


def reference(problem, shift=0):
    evaluator = ReferenceEvaluator(problem.model)

    def outputs():
        return [output + shift for output in evaluator.run(None, problem.inputs)]

    return operators.Loaded(outputs, outputs)


def report(pattern, peer):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        holds = operators.report(operators.select_cases([pattern]), peer, seconds=0.001)
    return holds, output.getvalue()


class Cases(unittest.TestCase):
    def test_cover_each_family_that_the_peer_can_run(self):
        tables = MANUAL.read_text().partition("\n## Operators\n")[2]
        families = set(re.findall(r"^### (.*)$", tables, re.MULTILINE))
        self.assertEqual(set(FAMILIES), families - {"Packed bits"})

    def test_have_distinct_names_and_can_be_built(self):
        self.assertEqual(len({case.name for case in ALL_CASES}), len(ALL_CASES))
        for case in ALL_CASES:
            with self.subTest(case.name):
                used = {node.op_type for node in case.build(1).model.graph.node}
                self.assertIn(case.name.partition("/")[0], used)

    def test_are_selected_by_name_operator_or_family(self):
        def names(*patterns):
            return [case.name for case in operators.select_cases(patterns)]

        self.assertEqual(names("If", "Control flow"), ["If", "Scan"])
        self.assertEqual(names("Det"), ["Det/3x3", "Det/16x16"])
        self.assertEqual(names("*/16x16"), ["Det/16x16"])
        with self.assertRaisesRegex(BenchmarkError, "--list"):
            names("Fourier")


class Verdicts(unittest.TestCase):
    def test_a_row_has_the_times_of_both_sizes(self):
        _, table = report("ReduceSum/rows", reference)
        self.assertRegex(table, r"\| ReduceSum/rows \|( \d+\.\d+ \|){8}")

    def test_a_long_transform_is_judged_by_numpy(self):
        idle = operators.Loaded(lambda: None, list)
        _, table = report("DFT/prime", lambda _: idle)
        self.assertRegex(table, r"\| DFT/prime \|( \d+\.\d+ \|){8} slow")

    def test_a_wrong_output_is_a_fault(self):
        holds, table = report("Relu", lambda problem: reference(problem, shift=1))
        self.assertFalse(holds)
        self.assertIn("output 0: off by", table)

    def test_integers_must_be_equal_and_random_numbers_alike(self):
        case, numbers = ALL_CASES[0], np.arange(10_000)
        with self.assertRaisesRegex(WrongResultError, "1 elements differ"):
            operators.check_outputs(case, [np.maximum(numbers, 1)], [numbers])
        drawn = Case("drawn", case.build, is_random=True)
        operators.check_outputs(drawn, [numbers[::-1]], [numbers])
        with self.assertRaisesRegex(WrongResultError, "the mean or the deviation"):
            operators.check_outputs(drawn, [numbers // 2], [numbers])

    def test_slow_and_quadratic_cases_are_faults(self):
        def faults(ours_ms, peer_ms):
            return operators.Result(ALL_CASES[0], ours_ms, peer_ms).faults

        self.assertEqual(faults([1.4, 14], [1, 10]), [])
        self.assertEqual(faults([1, 16], [1, 10]), ["slow"])
        self.assertEqual(faults([0.1, 10], [1, 10]), ["grows"])
