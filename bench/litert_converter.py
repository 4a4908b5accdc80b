"""Converts an ONNX model for LiteRT.

    litert_converter.py quick|strict MODEL.onnx OUT.tflite INPUT=1,3,224,224...

In strict mode onnx2tf runs each layer to find out its axes' order, which takes many times as long.
converters.py runs this in an empty folder, with the packages of requirements-litert.txt.
"""

import sys
from pathlib import Path

import numpy as np
import onnx2tf
import onnxsim
import tensorflow
from onnxruntime.quantization.fusions import FusionGelu
from onnxruntime.quantization.onnx_model import ONNXModel

# onnx2tf tries each layer on pictures, which it downloads unless this file holds some.
PICTURES = "calibration_image_sample_data_20x128x128x3_float32.npy"


def main() -> None:
    mode, source, target, *inputs = sys.argv[1:]
    shapes = {
        name: [int(extent) for extent in shape.split(",")]
        for name, _, shape in (word.rpartition("=") for word in inputs)
    }
    np.save(PICTURES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
    # Left to itself, onnx2tf would simplify three times and write three formats.
    simple, _ = onnxsim.simplify(source, overwrite_input_shapes=shapes)
    editor = ONNXModel(simple)
    FusionGelu(editor).apply()  # LiteRT has GELU, but not the Erf that it is made of.
    editor.topological_sort()
    simple.opset_import.add(domain="com.microsoft", version=1)
    layers = onnx2tf.convert(
        onnx_graph=simple,
        not_use_onnxsim=True,
        disable_model_save=True,
        disable_strict_mode=mode == "quick",
        verbosity="error",
    )
    signature = [tensorflow.TensorSpec(x.shape, x.dtype, x.name) for x in layers.inputs]
    function = tensorflow.function(lambda *tensors: layers(tensors), input_signature=signature)
    graphs = [function.get_concrete_function()]
    converter = tensorflow.lite.TFLiteConverter.from_concrete_functions(graphs)
    converter.unfold_batchmatmul = False
    Path(target).write_bytes(converter.convert())


if __name__ == "__main__":
    main()
