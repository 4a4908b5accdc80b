"""These are the settings of sessions and runs.

Most only steer ONNX Runtime's speed or its log, and are kept but not read. One that would change a
result is either honoured or refused.
"""

from enum import IntEnum
from typing import Any, Dict, List, Mapping, Tuple

from . import _errors


class _Enumeration(IntEnum):
    """A member prints by its name, as ONNX Runtime's do, in every version of Python."""

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)


class GraphOptimizationLevel(_Enumeration):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Enumeration):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Enumeration):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(_Enumeration):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(_Enumeration):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtArenaCfg:
    """Programs configure a shared allocator with this. Each executor has its own memory instead."""

    def __init__(self, *settings: object) -> None:
        pass


class OrtMemoryInfo(OrtArenaCfg):
    """This names the memory of a shared allocator, and is not read either."""


def _refuse(what: str, remedy: str) -> None:
    raise _errors.NotImplemented(f"{what} would change the results, and is not supported; {remedy}")


def _config_entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no configuration with the key {key!r}")
    return entries[key]


class _Settings:
    """As in ONNX Runtime, a misspelled setting is an error, and not a new attribute."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""

    def __setattr__(self, name: str, value: object) -> None:
        is_own = type(self).__module__ == __name__  # A program's subclass may add what it likes.
        if is_own and not name.startswith("_") and not hasattr(self, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        super().__setattr__(name, value)


class SessionOptions(_Settings):
    intra_op_num_threads = 0  # This is the threads of each run; 0 means one for each big core.
    optimized_model_filepath = ""  # This file receives the model unchanged.

    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True

    def __init__(self) -> None:
        self._config: Dict[str, str] = {}
        self._dimensions: Dict[str, int] = {}
        self._providers: List[Tuple[str, Mapping[Any, Any]]] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Fixes a named dimension, as the compiler's --dim does."""
        self._dimensions[name] = int(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """Leaves the dimension open, so that it takes this extent among others."""

    def add_provider(self, name: str, options: Mapping[Any, Any]) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        _refuse("a library of custom operators", "export the model without them")

    def add_initializer(self, name: str, value: object) -> None:
        _refuse("replacing an initializer", "store it in the model, or feed it as an input")

    def add_external_initializers(self, *arguments: object) -> None:
        _refuse("external data in memory", "save it beside the model, and give the model's path")

    add_external_initializers_from_files_in_memory = add_external_initializers


class RunOptions(_Settings):
    terminate = False  # This refuses the runs that start later. One that is under way goes on.
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        self._config: Dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._config, key)

    def add_active_adapter(self, adapter: object) -> None:
        _refuse("a LoRA adapter", "merge it into the model, or feed its tensors as inputs")
