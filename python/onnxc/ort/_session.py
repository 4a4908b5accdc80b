"""An InferenceSession runs one model, as ONNX Runtime's does."""

import operator
import os
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Mapping, Optional, Sequence, Union

from .._errors import Error, InputError
from . import _cuda, _errors
from ._artifacts import Artifacts
from ._cache import Cache
from ._interface import Interface, ModelMetadata, NodeArg
from ._io_binding import IOBinding
from ._options import RunOptions, SessionOptions
from ._providers import OptionsByProvider, Processor, Provider
from ._source import Source
from ._specializer import Specializer
from ._values import OrtValue

if TYPE_CHECKING:
    from .._c_api import Placement
    from .._tensors import Array, Buffer

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


def _translated(error: Error) -> Error:
    """Returns ONNX Runtime's exception for one of onnxc's own."""
    if type(error).__module__ == _errors.__name__:
        return error
    kind = _errors.InvalidArgument if isinstance(error, InputError) else _errors.Fail
    return kind(str(error))


def _save_as_optimized(source: Source, path: Path) -> None:
    """Programs load this file later, and the model itself gives the same results."""
    if source.declarations["data_files"] or path.suffix == ".ort":
        raise _errors.NotImplemented(
            "optimized_model_filepath is not supported with external data or the .ort format; "
            "leave it empty, since onnxc has a cache of its own"
        )
    content = list(source.pieces())  # The path may be the model's own.
    with path.open("wb") as file:
        file.writelines(content)


class InferenceSession:
    """Compiles the model, or takes it from the cache. Threads can share a session."""

    def __init__(
        self,
        path_or_bytes: "Union[str, bytes, os.PathLike[str]]",
        sess_options: Optional[SessionOptions] = None,
        providers: Optional[Sequence[Provider]] = None,
        provider_options: Optional[Sequence[Mapping[Any, Any]]] = None,
        **ignored: object,
    ) -> None:
        if not isinstance(path_or_bytes, (str, bytes, os.PathLike)):
            raise TypeError(
                f"the model is a {type(path_or_bytes).__name__}; give its path, or its bytes"
            )
        model = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(os.fsdecode(path_or_bytes))
        )
        # Programs read these three, though they are private.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()

        self._threads = max(operator.index(options.intra_op_num_threads), 0)
        if options.enable_profiling:
            warnings.warn("onnxc writes no profile here; use `onnxc profile`", stacklevel=2)
        try:
            self._cache = Cache()
            self._source = Source(model, options._config.get(_DATA_FOLDER_ENTRY, ""), self._cache)
        except Error as error:
            raise _translated(error) from None
        self._interface = Interface(self._source.declarations, options._dimensions)
        self._input_args = [port.describe() for port in self._interface.inputs.values()]
        self.set_providers(providers or options._providers, provider_options)
        if options.optimized_model_filepath:
            _save_as_optimized(self._source, Path(options.optimized_model_filepath))

    def run(
        self,
        output_names: Optional[Sequence[str]],
        input_feed: Mapping[str, object],
        run_options: Optional[RunOptions] = None,
    ) -> "List[Array]":
        """Returns new arrays for the named outputs, or for all of them if none is named."""
        names = self._interface.checked_output_names(output_names)
        outputs = self._run(input_feed, run_options)
        return [_cuda.on_host(outputs[name]) for name in names]

    def run_with_ort_values(
        self,
        output_names: Optional[Sequence[str]],
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Optional[RunOptions] = None,
    ) -> List[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Optional[Sequence[str]],
        input_feed: Mapping[str, object],
        callback: "Callable[[List[Array], Any, str], object]",
        user_data: object,
        run_options: Optional[RunOptions] = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. No error is ""."""
        feed = dict(input_feed)

        def run_and_report() -> None:
            try:
                outputs, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=run_and_report).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: Optional[RunOptions] = None
    ) -> None:
        if iobinding._session is not self:
            raise RuntimeError("the binding belongs to another session; get one with io_binding()")
        iobinding._run(run_options)

    def get_inputs(self) -> List[NodeArg]:
        return list(self._input_args)

    def get_outputs(self) -> List[NodeArg]:
        return list(self._output_args)

    def get_overridable_initializers(self) -> List[NodeArg]:
        return [port.describe() for port in self._interface.overridable.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._source.declarations)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> List[str]:
        return list(self._processor.providers)

    def get_provider_options(self) -> OptionsByProvider:
        return {name: dict(values) for name, values in self._processor.providers.items()}

    def set_providers(
        self,
        providers: Optional[Sequence[Provider]] = None,
        provider_options: Optional[Sequence[Mapping[Any, Any]]] = None,
    ) -> None:
        """Moves the session to the first of these providers that works here."""
        processor = Processor(providers, provider_options)
        artifacts = Artifacts(self._source, processor, self._threads, self._cache)
        try:
            self._specializer = Specializer(self._source, self._interface, artifacts, self._cache)
        except Error as error:
            raise _translated(error) from None
        self._processor = processor
        self._output_args = self._interface.describe_outputs(self._specializer.outputs)

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is never repeated on another provider."""

    def enable_fallback(self) -> None:
        """Does nothing, as `disable_fallback` says."""

    def end_profiling(self) -> str:
        """Returns the name of no file."""
        return ""

    def _run(
        self,
        given: Mapping[str, object],
        options: Optional[RunOptions],
        place: "Optional[Placement]" = None,
    ) -> "Dict[str, Buffer]":
        if options is not None and options.terminate:
            raise _errors.Fail("Exiting due to terminate flag being set to true.")
        feed = self._interface.checked_feed(given)
        processor = self._processor
        if processor.gpu is not None and processor.stream:
            _cuda.wait_for_stream(processor.gpu, processor.stream)
        try:
            return self._specializer.run(feed, place)
        except Error as error:
            raise _translated(error) from None
