"""Compile ONNX models, and run them on numpy arrays.

    model = onnxc.load(onnxc.compile("resnet18.onnx", tune=True))
    outputs = model.run({"input": image})

A Jetson Nano has Python 3.6 and numpy 1.13, so this package uses nothing newer.
"""

from ._compiler import compile
from ._errors import CompileError, CompileWarning, Error, InputError
from ._model import Model, Stream, load
from ._tensors import OpenExtent, TensorInfo, Variant

__version__ = "0.2.0"

__all__ = [
    "CompileError",
    "CompileWarning",
    "Error",
    "InputError",
    "Model",
    "OpenExtent",
    "Stream",
    "TensorInfo",
    "Variant",
    "compile",
    "load",
]
