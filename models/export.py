#!/usr/bin/env python3
"""Exports the benchmark's classifiers: NAME.onnx, NAME.input.npy and PyTorch's NAME.output.npy."""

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
# The benchmark runs these untuned, to show how far the zoo's results carry over.
OTHERS = {
    name: Network(partial(vision.get_model, name))
    for name in [
        "shufflenet_v2_x1_0",
        "densenet121",
        "convnext_tiny",
        "regnet_y_400mf",
        "mnasnet1_0",
        "resnext50_32x4d",
        "mobilenet_v3_large",
        "efficientnet_v2_s",
        "swin_t",
    ]
}
SETS = {"zoo": ZOO, "others": OTHERS}
DEFAULT_OPSETS = {"torchscript": 17, "dynamo": 20}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all of the set")
    sets = "; ".join(f"{name} has {', '.join(networks)}" for name, networks in SETS.items())
    add("--set", choices=SETS, default="zoo", help=f"{sets} (default: zoo)")
    add("--output-dir", type=Path, metavar="DIR", help="default: build/zoo or build/others")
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
    networks = SETS[args.set]
    if unknown := [name for name in args.names if name not in networks]:
        choices = f"choose from {', '.join(networks)}, or pass another --set"
        parser.error(f"unknown model {', '.join(unknown)}; {choices}")
    folder = args.output_dir or Path(__file__).resolve().parents[1] / "build" / args.set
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

    for name in args.names or networks:
        if args.skip_existing and is_exported(name, folder):
            continue
        try:
            export(name, networks[name], form, folder)
        except (ValueError, OSError, torch.onnx.OnnxExporterError) as error:
            sys.exit(f"error: cannot export {name}: {error}")


if __name__ == "__main__":
    main()
