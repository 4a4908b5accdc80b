#!/usr/bin/env python3
"""Classifies a photograph with a pretrained ResNet-18 compiled by onnxc, and with PyTorch.

Exits with status 1 if their top five labels differ. Needs the packages in models/requirements.txt,
and downloads the weights (47 MB) from Hugging Face on first use.
"""

import argparse
import importlib.resources
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from timm.data.imagenet_info import ImageNetInfo
from timm.data.transforms_factory import create_transform
from torch import Tensor, nn

MODEL = "hf-hub:timm/resnet18.a1_in1k"
# A cat, photographed by Stefan van der Walt (CC0).
SAMPLE_PHOTO = "data/chelsea.png"
ONNXC = Path(__file__).resolve().parents[1] / "build" / "bin" / "onnxc"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--tune-time", default="60s", help="default: 60s")
    parser.add_argument("--onnxc", type=Path, default=ONNXC, help="default: build/bin/onnxc")
    args = parser.parse_args()
    if not args.onnxc.is_file():
        parser.error(f"{args.onnxc} is missing; run `./dev build` or pass --onnxc")
    return args


def load_photo(path: Path | None) -> Tensor:
    """Returns a batch of one image, cropped and normalised as this model's authors evaluate it."""
    source = path or importlib.resources.files("skimage") / SAMPLE_PHOTO
    with source.open("rb") as file:
        photo = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    transform = create_transform(224, interpolation="bicubic", crop_pct=0.95)
    return torch.unsqueeze(transform(photo), 0)


def run_with_onnxc(network: nn.Module, images: Tensor, onnxc: Path, tune_time: str) -> Tensor:
    """Exports, tunes and runs the network in a temporary folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.onnx.export(network, (images,), folder / "resnet18.onnx", verbose=False)
        np.save(folder / "photo.npy", images.numpy())
        for arguments in (
            ["resnet18.onnx", "--tune", "--tune-time", tune_time, "-o", "resnet18.tar"],
            ["run", "resnet18.tar", "--input", "photo.npy", "--output-dir", "."],
        ):
            subprocess.run([onnxc.resolve(), *arguments], cwd=folder, check=True)
        return torch.from_numpy(np.load(folder / "output_0.npy"))


def top_five(logits: Tensor) -> dict[int, str]:
    """Maps the likeliest classes, best first, to their probability and label."""
    labels = ImageNetInfo()
    probabilities = logits[0].softmax(dim=0)
    return {
        index: f"{probabilities[index]:6.1%} {labels.index_to_description(index).split(',')[0]}"
        for index in probabilities.topk(5).indices.tolist()
    }


def main() -> None:
    args = parse_arguments()
    # The exporter's warnings concern PyTorch's own code, not this model.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    try:
        images = load_photo(args.photo)
    except OSError as error:
        sys.exit(f"error: cannot read the photograph: {error}")
    network = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    expected = top_five(network(images))
    try:
        actual = top_five(run_with_onnxc(network, images, args.onnxc, args.tune_time))
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: onnxc exited with status {error.returncode}")

    print(f"{'onnxc':<36}PyTorch")
    for ours, theirs in zip(actual.values(), expected.values(), strict=True):
        print(f"{ours:<36}{theirs}")
    if list(actual) != list(expected):
        sys.exit("error: onnxc's top five differ from PyTorch's")


if __name__ == "__main__":
    main()
