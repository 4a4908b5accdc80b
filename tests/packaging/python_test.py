import ast
import contextlib
import importlib
import inspect
import io
import json
import multiprocessing
import re
import signal
import sys
import tarfile
import threading
import time
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from stand_ins import ELEMENT_TYPES, AppendsToPast, EachInputThrough, field, initializer, model_of
from support import SOURCE, TINY, InTemporaryFolder, install, run


class PythonPackage(InTemporaryFolder):
    @classmethod
    def setUpClass(cls):
        global onnxc
        super().setUpClass()
        install(cls.folder / "prefix", "runtime", "compiler", "python")
        sys.path.insert(0, str(cls.folder / "prefix/share/onnxc/python"))
        onnxc = importlib.import_module("onnxc")
        warnings.simplefilter("ignore", onnxc.CompileWarning)
        cls.artifact = onnxc.compile(TINY / "fire_op17.onnx")
        cls.image = np.load(str(TINY / "fire_op17.input.npy"))
        cls.expected = np.load(str(TINY / "fire_op17.output.npy"))

    def setUp(self):
        warnings.simplefilter("ignore", onnxc.CompileWarning)

    def scores(self, model, image=None):
        (scores,) = model.run(
            {model.inputs[0].name: self.image if image is None else image}
        ).values()
        return scores

    def assert_right(self, scores):
        assert_allclose(scores, self.expected, atol=1e-4 * np.abs(self.expected).max())

    def assert_refused(self, model, inputs, text):
        with self.assertRaises(onnxc.InputError) as caught:
            model.run(inputs)
        self.assertIn(text, str(caught.exception))

    def test_matches_pytorch_from_a_file_a_folder_and_bytes(self):
        self.assertEqual(self.artifact, self.folder / "fire_op17.tar")
        with tarfile.open(str(self.artifact)) as tar:
            tar.extractall("unpacked")
        data = self.artifact.read_bytes()
        for source in (self.artifact, str(self.artifact), "unpacked", data, bytearray(data)):
            self.assert_right(self.scores(onnxc.load(source)))

    def test_takes_any_memory_layout(self):
        model = onnxc.load(self.artifact)
        unaligned = np.frombuffer(b"\0" + self.image.tobytes(), np.float32, offset=1)
        for image in (
            np.asfortranarray(self.image),
            self.image.astype(">f4"),
            np.repeat(self.image, 2, axis=3)[..., ::2],
            unaligned.reshape(self.image.shape),
        ):
            self.assert_right(self.scores(model, image))

    def test_every_type_scalars_and_empty_tensors_keep_their_values(self):
        inputs = [(name, name, (2, 3)) for name in ELEMENT_TYPES]
        inputs += [("scalar \u00e9", "float32", ()), ("empty", "int64", (0, 4))]
        model = onnxc.load(onnxc.compile(EachInputThrough("Identity", *inputs)))
        self.assertEqual(list(model.inputs), inputs)
        given = {
            name: (np.arange(int(np.prod(shape))) % 4 + (not shape)).astype(dtype).reshape(shape)
            for name, dtype, shape in reversed(inputs)
        }
        outputs = model.run(given)
        self.assertEqual(list(outputs), [name + "'" for name, _, _ in inputs])
        for name, dtype, shape in inputs:
            output = outputs[name + "'"]
            self.assertEqual((output.dtype, output.shape), (dtype, shape))
            assert_array_equal(output, given[name])

    def test_metadata_travels_in_the_artifact_as_text(self):
        entries = [("names", "old"), ("names", "{0: 'cat'}"), ("", ""), ("raw", b"a\xffb")]
        entries.append(('"\\\0', "\u4e00\n\0\x1b[31m0000000000000000"))
        content = EachInputThrough("Neg", ("x", "float32", (1,))).SerializeToString()
        for key, value in entries:
            content += field(14, field(1, key) + field(2, value))
        Path("labelled.onnx").write_bytes(content)
        expected = dict(entries, raw="a\ufffdb")
        self.assertEqual(onnxc.load(onnxc.compile("labelled.onnx")).metadata, expected)
        self.assertEqual(onnxc.load(self.artifact).metadata, {})
        for file in ("labelled.onnx", "labelled.tar"):
            inspect_file = (self.folder / "prefix/bin/onnxc", "inspect", file)
            self.assertEqual(json.loads(run(*inspect_file, "--json"))["metadata"], expected)
            text = run(*inspect_file)
            self.assertIn("metadata    names: {0: 'cat'}\n", text)
            self.assertNotIn("\x1b", text)

    def test_an_index_out_of_range_is_an_input_error(self):
        lookup = EachInputThrough("Identity", ("ids", "int64", (3,)))
        lookup.graph += field(1, 2 * field(1, "ids") + field(2, "picked") + field(4, "Gather"))
        lookup.graph += field(12, field(1, "picked"))
        model = onnxc.load(onnxc.compile(lookup))
        self.assert_refused(
            model, {"ids": np.array([0, 3, 1])}, 'value 3 is out of range: node "picked"'
        )
        assert_array_equal(model.run({"ids": np.array([2, 0, -2])})["picked"], [-2, 2, 0])

    def test_wrong_inputs_are_answered_with_the_right_ones(self):
        model = onnxc.load(onnxc.compile(EachInputThrough("Neg", ("x", "float32", (2, 3)))))
        x = np.ones((2, 3), np.float32)
        self.assert_refused(model, {"y": x}, "no input 'y', and input 'x' is missing")
        self.assert_refused(model, [x], "give a dict: {'x': array}")
        self.assert_refused(model, {"x": x.T}, "has shape (3, 2), and the model takes (2, 3)")
        self.assert_refused(model, {"x": np.ones((2, 3))}, "float64, and the model takes float32")
        assert_array_equal(model.run({"x": x})["x'"], -x)

    def test_shapes_pick_the_variant(self):
        proto = EachInputThrough("Neg", ("a", "float32", ("n", 2)), ("b", "int32", ("n",)))
        model = onnxc.load(onnxc.compile(proto, dims={"n": [1, 4]}))
        self.assertEqual([variant.outputs[0].shape for variant in model.variants], [(1, 2), (4, 2)])

        def inputs(rows, length):
            return {"a": np.ones((rows, 2), np.float32), "b": np.arange(length, dtype=np.int32)}

        for n in (4, 1, 4):
            assert_array_equal(model.run(inputs(n, n))["b'"], -np.arange(n))
        self.assert_refused(model, inputs(2, 2), "the model takes (1, 2) or (4, 2)")
        self.assert_refused(model, inputs(1, 4), "do not go together")

    def test_takes_any_valid_shape(self):
        proto = EachInputThrough("Neg", ("a", "float32", ("n", "m")), ("b", "int32", (2,)))
        artifact = onnxc.compile(proto, dims={"m": "1..8"}, typical={"m": 5}, const={"b": [4, 6]})
        model = onnxc.load(artifact)
        ((_, _, (n, m)),) = model.inputs
        self.assertEqual((n, n.label, n.max, m.min, m.max, m.typical), (-1, "n", None, 1, 8, 5))
        for shape in ((3, 8), (0, 1), (200, 7)):
            a = np.random.RandomState(0).rand(*shape).astype(np.float32)
            outputs = model.run({"a": a})
            assert_array_equal(outputs["a'"], -a)
            assert_array_equal(outputs["b'"], [-4, -6])
        self.assert_refused(model, {"a": np.ones((1, 9), np.float32)}, "takes (n, m=1..8)")

    def test_an_overridden_initializer_is_an_input_that_verify_knows(self):
        x = np.ones(2, np.float32)
        x_port, w_port, y_port = [(name, "float32", (2,)) for name in "xwy"]
        content = model_of(["y = Sub x w"], [w_port, x_port], [y_port], [initializer("w", x)])
        Path("default.onnx").write_bytes(content)
        model = onnxc.load(onnxc.compile("default.onnx", override="w"))
        self.assertEqual(model.inputs, (x_port, w_port))
        assert_array_equal(model.run({"x": x, "w": 3 * x})["y"], -2 * x)
        run("prefix/bin/onnxc", "verify", "default.onnx", "default.tar")
        with self.assertRaisesRegex(onnxc.CompileError, 'have an initializer: "w"'):
            onnxc.compile("default.onnx", override="x")

    def test_streams_keep_their_own_state(self):
        model = onnxc.load(onnxc.compile(AppendsToPast(), state={"present": "past"}))
        self.assertEqual([info.name for info in model.inputs + model.states], ["x", "past"])
        tokens = np.random.RandomState(0).randint(0, 2, (2, 40)).astype(np.float32)

        def assert_found(runner, start, end, first=0):
            (found,) = runner.run({"x": tokens[:, start:end]}).values()
            assert_array_equal(found, np.nonzero(tokens[:, first:end]))

        one, other = model.stream(), model.stream()
        for start, end in ((0, 9), (9, 10), (10, 10), (10, 30)):
            assert_found(one, start, end)
            assert_found(model, start, end, first=start)
        self.assert_refused(one, {"x": tokens[:1]}, "the model takes (2, n)")
        assert_array_equal(one.get_state()["past"], tokens[:, :30])
        assert_found(other, 0, 3)
        other.set_state(one.get_state())
        assert_found(other, 30, 40)
        self.assertRaisesRegex(onnxc.InputError, "no state 'x'", other.set_state, {"x": tokens})
        self.assertRaisesRegex(onnxc.InputError, "must have", other.set_state, {"past": tokens.T})
        with one:
            one.reset()
            assert_found(one, 0, 5)
        self.assertRaisesRegex(onnxc.Error, "closed", one.reset)

    def test_a_seed_repeats_the_random_numbers(self):
        artifact = onnxc.compile(EachInputThrough("RandomUniformLike", ("x", "float32", (8,))))

        def draws(runner):
            return [tuple(runner.run({"x": np.ones(8, np.float32)})["x'"]) for _ in range(3)]

        model = onnxc.load(artifact, seed=7)
        seeded = draws(model)
        self.assertEqual(draws(onnxc.load(artifact, seed=7)), seeded)
        self.assertEqual(draws(onnxc.load(artifact).stream(seed=7)), seeded)
        others = [model, model.stream(), model.stream(), onnxc.load(artifact, seed=2**64 - 1)]
        others += [onnxc.load(artifact), onnxc.load(artifact)]
        self.assertEqual(len({*seeded, *(row for one in others for row in draws(one))}), 21)
        self.assertRaises(ValueError, onnxc.load, artifact, seed=-1)

    def test_threads_share_a_model(self):
        model = onnxc.load(self.artifact, threads=1)
        images = [self.image * np.float32(1 + i / 8) for i in range(8)]
        alone = [self.scores(model, image) for image in images]
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(
                list(pool.map(lambda x: self.scores(model, x), images * 25)), alone * 25
            )

    def test_a_run_releases_the_gil(self):
        model = onnxc.load(self.artifact, threads=1)
        seen_in_run = threading.Event()

        def keep_running():
            deadline = time.monotonic() + 30
            while not seen_in_run.is_set() and time.monotonic() < deadline:
                self.scores(model)

        # Never forced to hand the GIL over, the worker can only be seen where it released it.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        worker = threading.Thread(target=keep_running)
        lines = Path(onnxc._c_api.__file__).read_text().splitlines()
        worker.start()
        while worker.is_alive():
            frame = sys._current_frames().get(worker.ident)
            in_api = frame and frame.f_code.co_filename == onnxc._c_api.__file__
            if in_api and "onnxc_executor_run(" in lines[frame.f_lineno - 1]:
                seen_in_run.set()
            time.sleep(0.001)
        self.assertTrue(seen_in_run.is_set())

    def test_a_forked_child_runs_the_parents_model(self):
        model = onnxc.load(self.artifact, threads=2)
        self.scores(model)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: self.assert_right(self.scores(model)), daemon=True
        )
        child.start()
        child.join(120)
        self.assertEqual(child.exitcode, 0)

    def test_a_model_outlives_the_content_of_its_file(self) -> None:
        copy = Path("overwritten.tar")
        copy.write_bytes(self.artifact.read_bytes())
        model = onnxc.load(copy)
        copy.write_bytes(b"")
        self.assert_right(self.scores(model))

    def test_closing_unmaps_the_artifact(self):
        artifact = onnxc.compile(TINY / "fire_op17.onnx", "closed.tar")
        with onnxc.load(artifact, map_file=True) as model:
            self.assertIn("closed.tar", Path("/proc/self/maps").read_text())
        self.assertNotIn("closed.tar", Path("/proc/self/maps").read_text())
        self.assertRaisesRegex(onnxc.Error, "closed", self.scores, model)

    def test_load_errors_carry_the_runtimes_message(self):
        self.assertRaisesRegex(onnxc.Error, "absent.tar.*No such file", onnxc.load, "absent.tar")
        self.assertRaises(onnxc.Error, onnxc.load, self.artifact.read_bytes()[:2000])
        foreign = onnxc.compile(EachInputThrough("Neg", ("x", "float32", (2,))), target="armv7")
        self.assertRaisesRegex(onnxc.Error, "armv7", onnxc.load, foreign)
        self.assertRaises(ValueError, onnxc.load, self.artifact, threads=0)

    def test_compile_errors_carry_the_compilers_message(self):
        with self.assertRaisesRegex(onnxc.CompileError, '(?s)^"model.onnx".*Nonesuch'):
            onnxc.compile(EachInputThrough("Nonesuch", ("x", "float32", (2,))), "refused.tar")
        self.assertFalse(Path("refused.tar").exists())
        with self.assertRaisesRegex(onnxc.CompileError, "(?s)rows.*batch"):
            onnxc.compile(TINY / "basic_op20_batch.onnx", dims={"rows": 1})
        with self.assertRaisesRegex(onnxc.CompileError, "--help"):
            onnxc.compile(TINY / "fire_op17.onnx", precision="--help")
        self.assertRaises(TypeError, onnxc.compile, 3)

    def test_compiling_replaces_no_checkpoint(self) -> None:
        checkpoint = Path("basic_op11.tar")
        checkpoint.write_bytes(b"PK\3\4")
        with self.assertRaisesRegex(onnxc.CompileError, "not an artifact"):
            onnxc.compile(TINY / "basic_op11.onnx")
        self.assertEqual(checkpoint.read_bytes(), b"PK\3\4")

    def test_options_reach_the_compiler(self):
        proto = EachInputThrough("Neg", ("a", "float32", ("n", 2)), ("b", "float32", ("m",)))
        artifact = onnxc.compile(proto, shapes={"a": (5, 2)}, dims={"m": 3}, outputs=["a'"])
        self.assertEqual(onnxc.load(artifact).outputs, (("a'", "float32", (5, 2)),))
        self.assertNotEqual(onnxc.compile(proto, dims={"n": 1, "m": 3}), artifact)

    def test_every_flag_is_an_option(self):
        flags = set(re.findall(r"^  (?:-\w,)?--([\w-]+)", run("prefix/bin/onnxc", "--help"), re.M))
        plurals = {"dim": "dims", "shape": "shapes"}
        options = {
            plurals.get(flag, flag).replace("-", "_") for flag in flags - {"help", "version"}
        }
        self.assertEqual(
            set(inspect.signature(onnxc.compile).parameters), options | {"model", "verbose"}
        )

    def test_a_shard_is_tuned_and_dumped(self):
        def logged(log, **options):
            onnxc.compile(
                TINY / "fire_op17.onnx", "arm.tar", target="armv7", tune=True, log=log, **options
            )
            return Path(log).read_text().splitlines()

        first = logged("first", shard=(1, 2), dump=Path("stages"))
        self.assertCountEqual(first + logged("second", shard=(2, 2)), logged("whole"))
        self.assertTrue(Path("stages/times.txt").exists())
        self.assertRaisesRegex(onnxc.CompileError, "--max-size", logged, "log", max_size=0.5)
        self.assertRaisesRegex(onnxc.CompileError, "--gpu", logged, "log", gpu=-1)

    def test_precision_reaches_the_compiler(self):
        def size(**options):
            with tarfile.open(onnxc.compile(TINY / "bottleneck_op17.onnx", **options)) as artifact:
                return artifact.getmember("weights.bin").size

        self.assertLess(size(precision="fp16"), size(precision="fp16", keep_fp32="*"))
        with self.assertRaisesRegex(onnxc.CompileError, "nonesuch"):
            size(precision="fp16", keep_fp32=["*", "nonesuch"])

    def test_an_image_input_takes_frames(self):
        proto = EachInputThrough("Neg", ("x", "float32", (1, 3, 4, 5)))
        mean = np.array([0.1, 0.2, 0.3])
        artifact = onnxc.compile(proto, image={"x": (5, 4)}, mean=mean, std=0.5, bgr=True)
        frame = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
        (result,) = onnxc.load(artifact).run({"x": frame}).values()
        expected = (mean - frame[..., ::-1] / 255) / 0.5
        assert_allclose(result[0], expected.transpose(2, 0, 1), atol=1e-6)

    def test_samples_reach_the_compiler_in_every_form(self):
        def calibrate(samples):
            return onnxc.compile(proto, precision="fp16", calibrate=samples)

        proto = EachInputThrough("Neg", ("file", "float32", (1, 2)))
        stack = np.array([[1, 2], [3, np.nan]], np.float32)
        np.save("stack.npy", stack)
        for samples, name in [
            (Path("stack.npy"), r"stack.npy\[1\]"),
            (stack, r"calibrate.npz:arr_0\[1\]"),
            ({"file": stack}, r"calibrate.npz:file\[1\]"),
            (list(stack), "calibrate/00000001.npz:arr_0"),
            (({"file": row[None]} for row in stack), "calibrate/00000001.npz:file"),
        ]:
            with self.assertRaisesRegex(onnxc.CompileError, f"^{name} has a NaN"):
                calibrate(samples)
        self.assertEqual(calibrate(stack[:1]), calibrate(stack[:1]))
        self.assertNotEqual(calibrate(stack[:1]), calibrate(stack[:1] + 1))
        self.assertRaises(TypeError, calibrate, ["cat.jpg"])

    def test_warns_until_tuned(self):
        model, options = SOURCE / "models/conv5x5.onnx", {"log": Path("my log.jsonl"), "threads": 1}
        with self.assertWarnsRegex(onnxc.CompileWarning, "(?s)fallback.*--tune$") as caught:
            onnxc.compile(model, **options)
        self.assertEqual(caught.filename, __file__)
        self.assertRaises(onnxc.CompileError, onnxc.compile, model, strict=True, **options)
        with contextlib.redirect_stderr(io.StringIO()) as progress:
            onnxc.compile(model, tune=True, tune_time=0.2, device="local", verbose=True, **options)
        self.assertIn("my log.jsonl", progress.getvalue())
        onnxc.compile(model, strict=True, **options)

    def test_an_interruption_ends_the_compiler(self):
        class Interrupting(io.StringIO):
            def write(self, text):
                signal.default_int_handler(signal.SIGINT, None)

        with self.assertRaises(KeyboardInterrupt), contextlib.redirect_stderr(Interrupting()):
            onnxc.compile(SOURCE / "models/squeezenet1_1.onnx", tune=True, verbose=True)
        self.assertFalse(Path("squeezenet1_1.tar").exists())
        self.assertEqual(run("sh", "-c", "cat /proc/$PPID/task/*/children | wc -w"), "1\n")

    def test_versions_agree(self):
        self.assertEqual(run("prefix/bin/onnxc", "--version"), f"onnxc {onnxc.__version__}\n")

    @unittest.skipIf(sys.version_info < (3, 8), "this Python is the proof itself")
    def test_syntax_is_python_3_6(self):
        for file in Path(onnxc.__file__).parent.rglob("*.py"):
            ast.parse(file.read_text(), str(file), feature_version=(3, 6))
            self.assertNotIn("__future__", file.read_text())
