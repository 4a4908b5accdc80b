"""ncnn, with Winograd, packed layouts and its pools of memory, on a file made for one size."""

import sys
from typing import Any

import ncnn
import numpy as np

from adapters import Engine, Job, Runs, narrowed
from samples import Feed, Sample


def load(job: Job) -> Engine:
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for name in ("winograd_convolution", "sgemm_convolution", "packing_layout"):
        setattr(net.opt, f"use_{name}", True)
    for name in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{name}", False)
    if net.load_param(str(job.file)) or net.load_model(str(job.file.with_suffix(".bin"))):
        sys.exit(f"ncnn cannot load {job.file}")

    def prepare(sample: Sample) -> Runs:
        # pnnx numbers the inputs and the outputs in the model's order, which is the sample's too.
        inputs = [ncnn.Mat(narrowed(x), batch_index=0).clone() for x in sample.steps[0].values()]
        results: dict[str, Any] = {}

        def run() -> None:
            with net.create_extractor() as extractor:
                for index, mat in enumerate(inputs):
                    extractor.input(f"in{index}", mat)
                for index, name in enumerate(sample.expected):
                    status, results[name] = extractor.extract(f"out{index}")
                    if status != 0:
                        sys.exit(f"ncnn failed with status {status}")

        def outputs() -> Feed:
            return {name: np.array(mat.numpy(batch_index=0)) for name, mat in results.items()}

        return Runs([run], outputs)

    return prepare
