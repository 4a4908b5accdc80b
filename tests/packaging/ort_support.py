"""What the tests of onnxc.ort share."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from stand_ins import initializer, model_of
from support import InTemporaryFolder, install, run

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def adds(weights, location=None):
    """Returns a model that adds a list of weights to each row of `x`."""
    weights = np.asarray(weights, np.float32)
    ports = [[(name, "float32", ("rows", len(weights)))] for name in "xy"]
    return model_of(["y = Add x w"], *ports, [initializer("w", weights, location)])


def sums_along_given_axes():
    """Returns a model that compiles only once its input `axes` is a constant."""
    inputs = [("x", "float32", ("n", "m")), ("axes", "int64", (1,)), ("k", "int64", ())]
    outputs = [("y", "float32", (None, None)), ("minus_k", "int64", ())]
    return model_of(["y = ReduceSum x axes", "minus_k = Neg k"], inputs, outputs)


class WithOwnCache(InTemporaryFolder):
    """Each test has an empty cache. `self.compiles` lists the flags of this process's compiles."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        install(cls.folder / "prefix", "runtime", "compiler", "python")
        cls.package_folder = str(cls.folder / "prefix/share/onnxc/python")
        for name in [name for name in sys.modules if name.split(".")[0] == "onnxc"]:
            del sys.modules[name]
        with mock.patch.object(sys, "path", [cls.package_folder, *sys.path]):
            cls.ort = importlib.import_module("onnxc.ort")
        cls.errors = cls.ort.capi.onnxruntime_pybind11_state

    def setUp(self):
        self.caches = Path(tempfile.mkdtemp(dir=str(self.folder)))
        self.cache = self.caches / "onnxc/models"
        self.set_variables(XDG_CACHE_HOME=self.caches, ONNXC_MODEL_CACHE_MB="")
        self.compiles = []
        real = self.ort._source.Source.compile

        def counted(source, flags):
            self.compiles.append(flags)
            return real(source, flags)

        self.start(mock.patch.object(self.ort._source.Source, "compile", counted))

    def start(self, patch):
        self.addCleanup(patch.stop)
        return patch.start()

    def set_variables(self, **values):
        self.start(mock.patch.dict(os.environ, {name: str(v) for name, v in values.items()}))

    def python(self, *words, **options):
        """Runs a Python that has the package, and returns all that it printed."""
        return run(sys.executable, "-B", *words, **{"PYTHONPATH": self.package_folder, **options})
