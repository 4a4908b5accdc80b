"""Reads the models that the benchmarks run, with their inputs and their right outputs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feed = dict[str, NDArray[Any]]

# models/export.py writes the first two sets, and models/shipped.py the third.
SETS = {
    "zoo": [
        "squeezenet1_1",
        "resnet18",
        "resnet50",
        "inception_v3",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "efficientnet_b0",
        "deit_tiny_patch16_224",
    ],
    "others": [
        "shufflenet_v2_x1_0",
        "densenet121",
        "convnext_tiny",
        "regnet_y_400mf",
        "mnasnet1_0",
        "resnext50_32x4d",
        "mobilenet_v3_large",
        "efficientnet_v2_s",
        "swin_t",
    ],
    "shipped": [
        "yolo11n",
        "minilm",
        "ocr-detector",
        "ocr-recogniser",
        "whisper-encoder",
        "whisper-decoder",
        "piper",
        "silero-vad",
        "smollm2",
    ],
}


@dataclass(frozen=True)
class Sample:
    """Consecutive runs of a model at one size. A model without state has a single step."""

    steps: list[Feed]  # The first has all inputs but the state, and the others those that change.
    state: Feed  # As it is before the first step.
    expected: Feed  # The last step's outputs, but for the state.


@dataclass(frozen=True)
class Model:
    """An ONNX file, with the samples that lie beside it."""

    file: Path
    name: str
    sizes: list[str]  # A classifier has one size, whose name is empty.
    state: dict[str, str]  # Maps each output that is kept to the input that takes it next.
    sized_by_data: bool = False  # The inputs' shapes do not tell the outputs'.

    @classmethod
    def at(cls, file: Path) -> "Model":
        """The file is NAME.onnx from models/export.py, or NAME/model.onnx from shipped.py."""
        if file.with_suffix(".input.npy").exists():
            return cls(file, file.stem, [""], {})
        about = json.loads(file.with_name("about.json").read_text())
        return cls(file, file.parent.name, **about)

    @property
    def is_open(self) -> bool:
        """Tells whether engines must take it at any size, and not just at the saved one."""
        return self.sizes != [""]

    def sample(self, size: str) -> Sample:
        if not self.is_open:
            given, right = (
                np.load(self.file.with_suffix(f".{x}.npy")) for x in ("input", "output")
            )
            return Sample([{"input": given}], {}, {"output": right})
        folder = self.file.parent / size
        steps = [load_feed(file) for file in sorted(folder.glob("step_*.npz"))]
        state = load_feed(folder / "state.npz") if self.state else {}
        return Sample(steps, state, load_feed(folder / "expected.npz"))


def load_feed(file: Path) -> Feed:
    with np.load(file) as arrays:
        return dict(arrays)
