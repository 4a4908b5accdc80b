"""LiteRT with XNNPACK, on a file made for one size. Images have their channels last.

Inputs and outputs change their layout outside the timed steps. With the setting `latest`, XNNPACK
also takes the operators that LiteRT does not yet give it by default.
"""

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from adapters import Engine, Job, Runs
from samples import Feed, Sample


def load(job: Job) -> Engine:
    interpreter = Interpreter(
        model_path=str(job.file),
        num_threads=job.threads,
        experimental_default_delegate_latest_features=job.setting == "latest",
    )
    interpreter.allocate_tensors()

    def prepare(sample: Sample) -> Runs:
        for port in interpreter.get_input_details():
            array = sample.steps[0][port["name"]]
            interpreter.set_tensor(port["index"], _laid_out(array, tuple(port["shape"]), 1, -1))

        def outputs() -> Feed:
            ports = zip(sample.expected.items(), interpreter.get_output_details(), strict=True)
            return {
                name: _laid_out(interpreter.get_tensor(port["index"]), right.shape, -1, 1)
                for (name, right), port in ports
            }

        return Runs([interpreter.invoke], outputs)

    return prepare


def _laid_out(array: NDArray[Any], shape: tuple[int, ...], source: int, to: int) -> NDArray[Any]:
    """Moves the axis of channels, unless the array has the shape already."""
    return array if array.shape == shape else np.ascontiguousarray(np.moveaxis(array, source, to))
