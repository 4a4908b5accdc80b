"""Converts ONNX models for the peers that read other formats, and keeps the results beside them."""

import importlib.metadata
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from samples import Feed, Model
from toolchain import BUILD_DIR, BenchmarkError, note, run

LITERT_VENV = BUILD_DIR / "litert-venv"


class ConversionError(BenchmarkError):
    """A model that a peer's converter does not take."""


@dataclass(frozen=True)
class Converter:
    package: str
    suffix: str
    # Gets the model, its inputs and the file to write. That file's folder is empty, and what else
    # is written there under the same stem is kept too.
    convert: Callable[[Path, Feed, Path], None]
    for_one_size: bool
    venv: Path | None = None  # Where the package is, if it clashes with the benchmark's own.
    variant: str = ""  # Tells apart the files of one package.

    def suits(self, model: Model) -> bool:
        """Fixed shapes can hold neither a growing cache nor an output whose size data decides."""
        return not (self.for_one_size and (model.state or model.sized_by_data))

    def converted(self, model: Model, size: str) -> Path:
        """Converts only once, even if that fails, since one attempt can take minutes."""
        sized = f".{size}" if size and self.for_one_size else ""
        version = package_version(self.package, self.venv)
        maker = f"{self.package}-{version}{self.variant}"
        file = model.file.with_suffix(f"{sized}.by-{maker}{self.suffix}")
        failure = file.with_suffix(".failed")
        if not (_is_newer(file, model.file) or _is_newer(failure, model.file)):
            note(f"  converting with {maker}")
            with tempfile.TemporaryDirectory(dir=file.parent) as folder:
                fresh = Path(folder, file.name)
                try:
                    self.convert(model.file, model.sample(size).steps[0], fresh)
                    if not fresh.exists():
                        raise BenchmarkError(f"{self.package} wrote no model")
                except BenchmarkError as error:
                    failure.write_text(f"{error}\n")
                else:
                    # The model goes last, so that an interrupted conversion never counts as done.
                    for part in sorted(Path(folder).glob(f"{file.stem}.*"), key=fresh.__eq__):
                        part.replace(file.with_name(part.name))
        if not _is_newer(file, model.file):
            raise ConversionError(f"{failure} says why; remove it to try again")
        return file


def package_version(package: str, venv: Path | None = None) -> str:
    path = [str(site) for site in venv.glob("lib/python*/site-packages")] if venv else sys.path
    for distribution in importlib.metadata.distributions(name=package, path=path):
        return distribution.version
    raise BenchmarkError(f"{package} is missing; `./dev bench` installs it")


def _is_newer(file: Path, source: Path) -> bool:
    return file.exists() and file.stat().st_mtime >= source.stat().st_mtime


def _extents(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))


def _for_ncnn(source: Path, inputs: Feed, param: Path) -> None:
    package = importlib.util.find_spec("pnnx")  # Importing it would import PyTorch.
    assert package is not None and package.origin is not None
    shapes = ",".join(
        f"[{_extents(x.shape)}]{'i64' if x.dtype == np.int64 else 'f32'}" for x in inputs.values()
    )
    # pnnx leaves several copies of the weights beside its input.
    onnx.save(onnx.load(source), param.with_name("source.onnx"))
    files = [f"ncnnparam={param.name}", f"ncnnbin={param.stem}.bin"]
    pnnx = Path(package.origin).with_name("pnnx")
    run([pnnx, "source.onnx", f"inputshape={shapes}", "fp16=0", *files], cwd=param.parent)


def _for_mnn(source: Path, _inputs: Feed, target: Path, exact: bool = False) -> None:
    model = onnx.load(source)
    # Decoders' exports test for NaN, which MNN can only do by comparing a number with itself.
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "IsNaN":
            equal = onnx.helper.make_node("Equal", 2 * [*node.input], [f"{node.output[0]}.not"])
            node.op_type, node.input[0] = "Not", equal.output[0]
            model.graph.node.insert(index, equal)
    onnx.save(model, target.with_name("source.onnx"))
    # The mnnconvert command wraps this function in a report of its use.
    script = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    files = ["--framework", "ONNX", "--modelFile", "source.onnx", "--MNNModel", target.name]
    options = ["--bizCode", "bench", "--keepInputFormat=0", "--optimizePrefer", "2"]
    options.append(f"--useGeluApproximation={int(not exact)}")
    messages = run([sys.executable, "-c", script, *files, *options], cwd=target.parent)
    if not target.exists():
        raise BenchmarkError(messages)


def _for_litert(source: Path, inputs: Feed, target: Path, mode: str = "quick") -> None:
    script = Path(__file__).with_name("litert_converter.py")
    shapes = [f"{name}={_extents(array.shape)}" for name, array in inputs.items()]
    run([LITERT_VENV / "bin" / "python", script, mode, source, target, *shapes], cwd=target.parent)


FOR_NCNN = Converter("pnnx", ".param", _for_ncnn, for_one_size=True)
FOR_MNN = Converter("mnn", ".mnn", _for_mnn, for_one_size=False)
FOR_LITERT = Converter("onnx2tf", ".tflite", _for_litert, for_one_size=True, venv=LITERT_VENV)
# MNN approximates GELU by default, which is much faster and for some models beyond the tolerance.
FOR_MNN_EXACTLY = replace(FOR_MNN, convert=partial(_for_mnn, exact=True), variant="-exact")
FOR_LITERT_STRICTLY = replace(
    FOR_LITERT, convert=partial(_for_litert, mode="strict"), variant="-strict"
)
