"""Describes a model's inputs and outputs as ONNX Runtime does, and checks a feed against them."""

import itertools
from typing import TYPE_CHECKING, Any, Container, Dict, List, Mapping, Optional, Sequence, Union

from .._numpy import np
from .._tensors import OpenExtent, TensorInfo
from ._errors import InvalidArgument
from ._values import OrtValue, dense, type_string

if TYPE_CHECKING:
    from .._tensors import Buffer

    Feed = Dict[str, Buffer]

# An axis is declared with an extent, a name, or neither.
Axis = Union[int, str, None]

# Before this version of ONNX's format, every initializer had to be listed as an input.
_FIRST_IR_WITH_DEFAULTS = 4
_NO_VERSION = 2**63 - 1


class NodeArg:
    def __init__(self, name: str, type: str, shape: Sequence[Axis]) -> None:
        self.name = name
        self.type = type
        self._shape = tuple(shape)

    @property
    def shape(self) -> List[Axis]:
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata:
    def __init__(self, declarations: Mapping[str, Any]) -> None:
        self.custom_metadata_map: Dict[str, str] = dict(declarations["metadata"])
        self.description: str = declarations["doc_string"]
        self.domain: str = declarations["domain"]
        self.graph_description: str = declarations["graph_doc_string"]
        self.graph_name: str = declarations["graph_name"]
        self.producer_name: str = declarations["producer_name"]
        version = declarations["model_version"]
        self.version: int = _NO_VERSION if version is None else version


class Port:
    """A Port is an input or output as the model declares it, with the overridden dimensions."""

    def __init__(self, declared: Mapping[str, Any], dimensions: Mapping[str, int]) -> None:
        self.name: str = declared["name"]
        self.type_name: str = declared["type"]
        self.has_shape = declared["shape"] is not None
        self.shape: List[Axis] = [dimensions.get(axis, axis) for axis in declared["shape"] or ()]
        self._fixed = [(i, axis) for i, axis in enumerate(self.shape) if isinstance(axis, int)]
        self._seen_dtype: object = None  # numpy is slow to spell a type's name.

    def describe(self) -> NodeArg:
        return NodeArg(self.name, type_string(self.type_name), self.shape)

    def describe_as_compiled(self, compiled: TensorInfo, labels: Container[Axis]) -> NodeArg:
        """Adds to an output's declaration its fixed extents, and any of the inputs' `labels`."""
        declared = self.shape if len(self.shape) == len(compiled.shape) else itertools.repeat(None)
        shape: List[Axis] = []
        for axis, extent in zip(declared, compiled.shape):
            if not isinstance(extent, OpenExtent):
                shape.append(extent)
            else:
                shape.append(extent.label if axis is None and extent.label in labels else axis)
        return NodeArg(self.name, type_string(compiled.dtype.name), shape)

    def checked(self, value: object) -> "Buffer":
        """Returns the value as a dense buffer that suits this input."""
        buffer = dense(value) if isinstance(value, np.ndarray) else self._converted(value)
        if buffer.dtype is not self._seen_dtype:
            if buffer.dtype.name != self.type_name:
                raise InvalidArgument(
                    f"Unexpected input data type. Actual: ({type_string(buffer.dtype.name)}) , "
                    f"expected: ({type_string(self.type_name)}); convert the input {self.name!r} "
                    f"with astype({self.type_name!r})"
                )
            self._seen_dtype = buffer.dtype
        shape = buffer.shape
        # A scalar's declaration binds nothing, since some converters write it for any shape.
        if self.shape and len(shape) != len(self.shape):
            raise InvalidArgument(
                f"Invalid rank for input: {self.name} Got: {len(shape)} Expected: "
                f"{len(self.shape)}; the model takes the shape {self.shape}"
            )
        for axis, extent in self._fixed:
            if shape[axis] != extent:
                raise InvalidArgument(
                    f"Got invalid dimensions for input: {self.name} index: {axis} Got: "
                    f"{shape[axis]} Expected: {extent}; the model takes the shape {self.shape}"
                )
        return buffer

    def _converted(self, value: object) -> "Buffer":
        if isinstance(value, OrtValue):
            return value._buffer
        if isinstance(value, np.generic):
            return np.asarray(value)
        if not isinstance(value, list):
            raise RuntimeError(
                f"the input {self.name!r} is a {type(value).__name__}; give a numpy array, a list "
                "or an OrtValue"
            )
        try:
            return np.array(value, self.type_name)
        except (TypeError, ValueError, OverflowError) as error:
            raise RuntimeError(
                f"the list for the input {self.name!r} is no tensor: {error}"
            ) from None


class Interface:
    def __init__(self, declarations: Mapping[str, Any], dimensions: Mapping[str, int]) -> None:
        def ports(kind: str) -> Dict[str, Port]:
            return {port["name"]: Port(port, dimensions) for port in declarations[kind]}

        self.inputs = ports("inputs")
        self.outputs = ports("outputs")
        has_defaults = declarations["ir_version"] >= _FIRST_IR_WITH_DEFAULTS
        self.overridable = ports("overridable_inputs") if has_defaults else {}
        self.feedable = {**self.inputs, **self.overridable}
        # A model may list one output twice.
        self._output_names = [port["name"] for port in declarations["outputs"]]

    def describe_outputs(self, compiled: Sequence[TensorInfo]) -> List[NodeArg]:
        """`compiled` is empty if the model could not be compiled without a feed."""
        infos = {info.name: info for info in compiled}
        labels = {axis for port in self.inputs.values() for axis in port.shape}
        return [
            port.describe_as_compiled(infos[port.name], labels) if infos else port.describe()
            for port in map(self.outputs.__getitem__, self._output_names)
        ]

    def checked_feed(self, given: Mapping[str, object]) -> "Feed":
        """Returns the inputs in the model's order, and then the overridden initializers."""
        if not hasattr(given, "keys"):
            raise TypeError(f"the feed is a {type(given).__name__}; give a dict of arrays by name")
        missing = [name for name in self.inputs if name not in given]
        if missing:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(given)})."
            )
        feed = {name: port.checked(given[name]) for name, port in self.inputs.items()}
        if len(given) > len(feed):
            for name in given:
                if name not in self.feedable and given[name] is not None:
                    raise InvalidArgument(
                        f"Invalid input name: {name}; the model's inputs are {list(self.inputs)}"
                    )
            for name, port in self.overridable.items():
                if given.get(name) is not None:
                    feed[name] = port.checked(given[name])
        return feed

    def checked_output_names(self, names: Optional[Sequence[str]]) -> Sequence[str]:
        if isinstance(names, str):
            raise TypeError(f"the outputs' names must be a list, such as [{names!r}], or None")
        listed = [] if names is None else list(names)
        for name in listed:
            if name not in self.outputs:
                raise InvalidArgument(
                    f"Invalid output name:{name}; the model's outputs are {list(self.outputs)}"
                )
        return listed or self._output_names
