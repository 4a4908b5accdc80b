"""What an artifact costs besides the time of a run: its start, its size and its memory."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from engines import Case, Entrant, start_worker
from toolchain import Compiler, children_on, manifest, run

STARTS = 3
MEMORY_ALLOWANCE_BYTES = 10_000_000  # Beyond the weights and the arena.


@dataclass(frozen=True)
class Footprint:
    first_result_ms: float
    onnxruntime_first_result_ms: float
    size_over_model: float
    peak_bytes: int
    allowed_bytes: int
    same_bits: bool  # On one thread and on two.


def measure_footprint(compiler: Compiler, runtime: Path, case: Case, artifact: Path) -> Footprint:
    model = case.model.file

    def first_result_ms(adapter: str, file: Path) -> float:
        with start_worker(Entrant(adapter, file), case, runtime) as worker:
            return worker.prepare()

    starts = [
        (first_result_ms("onnxc", artifact), first_result_ms("onnxruntime", model))
        for _ in range(STARTS)
    ]
    # The runner holds the runtime and little else, whereas a worker also holds Python.
    runner = compiler.program.with_name("onnxc-runner")
    with children_on(case.cores):
        options = ["--json", "--seconds", "0.1", "--threads", str(case.threads)]
        peak_bytes = json.loads(run([runner, "bench", artifact, *options]))["peak_rss_bytes"]
    graph = manifest(artifact)
    needed = graph["members"]["weights.bin"]["size"] + sum(graph["variants"][0]["arena_bytes"])
    model_bytes = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))
    inputs = [model.with_suffix(".input.npy")]
    one, two = (compiler.infer(artifact, inputs, ["--threads", count]) for count in "12")
    return Footprint(
        first_result_ms=median(own for own, _ in starts),
        onnxruntime_first_result_ms=median(peer for _, peer in starts),
        size_over_model=artifact.stat().st_size / model_bytes,
        peak_bytes=peak_bytes,
        allowed_bytes=needed + MEMORY_ALLOWANCE_BYTES,
        same_bits=one.tobytes() == two.tobytes(),
    )
