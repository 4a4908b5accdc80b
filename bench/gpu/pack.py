#!/usr/bin/env python3
"""Writes a folder that checks and times compiled models on a machine with an NVIDIA GPU.

Copy the folder there and run its check.py. That machine needs CMake, a C++17 compiler, PyTorch and
ONNX, but no onnxc, LLVM or network.
"""

import argparse
import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from gpu_results import TOLERANCES, Array, relative_error
from patterned_weights import give_patterned_weights
from torch_graph import TorchGraph

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
DEFAULT_MODELS = ["squeezenet1_1", "resnet18", "resnet50", "mobilenet_v2"]
SCRIPTS = ["check.py", "gpu_results.py", "measure_model.py", "onnxc_library.py", "torch_graph.py"]
MAX_BUNDLE_BYTES = 60_000_000
# As shares of the output's range: how far two correct engines may differ, and how far another
# image must move the output for a match to mean something.
MAX_DISAGREEMENT = 1e-4
MIN_RESPONSE = 0.1


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"default: {' '.join(DEFAULT_MODELS)}")
    add("--target", default="cuda:sm_90", help="default: cuda:sm_90")
    add("--precision", choices=list(TOLERANCES), default="fp32", help="default: fp32")
    add("--log", type=Path, metavar="FILE", help="a tuning log; default: none, so fallback configs")
    build = ROOT / "build"
    add("--output-dir", type=Path, default=build / "gpu-bundle", help="default: build/gpu-bundle")
    add("--onnxc", type=Path, default=build / "bin" / "onnxc", help="default: build/bin/onnxc")
    add("--zoo", type=Path, default=build / "zoo", help="default: build/zoo")
    add("--include-dir", type=Path, default=Path("/usr/include"), help="has nlohmann/ and xxhash.h")
    return parser


def reference_output(model: onnx.ModelProto, image: Array) -> Array:
    """Returns PyTorch's output, once ONNX Runtime has agreed and the input is seen to matter."""
    graph = TorchGraph(model, "cpu")
    expected: Array = graph(torch.from_numpy(image)).numpy()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    disagreement = relative_error(session.run(None, {graph.input: image})[0], expected)
    if not disagreement <= MAX_DISAGREEMENT:
        raise ValueError(f"PyTorch and ONNX Runtime differ by {disagreement:.1e} of the range")
    response = relative_error(graph(torch.from_numpy(-image)).numpy(), expected)
    if not response >= MIN_RESPONSE:
        raise ValueError(f"another image changes the output by only {response:.1e} of its range")
    return expected


def compress(source: Path, folder: Path) -> None:
    with source.open("rb") as plain, lzma.open(folder / f"{source.name}.xz", "wb", preset=2) as xz:
        shutil.copyfileobj(plain, xz)


def pack_model(name: str, args: argparse.Namespace, folder: Path) -> dict[str, object]:
    """Writes the model's files into the folder, and returns its entry in bundle.json."""
    source = args.zoo / f"{name}.onnx"
    if not source.exists():
        exporter = ROOT / "models" / "export.py"
        subprocess.run([sys.executable, exporter, name, "--output-dir", args.zoo], check=True)
    model = onnx.load(source)
    image = np.load(args.zoo / f"{name}.input.npy")
    give_patterned_weights(model, torch.from_numpy(image))
    np.savez(folder / f"{name}.npz", input=image, output=reference_output(model, image))

    with tempfile.TemporaryDirectory() as scratch:
        patterned, artifact = Path(scratch, f"{name}.onnx"), Path(scratch, f"{name}.tar")
        onnx.save(model, patterned)
        log = ["--log", args.log.resolve()] if args.log else []
        flags = ["--target", args.target, "--precision", args.precision, *log]
        command = [args.onnxc.resolve(), patterned, "-o", artifact, *flags]
        subprocess.run(command, check=True, cwd=scratch)  # There, it finds no log by itself.
        compress(patterned, folder)
        compress(artifact, folder)
        with tarfile.open(artifact) as archive:
            member = archive.extractfile("graph.json")
            assert member is not None
            manifest = json.load(member)
    launches = manifest["variants"][0]["launches"]
    return {
        "name": name,
        "target": manifest["target"],
        "backend": manifest["device"]["backend"],
        "precision": args.precision,
        "configs": Counter(launch["config"]["origin"] for launch in launches),
    }


def pack(args: argparse.Namespace, bundle: Path) -> int:
    """Fills the new folder, and returns its size in bytes."""
    shutil.copytree(ROOT / "runtime", bundle / "runtime")
    shutil.copytree(args.include_dir / "nlohmann", bundle / "include" / "nlohmann")
    shutil.copy(args.include_dir / "xxhash.h", bundle / "include")
    for script in SCRIPTS:
        shutil.copy(HERE / script, bundle)
    (bundle / "models").mkdir()
    models = []
    for name in args.names or DEFAULT_MODELS:
        try:
            models.append(pack_model(name, args, bundle / "models"))
        except ValueError as error:
            raise ValueError(f"cannot pack {name}: {error}") from error
    (bundle / "bundle.json").write_text(json.dumps({"models": models}, indent=2) + "\n")
    size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
    if size > MAX_BUNDLE_BYTES:
        raise ValueError(f"the bundle has {size} bytes, over {MAX_BUNDLE_BYTES}; name fewer models")
    return size


def main() -> None:
    args = make_parser().parse_args()
    output: Path = args.output_dir.resolve()
    try:
        if output.exists() and any(output.iterdir()) and not (output / "bundle.json").exists():
            raise ValueError(f"{output} holds something other than a bundle; name another folder")
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as staging:
            size = pack(args, Path(staging, "new"))
            if output.exists():
                output.rename(Path(staging, "old"))
            Path(staging, "new").rename(output)
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    print(f"{output}: {size / 1e6:.1f} MB. Copy it to the GPU's machine and run its check.py.")


if __name__ == "__main__":
    main()
