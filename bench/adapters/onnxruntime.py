"""ONNX Runtime, fully optimised, with spinning workers and all buffers bound in advance."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from adapters import Engine, Job, Runs, Step
from samples import Feed, Sample


def open_session(file: Path, threads: int, *, spin_between_runs: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    options.add_session_config_entry("session.force_spinning_stop", str(int(not spin_between_runs)))
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def load(job: Job) -> Engine:
    session = open_session(job.file, job.threads)
    kept = job.model.state

    def bound_step(inputs: Feed, outputs: Feed) -> Step:
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
        binding.arrays = [*inputs.values(), *outputs.values()]  # It holds only their addresses.
        return partial(session.run_with_iobinding, binding)

    def prepare(sample: Sample) -> Runs:
        outputs = {name: np.full_like(right, np.nan) for name, right in sample.expected.items()}
        inputs, steps = dict(sample.state), []
        for changed, state in zip(sample.steps, _state_buffers(session, kept, sample), strict=True):
            inputs |= changed
            steps.append(bound_step(inputs, outputs | state))
            inputs |= {kept[name]: buffer for name, buffer in state.items()}
        return Runs(steps, lambda: outputs)

    return prepare


def _state_buffers(session: Any, kept: dict[str, str], sample: Sample) -> list[Feed]:
    """Returns where each step writes its state, which is where the next one reads it.

    The steps alternate between two buffers, so that none allocates or touches new memory.
    """
    if not kept:
        return [{}]
    inputs, shapes = dict(sample.state), []
    for changed in sample.steps:
        inputs |= changed
        state = dict(zip(kept, session.run(list(kept), inputs), strict=True))
        inputs |= {kept[name]: array for name, array in state.items()}
        shapes.append({name: array.shape for name, array in state.items()})
    pair = [{name: np.zeros_like(array) for name, array in state.items()} for _ in range(2)]
    return [
        {name: np.ndarray(shape, np.float32, pair[step % 2][name]) for name, shape in named.items()}
        for step, named in enumerate(shapes)
    ]
