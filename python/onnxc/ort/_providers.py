"""Turns a session's execution providers into the processor that it runs on."""

import itertools
import os
import warnings
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence, Tuple, Union

from . import _cuda
from ._errors import Fail

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Provider = Union[str, Tuple[str, Mapping[Any, Any]]]
OptionsByProvider = Dict[str, Dict[str, str]]

# These fields of /proc/cpuinfo tell the core and its instructions, on x86 and on ARM.
_CPU_FIELDS = ("model name", "flags", "cache size", "Features", "CPU implementer", "CPU part")


def get_all_providers() -> List[str]:
    return [CUDA, CPU]


def get_available_providers() -> List[str]:
    """Lists CUDA's provider if NVIDIA's driver is installed, and the CPU's."""
    return [CUDA, CPU] if _cuda.driver() else [CPU]


def get_device() -> str:
    return "GPU" if _cuda.driver() else "CPU"


def _identify_cpu() -> List[object]:
    """Returns all that the target `host` depends on, far sooner than the compiler could."""
    with Path("/proc/cpuinfo").open(errors="replace") as lines:
        first_core = itertools.takewhile(str.strip, lines)
        fields = [line for line in first_core if line.startswith(_CPU_FIELDS)]
    return [os.uname().machine, fields, len(os.sched_getaffinity(0))]


def _requested(
    providers: Optional[Sequence[Provider]], options: Optional[Sequence[Mapping[Any, Any]]]
) -> OptionsByProvider:
    """Like ONNX Runtime, this leaves the CPU to a program whose lists are malformed."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    requested: OptionsByProvider = {}
    try:
        if listed and options and len(options) != len(listed):
            raise ValueError("'providers' and 'provider_options' must have the same length")
        for provider, given in zip(listed, options or itertools.repeat({})):
            name, values = (provider, given) if isinstance(provider, str) else provider
            requested.setdefault(
                name, {str(key): str(value) for key, value in dict(values or {}).items()}
            )
    except (TypeError, ValueError) as error:
        warnings.warn(
            f"onnxc uses the CPU, since it cannot read the providers {listed}: {error}; give "
            "names, or pairs of a name and a dict",
            stacklevel=4,
        )
        return {}
    return requested


class Processor:
    """A Processor is the first of a session's providers that works here."""

    def __init__(
        self,
        providers: Optional[Sequence[Provider]],
        options: Optional[Sequence[Mapping[Any, Any]]],
    ) -> None:
        self.providers: OptionsByProvider = {CPU: {}}
        self.gpu: Optional[int] = None
        self.stream = 0  # The caller prepares inputs on this CUDA stream, unless it is 0.
        for name, values in _requested(providers, options).items():
            if name == CPU:
                break
            try:
                if name != CUDA:
                    raise Fail(f"it has only {CUDA} and {CPU}")
                self._use_gpu(values)
                return
            except (Fail, ValueError) as error:  # An option may not be a number.
                warnings.warn(f"onnxc does not use {name}: {error.args[0]}", stacklevel=3)
        self.identity = _identify_cpu()
        self.flags = ["--target=host"]

    def _use_gpu(self, values: Dict[str, str]) -> None:
        # PyTorch's device "cuda" has the index None.
        gpu = 0 if values.get("device_id", "None") == "None" else int(values["device_id"])
        self.identity = _cuda.identify(gpu)
        self.flags = ["--target=cuda", "--device=local", f"--gpu={gpu}"]
        self.stream = int(values.get("user_compute_stream", 0))
        self.gpu = gpu
        self.providers = {CUDA: {**values, "device_id": str(gpu)}, CPU: {}}
