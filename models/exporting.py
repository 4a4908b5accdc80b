"""Writes a calibrated network as ONNX, with an input and PyTorch's output for it."""

import logging
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from calibration import Shape, calibrate, require_live_output, sample_images
from reference import plain_session

WEIGHT_SEED = 1
INPUT_SEED = 2
# As a share of the output's range. A tenth of what onnxc is held to, so that the export itself
# uses up little of that allowance.
EXPORT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Network:
    """How to build and calibrate a network."""

    build: Callable[[], nn.Module]
    input_shape: Shape = (3, 224, 224)  # Without the batch.
    norm_scale: float = 1.0  # The mean scale of its normalisation layers.


@dataclass(frozen=True)
class Format:
    """How to spell a network in ONNX."""

    exporter: Literal["torchscript", "dynamo"] = "torchscript"
    opset: int = 17
    batch: int = 1
    symbolic_batch: bool = False
    external_data: bool = False
    fold_batch_norm: bool = True

    def __post_init__(self) -> None:
        if self.batch < 1:
            raise ValueError("the batch size must be at least 1")
        if self.exporter == "dynamo" and self.opset < 18:
            raise ValueError("the dynamo exporter needs opset 18 or later")
        if self.exporter == "torchscript" and self.external_data:
            raise ValueError("external data needs the dynamo exporter")


def is_exported(name: str, folder: Path) -> bool:
    """Tells whether the model and both of its arrays are in the folder."""
    return all((folder / f"{name}.{end}").exists() for end in ("onnx", "input.npy", "output.npy"))


def export(name: str, network: Network, form: Format, folder: Path, *, arrays: bool = True) -> None:
    """Writes NAME.onnx and, with `arrays`, NAME.input.npy and NAME.output.npy.

    Raises ValueError, leaving the folder as it was, if the network or its export fails a check.
    """
    # Calibration sums activations, so the weights' last bits would vary with the thread count.
    torch.set_num_threads(1)
    module = network.build()
    calibrate(module, network.input_shape, network.norm_scale, WEIGHT_SEED)
    require_live_output(module, network.input_shape, INPUT_SEED)
    images = sample_images(form.batch, network.input_shape, INPUT_SEED)
    expected = module(images)

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        model = Path(staging, f"{name}.onnx")
        write_onnx(module, images, form, model)
        _strip_metadata(model)
        error = _require_faithful(model, images, expected)
        if arrays:
            np.save(model.with_suffix(".input.npy"), images.numpy())
            np.save(model.with_suffix(".output.npy"), expected.numpy())
        # The model goes last, so that an interrupted export never counts as done.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file == model):
            file.replace(folder / file.name)
    print(f"{folder / model.name}: matches PyTorch within {error:.1e} of the output's range")


def write_onnx(module: nn.Module, images: Tensor, form: Format, path: Path) -> None:
    """Runs the exporter, and checks nothing."""
    write = _write_with_dynamo if form.exporter == "dynamo" else _write_with_torchscript
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        # A trace holds for the shape that it was made with, which is the only one used.
        warnings.filterwarnings("ignore", "Converting a tensor to a Python")
        write(module, images, form, path)


def _write_with_torchscript(module: nn.Module, images: Tensor, form: Format, path: Path) -> None:
    batch_axes = {"input": {0: "batch"}, "output": {0: "batch"}}
    torch.onnx.export(
        module,
        (images,),
        path,
        dynamo=False,
        input_names=["input"],
        output_names=["output"],
        opset_version=form.opset,
        dynamic_axes=batch_axes if form.symbolic_batch else None,
        do_constant_folding=form.fold_batch_norm,
    )


def _write_with_dynamo(module: nn.Module, images: Tensor, form: Format, path: Path) -> None:
    # The exporter otherwise warns, on every call, about torchvision operators that go unused here.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The tracer takes a dimension of size 1 for a constant.
    example = torch.cat([images, images]) if form.symbolic_batch else images
    torch.onnx.export(
        module,
        (example,),
        path,
        dynamo=True,
        input_names=["input"],
        output_names=["output"],
        opset_version=form.opset,
        dynamic_shapes=({0: "batch"},) if form.symbolic_batch else None,
        external_data=form.external_data,
        optimize=form.fold_batch_norm,
        verbose=False,
    )


def _strip_metadata(path: Path) -> None:
    """Removes the exporter's annotations, whose stack traces hold the local machine's paths."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    values = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    parts: list[Any] = [model, graph, *graph.node, *values]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    path.write_bytes(model.SerializeToString())


def _require_faithful(path: Path, images: Tensor, expected: Tensor) -> float:
    """Returns ONNX Runtime's error against PyTorch, or raises if the export computes otherwise.

    Exporters do make mistakes: onnxscript 0.5.6's optimiser can merge two layers' biases.
    """
    actual = torch.from_numpy(plain_session(path).run(None, {"input": images.numpy()})[0])
    if actual.shape != expected.shape:
        raise ValueError(f"the export's output is {actual.shape}, PyTorch's is {expected.shape}")
    error = float((actual - expected).abs().max() / (expected.max() - expected.min()))
    if not error <= EXPORT_TOLERANCE:
        raise ValueError(f"the export differs from PyTorch by {error:.1e} of the output's range")
    return error
