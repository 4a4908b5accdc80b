"""Runs a model on tensors of ones, and prints its first output."""

import sys

import numpy as np

import onnxc

model = onnxc.load(sys.argv[1] if len(sys.argv) > 1 else "model.tar")
outputs = model.run({tensor.name: np.ones(tensor.shape, tensor.dtype) for tensor in model.inputs})
for value in outputs[model.outputs[0].name].flat:
    print(f"{value:g}")
