"""Compiles by running the onnxc program, which keeps LLVM and trial code out of this process.

The larger modules are imported where they are used, so that a program that only runs starts sooner.
"""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Iterable, List, Mapping, Optional, Sequence, Tuple, Union

from ._errors import CompileError, CompileWarning
from ._installation import find_compiler

if TYPE_CHECKING:
    from typing import Protocol

    from numpy.typing import ArrayLike

    class ModelProto(Protocol):
        """Declares the part of onnx.ModelProto that we use, so onnx need not be installed."""

        def SerializeToString(self) -> bytes: ...  # noqa: N802

    AnyPath = Union[str, os.PathLike[str]]
    Feed = Union[ArrayLike, Mapping[str, ArrayLike]]

# A warning continues in indented lines, and an error continues to the end of the output.
_WARNING = r"(?m)^warning: (.*(?:\n .*)*)"
_ERROR = r"(?ms)^(?:error: |(?=internal error: ))(.*)"


def _listed(values: object) -> List[str]:
    """Returns one value, or each of several, as text."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [str(value) for value in values]
    return [str(values)]


def _bindings(
    flag: str, values: Optional[Mapping[str, object]], separator: str
) -> List[Tuple[str, str]]:
    """Returns the flag once for each entry, with a value of the form NAME=VALUE."""
    items = (values or {}).items()
    return [(flag, f"{name}={separator.join(_listed(value))}") for name, value in items]


def _run_compiler(arguments: List[str], verbose: bool) -> Tuple[int, str]:
    """Runs onnxc, and returns its exit status and its standard error."""
    import subprocess

    lines = []
    with subprocess.Popen(
        [find_compiler(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stderr or ():
                lines.append(line)
                if verbose:
                    sys.stderr.write(line)
        except BaseException:
            # A notebook interrupts only this process. onnxc then cleans up, on its boards too.
            process.terminate()
            process.communicate()
            raise
    return process.returncode, "".join(lines)


def failure_of(status: int, said: str) -> CompileError:
    """Returns the error of a compiler that ended with `status`, and wrote `said` to stderr."""
    error = re.search(_ERROR, said)
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return CompileError((error.group(1) if error else f"onnxc {ending}\n{said}").strip())


def _report(status: int, said: str) -> None:
    for warning in re.findall(_WARNING, said):
        warnings.warn(warning, CompileWarning, stacklevel=3)
    if status != 0:
        raise failure_of(status, said)


def compile(
    model: "Union[AnyPath, ModelProto]",
    output: "Optional[AnyPath]" = None,
    *,
    target: "AnyPath" = "host",
    tune: bool = False,
    tune_time: Union[float, str, None] = None,
    dims: Optional[Mapping[str, Union[int, str, Sequence[int]]]] = None,
    shapes: Optional[Mapping[str, Sequence[Union[int, str]]]] = None,
    typical: Optional[Mapping[str, Union[int, Sequence[int]]]] = None,
    const: Optional[Mapping[str, Union[float, Sequence[float]]]] = None,
    override: Union[str, Sequence[str]] = (),
    state: Optional[Mapping[str, str]] = None,
    outputs: Union[str, Sequence[str]] = (),
    precision: Optional[str] = None,
    keep_fp32: Union[str, Sequence[str]] = (),
    calibrate: "Union[AnyPath, Feed, Iterable[Feed], None]" = None,
    max_error: Optional[float] = None,
    image: Optional[Mapping[str, Union[str, Tuple[int, int]]]] = None,
    mean: Union[float, Sequence[float], None] = None,
    std: Union[float, Sequence[float], None] = None,
    bgr: bool = False,
    max_size: Optional[float] = None,
    threads: Optional[int] = None,
    device: Union[str, Sequence[str]] = (),
    gpu: Optional[int] = None,
    shard: Optional[Tuple[int, int]] = None,
    log: "Optional[AnyPath]" = None,
    strict: bool = False,
    dump: "Optional[AnyPath]" = None,
    verbose: bool = False,
) -> Path:
    """Compiles an ONNX file or an onnx.ModelProto, and returns the artifact's absolute path.

    Each option is the flag of that name in `onnxc --help`. `verbose` passes the compiler's progress
    on to sys.stderr. Its warnings become CompileWarnings, and its errors CompileErrors.

    output: by default in the working folder, as NAME.tar for NAME.onnx and as model-DIGEST.tar for
        a ModelProto.
    tune_time: seconds, or a text such as "5m".
    dims: such as {"batch": 1}, {"batch": [1, 4, 8]} for several variants, or {"seq": "1..512"}.
    shapes: such as {"input": (1, 3, 224, 224)} or {"input": (1, 3, "32..960", "?")}.
    typical: such as {"seq": 64} or {"input": (1, 3, 640, 640)}.
    const: such as {"sr": 16000}.
    state: outputs, each with the input that it becomes, such as {"present.*": "past.*"}.
    precision: "fp32", "tf32", "fp16", "int8" or "int4"; by default as in the model.
    keep_fp32: one glob on node names or several, such as "/head/*".
    calibrate: a path; or an array, or a dict of arrays, that stacks the samples along a first axis;
        or an iterable that gives an array or a dict for each sample.
    image: the width and height of an input's frames, such as {"input": (1280, 720)}.
    mean, std: such as (0.485, 0.456, 0.406), or one number for all channels.
    device: one, or several to share the trials.
    shard: such as (2, 8), for the second of eight parts.
    """
    import hashlib
    import tempfile

    values = [
        ("--target", os.fspath(target)),
        ("--tune-time", tune_time),
        ("--precision", precision),
        ("--max-error", max_error),
        ("--mean", None if mean is None else ",".join(_listed(mean))),
        ("--std", None if std is None else ",".join(_listed(std))),
        ("--max-size", max_size),
        ("--threads", threads),
        ("--gpu", gpu),
        ("--shard", shard and "/".join(_listed(shard))),
        ("--log", log and os.fspath(log)),
        ("--dump", dump and os.fspath(dump)),
        *_bindings("--dim", dims, ","),
        *_bindings("--shape", shapes, "x"),
        *_bindings("--typical", typical, "x"),
        *_bindings("--const", const, ","),
        *_bindings("--image", image, "x"),
        *_bindings("--state", state, ","),
        *[("--override", name) for name in _listed(override)],
        *[("--outputs", name) for name in _listed(outputs)],
        *[("--keep-fp32", pattern) for pattern in _listed(keep_fp32)],
        *[("--device", name) for name in _listed(device)],
    ]
    # Each value is joined to its flag by "=", so that none can pass for a flag itself.
    flags = [f"{flag}={value}" for flag, value in values if value is not None]
    switches = {"--tune": tune, "--strict": strict, "--bgr": bgr}
    flags += [flag for flag, is_set in switches.items() if is_set]

    with tempfile.TemporaryDirectory(prefix="onnxc-") as folder:
        saved = hashlib.sha256()
        data_flags = []
        if isinstance(calibrate, (str, os.PathLike)):
            flags.append(f"--calibrate={os.fspath(calibrate)}")
        elif calibrate is not None:
            from ._samples import save_samples

            data_flags.append(f"--calibrate={save_samples(calibrate, Path(folder), saved)}")
        if isinstance(model, (str, os.PathLike)):
            source = Path(model).absolute()
            name = source.stem
        elif hasattr(model, "SerializeToString"):
            source = Path(folder, "model.onnx")
            content = model.SerializeToString()
            source.write_bytes(content)
            # PyTorch gives all its graphs one name, so they would replace each other's artifacts.
            options = repr(flags).encode() + (saved.digest() if data_flags else b"")
            name = "model-" + hashlib.sha256(content + options).hexdigest()[:12]
        else:
            raise TypeError(f"the model is a {type(model).__name__}; give a path or a ModelProto")
        artifact = Path(f"{name}.tar" if output is None else output).absolute()
        arguments = [str(source), f"--output={artifact}", *flags, *data_flags]
        status, said = _run_compiler(arguments, verbose)
    _report(status, said.replace(folder + os.sep, ""))
    return artifact
