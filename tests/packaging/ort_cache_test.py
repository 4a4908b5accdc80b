"""The cache of onnxc.ort must never serve a stale artifact, and never fail a session."""

import contextlib
import io
import os
import signal
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from ort_support import WithOwnCache, X, adds, sums_along_given_axes
from stand_ins import field, initializer, model_of
from support import run

LARGE = 300_000  # A file with this many weights is remembered by its times.


class Cache(WithOwnCache):
    def added_by(self, model, options=None):
        """Returns the weights that a new session of `adds` adds."""
        session = self.ort.InferenceSession(model, options)
        x = np.zeros((1, session.get_inputs()[0].shape[1]), np.float32)
        return session.run(None, {"x": x})[0][0]

    def entries(self, pattern="*"):
        return sorted(self.cache.glob(pattern))

    def let_files_settle(self):
        later = mock.Mock(time=lambda: time.time() + 60)
        self.start(mock.patch.object(self.ort._digests, "time", later))

    def test_a_second_start_runs_no_compiler_and_reads_no_large_file(self):
        self.let_files_settle()
        Path("large.onnx").write_bytes(adds(np.arange(LARGE)))
        self.added_by("large.onnx")
        self.start(mock.patch("subprocess.Popen", side_effect=AssertionError))
        self.start(mock.patch.object(self.ort._digests, "pieces_of", side_effect=AssertionError))
        assert_array_equal(self.added_by("large.onnx"), np.arange(LARGE))

    def test_an_edit_that_keeps_the_size_and_the_time_is_seen(self):
        self.let_files_settle()
        model, data = Path("edited.onnx"), Path("edited.data")
        for count in (3, LARGE):
            for location in (None, data.name):
                for value in (1, 2):
                    weights = np.zeros(count, np.float32)
                    weights[-2] = value
                    model.write_bytes(adds(weights, location))
                    data.write_bytes(weights.tobytes())
                    for path in (model, data):
                        os.utime(str(path), (1000, 1000))
                    assert_array_equal(self.added_by(model), weights)

    def test_a_file_that_has_just_changed_is_not_remembered_by_its_times(self):
        Path("fresh.onnx").write_bytes(adds(np.arange(LARGE)))
        now = mock.Mock(time=lambda: Path("fresh.onnx").stat().st_ctime + 1)
        with mock.patch.object(self.ort._digests, "time", now):
            self.ort._digests.digest_of_file(Path("fresh.onnx"), self.ort._cache.Cache())
        self.assertEqual(self.entries(), [])

    def test_bytes_find_their_external_data_only_in_the_named_folder(self):
        Path("weights").mkdir()
        Path("weights/w.data").write_bytes(X.tobytes())
        Path("secret").write_bytes((-X).tobytes())
        Path("weights/link").symlink_to("../secret")
        options = self.ort.SessionOptions()
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", "weights"
        )
        assert_array_equal(self.added_by(adds(X.ravel(), "w.data"), options), X.ravel())
        for location in ("../secret", str(self.folder / "secret"), "link", "absent"):
            with self.assertRaisesRegex(self.errors.Fail, "external data"):
                self.added_by(adds(X.ravel(), location), options)

    def test_another_compiler_or_processor_gets_its_own_artifacts(self):
        self.added_by(adds([1]))
        compiler = self.folder / "prefix/bin/onnxc"
        with compiler.open("ab") as file:
            file.write(b"built again")
        self.added_by(adds([1]))
        with mock.patch.object(self.ort._providers, "_identify_cpu", lambda: ["another"]):
            self.added_by(adds([1]))
        self.assertEqual(len(self.compiles), 3)

    def test_a_session_compiles_the_model_that_it_was_given_after_its_file_has_gone(self):
        path = Path("temporary.onnx")
        feed = {"x": X, "axes": [1], "k": np.array(0)}
        for doc_string in ("small", "large" * LARGE):
            path.write_bytes(sums_along_given_axes() + field(6, doc_string))
            session = self.ort.InferenceSession(path)
            path.unlink()
            path.write_bytes(adds([1]))
            assert_array_equal(session.run(["y"], feed), [[[3], [12]]])

        path.write_bytes(sums_along_given_axes() + field(6, "other" * LARGE))
        session = self.ort.InferenceSession(path)
        path.write_bytes(adds([1]))
        self.assertRaisesRegex(self.errors.Fail, "have changed", session.run, None, feed)

    def test_a_session_compiles_after_its_external_data_has_gone(self):
        for count in (3, LARGE):
            weights = np.arange(count, dtype=np.float32)
            # The input's rank is unknown, so the compile waits for a run.
            ports = [[(name, "float32", None)] for name in "xy"]
            model = model_of(["y = Add x w"], *ports, [initializer("w", weights, "gone.data")])
            Path("gone.onnx").write_bytes(model)
            Path("gone.data").write_bytes(weights.tobytes())
            session = self.ort.InferenceSession("gone.onnx")
            Path("gone.data").unlink()
            assert_array_equal(session.run(None, {"x": [[1]]}), [[weights + 1]])

    def test_bytes_need_no_working_folder(self):
        self.addCleanup(os.chdir, self.folder)
        (self.folder / "removed").mkdir()
        os.chdir("removed")
        (self.folder / "removed").rmdir()
        self.assertEqual(self.added_by(adds([6])), [6])

    def test_damaged_entries_are_made_again(self):
        def flipped(content):
            return content[:-1] + b"\1" if b"ustar" not in content else content.replace(w, w[::-1])

        w = np.float32(1.2345).tobytes()
        model = adds([1.2345, 2, 3]) + field(14, field(1, "name") + field(2, "cat"))
        self.added_by(model)
        for damage in (flipped, lambda c: c[: len(c) // 8].replace(b"cat", b"dog"), lambda c: b""):
            for entry in self.entries():
                entry.write_bytes(damage(entry.read_bytes()))
            self.compiles.clear()
            for _ in range(2):
                assert_array_equal(self.added_by(model), np.float32([1.2345, 2, 3]))
            self.assertEqual(len(self.compiles), 1)
        for note in self.entries("*.note"):
            note.write_bytes(note.read_bytes().replace(b"cat", b"dog"))
        metadata = self.ort.InferenceSession(model).get_modelmeta().custom_metadata_map
        self.assertEqual(metadata, {"name": "cat"})

    def test_a_killed_compiler_is_not_taken_for_a_refusal(self):
        self.added_by(adds([1]))
        for artifact in self.entries("*.tar"):
            artifact.unlink()
        with mock.patch("subprocess.run", return_value=mock.Mock(returncode=-9, stderr=b"")):
            self.assertRaisesRegex(self.errors.Fail, "signal 9", self.added_by, adds([1]))
        self.assertEqual(self.added_by(adds([1])), [1])
        self.assertEqual([flags[1:] for flags in self.compiles], [["--shape=x=?x1"]] * 3)

    def test_a_refusal_is_seen_by_a_program_that_ignores_its_children(self):
        self.addCleanup(
            signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        )
        session = self.ort.InferenceSession(sums_along_given_axes())
        feed = {"x": X, "axes": [1], "k": np.array(0)}
        assert_array_equal(session.run(["y"], feed), [[[3], [12]]])
        self.assertRaises(self.errors.InvalidProtobuf, self.ort.InferenceSession, b"<html>")

    def test_is_private(self):
        self.cache.mkdir(parents=True)
        self.cache.chmod(0o777)
        self.addCleanup(os.umask, os.umask(0))
        self.added_by(adds([1]))
        modes = {stat.S_IMODE(path.stat().st_mode) for path in self.entries()}
        self.assertEqual((stat.S_IMODE(self.cache.stat().st_mode), modes), (0o700, {0o600}))
        (artifact,) = self.entries("*.tar")
        artifact.chmod(0o666)
        self.added_by(adds([1]))
        self.assertEqual(len(self.compiles), 2)

    def test_another_users_cache_is_neither_read_nor_written(self):
        self.added_by(adds([1]))
        before = self.entries()
        with mock.patch("os.geteuid", return_value=os.geteuid() + 1):
            self.assertEqual([self.added_by(adds([n]))[0] for n in (1, 2)], [1, 2])
        self.assertEqual((len(self.compiles), self.entries()), (3, before))

    def test_works_without_a_cache(self):
        (self.caches / "file").touch()
        for variables in (
            {"XDG_CACHE_HOME": self.caches / "file"},
            {"XDG_CACHE_HOME": "relative", "HOME": "/proc"},
            {"XDG_CACHE_HOME": self.caches, "ONNXC_MODEL_CACHE_MB": 0},
        ):
            self.set_variables(**variables)
            self.assertEqual(self.added_by(adds([5])), [5])
        self.assertFalse(Path("relative").exists() or self.cache.exists())
        self.set_variables(ONNXC_MODEL_CACHE_MB="much")
        self.assertRaisesRegex(self.errors.Fail, "megabytes", self.added_by, adds([5]))

    def test_works_on_a_full_or_read_only_disk(self):
        Path("m.onnx").write_bytes(adds(np.arange(LARGE)))
        self.added_by("m.onnx")
        Path("start.py").write_text(
            "import subprocess, sys, numpy, onnxc.ort\n"
            "subprocess.check_call(sys.argv[1], shell=True)\n"
            "if 'ro' in sys.argv[1]: subprocess.Popen = None\n"
            "session = onnxc.ort.InferenceSession('m.onnx')\n"
            f"print(session.run(None, {{'x': [[0] * {LARGE}]}})[0][0, 7])\n"
        )
        if run("unshare", "-rm", "echo", "works", check=False) != "works\n":
            self.assertNotIn("ONNXC_TESTS_ARE_PRIVILEGED", os.environ)
            self.skipTest("there are no user namespaces")
        for mount in ("-t tmpfs -o size=64k none", '-o bind,ro "$XDG_CACHE_HOME"'):
            command = ("unshare", "-rm", sys.executable, "-B", "start.py")
            output = run(
                *command, f'mount {mount} "$XDG_CACHE_HOME"', PYTHONPATH=self.package_folder
            )
            self.assertEqual(output, "7.0\n")

    def test_keeps_the_most_recently_used_within_its_limit(self):
        self.set_variables(ONNXC_MODEL_CACHE_MB=3)
        self.cache.mkdir(parents=True)
        for name in ("killed.partial", "not ours"):
            (self.cache / name).touch()
            os.utime(str(self.cache / name), (1000, 1000))
        for value in (1, 2, 1, 3, 1):
            self.assertEqual(self.added_by(adds(np.full(LARGE, value)))[0], value)
            self.assertLessEqual(sum(path.stat().st_size for path in self.entries()), 3_000_000)
        self.assertEqual(len(self.compiles), 3)
        self.assertEqual(self.added_by(adds(np.ones(3 * LARGE)))[0], 1)
        self.assertEqual(len(self.entries("*.tar")), 2)
        self.assertEqual({path.suffix for path in self.entries()}, {"", ".note", ".tar"})

    def test_of_several_processes_only_one_compiles(self):
        Path("shared.onnx").write_bytes(adds([4]))
        program = (
            "import onnxc.ort as ort\n"
            "real = ort._source.Source.compile\n"
            "ort._source.Source.compile = lambda *call: print('compiling') or real(*call)\n"
            "print(ort.InferenceSession('shared.onnx').run(None, {'x': [[1]]})[0].item())\n"
        )
        with ThreadPoolExecutor(4) as pool:
            outputs = sorted(pool.map(lambda _: self.python("-c", program), range(4)))
        self.assertEqual(outputs, ["5.0\n"] * 3 + ["compiling\n5.0\n"])

    def test_only_a_terminal_gets_a_progress_line_and_only_for_a_compile(self):
        def shown(is_terminal, model):
            errors = io.StringIO()
            errors.isatty = lambda: is_terminal
            with contextlib.redirect_stderr(errors):
                self.added_by(model)
            return errors.getvalue()

        Path("red\x1b[31m.onnx").write_bytes(adds([2]))
        self.assertEqual(shown(False, adds([1])) + shown(True, adds([1])), "")
        self.assertRegex(
            shown(True, "red\x1b[31m.onnx"),
            r"^(\r\x1b\[Konnxc: compiling red\?\[31m.onnx, \d+ s)+\r\x1b\[K$",
        )
