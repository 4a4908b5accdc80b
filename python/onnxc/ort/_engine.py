"""An Engine runs a session's model on one processor."""

from typing import TYPE_CHECKING, Dict, List, Mapping, Optional, Sequence

from .._errors import Error
from . import _cuda, _errors
from ._artifacts import Artifacts
from ._cache import Cache
from ._interface import Interface
from ._options import RunOptions
from ._providers import Processor
from ._source import Source
from ._specializer import Specializer

if TYPE_CHECKING:
    from .._c_api import Placement
    from .._tensors import Array, Buffer


class Engine:
    """This stands where ONNX Runtime has its native session. It never changes its processor."""

    def __init__(
        self, source: Source, interface: Interface, processor: Processor, threads: int, cache: Cache
    ) -> None:
        self.source = source
        self.interface = interface
        self.processor = processor
        self._threads = threads
        self._cache = cache
        try:
            artifacts = Artifacts(source, processor, threads, cache)
            self._specializer = Specializer(source, interface, artifacts, cache)
        except Error as error:
            raise _errors.translated(error) from None
        self.output_args = interface.describe_outputs(self._specializer.outputs)

    def __reduce__(self) -> str:
        """Refuses `pickle` and `copy.deepcopy`, since a copy would not own the open files."""
        raise TypeError(
            "cannot pickle an InferenceSession; pass the model's path, and create a session of it"
        )

    def moved_to(self, processor: Processor) -> "Engine":
        return Engine(self.source, self.interface, processor, self._threads, self._cache)

    def run(
        self,
        output_names: Optional[Sequence[str]],
        input_feed: Mapping[str, object],
        run_options: Optional[RunOptions],
    ) -> "List[Array]":
        names = self.interface.checked_output_names(output_names)
        outputs = self.run_into(input_feed, run_options, None)
        arrays = [_cuda.on_host(outputs[name]) for name in names]
        if len(set(names)) < len(names):  # A program may write to one of two equal outputs.
            return [array.copy() for array in arrays]
        return arrays

    def run_into(
        self,
        given: Mapping[str, object],
        options: Optional[RunOptions],
        place: "Optional[Placement]",
    ) -> "Dict[str, Buffer]":
        """Returns every output, in a new array or in the buffer that `place` gave for it."""
        if options is not None and options.terminate:
            raise _errors.Fail("Exiting due to terminate flag being set to true.")
        feed = self.interface.checked_feed(given)
        if self.processor.gpu is not None and self.processor.stream:
            _cuda.wait_for_stream(self.processor.gpu, self.processor.stream)
        try:
            return self._specializer.run(feed, place)
        except Error as error:
            raise _errors.translated(error) from None
