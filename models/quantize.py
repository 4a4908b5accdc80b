#!/usr/bin/env python3
"""Quantises zoo models with ONNX Runtime's quantiser: NAME.int8.onnx, with its arrays.

The saved output is ONNX Runtime's, from the quantised file.
"""

import argparse
import logging
import shutil
import sys
from pathlib import Path

from reference import plain_session  # This must come before ONNX Runtime.

# isort: split
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from calibration import sample_images
from exporting import is_exported

CALIBRATION_IMAGES = 8


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Seeded images, one at a time."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self._images = iter(sample_images(CALIBRATION_IMAGES, shape, seed=5).numpy())

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        image = next(self._images, None)
        return None if image is None else {"input": image[None]}


def quantize(name: str, folder: Path) -> None:
    """Writes QDQ with uint8 activations and per-channel int8 weights."""
    images = np.load(folder / f"{name}.input.npy")
    quantized = folder / f"{name}.int8.onnx"
    quantization.quantize_static(
        folder / f"{name}.onnx",
        quantized,
        Samples(images.shape[1:]),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        # Without VNNI, ONNX Runtime's sums saturate on weights of the full range.
        reduce_range=True,
    )
    shutil.copy(folder / f"{name}.input.npy", folder / f"{name}.int8.input.npy")
    (output,) = plain_session(quantized).run(None, {"input": images})
    np.save(folder / f"{name}.int8.output.npy", output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="models that export.py has written")
    zoo = Path(__file__).resolve().parents[1] / "build" / "zoo"
    add("--zoo", type=Path, default=zoo, metavar="DIR", help="default: build/zoo")
    add("--skip-existing", action="store_true", help="keep the models already in the folder")
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # Its advice to preprocess concerns unfolded BatchNorms.
    onnxruntime.set_default_logger_severity(3)  # It lists the unused constants of its own output.
    for name in args.names:
        if not is_exported(name, args.zoo):
            sys.exit(f"error: {args.zoo} lacks {name}; make it with models/export.py")
        if not (args.skip_existing and is_exported(f"{name}.int8", args.zoo)):
            quantize(name, args.zoo)


if __name__ == "__main__":
    main()
