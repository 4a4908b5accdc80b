"""Stands in for OpenVINO on a CPU that the test describes, and computes with ONNX's reference.

CPU_PRECISION is its default precision. With FAULT=wrong each result is off, and with FAULT=drifts
each but the first.
"""

import importlib
import os
from types import SimpleNamespace

import numpy as np
from onnx.reference import ReferenceEvaluator

PRECISION = os.environ.get("CPU_PRECISION", "f32")
FAULT = os.environ.get("FAULT")

passes = None  # So the setting `stateful` fails, and the other one must take its place.

try:
    importlib.import_module("openvino_telemetry")
except ImportError:
    pass
else:
    raise SystemExit("OpenVINO could report its use")


class Tensor:
    def __init__(self, array):
        self.data = array


class Request:
    def __init__(self, file, precision):
        self._evaluator = ReferenceEvaluator(str(file))
        self._precision = precision
        self._tensors = {}
        self._runs = 0

    def set_tensor(self, name, tensor):
        self._tensors[name] = tensor

    def get_tensor(self, name):
        return self._tensors[name]

    def query_state(self):
        return []

    def infer(self, share_inputs, share_outputs):
        feed = {name: self._tensors[name].data for name in self._evaluator.input_names}
        is_off = FAULT == "wrong" or (FAULT == "drifts" and self._runs > 0)
        self._runs += 1
        for name, array in zip(
            self._evaluator.output_names, self._evaluator.run(None, feed), strict=True
        ):
            if self._precision == "bf16":
                array = (array.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
            self._tensors[name] = Tensor(array + 1 if is_off else array)


class Core:
    def get_property(self, device, name):
        assert (device, name) == ("CPU", "INFERENCE_PRECISION_HINT")
        return SimpleNamespace(get_type_name=lambda: PRECISION)

    def read_model(self, file):
        return SimpleNamespace(file=file, reshape=lambda shape: None)

    def compile_model(self, model, device, settings):
        precision = settings.get("INFERENCE_PRECISION_HINT", PRECISION)
        return SimpleNamespace(create_infer_request=lambda: Request(model.file, precision))
