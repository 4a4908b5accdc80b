"""ONNX Runtime as the reference for outputs. Importing this switches off usage reports."""

import os
from pathlib import Path
from typing import Any

# ONNX Runtime reads its variable when it starts, which is before any call could reach it.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


def plain_session(path: Path) -> Any:
    """Loads a model into ONNX Runtime, with one thread and without its graph optimiser."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Some published models draw hundreds of warnings.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
