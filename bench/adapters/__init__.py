"""One module for each engine, whose `load` takes a Job and returns an Engine.

Each imports its engine's package, so that a process holds only the engine that it asks for, and so
that importing does not count as loading a model.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samples import Feed, Model, Sample

# No engine may report its use. ONNX Runtime reads its variable when it is imported. OpenVINO would
# import its converter, and MNN's command-line tools their logger; None forbids an import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.update(dict.fromkeys(["openvino.tools.ovc", "openvino_telemetry", "MNN.tools"]))  # type: ignore[arg-type]

Step = Callable[[], object]


@dataclass(frozen=True)
class Job:
    model: Model
    file: Path  # The model in the engine's own format.
    threads: int
    setting: str  # Picks one of the ways to use the engine, which engines.py lists.


@dataclass(frozen=True)
class Runs:
    """An engine that is ready for one sample. Only its steps are timed."""

    steps: list[Step]
    outputs: Callable[[], Feed]  # Returns the latest ones, in the layout of the ONNX model.
    rewind: Callable[[], object] = lambda: None  # Restores what the first step starts from.


Engine = Callable[[Sample], Runs]  # Resizes the loaded model, and binds its buffers.


def narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """Returns the array for an engine whose widest integers have 32 bits."""
    return array.astype(np.int32) if array.dtype == np.int64 else array
