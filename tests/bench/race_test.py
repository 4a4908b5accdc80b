"""bench/compare.py with the real onnxc, and with stand-ins for the peers' packages."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser

from chart import speed_up_chart
from engines import UNTUNED, Case
from race import Result
from report import FASTEST, Report
from samples import SETS, Model

ROOT = Path(__file__).resolve().parents[2]
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
CLASSIFIER = "g (float[batch, 64] input) => (float[batch, 64] output) { output = Tanh(input) }"
DECODER = """g (float[1, new, 4] tokens, float[1, old, 4] past)
    => (float[1, 1, 4] mean, float[1, all, 4] present) {
    present = Concat<axis = 1>(past, tokens)
    mean = ReduceMean<axes = [1]>(present)
}"""


def rows_of(markdown):
    """Returns the rows of all tables, each keyed by its own table's headings."""
    rows = []
    for block in markdown.split("\n\n"):
        if block.startswith("|"):
            header, _, *lines = (line[2:-2].split(" | ") for line in block.splitlines())
            rows += [dict(zip(header, line, strict=True)) for line in lines]
    return rows


def times_of(markdown):
    return {row["Model"]: row for row in rows_of(markdown) if "Model" in row}


class Racing(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random = np.random.default_rng(0)
        for package in ("openvino", "onnxruntime", "mnn", "ncnn"):
            (metadata := self.folder / f"{package}-1.dist-info" / "METADATA").parent.mkdir()
            metadata.write_text(f"Name: {package}\nVersion: 1\n")
        onnx.save(onnx.parser.parse_model(HEADER + CLASSIFIER), self.folder / "tiny.onnx")
        np.save(self.folder / "tiny.input.npy", given := self.noise(2, 64))
        np.save(self.folder / "tiny.output.npy", np.tanh(given))

    def noise(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def write_decoder(self):
        (folder := self.folder / "smollm2").mkdir()
        onnx.save(onnx.parser.parse_model(HEADER + DECODER), folder / "model.onnx")
        for size, past, lengths in [("prompt", 0, [5]), ("token", 7, [1, 1, 1])]:
            (folder / size).mkdir()
            parts = [self.noise(1, length, 4) for length in (past, *lengths)]
            np.savez(folder / size / "state", past=parts[0])
            for step, tokens in enumerate(parts[1:]):
                np.savez(folder / size / f"step_{step:02}", tokens=tokens)
            mean = np.concatenate(parts, 1).mean(1, keepdims=True)
            np.savez(folder / size / "expected", mean=mean)
        about = {"sizes": ["prompt", "token"], "state": {"present": "past"}}
        (folder / "about.json").write_text(json.dumps(about))

    def race(self, model, peers, status=0, **variables):
        command = [sys.executable, "-B", ROOT / "bench" / "compare.py", model, "--peers", peers]
        for option in ("--zoo", "--shipped", "--work-dir"):
            command += [option, self.folder]
        command += ["--onnxc", shutil.which("onnxc"), "--no-tune", "--speed-only"]
        command += ["--threads", "1", "--rounds", "2", "--seconds", "0.001"]
        path = f"{Path(__file__).with_name('stand_ins')}:{self.folder}"
        env = os.environ | variables | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        env.pop("ORT_DISABLE_TELEMETRY", None)
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def test_says_why_a_peer_has_no_time(self):
        done = self.race("tiny", "onnxruntime,openvino,mnn", FAULT="wrong")
        row = times_of(done.stdout)["tiny"]
        self.assertEqual(row["ONNX Runtime (ms)"], "cannot run")
        self.assertEqual(row["OpenVINO (ms)"], "wrong result")
        self.assertEqual(row["MNN (ms)"], "cannot convert")
        self.assertEqual(row[FASTEST], "")
        self.assertIn("ORT_DISABLE_TELEMETRY is 1", done.stderr)
        self.assertIn("Not Support", (self.folder / "tiny.by-mnn-1.failed").read_text())

        self.assertIn("converting", done.stderr)
        self.assertNotIn("converting", self.race("tiny", "mnn").stderr)

    def test_checks_the_timed_runs_too(self):
        row = times_of(self.race("tiny", "openvino", FAULT="drifts").stdout)["tiny"]
        self.assertEqual((row["OpenVINO (ms)"], row[FASTEST]), ("wrong result", ""))

    def test_stops_if_onnxc_is_wrong(self):
        np.save(self.folder / "tiny.output.npy", self.noise(2, 64))
        self.assertIn(f"error: {UNTUNED}'s output: off by", self.race("tiny", "mnn", 1).stderr)

    def test_shows_openvinos_default_precision_with_its_error(self):
        row = times_of(self.race("tiny", "openvino", CPU_PRECISION="bf16").stdout)["tiny"]
        self.assertGreater(float(row["OpenVINO bf16 (ms)"]), 0)
        self.assertEqual(row["Error of OpenVINO bf16"], "2e-03")
        (result,) = json.loads((self.folder / "zoo.json").read_text())["results"]
        self.assertLess(result["errors"]["OpenVINO"], 1e-6)

    def test_runs_a_model_with_state_at_each_size(self):
        self.write_decoder()
        rows = times_of(self.race("smollm2", "openvino,ncnn").stdout)
        self.assertEqual(list(rows), ["smollm2, prompt", "smollm2, token"])
        for row in rows.values():
            self.assertGreater(float(row["OpenVINO (ms)"]), 0)
            self.assertEqual(row["ncnn (ms)"], "not tried")
            self.assertNotIn("Error of OpenVINO f32", row)
        self.assertEqual(len(list(self.folder.glob("*.tar"))), 1)


class Reporting(unittest.TestCase):
    def setUp(self):
        def result(name, size, **peers_ms):
            case = Case(Model(Path(), name, [size], {}), (0,))
            times = {label.replace("_", " "): [ms] for label, ms in peers_ms.items()}
            left_out = {} if "MNN" in times else {"MNN": "cannot run"}
            errors = {UNTUNED: 0.0, "OpenVINO bf16": 0.01}
            return Result(case, size, errors, left_out, rounds_ms=times | {UNTUNED: [1.0]})

        results = [
            result("a", "small", ncnn=0.5, MNN=9, OpenVINO_bf16=0.25),
            result("a", "large", ncnn=3, MNN=2, OpenVINO_bf16=0.25),
            result("b", "<one>", ncnn=4, OpenVINO_bf16=0.25),
        ]
        self.report = Report("shipped", ["ncnn", "MNN"], "OpenVINO bf16", [], 1, 1, "none", results)

    def test_counts_each_model_once_and_keeps_losses(self):
        rows = [list(row.values()) for row in rows_of(self.report.markdown())]
        self.assertEqual(rows[0], [FASTEST, "2.00", "0.50 (a, small)"])
        self.assertEqual(rows[1][:2], ["Speed-up over OpenVINO bf16", "0.25"])
        self.assertEqual(rows[2:4], [["a", "1.00", "0.50 (small)"], ["b", "4.00", "4.00 (<one>)"]])

    def test_draws_each_size_and_peer(self):
        texts = set(ElementTree.fromstring(speed_up_chart(self.report)).itertext())
        self.assertLess({"a, small", "b, <one>", "0.50", "9.00", "MNN: cannot run"}, texts)

    def test_races_only_models_that_the_scripts_write(self):
        for home, names in SETS.items():
            script = ROOT / "models" / ("shipped.py" if home == "shipped" else "export.py")
            for name in names:
                self.assertRegex(script.read_text(), rf'["\s]{name}["\s]')
