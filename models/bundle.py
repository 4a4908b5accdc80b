#!/usr/bin/env python3
"""Remakes the models that are committed beside this script."""

import argparse
from functools import partial
from pathlib import Path

from torch import nn

import tiny_networks
from export import ZOO
from exporting import Format, Network, export

FIRE = Network(tiny_networks.fire, (3, 49, 57))
BASIC = Network(tiny_networks.basic_residual, (3, 37, 43))
BOTTLENECK = Network(tiny_networks.bottleneck_residual, (3, 40, 40))
INCEPTION = Network(tiny_networks.inception, (3, 75, 75))
# With the usual scale no activation would reach 6, and ReLU would pass for ReLU6.
INVERTED = Network(tiny_networks.inverted_residual, (3, 32, 38), norm_scale=4.0)

TINY = {
    "fire_op9": (FIRE, Format(opset=9)),
    "fire_op17": (FIRE, Format(opset=17)),
    "basic_op11": (BASIC, Format(opset=11, fold_batch_norm=False)),
    "basic_op20_batch": (BASIC, Format("dynamo", 20, batch=2, symbolic_batch=True)),
    "bottleneck_op17": (BOTTLENECK, Format(opset=17, fold_batch_norm=False)),
    "inception_op9": (INCEPTION, Format(opset=9)),
    "inception_op20_external": (INCEPTION, Format("dynamo", 20, external_data=True)),
    "inverted_op9": (INVERTED, Format(opset=9)),
    "inverted_op13": (INVERTED, Format(opset=13)),
    "inverted_op20": (INVERTED, Format("dynamo", 20)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", type=Path, default=Path(__file__).parent, metavar="DIR")
    folder = parser.parse_args().output_dir

    conv5x5 = Network(partial(nn.Conv2d, 3, 1, kernel_size=5, padding=2))
    export("conv5x5", conv5x5, Format(), folder, arrays=False)
    export("squeezenet1_1", ZOO["squeezenet1_1"], Format(), folder)
    for name, (network, form) in TINY.items():
        export(name, network, form, folder / "tiny")


if __name__ == "__main__":
    main()
