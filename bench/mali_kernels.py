#!/usr/bin/env python3
"""Judge the default Mali kernels without a Mali, by what can be counted in their IR.

Reports on the convolutions of each model, as `onnxc --dump` describes them. It measures no time.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ONNXC = Path(__file__).resolve().parent.parent / "build" / "bin" / "onnxc"
KERNEL = re.compile(r"^# (\w+)\((.*)\)\n# (.*)\nkernel (\w+) ", re.MULTILINE)
DENSE_TEMPLATES = ("mali_spatial_conv", "mali_implicit_gemm_conv", "mali_winograd_conv")
ENOUGH_WORK_ITEMS = 1024


@dataclass(frozen=True)
class Launch:
    template: str
    knobs: dict[str, int]
    counts: dict[str, int]
    flops: int

    @property
    def multiply_adds_per_load(self) -> float:
        return self.counts["vector_multiply_adds"] / self.counts["loads"]


def numbers_in(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}


def launches_of(model: Path, target: str) -> tuple[list[Launch], list[Launch]]:
    """All of the model's launches, and the one that multiplies in each dense convolution."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(ONNXC), str(model.resolve()), "--target", target, "--dump", "dump"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        (kernels,) = Path(folder).glob("dump/*kernels.txt")
        (manifest,) = Path(folder).glob("dump/*graph.json")
        described = {match[3]: match[:3] for match in KERNEL.findall(kernels.read_text())}
        entries = json.loads(manifest.read_text())["variants"][0]["launches"]
    launches = []
    for entry in entries:
        template, knobs, counts = described[entry["kernel"]]
        launches.append(Launch(template, numbers_in(knobs), numbers_in(counts), entry["flops"]))
    # A task's last launch carries its flops. Winograd multiplies in the one before.
    products = [
        Launch(last.template, last.knobs, main.counts, last.flops)
        for i, last in enumerate(launches)
        if last.flops and last.template in DENSE_TEMPLATES
        for main in [launches[i - 1] if last.template == "mali_winograd_conv" else last]
    ]
    return launches, products


def share_of_flops(launches: list[Launch], is_good: Callable[[Launch], bool]) -> float:
    return sum(one.flops for one in launches if is_good(one)) / sum(one.flops for one in launches)


def register_budget(target: dict[str, int], group: int) -> int:
    """In 32 bits, for one work-item of a work-group of that size."""
    return min(target["registers_per_thread"], target["registers_per_block"] // group)


def report(model: Path, name: str, target: dict[str, int]) -> str:
    launches, products = launches_of(model, name)
    flops = sum(one.flops for one in products)
    ratio = sum(one.multiply_adds_per_load * one.flops for one in products) / flops
    own = [one for one in launches if one.template.startswith("mali_")]
    over_budget = sum(
        one.counts["registers"] > register_budget(target, one.counts["group"]) for one in own
    )
    cells = [
        model.stem,
        name,
        f"{ratio:.2f}",
        f"{share_of_flops(products, lambda one: one.multiply_adds_per_load >= 2):.0%}",
        str(max(one.counts["registers"] for one in own)),
        str(over_budget),
        f"{share_of_flops(products, lambda one: one.counts['threads'] >= ENOUGH_WORK_ITEMS):.0%}",
        str(len(launches)),
        f"{statistics.median(one.counts['group'] for one in products):g}",
        f"{statistics.median(4 * one.knobs['rows'] * one.knobs['vectors'] for one in products):g}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--gpus", nargs="+", default=["t860", "g610"])
    args = parser.parse_args()
    listed = subprocess.run([ONNXC, "targets", "--json"], check=True, capture_output=True).stdout
    targets = {one["model"]: one for one in json.loads(listed) if one["kind"] == "mali"}
    print(
        "| Model | GPU | FMAs per load | With 2 or more | Most registers | Over budget "
        "| With 1,024 items | Launches | Work-group | Outputs per item |\n|---|---|" + "---:|" * 8
    )
    for gpu in args.gpus:
        for model in args.models:
            print(report(model, f"mali:{gpu}", targets[gpu]), flush=True)


if __name__ == "__main__":
    main()
