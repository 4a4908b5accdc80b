"""Where ONNX Runtime is not installed, this has what Optimum imports in order to run a model."""
