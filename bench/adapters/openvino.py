"""OpenVINO, set for latency. A classifier's shapes are static, and other models' are dynamic.

A setting is a set of these words:
  stateful   The state stays in the request, and is not passed from outputs to inputs.
  default    The precision is the one that OpenVINO picks for this CPU, and not float32.
"""

from functools import partial
from typing import Any

import openvino
from openvino import passes

from adapters import Engine, Job, Runs
from samples import Feed, Sample

# Without these, it computes in bf16 or fp16 where a CPU has them, and keeps a cache in 8 bits.
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}


def default_precision() -> str:
    """Returns f32, bf16 or f16."""
    return str(openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name())


def load(job: Job) -> Engine:
    words = job.setting.split()
    core = openvino.Core()
    model = core.read_model(job.file)
    if not job.model.is_open:
        model.reshape(list(job.model.sample("").steps[0]["input"].shape))
    if "stateful" in words:
        manager = passes.Manager()
        manager.register_pass(passes.MakeStateful({i: o for o, i in job.model.state.items()}))
        manager.run_passes(model)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": job.threads,
        "ENABLE_HYPER_THREADING": True,  # The affinity mask has chosen the CPUs.
    }
    compiled = core.compile_model(model, "CPU", settings | ({} if "default" in words else FLOAT32))
    if job.model.state and "stateful" not in words:
        requests = [compiled.create_infer_request() for _ in range(2)]
        return partial(_passing_state, requests, job.model.state)
    return partial(_keeping_state, compiled.create_infer_request(), job.model.state)


def _tensors(feed: Feed) -> dict[str, Any]:
    return {name: openvino.Tensor(array) for name, array in feed.items()}


def _bind(request: Any, tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items():
        request.set_tensor(name, tensor)


def _infer(request: Any, changed: dict[str, Any]) -> None:
    _bind(request, changed)
    request.infer(share_inputs=True, share_outputs=True)


def _outputs(request: Any, sample: Sample) -> Feed:
    return {name: request.get_tensor(name).data for name in sample.expected}


def _keeping_state(request: Any, kept: dict[str, str], sample: Sample) -> Runs:
    first, *later = map(_tensors, sample.steps)
    # MakeStateful names a variable after its input and its output.
    start = _tensors({past + present: sample.state[past] for present, past in kept.items()})

    def rewind() -> None:
        _bind(request, first)
        for variable in request.query_state():
            variable.state = start[variable.name]

    steps = [partial(_infer, request, changed) for changed in [{}, *later]]
    return Runs([*steps], partial(_outputs, request, sample), rewind)


def _passing_state(requests: list[Any], kept: dict[str, str], sample: Sample) -> Runs:
    """Two requests take turns, and each reads the state where the other has written it."""
    changes = list(map(_tensors, sample.steps))
    start = _tensors(sample.state)

    def rewind() -> None:
        for request in requests:
            _bind(request, changes[0] | start)

    def step(index: int) -> None:
        request, other = requests[index % 2], requests[1 - index % 2]
        if index:
            _bind(request, {past: other.get_tensor(present) for present, past in kept.items()})
        _infer(request, changes[index] if index else {})

    last = requests[(len(changes) - 1) % 2]
    steps = [partial(step, index) for index in range(len(changes))]
    return Runs([*steps], partial(_outputs, last, sample), rewind)
