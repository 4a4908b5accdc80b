"""A quantised model in onnxc, beside its float32 original and beside ONNX Runtime on its file."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from engines import Case, Entrant, start_worker, time_in_rounds
from toolchain import WrongResultError, table, with_spread

OWN, OWN_FLOAT, PEER = "onnxc int8", "onnxc fp32", "ONNX Runtime int8"

# One rounding that falls the other way changes many in later layers, so two right engines differ.
# They must be about as far from float32, and no further than that from each other.
MOST_ERROR_OVER_PEERS = 1.15


@dataclass(frozen=True)
class Result:
    """Keyed by engine label."""

    case: Case
    errors: dict[str, float]  # The distance from PyTorch's float32 output, over that one's length.
    rounds_ms: dict[str, list[float]]

    def speed_ups(self, label: str) -> list[float]:
        pairs = zip(self.rounds_ms[label], self.rounds_ms[OWN], strict=True)
        return [other / own for other, own in pairs]


def measure(
    original: Case,
    float_artifact: Path,
    case: Case,
    artifact: Path,
    runtime: Path,
    rounds: int,
    seconds: float,
) -> Result:
    entrants = {
        OWN: Entrant("onnxc", artifact),
        OWN_FLOAT: Entrant("onnxc", float_artifact),
        PEER: Entrant("onnxruntime", case.model.file),
    }
    expected = original.model.sample("").expected["output"]
    with ExitStack() as stack:
        workers = {
            label: stack.enter_context(start_worker(entrant, case, runtime))
            for label, entrant in entrants.items()
        }
        outputs = {}
        for label, worker in workers.items():
            worker.prepare()
            outputs[label] = worker.outputs()["output"]
        errors = {
            label: float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
            for label, output in outputs.items()
        }
        gap = np.linalg.norm(outputs[OWN] - outputs[PEER]) / np.linalg.norm(expected)
        allowed = MOST_ERROR_OVER_PEERS * errors[PEER]
        if not (errors[OWN] <= allowed and gap <= allowed):  # Written so that NaN fails.
            raise WrongResultError(
                f"{case}: {errors[OWN]:.1%} from float32 and {gap:.1%} from ONNX Runtime, "
                f"which is {errors[PEER]:.1%} from float32"
            )
        return Result(case, errors, time_in_rounds(workers, rounds, seconds))


def markdown(results: list[Result]) -> str:
    header = ["Model", "Threads", *(f"{label} (ms)" for label in (OWN_FLOAT, PEER, OWN))]
    header += [f"Speed-up over {label}" for label in (OWN_FLOAT, PEER)]
    header += ["Distance from float32", "ONNX Runtime's"]
    rows = [
        [
            result.case.name,
            str(result.case.threads),
            *(f"{median(result.rounds_ms[label]):.2f}" for label in (OWN_FLOAT, PEER, OWN)),
            *(with_spread(result.speed_ups(label)) for label in (OWN_FLOAT, PEER)),
            *(f"{result.errors[label]:.1%}" for label in (OWN, PEER)),
        ]
        for result in results
    ]
    return table(header, rows)
