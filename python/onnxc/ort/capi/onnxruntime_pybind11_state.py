"""ONNX Runtime's native module has its exceptions, and most of its classes."""

from .._errors import *  # noqa: F403
from .._interface import ModelMetadata as ModelMetadata
from .._interface import NodeArg as NodeArg
from .._options import ExecutionMode as ExecutionMode
from .._options import ExecutionOrder as ExecutionOrder
from .._options import GraphOptimizationLevel as GraphOptimizationLevel
from .._options import RunOptions as RunOptions
from .._options import SessionOptions as SessionOptions
from .._providers import get_all_providers as get_all_providers
from .._providers import get_available_providers as get_available_providers
from .._providers import get_device as get_device
from .._seed import set_seed as set_seed
from .._values import OrtValue as OrtValue
