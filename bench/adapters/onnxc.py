"""onnxc through its C API, with buffers bound in advance and the state kept in the executor."""

import ctypes
import sys
from pathlib import Path

from adapters import Engine, Job, Runs, Step
from samples import Feed, Sample

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from onnxc._c_api import Executor, Module


class BoundExecutor(Executor):
    """Leaves out the checks and the allocations that the Python package adds to each run."""

    def step(self, changed: Feed, names: list[str]) -> Step:
        """Returns a call that binds the inputs that have changed, and runs."""
        library, handle = self._library, self._handle
        buffers = [
            (
                names.index(name),
                x.ctypes.data,
                x.nbytes,
                (ctypes.c_int64 * x.ndim)(*x.shape),
                x.ndim,
            )
            for name, x in changed.items()
        ]

        def run() -> None:
            for index, address, size, shape, rank in buffers:
                library.onnxc_executor_bind_input(handle, index, address, size)
                library.onnxc_executor_set_input_shape(handle, index, shape, rank)
            library.onnxc_executor_run(handle)

        return run

    def outputs(self, names: list[str]) -> Feed:
        get = self._library.onnxc_executor_get_output
        return {name: self._copy(get, index) for index, name in enumerate(names)}

    def own_outputs(self, count: int) -> None:
        for index in range(count):
            self._library.onnxc_executor_own_output(self._handle, index)


def load(job: Job) -> Engine:
    module = Module(job.file, gpu=0, map_file=False)
    executor = BoundExecutor(module, job.threads)
    inputs, outputs = ([port.name for port in ports] for ports in module.variants()[0])
    states = [state.name for state in module.states(0)]
    executor.own_outputs(len(outputs))

    def prepare(sample: Sample) -> Runs:
        def rewind() -> None:
            for index, name in enumerate(states):
                executor.set_state(index, sample.state[name])
            executor.prepare([sample.steps[0][name] for name in inputs])

        steps = [executor.step(changed, inputs) for changed in [{}, *sample.steps[1:]]]
        return Runs(steps, lambda: executor.outputs(outputs), rewind)

    return prepare
