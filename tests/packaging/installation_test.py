import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
from support import BUILD, CMAKE, SOURCE, TINY, InTemporaryFolder, install, run

EXAMPLES = SOURCE / "examples/minimal"
MODEL = TINY / "fire_op17.onnx"
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


class MovedInstallation(InTemporaryFolder):
    """What the tarball holds, in another place than it was installed to."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.prefix = cls.folder / "moved prefix"
        install(cls.prefix, "runtime", "self-contained", "boards", "python")
        cls.onnxc = cls.prefix / "bin/onnxc"
        cls.python_path = cls.prefix / "share/onnxc/python"
        run(cls.onnxc, MODEL, "-o", "model.tar")
        np.save("ones.npy", np.ones_like(np.load(str(TINY / "fire_op17.input.npy"))))
        run(cls.onnxc, "run", "model.tar", "--input", "ones.npy", "--output-dir", ".")
        cls.expected = "".join(f"{value:g}\n" for value in np.load("output_0.npy").flat)

    def pkg_config(self, *flags):
        path = self.prefix / "lib/pkgconfig"
        return shlex.split(run("pkg-config", *flags, "onnxc", PKG_CONFIG_PATH=path))

    def test_a_short_c_program_builds_by_pkg_config(self):
        source = EXAMPLES / "run.c"
        self.assertLess(len(source.read_text().splitlines()), 40)
        strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        run("cc", *strict, source, *self.pkg_config("--cflags", "--libs"), "-o", "run_c")
        self.assertEqual(run("./run_c", LD_LIBRARY_PATH=self.prefix / "lib"), self.expected)
        self.assertIn("[libonnxc_runtime.so.1]", run("readelf", "-d", "run_c"))

        flags = self.pkg_config("--static", "--cflags", "--libs")
        flags[flags.index("-lonnxc_runtime")] = "-l:libonnxc_runtime.a"
        run("cc", source, *flags, "-o", "run_archive")
        self.assertEqual(run("./run_archive"), self.expected)
        self.assertEqual(self.pkg_config("--modversion"), run(self.onnxc, "--version").split()[1:])

    def test_cpp_and_static_programs_build_by_cmake(self):
        flags = "-DCMAKE_CXX_FLAGS=-std=c++11 -Wall -Wextra -Wshadow -pedantic -Werror"
        run(CMAKE, "-S", EXAMPLES, "-B", "minimal", f"-DCMAKE_PREFIX_PATH={self.prefix}", flags)
        run(CMAKE, "--build", "minimal")
        self.assertEqual(run("minimal/run_cpp"), self.expected)
        self.assertEqual(run("minimal/run_static"), self.expected)
        self.assertNotIn("onnxc", run("ldd", "minimal/run_static"))

    def test_the_python_example_runs(self):
        output = run(sys.executable, EXAMPLES / "run.py", PYTHONPATH=self.python_path)
        self.assertEqual(output, self.expected)

    def test_python_alone_finds_a_deployed_library(self):
        shutil.copytree(self.python_path, "board")
        Path("deployed").mkdir()
        shutil.copy("model.tar", "deployed")

        def on_board(*arguments, **variables):
            return run(sys.executable, *arguments, check=False, PYTHONPATH="board", **variables)

        example = (EXAMPLES / "run.py", "deployed/model.tar")
        library = self.prefix / "lib/libonnxc_runtime.so"
        self.assertIn("`onnxc deploy` puts it", on_board(*example, ONNXC_RUNTIME_LIBRARY="absent"))
        self.assertEqual(on_board(*example, ONNXC_RUNTIME_LIBRARY=library), self.expected)
        self.assertEqual(on_board(*example, LD_LIBRARY_PATH=library.parent), self.expected)
        shutil.copy(library, "deployed")
        self.assertEqual(on_board(*example), self.expected)
        compiling = on_board("-c", "import onnxc; onnxc.compile('a.onnx')", PATH="")
        self.assertIn("compile on another machine", compiling)

    def test_programs_need_only_the_c_and_cpp_libraries(self):
        for file in ("bin/onnxc", "bin/onnxc-runner", "lib/libonnxc_runtime.so"):
            needed = re.findall(r"(\S+) => (.*)", run("ldd", self.prefix / file))
            self.assertTrue(needed)
            outside = [name for name, path in needed if not path.startswith(str(self.prefix))]
            self.assertEqual([name for name in outside if not SYSTEM_LIBRARIES.match(name)], [])

    def test_bundled_libraries_have_their_licences(self):
        if not Path("/etc/debian_version").exists():
            self.skipTest("the texts are Debian's")
        licences = {file.stem for file in (self.prefix / "share/onnxc/licenses").iterdir()}
        other_names = {
            "libbz2": "libbz2-1.0",
            "libcrypto": "libssl3",
            "libjpeg": "libjpeg62-turbo",
            "libonnx_proto": "libonnx",
            "libpng16": "libpng",
            "libz": "zlib1g",
        }
        bundled = [file.name.split(".")[0] for file in self.prefix.glob("lib/onnxc/*.so*")]
        self.assertLessEqual({"llvm-19", *(other_names.get(n, n) for n in bundled)}, licences)

    def test_static_llvm_gives_the_same_bytes_for_every_architecture(self):
        for target in ("x86-64", "aarch64", "armv7", "cuda"):
            run(self.onnxc, MODEL, "--target", target, "-o", "static.tar")
            run(BUILD / "bin/onnxc", MODEL, "--target", target, "-o", "shared.tar")
            self.assertTrue(Path("static.tar").read_bytes() == Path("shared.tar").read_bytes())

    def test_no_text_names_the_checkout_or_the_first_prefix(self):
        for file in [
            *self.prefix.glob("lib/cmake/onnxc/*"),
            self.prefix / "lib/pkgconfig/onnxc.pc",
        ]:
            for path in (SOURCE, BUILD, self.folder):
                self.assertNotIn(f"{path}/", file.read_text())
