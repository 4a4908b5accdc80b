"""The sessions of onnxc.ort. What is expected of them is what ONNX Runtime 1.32 does."""

import copy
import multiprocessing
import pickle
import queue
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal
from ort_support import WithOwnCache, X, adds, sums_along_given_axes
from stand_ins import field, initializer, model_of, value_info
from support import BUILD

W = np.array([1, 2, 3], np.float32)
DESCRIBED = model_of(
    ["y = Add x w", "z = Neg x", "t = Identity s"],
    [
        ("x", "float32", ("n", 3)),
        ("unused", "float64", (None,)),
        ("w", "float32", (3,)),
        ("s", "int64", ()),
    ],
    [("y", "float32", ("rows", None)), ("z", "float32", None), ("t", "int64", ())],
    [initializer("w", W)],
    field(2, "me") + field(5, 7) + field(14, field(1, "names") + field(2, "cat\ndog")),
)
FEED = {"x": X, "unused": np.zeros(1), "s": np.array(4)}


class Sessions(WithOwnCache):
    def test_takes_a_text_a_path_and_bytes(self):
        Path("--odd name.onnx").write_bytes(adds(W))
        for model in ("--odd name.onnx", Path("--odd name.onnx"), adds(W)):
            assert_array_equal(self.ort.InferenceSession(model).run(None, {"x": X}), [X + W])
        self.assertEqual(len(self.compiles), 1)

    def test_describes_the_model(self):
        session = self.ort.InferenceSession(DESCRIBED)
        ports = (
            session.get_inputs() + session.get_overridable_initializers() + session.get_outputs()
        )
        self.assertEqual(
            [(port.name, port.type, port.shape) for port in ports],
            [
                ("x", "tensor(float)", ["n", 3]),
                ("unused", "tensor(double)", [None]),
                ("s", "tensor(int64)", []),
                ("w", "tensor(float)", [3]),
                ("y", "tensor(float)", ["rows", 3]),
                ("z", "tensor(float)", ["n", 3]),
                ("t", "tensor(int64)", []),
            ],
        )
        about = session.get_modelmeta()
        self.assertEqual(
            (about.custom_metadata_map, about.producer_name, about.version, about.graph_name),
            ({"names": "cat\ndog"}, "me", 7, "the graph"),
        )

    def test_gives_the_named_outputs_for_any_form_of_input(self):
        session = self.ort.InferenceSession(DESCRIBED)
        self.assertEqual([array.shape for array in session.run([], FEED)], [(2, 3), (2, 3), ()])
        as_value = self.ort.OrtValue.ortvalue_from_numpy
        for x in (X.tolist(), list(X), np.asfortranarray(X), X.astype(">f4"), as_value(X), X[:0]):
            z, y = session.run(("z", "y"), {**FEED, "x": x})
            assert_array_equal([z, y], np.array([-X, X + W])[:, : len(z)])
            self.assertEqual((y.dtype, len(y)), (np.float32, len(np.asarray(x))))
        self.assertEqual(len(self.compiles), 1)

    def test_takes_any_iterable_of_names_and_returns_separate_arrays(self):
        session = self.ort.InferenceSession(adds(W))
        first, second = session.run((name for name in "yy"), {"x": X, "absent": None})
        first += 1
        session.run(None, {"x": -X})
        assert_array_equal([first, second], [X + W + 1, X + W])
        self.assertRaisesRegex(TypeError, "give a dict", session.run, None, [X])

    def test_a_subclass_meets_only_onnx_runtimes_names(self):
        class Own(self.ort.InferenceSession):
            run = set_providers = None

        session = Own(adds(W))
        self.assertEqual(
            {name for name in dir(session) if name[0] == "_" and name[1] != "_"},
            {"_sess", "_sess_options", "_providers", "_provider_options", "_model_path"}
            | {"_model_bytes", "_model_meta", "_inputs_meta", "_outputs_meta"}
            | {"_overridable_initializers"},
        )
        self.assertEqual(session._providers, ["CPUExecutionProvider"])
        assert_array_equal(session.run_with_ort_values(None, {"x": X})[0].numpy(), X + W)

    def test_a_session_cannot_be_pickled_even_before_it_has_compiled(self):
        session = self.ort.InferenceSession(sums_along_given_axes())
        for duplicate in (pickle.dumps, copy.deepcopy):
            self.assertRaisesRegex(TypeError, "cannot pickle", duplicate, session)

    def test_a_value_shares_its_memory_through_dlpack(self):
        if not hasattr(np, "from_dlpack"):
            self.skipTest("numpy has DLPack from 1.23 on")
        self.assertTrue(np.shares_memory(np.from_dlpack(self.ort.OrtValue.from_dlpack(X)), X))

    def test_an_initializer_that_is_an_input_can_be_overridden(self):
        session = self.ort.InferenceSession(DESCRIBED)
        for w in (-W, None, 2 * W):
            expected = X + (W if w is None else w)
            assert_array_equal(session.run(["y"], {**FEED, "w": w}), [expected])
        self.assertEqual(len(self.compiles), 2)

    def test_wrong_feeds_get_onnx_runtimes_errors(self):
        session = self.ort.InferenceSession(DESCRIBED)
        invalid = self.errors.InvalidArgument
        for change, kind, text in [
            ({"typo": X}, invalid, r"^\[ONNXRuntimeError\] : 2 : .*Invalid input name: typo"),
            ({"x": X.astype("f8")}, invalid, r"Actual: \(tensor\(double\)\) , expected"),
            ({"x": X[0]}, invalid, "Invalid rank for input: x Got: 1 Expected: 2"),
            ({"x": X.T}, invalid, "invalid dimensions for input: x index: 1 Got: 2 Expected: 3"),
            ({"x": [[1, 2, 3], [1]]}, RuntimeError, "no tensor"),
            ({"s": 4}, RuntimeError, "give a numpy array"),
        ]:
            self.assertRaisesRegex(kind, text, session.run, None, {**FEED, **change})
        self.assertRaisesRegex(ValueError, r"\['unused', 's'\]", session.run, None, {"x": X})
        self.assertRaisesRegex(invalid, "Invalid output name:w", session.run, ["w"], FEED)
        self.assertRaises(TypeError, session.run, "y", FEED)
        stop = self.ort.RunOptions()
        stop.terminate = True
        self.assertRaisesRegex(self.errors.Fail, "terminate", session.run, None, FEED, stop)
        self.assertEqual(len(self.compiles), 1)

    def test_bad_sizes_and_indices_leave_the_session_usable(self):
        inputs = [("a", "float32", ("n",)), ("b", "float32", ("m",)), ("i", "int64", ("k",))]
        model = model_of(["c = Add a b", "y = Gather c i"], inputs, [("y", "float32", ("k",))])
        session = self.ort.InferenceSession(model)
        invalid = self.errors.InvalidArgument
        with self.assertRaisesRegex(invalid, "7 is out of range"):
            session.run(None, {"a": W, "b": W, "i": [7]})
        self.assertEqual(len(self.compiles), 1)
        counts = []
        for _ in range(2):
            with self.assertRaisesRegex(invalid, "cannot be broadcast"):
                session.run(None, {"a": W, "b": W[:2], "i": [0]})
            counts.append(len(self.compiles))
        self.assertEqual(counts[0], counts[1])
        assert_array_equal(session.run(None, {"a": W, "b": W, "i": [2]}), [[6]])

    def test_bad_models_are_refused_at_once(self):
        create = self.ort.InferenceSession
        self.assertRaisesRegex(self.errors.NoSuchFile, "absent.onnx", create, "absent.onnx")
        self.assertRaisesRegex(self.errors.InvalidProtobuf, "HTML page", create, b"<html>")
        self.assertRaisesRegex(self.errors.InvalidProtobuf, "regular file", create, self.folder)
        self.assertRaises(TypeError, create, 3)
        ports = [("x", "float32", ("n",))], [("y", "float32", None)]
        for node in ("y = Nonesuch x", "y = Relu x x"):
            with self.assertRaisesRegex(self.errors.Fail, "(?s)model.onnx.*" + node.split()[2]):
                create(model_of([node], *ports))

    def test_only_the_input_that_must_be_constant_is_fixed(self):
        def check(session):
            for axis, x, k in ((0, X, 1), (1, X, 2), (0, X.T, 3), (-1, X[:1], 4)):
                y, minus_k = session.run(None, {"x": x, "axes": [axis], "k": np.array(k)})
                assert_array_equal(y, x.sum(axis, keepdims=True))
                self.assertEqual(minus_k, -k)

        check(self.ort.InferenceSession(sums_along_given_axes()))
        self.assertEqual(
            self.compiles[-1][1:],
            ["--shape=x=?x?", "--shape=axes=1", "--const=axes=-1", "--shape=k="],
        )
        self.compiles.clear()
        check(self.ort.InferenceSession(sums_along_given_axes()))
        self.assertEqual(self.compiles, [])

    def test_a_dimension_that_must_be_fixed_is_compiled_for_each_size(self):
        ports = [("x", "float32", ("batch", "n", "n"))], [("y", "float32", ("batch",))]
        session = self.ort.InferenceSession(model_of(["y = Det x"], *ports))
        for batch, n in ((1, 2), (3, 2), (2, 3), (5, 3)):
            x = np.tile(2 * np.eye(n, dtype=np.float32), (batch, 1, 1))
            assert_array_equal(session.run(None, {"x": x}), [[2**n] * batch])
        self.assertEqual(self.compiles[-1][1:], ["--shape=x=?x3x3"])

    def test_sizes_that_an_open_artifact_refuses_get_their_own(self):
        ports = [("x", "float32", ("batch", "length"))], [("y", "float32", None)]
        session = self.ort.InferenceSession(model_of(["y = Squeeze x"], *ports))
        for x in (X, X[:1], X[:, :1], X[:1, :2], X[:1, :1], X):
            (y,) = session.run(None, {"x": x})
            self.assertEqual(y.tolist(), x.squeeze().tolist())

    def test_a_branch_that_an_open_artifact_leaves_out_gets_its_own(self):
        def branch(name, operator):
            node = field(1, "x") + field(2, name) + field(4, operator)
            graph = field(1, node) + field(12, value_info(name, "float32", None))
            return field(5, field(1, name) + field(6, graph) + field(20, 5))

        choice = field(1, "c") + field(2, "y") + field(4, "If")
        choice += branch("then_branch", "Flatten") + branch("else_branch", "Neg")
        ports = [("x", "float32", ("n",)), ("c", "bool", ())], [("y", "float32", None)]
        # Protobuf merges this second graph into the first.
        model = model_of([], *ports, fields=field(7, field(1, choice)))
        for _ in range(2):
            self.compiles.clear()
            session = self.ort.InferenceSession(model)
            for x, c in ((W, True), (W, False), (W[:2], True)):
                (y,) = session.run(None, {"x": x, "c": np.array(c)})
                self.assertEqual(y.tolist(), (x[:, None] if c else -x).tolist())
        self.assertEqual(self.compiles, [])

    def test_axes_of_one_label_may_still_be_broadcast(self):
        inputs = [(name, "float32", ("batch", 3)) for name in "ab"]
        session = self.ort.InferenceSession(
            model_of(["y = Add a b"], inputs, [("y", "float32", None)])
        )
        assert_array_equal(session.run(None, {"a": X, "b": X[:1]}), [X + X[:1]])

    def test_an_undeclared_or_scalar_shape_takes_any_rank(self):
        for shape in (None, ()):
            ports = [("x", "float32", shape)], [("y", "float32", None)]
            session = self.ort.InferenceSession(model_of(["y = Neg x"], *ports))
            for x in (X, np.array(2, np.float32), W, X.T):
                self.assertEqual(session.run(None, {"x": x})[0].tolist(), (-x).tolist())

    def test_threads_and_forked_children_share_a_session(self):
        session = self.ort.InferenceSession(sums_along_given_axes())

        def check(k):
            x = np.full((k + 1, 50), k, np.float32)
            y, _ = session.run(None, {"x": x, "axes": [k % 2], "k": np.array(k)})
            assert_array_equal(y, x.sum(k % 2, keepdims=True))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, range(200)))
        self.assertEqual(len(self.compiles), len(set(map(tuple, self.compiles))))
        child = multiprocessing.get_context("fork").Process(target=check, args=[3], daemon=True)
        child.start()
        child.join(120)
        self.assertEqual(child.exitcode, 0)

    def test_a_seed_repeats_the_random_numbers(self):
        self.start(mock.patch.object(self.ort._seed, "_latest", None))
        ports = [[(name, "float32", (8,))] for name in "xy"]
        model = model_of(["y = RandomNormalLike x"], *ports)

        def draws(session):
            return [tuple(session.run(None, {"x": [0] * 8})[0]) for _ in range(3)]

        early = self.ort.InferenceSession(model)
        fresh = draws(early) + draws(self.ort.InferenceSession(model))
        self.ort.set_seed(-7)
        seeded = draws(early)
        self.assertEqual(draws(self.ort.InferenceSession(model)), seeded)
        self.assertEqual(len({*fresh, *seeded, *draws(early)}), 12)
        self.ort.set_seed(-7)
        self.assertEqual(draws(early), seeded)

    def test_runs_in_the_background(self):
        session, calls = self.ort.InferenceSession(adds(W)), queue.Queue()
        session.run_async(None, {"x": X}, lambda *call: calls.put(call), "mine")
        (y,), user_data, error = calls.get(timeout=120)
        self.assertEqual((y.tolist(), user_data, error), ((X + W).tolist(), "mine", ""))
        session.run_async(None, {"x": X.T}, lambda *call: calls.put(call), None)
        self.assertIn("invalid dimensions", calls.get(timeout=120)[2])

    def test_options_are_honoured_or_refused(self):
        options = self.ort.SessionOptions()
        options.intra_op_num_threads = 5
        options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = "saved.onnx"
        options.add_free_dimension_override_by_name("rows", 2)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.assertEqual(options.get_session_config_entry("session.intra_op.allow_spinning"), "0")
        before = set(Path("/proc/self/task").iterdir())
        session = self.ort.InferenceSession(adds(W), options)
        self.assertEqual(len(set(Path("/proc/self/task").iterdir()) - before), 4)
        self.assertEqual(
            [session.get_inputs()[0].shape, session.get_outputs()[0].shape], [[2, 3]] * 2
        )
        self.assertRaises(self.errors.InvalidArgument, session.run, None, {"x": X[:1]})
        self.assertEqual(Path("saved.onnx").read_bytes(), adds(W))
        self.assertRaises(AttributeError, setattr, options, "intra_op_threads", 1)
        self.assertRaises(self.errors.NotImplemented, options.add_initializer, "w", None)
        self.assertRaises(self.errors.NotImplemented, options.register_custom_ops_library, "a.so")

    def test_a_provider_that_is_missing_is_passed_over_with_a_warning(self):
        with self.assertWarnsRegex(UserWarning, "does not use Tensorrt") as caught:
            session = self.ort.InferenceSession(
                adds(W), providers=["TensorrtExecutionProvider", ("CPUExecutionProvider", {"a": 1})]
            )
        self.assertEqual(caught.filename, __file__)
        self.assertEqual(session.get_provider_options(), {"CPUExecutionProvider": {}})

    def test_malformed_providers_leave_the_cpu_unless_that_is_forbidden(self):
        cpu, cuda = "CPUExecutionProvider", "CUDAExecutionProvider"
        for providers, options in [
            ([cuda, cpu], [{}]),
            ([None], None),
            ([[cpu]], None),
            ([(cuda, {"device_id": "cuda:0"})], None),
        ]:
            with self.assertWarns(UserWarning) as caught:
                session = self.ort.InferenceSession(adds(W), None, providers, options)
            self.assertEqual((session.get_providers(), caught.filename), ([cpu], __file__))
        self.assertRaisesRegex(TypeError, "providers=", self.ort.InferenceSession, adds(W), [cpu])
        options = self.ort.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        self.assertRaises(self.errors.Fail, self.ort.InferenceSession, adds(W), options)

    def test_enumerations_print_by_name(self):
        mode = self.ort.ExecutionMode.ORT_PARALLEL
        self.assertEqual([str(mode), f"{mode}"], ["ExecutionMode.ORT_PARALLEL"] * 2)

    def test_a_binding_writes_to_the_programs_memory(self):
        session = self.ort.InferenceSession(DESCRIBED)
        binding = session.io_binding()
        self.assertRaisesRegex(RuntimeError, "no output", session.run_with_iobinding, binding)
        self.assertRaisesRegex(RuntimeError, "no input", binding.bind_cpu_input, "typo", X)
        x, y = X.copy(), np.zeros_like(X)
        for name in ("unused", "s"):
            binding.bind_cpu_input(name, FEED[name])
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
        for _ in range(2):
            x += 1
            session.run_with_iobinding(binding)
            assert_array_equal(binding.copy_outputs_to_cpu(), [-x, x + W])
            assert_array_equal(y, x + W)
        z = binding.get_outputs()[0]
        self.assertEqual(
            (z.shape(), z.data_type(), z.device_name()), ([2, 3], "tensor(float)", "cpu")
        )

        binding.bind_ortvalue_output("y", self.ort.OrtValue.ortvalue_from_numpy(x))
        session.run_with_iobinding(binding)
        assert_array_equal([x, binding.get_outputs()[0].numpy()], [X + 2 + W, -(X + 2)])
        binding.bind_output("y", "cpu", 0, np.float32, (1, 3), y.ctypes.data)
        self.assertRaisesRegex(RuntimeError, "one that fits", session.run_with_iobinding, binding)

    def test_cudas_provider_runs_on_the_simulated_gpu(self):
        Path("adds.onnx").write_bytes(adds(W))
        program = """
            import numpy as np, onnxc.ort as ort
            x = np.ones((2, 3), np.float32)
            session = ort.InferenceSession("adds.onnx", providers=ort.get_available_providers())
            print(ort.get_device(), *session.get_providers(), session.run(None, {"x": x})[0][1])
            if len(session.get_providers()) == 1:
                raise SystemExit
            binding = session.io_binding()
            binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
            binding.bind_output("y", "cuda")
            session.run_with_iobinding(binding)
            (y,) = binding.get_outputs()
            print(y.device_name(), y.numpy()[1])
            # The second row is not aligned for the GPU's kernels, and is also the output.
            binding.bind_input("x", "cuda", 0, np.float32, (1, 3), y.data_ptr() + 12)
            binding.bind_output("y", "cuda", 0, np.float32, (1, 3), y.data_ptr() + 12)
            session.run_with_iobinding(binding)
            print(y.numpy().ravel())
        """

        def output(device):
            return self.python(
                "-c",
                textwrap.dedent(program),
                LD_LIBRARY_PATH=BUILD / "cuda-sim",
                ONNXC_CUDA_SIM_DEVICE=device,
                ONNXC_CUDA_SIM_STATS=f"{device}.stats",
            )

        for device in ("h100", "jetson-nano"):
            self.assertEqual(
                " ".join(output(device).split()).replace("[ ", "["),
                "GPU CUDAExecutionProvider CPUExecutionProvider [2. 3. 4.] cuda [2. 3. 4.] "
                "[2. 3. 4. 3. 5. 7.]",
            )
            self.assertGreater(Path(f"{device}.stats").stat().st_size, 0)
        self.assertEqual(len(list(self.cache.glob("*.tar"))), 2)
        self.assertRegex(output("none"), r"(?s)does not use CUDA.*GPU CPUExecutionProvider \[ ?2")
