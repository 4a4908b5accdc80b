#!/usr/bin/env python3
"""Compiles a pretrained ResNet-18 in fp32 and in fp16, and compares the two on a photograph.

Exits with status 1 unless fp16 keeps the top class, with a cosine similarity above 0.999, at half
the size. Downloads the weights (47 MB) from Hugging Face on first use.
"""

import argparse
import importlib.resources
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
MODEL = "hf-hub:timm/resnet18.a1_in1k"
LEAST_COSINE = 0.999
# Code, graph.json and biases do not shrink.
LARGEST_SIZE_RATIO = 0.51


@dataclass(frozen=True)
class Result:
    size: int
    logits: NDArray[np.float64]


def export(model: Path, photo: Path) -> None:
    """Writes the network, and scikit-image's cat as its input."""
    # These take seconds to import, and only the first run needs them.
    import timm
    import torch
    from PIL import Image
    from timm.data.transforms_factory import create_transform

    from exporting import Format, write_onnx

    with (importlib.resources.files("skimage") / "data/chelsea.png").open("rb") as file:
        picture = Image.open(file).convert("RGB")
    images = create_transform(224, interpolation="bicubic", crop_pct=0.95)(picture)
    images = torch.unsqueeze(images, 0)
    network = timm.create_model(MODEL, pretrained=True).eval()
    write_onnx(network, images, Format("torchscript", 17), model)
    np.save(photo, images.numpy())


def compile_and_run(model: Path, photo: Path, precision: str, args: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        build = [model, "--target", args.target, "-o", "model.tar"]
        run = ["run", "model.tar", "--input", photo, "--output-dir", ".", "--device", args.device]
        for words in ([*build, "--precision", precision], run):
            command = [str(word) for word in (args.onnxc.resolve(), *words)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(done.stderr.strip())
        logits = np.load(Path(folder, "output_0.npy")).astype(np.float64).ravel()
        return Result(Path(folder, "model.tar").stat().st_size, logits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--onnxc", type=Path, default=ROOT / "build/bin/onnxc", help="default: build/bin/onnxc")
    add("--target", default="host", help="default: host")
    add("--device", default="local", help="with absolute paths; default: local")
    args = parser.parse_args()

    folder = ROOT / "build/checked-models"
    model, photo = folder / "resnet18-pretrained.onnx", folder / "resnet18-pretrained.input.npy"
    if not photo.exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(model, photo)
    wide, narrow = (compile_and_run(model, photo, one, args) for one in ("fp32", "fp16"))

    tops = [int(result.logits.argmax()) for result in (wide, narrow)]
    cosine = (
        wide.logits @ narrow.logits / np.linalg.norm(wide.logits) / np.linalg.norm(narrow.logits)
    )
    ratio = narrow.size / wide.size
    print(f"top class: {tops[0]} in fp32, {tops[1]} in fp16")
    print(f"cosine similarity: {cosine:.9f}")
    print(f"largest difference of a logit: {np.abs(wide.logits - narrow.logits).max():.4f}")
    print(
        f"size: {wide.size / 1e6:.1f} MB in fp32, {narrow.size / 1e6:.1f} MB in fp16 ({ratio:.3f})"
    )
    if not (tops[0] == tops[1] and cosine > LEAST_COSINE and ratio <= LARGEST_SIZE_RATIO):
        sys.exit("error: fp16 misses one of its marks")


if __name__ == "__main__":
    main()
