"""`python -m onnxc.ort` must run a program as Python would, and keep ONNX Runtime from it."""

import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

from ort_support import WithOwnCache, adds


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))


class Launcher(WithOwnCache):
    def launch(self, *words, **options):
        return self.python("-m", "onnxc.ort", *words, **options)

    def test_a_program_sees_what_it_would_under_python(self):
        program = """
            import atexit, os, sys
            print(__name__, sys.argv, os.path.abspath(sys.path[0]), "numpy" in sys.modules)
            print(os.path.abspath(globals().get("__file__", "")), __spec__ and __spec__.name)
            atexit.register(lambda: print(sys.modules["__main__"].last))
            last = "still here"
        """
        write("app/__main__.py", program)
        write("app/script.py", program)
        with zipfile.ZipFile("app.pyz", "w") as archive:
            archive.write("app/__main__.py", "__main__.py")
        code = textwrap.dedent(program)
        for words in (["app/script.py"], ["-m", "app.script"], ["app"], ["app.pyz"], ["-c", code]):
            with self.subTest(words[0]):
                words += ["-m", "two words", "--help"]
                self.assertEqual(self.launch(*words), self.python(*words))

    def test_exit_statuses_and_errors_pass_through(self):
        write("fails.py", "import sys\nsys.exit(int(sys.argv[1]))")
        for words, ending in [
            (["fails.py", "7"], "ended with 7:\n$"),
            (["fails.py"], '(?s)ended with 1:.*fails.py", line 2.*IndexError'),
            (["-m", "absent"], "(?s)ended with 1:.*No module named absent"),
            (["absent.py"], "(?s)ended with 2:.*cannot open .*absent.py"),
            (["-m"], "ended with 2:\nusage"),
            ([], "ended with 2:\nusage"),
        ]:
            self.assertRaisesRegex(AssertionError, ending, self.launch, *words)

    def test_tracebacks_and_standard_input_are_as_under_python(self):
        def outcome(*words):
            result = subprocess.run(
                [sys.executable, "-B", *words],
                input=b"import sys\nprint(sys.argv, __file__, repr(sys.path[0]))",
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, "PYTHONPATH": self.package_folder},
            )
            return result.returncode, result.stdout.decode()

        write("raises.py", "def divide():\n    1 / 0\nprint(input(), flush=True)\ndivide()")
        write("misspelled.py", "def (")
        write("interrupted.py", "raise KeyboardInterrupt")
        write("hooked.py", "import sys\nsys.excepthook = lambda *call: print(call[2].tb_lineno)\nx")
        scripts = [[self.folder / f"{name}.py"] for name in ("misspelled", "interrupted", "hooked")]
        for words in (*scripts, [self.folder / "raises.py"], ["-m", "raises"], ["-", "word"]):
            words = list(map(str, words))
            self.assertEqual(outcome("-m", "onnxc.ort", *words), outcome(*words))

    def test_no_process_of_the_program_reaches_an_installed_onnx_runtime(self):
        for module in ("__init__", "capi/__init__"):
            write(f"installed/onnxruntime/{module}.py", "raise SystemExit('it was imported')")
        write("installed/onnxruntime/quantization.py", "from onnxruntime import InferenceSession")
        Path("adds.onnx").write_bytes(adds([4]))
        write(
            "family.py",
            """
            import multiprocessing, subprocess, sys

            def work(x):
                from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
                from onnxruntime.quantization import InferenceSession
                session = InferenceSession("adds.onnx")
                try:
                    session.run(["typo"], {})
                except InvalidArgument:
                    return session.run(None, {"x": [[x]]})[0].item()

            if __name__ == "__main__":
                for x, method in enumerate(("fork", "spawn", "forkserver")):
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        print(pool.apply(work, [x]), flush=True)
                child = "import family; print(family.work(3))"
                subprocess.check_call([sys.executable, "-Bc", child])
                sys.path.insert(0, "installed")
                print(work(4))
            """,
        )
        path = os.pathsep.join([self.package_folder, str(self.folder / "installed")])
        self.assertEqual(self.launch("family.py", PYTHONPATH=path), "4.0\n5.0\n6.0\n7.0\n8.0\n")

    def test_a_program_can_replace_onnx_runtime_until_that_is_imported(self):
        write("real/onnxruntime.py", "")
        replace = "import onnxc.ort; onnxc.ort.replace_onnxruntime()\n"
        use = "import onnxruntime\n"
        path = os.pathsep.join([self.package_folder, "real"])
        program = 2 * replace + use + "print(onnxruntime.get_build_info())"
        self.assertRegex(self.python("-c", program, PYTHONPATH=path), "^onnxc ")
        with self.assertRaisesRegex(AssertionError, "imported already"):
            self.python("-c", use + replace, PYTHONPATH=path)

    def test_onnx_runtime_seems_to_be_installed(self):
        program = """
            import importlib.util, sys
            import onnxruntime.capi._pybind_state as state
            from onnxruntime.transformers.io_binding_helper import TypeHelper
            import onnxruntime
            assert importlib.util.find_spec("onnxruntime").origin == onnxruntime.__file__
            assert state.Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
            print(TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
            if sys.version_info >= (3, 8):
                from importlib.metadata import version
                print(version("onnxruntime"), version("onnxruntime-gpu"))
        """
        versions = [self.ort.__version__] * 2 if sys.version_info >= (3, 8) else []
        self.assertEqual(
            self.launch("-c", textwrap.dedent(program)).split(), ["float64", *versions]
        )
