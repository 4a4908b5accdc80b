"""Runs a model on any feed, by fixing at compile time as little of the feed as the model needs.

Most models compile with all their dimensions open, and one artifact serves every run. Some need an
extent or a small input's values at compile time, such as a Fourier transform's length or a list of
axes. Others compile, and refuse a few feeds: Squeeze without axes refuses an open axis of 1, and an
If whose branches differ in rank keeps only one. For those, a search finds a *pattern*, which names
the axes and inputs to fix. The model is then compiled once for each set of values that the
pattern meets.
"""

from typing import TYPE_CHECKING, Dict, FrozenSet, List, Optional, Sequence

from .._errors import CompileError, Error
from .._tensors import TensorInfo, byte_size
from . import _cuda
from ._artifacts import Artifacts, Flags, RefusedFeedError
from ._cache import Cache, key_of
from ._interface import Interface, Port
from ._source import Source

if TYPE_CHECKING:
    from .._c_api import Placement
    from .._tensors import Buffer
    from ._interface import Feed

Pattern = FrozenSet[str]

_NOTHING: Pattern = frozenset()
# An input with more elements than this is data, and not a setting.
_MOST_CONSTANT_ELEMENTS = 64
# Another pattern may help with these errors.
_UNFIT = (CompileError, RefusedFeedError)


def _axis_item(port: Port, axis: int) -> str:
    """Names an open axis in a pattern. Axes that have one label are fixed together."""
    label = port.shape[axis] if port.shape else None
    return f"label {label}" if label else f"axis {axis} of {port.name}"


def _values_item(port: Port) -> str:
    return f"values of {port.name}"


def _is_open(port: Port, axis: int) -> bool:
    return not port.shape or not isinstance(port.shape[axis], int)


def _is_small(buffer: "Buffer") -> bool:
    elements = byte_size(buffer.shape, buffer.dtype) // buffer.dtype.itemsize
    return 0 < elements <= _MOST_CONSTANT_ELEMENTS


def _shape_flag(port: Port, extents: Sequence[object]) -> str:
    spelled = (str(extent) if isinstance(extent, int) else "?" for extent in extents)
    return f"--shape={port.name}={'x'.join(spelled)}"


def _const_flag(port: Port, buffer: "Buffer") -> str:
    values = _cuda.on_host(buffer).ravel().tolist()
    return f"--const={port.name}={','.join(repr(value).lower() for value in values)}"


class Specializer:
    def __init__(
        self, source: Source, interface: Interface, artifacts: Artifacts, cache: Cache
    ) -> None:
        """Compiles the model as it is declared, unless that must wait for a feed."""
        self._interface = interface
        self._artifacts = artifacts
        self._cache = cache
        ports = interface.inputs.values()
        self._declared_flags = tuple(_shape_flag(p, p.shape) for p in ports if p.has_shape)
        self._of_any_rank = [port for port in ports if not port.shape]
        self._note_key = key_of("patterns", artifacts.key, self._declared_flags)
        noted = cache.read_note(self._note_key)
        # A run tries these in order. The list is replaced and never changed, since threads read it.
        self._patterns: List[Pattern] = [_NOTHING] if noted is None else list(map(frozenset, noted))
        self._has_ranks = all(port.has_shape for port in ports)
        # These are the outputs as the compiler infers them from the declarations alone.
        self.outputs: Sequence[TensorInfo] = ()
        if _NOTHING not in self._patterns or (noted is not None and not self._has_ranks):
            return
        try:
            self.outputs = artifacts.get(self._declared_flags).outputs
        except CompileError:
            survey = source.inspect(self._declared_flags)
            if survey["compiles"] is False and not survey["needs_fixed_inputs"]:
                raise
            self._patterns = []

    def run(self, feed: "Feed", place: "Optional[Placement]") -> "Dict[str, Buffer]":
        refusal = None
        for pattern in self._patterns:
            try:
                return self._artifacts.get(self._flags(pattern, feed)).run(feed, place)
            except _UNFIT as error:
                refusal = refusal or (error if isinstance(error, RefusedFeedError) else None)
        try:
            pattern = self._search(feed)
        except _UNFIT as error:
            raise refusal or error from None
        self._patterns = sorted({*self._patterns, pattern}, key=lambda one: (len(one), sorted(one)))
        self._cache.write_note(self._note_key, list(map(sorted, self._patterns)))
        return self._artifacts.get(self._flags(pattern, feed)).run(feed, place)

    def _is_as_declared(self, feed: "Feed") -> bool:
        """Tells whether the feed overrides no initializer, and has the declared ranks."""
        if not self._has_ranks or len(feed) > len(self._interface.inputs):
            return False
        return not any(feed[port.name].shape for port in self._of_any_rank)

    def _flags(self, pattern: Pattern, feed: "Feed") -> Flags:
        if not pattern and self._is_as_declared(feed):
            return self._declared_flags
        flags = []
        for name, buffer in feed.items():
            port = self._interface.feedable[name]
            is_constant = _values_item(port) in pattern and _is_small(buffer)
            extents = [
                extent
                if is_constant or not _is_open(port, axis) or _axis_item(port, axis) in pattern
                else None
                for axis, extent in enumerate(buffer.shape)
            ]
            flags.append(_shape_flag(port, extents))
            if is_constant:
                flags.append(_const_flag(port, buffer))
            if name in self._interface.overridable:
                flags.append(f"--override={name}")
        return tuple(flags)

    def _objection(self, pattern: Pattern, feed: "Feed") -> Optional[Error]:
        """Returns why the model cannot run the feed with this pattern, or None if it can."""
        flags = self._flags(pattern, feed)
        try:
            self._artifacts.get(flags).try_out(feed)
        except _UNFIT as error:
            return error
        finally:
            if pattern:
                self._artifacts.unload(flags)
        return None

    def _search(self, feed: "Feed") -> Pattern:
        """Fixes more and more until the feed runs, and then lets go of all that it can."""
        ports = [(self._interface.feedable[name], buffer) for name, buffer in feed.items()]
        axes = {
            _axis_item(port, axis)
            for port, buffer in ports
            for axis in range(len(buffer.shape))
            if _is_open(port, axis)
        }
        small = [(port, buffer.dtype.kind) for port, buffer in ports if _is_small(buffer)]
        integers = {_values_item(port) for port, kind in small if kind != "f"}
        floats = {_values_item(port) for port, kind in small if kind == "f"}

        pattern = _NOTHING
        for items in (_NOTHING, axes, integers, floats):
            pattern = pattern.union(items)
            objection = self._objection(pattern, feed)
            if objection is None:
                break
        else:
            raise objection or AssertionError
        # Values go first, since they differ more often between runs than extents do.
        for item in [*sorted(floats), *sorted(integers), *sorted(axes)]:
            if item in pattern and self._objection(pattern - {item}, feed) is None:
                pattern -= {item}
        return pattern
