"""MNN at high precision. Inputs and outputs change their layout outside the timed steps.

A setting is a set of these words:
  session          The Interpreter's API is used, and not Module's. It cannot run branches.
  small-winograd   Winograd's method keeps to small tiles, whose weights take less of the cache.
"""

from functools import partial
from typing import Any

import MNN
import numpy as np
from numpy.typing import NDArray

from adapters import Engine, Job, Runs, narrowed
from samples import Feed, Sample

WINOGRAD_MEMORY_LEVEL = 3  # This is the hint's number in MNN's Interpreter::HintMode.


def load(job: Job) -> Engine:
    words = job.setting.split()
    config = {"backend": "CPU", "numThread": job.threads, "precision": "high"}
    winograd_level = 0 if "small-winograd" in words else 3
    return (_load_session if "session" in words else _load_module)(job, config, winograd_level)


def _load_session(job: Job, config: dict[str, Any], winograd_level: int) -> Engine:
    net = MNN.Interpreter(str(job.file))
    net.setSessionHint(WINOGRAD_MEMORY_LEVEL, winograd_level)
    session = net.createSession(config)

    def on_host(array: NDArray[Any]) -> Any:
        kind = MNN.Halide_Type_Float if array.dtype == np.float32 else MNN.Halide_Type_Int
        return MNN.Tensor(array.shape, kind, array, MNN.Tensor_DimensionType_Caffe)

    def output(name: str) -> NDArray[Any]:
        tensor = net.getSessionOutput(session, name)
        copy = on_host(np.full(tensor.getShape(), np.nan, np.float32))
        tensor.copyToHostTensor(copy)
        return np.array(copy.getNumpyData())

    def prepare(sample: Sample) -> Runs:
        (feed,) = sample.steps
        for name, array in feed.items():
            net.resizeTensor(net.getSessionInput(session, name), array.shape)
        net.resizeSession(session)

        def rewind() -> None:
            """A run uses its inputs' memory for other tensors."""
            for name, array in feed.items():
                net.getSessionInput(session, name).copyFrom(on_host(narrowed(array)))

        run = partial(net.runSession, session)
        return Runs([run], lambda: {name: output(name) for name in sample.expected}, rewind)

    return prepare


def _load_module(job: Job, config: dict[str, Any], winograd_level: int) -> Engine:
    expr, kept = MNN.expr, job.model.state
    example = job.model.sample(job.model.sizes[0])
    inputs, outputs = [*example.steps[0], *example.state], [*example.expected, *kept]
    manager = MNN.nn.create_runtime_manager((config,))
    manager.set_hint(WINOGRAD_MEMORY_LEVEL, winograd_level)
    options = {"runtime_manager": manager, "shape_mutable": job.model.is_open}
    # Packing the weights before the sizes are known helps a decoder, but rules out large tiles.
    options["rearrange"] = bool(kept)
    module = MNN.nn.load_module_from_file(str(job.file), inputs, outputs, **options)
    layouts = {
        name: var.data_format for name, var in zip(inputs, module.get_info()["inputs"], strict=True)
    }

    def variable(name: str, array: NDArray[Any]) -> Any:
        kind = expr.float if array.dtype == np.float32 else expr.int
        value = expr.convert(
            expr.const(narrowed(array), array.shape, expr.NCHW, kind), layouts[name]
        )
        value.fix_as_const()  # The conversion would otherwise be put off until a run.
        return value

    def prepare(sample: Sample) -> Runs:
        start, *changes = (
            {name: variable(name, array) for name, array in feed.items()}
            for feed in [sample.steps[0] | sample.state, *sample.steps[1:]]
        )
        values: dict[str, Any] = {}

        def step(changed: dict[str, Any]) -> None:
            values.update(changed)
            results = module.forward([values[name] for name in inputs])
            values.update(zip([*sample.expected, *kept.values()], results, strict=True))

        def read() -> Feed:
            return {x: np.array(expr.convert(values[x], expr.NCHW).read()) for x in sample.expected}

        def rewind() -> None:
            values.clear()  # While an output is held, MNN must allocate another.
            values.update(start)

        return Runs([partial(step, changed) for changed in [{}, *changes]], read, rewind)

    return prepare
