#!/usr/bin/env python3
"""Exports the benchmark zoo: NAME.onnx, NAME.input.npy and PyTorch's NAME.output.npy."""

import argparse
import sys
from functools import partial
from pathlib import Path

import timm
import torch
from torchvision import models as vision

from exporting import Format, Network, export, is_exported

ZOO = {
    "squeezenet1_1": Network(vision.squeezenet1_1),
    "resnet18": Network(vision.resnet18),
    "resnet50": Network(vision.resnet50),
    "inception_v3": Network(
        partial(vision.inception_v3, aux_logits=False, init_weights=False), (3, 299, 299)
    ),
    "mobilenet_v2": Network(vision.mobilenet_v2),
    "mobilenet_v3_small": Network(vision.mobilenet_v3_small),
    "efficientnet_b0": Network(vision.efficientnet_b0),
    "deit_tiny_patch16_224": Network(partial(timm.create_model, "deit_tiny_patch16_224")),
}
DEFAULT_OPSETS = {"torchscript": 17, "dynamo": 20}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(ZOO)}")
    add(
        "--output-dir",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "build" / "zoo",
        metavar="DIR",
        help="default: build/zoo",
    )
    add("--exporter", choices=DEFAULT_OPSETS, default="torchscript", help="default: torchscript")
    add("--opset", type=int, help="default: 17 for torchscript, 20 for dynamo")
    add("--batch", type=int, default=1, help="batch size of the saved input (default: 1)")
    add("--symbolic-batch", action="store_true", help="leave the dimension `batch` unbound")
    add("--external-data", action="store_true", help="put weights in NAME.onnx.data (dynamo)")
    add("--skip-existing", action="store_true", help="keep the models already in the folder")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in ZOO]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(ZOO)}")
    try:
        form = Format(
            exporter=args.exporter,
            opset=DEFAULT_OPSETS[args.exporter] if args.opset is None else args.opset,
            batch=args.batch,
            symbolic_batch=args.symbolic_batch,
            external_data=args.external_data,
        )
    except ValueError as error:
        parser.error(str(error))

    for name in args.names or ZOO:
        if args.skip_existing and is_exported(name, args.output_dir):
            continue
        try:
            export(name, ZOO[name], form, args.output_dir)
        except (ValueError, OSError, torch.onnx.OnnxExporterError) as error:
            sys.exit(f"error: cannot export {name}: {error}")


if __name__ == "__main__":
    main()
