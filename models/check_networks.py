#!/usr/bin/env python3
"""Exports many networks, compiles each with onnxc, and compares its outputs with ONNX Runtime's."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from calibration import calibrate
from export import DEFAULT_OPSETS, ZOO
from exporting import INPUT_SEED, WEIGHT_SEED, Format, Network, write_onnx
from families import FAMILIES, PRETRAINED, Subject
from reference import plain_session

ROOT = Path(__file__).resolve().parents[1]
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2}  # As a share of an output's range.

Inputs = dict[str, NDArray[Any]]
Case = Callable[[Path], tuple[Path, Inputs]]  # Makes its model in a folder, unless it is there.


def calibrated(network: Network) -> nn.Module:
    module = network.build()
    calibrate(module, network.input_shape, network.norm_scale, WEIGHT_SEED)
    return module


def exported(name: str, subject: Subject, form: Format, folder: Path) -> tuple[Path, Inputs]:
    example = np.random.default_rng(INPUT_SEED).standard_normal((1, *subject.input_shape), "f")
    model = folder / f"{name}.onnx"
    if not model.exists():
        partial_model = model.with_suffix(".partial")
        write_onnx(subject.build(), torch.from_numpy(example), form, partial_model)
        partial_model.replace(model)
    return model, {"input": example}


def minilm(_folder: Path) -> tuple[Path, Inputs]:
    """The published export, read from the download cache. The second sentence is padded."""
    model = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    tokens = np.random.default_rng(INPUT_SEED).integers(1000, 30000, (2, 24))
    mask = (np.arange(24) < np.array([[24], [9]])).astype(np.int64)
    return Path(model), {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}


def all_cases() -> dict[str, Case]:
    zoo = {name: Subject(partial(calibrated, net), net.input_shape) for name, net in ZOO.items()}
    cases: dict[str, Case] = {"minilm": minilm}
    for form in (
        Format("torchscript", DEFAULT_OPSETS["torchscript"]),
        Format("dynamo", DEFAULT_OPSETS["dynamo"]),
    ):
        for network, subject in (FAMILIES | PRETRAINED | zoo).items():
            name = f"{network}-{form.exporter}"
            cases[name] = partial(exported, name, subject, form)
    return cases


def run_onnxc(model: Path, inputs: Inputs, args: argparse.Namespace) -> list[NDArray[Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch, "model.tar")
        build = [args.onnxc, model, "--target", args.target, "-o", artifact]
        build += ["--precision", args.precision]
        run = [args.onnxc, "run", artifact, "--output-dir", scratch]
        for number, (name, array) in enumerate(inputs.items()):
            np.save(file := Path(scratch, f"input_{number}.npy"), array)
            build += ["--shape", f"{name}={'x'.join(map(str, array.shape))}"]
            run += ["--input", f"{name}={file}"]
        for command in (build, [*run, "--device", args.device]):
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise ValueError(done.stderr.strip())
        count = len(list(Path(scratch).glob("output_*.npy")))
        return [np.load(Path(scratch, f"output_{number}.npy")) for number in range(count)]


def largest_error(found: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    """Returns it as a share of its output's range; NaN if that is empty or a value is NaN."""
    if [array.shape for array in found] != [array.shape for array in expected]:
        raise ValueError(f"the outputs have the shapes {[array.shape for array in found]}")
    errors = [np.abs(x - y).max() / np.ptp(y) for x, y in zip(found, expected, strict=True)]
    return float(np.max(errors))


def passes(name: str, case: Case, args: argparse.Namespace) -> bool:
    try:
        model, inputs = case(args.export_dir)
        expected = plain_session(model).run(None, inputs)
        error = largest_error(run_onnxc(model, inputs, args), expected)
    except (ValueError, OSError, torch.onnx.OnnxExporterError) as failure:
        print(f"FAIL {name}: {failure}", flush=True)
        return False
    matches = error <= TOLERANCES[args.precision]
    print(f"{'ok  ' if matches else 'FAIL'} {name}: off by {error:.1e} of the range", flush=True)
    return matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="only the cases whose name holds one of these")
    add("--onnxc", type=Path, default=ROOT / "build/bin/onnxc", help="default: build/bin/onnxc")
    add("--target", default="host", help="default: host")
    add("--precision", choices=TOLERANCES, default="fp32", help="default: fp32")
    add("--device", default="local", help="default: local")
    add(
        "--export-dir",
        type=Path,
        default=ROOT / "build/checked-models",
        metavar="DIR",
        help="keeps the exports for the next run (default: build/checked-models)",
    )
    args = parser.parse_args()
    cases = all_cases()
    names = [name for name in cases if any(word in name for word in args.words or [""])]
    if not names:
        parser.error(f"no case matches; there are {', '.join(cases)}")

    torch.set_num_threads(1)
    args.export_dir.mkdir(parents=True, exist_ok=True)
    passed = sum(passes(name, cases[name], args) for name in names)
    print(f"{passed} of {len(names)} match ONNX Runtime")
    sys.exit(0 if passed == len(names) else 1)


if __name__ == "__main__":
    main()
