"""Holds this build to what each release in tests/releases left with its users."""

import json
import re
import shlex
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
from release import (
    ENVIRONMENT,
    LIBRARY,
    ONNXC,
    PLAN_FLAGS,
    RELEASES,
    RUNNER,
    exported_symbols,
    public_names,
    run_artifact,
)
from support import BUILD, SOURCE, InTemporaryFolder, run

EMULATORS = {
    "aarch64": "qemu-aarch64 -L /usr/aarch64-linux-gnu",
    "armv7": "qemu-arm -L /usr/arm-linux-gnueabihf",
}
ERROR_REPLY = 256


def device_flags(name):
    if name not in EMULATORS:
        return []
    runner = shlex.quote(str(BUILD / "boards" / name / "onnxc-runner"))
    return ["--device", f"exec:{EMULATORS[name]} {runner}"]


def first_frame(data):
    """Returns the frame's protocol version, kind and payload."""
    version, kind, size = struct.unpack_from("<IIQ", data, 8)
    return version, kind, data[40 : 40 + size]


class Releases(InTemporaryFolder):
    def releases(self):
        found = sorted(RELEASES.iterdir())
        self.assertTrue(found)
        return found

    def builds(self):
        for release in self.releases():
            for name, words in json.loads((release / "builds.json").read_text()).items():
                yield release, name, words

    def assert_right_output(self, release, words=(), model="model"):
        expected = np.load(release / f"{model}.output.npy")
        tolerance = (1e-2 if "fp16" in words else 1e-4) * np.ptp(expected)
        np.testing.assert_allclose(np.load("out/output_0.npy"), expected, rtol=0, atol=tolerance)
        shutil.rmtree("out")

    def test_names_are_kept(self):
        current = public_names()
        for release in self.releases():
            self.assertEqual(set((release / "names.txt").read_text().splitlines()) - current, set())

    def test_the_library_exports_just_what_its_header_declares(self):
        header = (SOURCE / "runtime/include/onnxc/runtime.h").read_text()
        declared = set(re.findall(r"^ONNXC_API [^(]*\b(onnxc_\w+)\(", header, re.M))
        self.assertEqual(exported_symbols(), declared)

    def test_artifacts_run_and_are_reported_on(self):
        for release, name, words in self.builds():
            with self.subTest(f"{release.name} {name}"):
                run_artifact(release, name, "out", *device_flags(name))
                self.assert_right_output(release, words)
                self.assertIn("conv2d", run(ONNXC, "inspect", release / f"{name}.tar"))

    def test_an_artifact_of_several_shapes_runs(self):
        for release in self.releases():
            files = ["--input", release / "variants.input.npy", "--output-dir", "out"]
            run(ONNXC, "run", release / "variants.tar", *files)
            self.assert_right_output(release, model="variants")

    def test_artifacts_with_plans_run_and_their_logs_still_serve(self):
        planned = [build for build in self.builds() if (build[0] / "plan.onnx").exists()]
        self.assertTrue(planned)
        for release, name, words in planned:
            with self.subTest(f"{release.name} {name}"):
                artifact = release / f"{name}.plan.tar"
                files = ["--input", release / "plan.input.npz", "--output-dir", "out"]
                run(ONNXC, "run", artifact, *files, *device_flags(name), **ENVIRONMENT)
                tolerance = 1e-2 if "fp16" in words else 1e-5
                for number, expected in enumerate(np.load(release / "plan.output.npz").values()):
                    actual = np.load(f"out/output_{number}.npy")
                    self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
                    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
                shutil.rmtree("out")
                self.assertIn("a fixture", run(ONNXC, "inspect", artifact, "--json"))
                log = ["--log", release / f"{name}.jsonl"]
                said = run(ONNXC, release / "plan.onnx", *words, *PLAN_FLAGS, *log, "-o", "new.tar")
                self.assertRegex(said, r"for (\d+) of \1 tunable tasks")

    def test_logs_are_read_whole_and_still_serve(self):
        for release, name, words in self.builds():
            with self.subTest(f"{release.name} {name}"):
                log = release / f"{name}.jsonl"
                for model in ("layers.onnx", "model.onnx"):
                    said = run(ONNXC, release / model, *words, "--log", log, "-o", "new.tar")
                    self.assertRegex(said, r"for (\d+) of \1 tunable tasks")
                    self.assertNotIn("skipped", said)
                files = ["--input", release / "model.input.npy", "--output-dir", "out"]
                run(ONNXC, "run", "new.tar", *files, *device_flags(name), **ENVIRONMENT)
                self.assert_right_output(release, words)

    def test_a_c_program_works_with_its_own_header_and_with_this_one(self):
        for release in self.releases():
            np.load(release / "model.input.npy").tofile("input.raw")
            top = np.load(release / "model.output.npy").argmax()
            Path("onnxc").mkdir(exist_ok=True)
            shutil.copy(release / "runtime.h", "onnxc")
            for headers in (".", SOURCE / "runtime/include"):
                run(
                    "cc",
                    *("-std=c99", "-Werror", "-I", headers, release / "run_model.c", LIBRARY),
                    f"-Wl,-rpath,{LIBRARY.parent}",
                )
                said = run("./a.out", release / "x86-64.tar", "input.raw")
                self.assertIn(f"top index {top},", said)

    def releases_of_an_older_protocol(self):
        current = int(re.search(r"protocol (\d+)", run(RUNNER, "--version")).group(1))
        older = [
            release
            for release in self.releases()
            if first_frame((release / "replies.bin").read_bytes())[0] < current
        ]
        self.assertTrue(older)
        return older

    def test_an_older_runner_is_to_be_updated(self):
        for release in self.releases_of_an_older_protocol():
            recording = f"exec:cat {shlex.quote(str(release / 'replies.bin'))}; cat > /dev/null"
            said = run_artifact(release, "x86-64", "out", "--device", recording, check=False)
            self.assertIn("update onnxc-runner", said)

    def test_an_older_compiler_is_to_be_updated(self):
        for release in self.releases_of_an_older_protocol():
            with (release / "requests.bin").open("rb") as requests:
                answer = subprocess.run([RUNNER], stdin=requests, stdout=subprocess.PIPE).stdout
            _, kind, payload = first_frame(answer)
            self.assertEqual(kind, ERROR_REPLY)
            (length,) = struct.unpack_from("<Q", payload)
            self.assertTrue(payload[8 : 8 + length].endswith(b"update onnxc"))
