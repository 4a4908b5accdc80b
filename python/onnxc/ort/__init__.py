"""Serves programs that were written for ONNX Runtime.

    import onnxc.ort as onnxruntime

Or run such a program unchanged, with `python -m onnxc.ort SCRIPT`. A session compiles its model at
the first use, and keeps the artifact in a cache. docs/from-onnx-runtime.md is the manual.
"""

from .. import __version__ as _own_version
from . import capi
from ._interface import ModelMetadata, NodeArg
from ._io_binding import IOBinding
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from ._providers import get_all_providers, get_available_providers, get_device
from ._replace import replace_onnxruntime
from ._seed import set_seed
from ._session import InferenceSession
from ._values import OrtValue

# Programs compare this with the releases that they need, so it is the release whose API we follow.
# The distributions in _stand_in state it too.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "__version__",
    "capi",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"onnxc {_own_version}, with the Python API of ONNX Runtime {__version__}"


def _do_nothing(*arguments: object, **options: object) -> None:
    """onnxc has no log, telemetry, shared threads or shared allocator, and needs no cuDNN."""


disable_telemetry_events = enable_telemetry_events = _do_nothing
set_default_logger_severity = set_default_logger_verbosity = _do_nothing
preload_dlls = create_and_register_allocator = set_global_thread_pool_sizes = _do_nothing
