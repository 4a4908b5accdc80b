"""An InferenceSession runs one model, as ONNX Runtime's does."""

import operator
import os
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, List, Mapping, Optional, Sequence, Union

from .._errors import Error
from . import _errors
from ._cache import Cache
from ._engine import Engine
from ._interface import Interface, ModelMetadata, NodeArg
from ._io_binding import IOBinding
from ._options import RunOptions, SessionOptions
from ._providers import OptionsByProvider, Processor, Provider
from ._source import Source
from ._values import OrtValue

if TYPE_CHECKING:
    from .._tensors import Array

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_NO_CPU_ENTRY = "session.disable_cpu_ep_fallback"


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
    """Compiles the model, or takes it from the cache. Threads can share a session.

    Programs read ONNX Runtime's private attributes, and subclass it with attributes and methods of
    their own. So this class has no name that ONNX Runtime's lacks, and its methods do not call each
    other.
    """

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
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()
        if not isinstance(options, SessionOptions):
            raise TypeError(
                f"the options are a {type(options).__name__}; give SessionOptions, and name any "
                "providers with providers=[...]"
            )

        threads = max(operator.index(options.intra_op_num_threads), 0)
        processor = Processor(providers or options._providers, provider_options)
        if processor.gpu is None and options._config.get(_NO_CPU_ENTRY) == "1":
            raise _errors.Fail(f"no provider but the CPU's works, and {_NO_CPU_ENTRY} forbids it")
        if options.enable_profiling:
            warnings.warn("onnxc writes no profile here; use `onnxc profile`", stacklevel=2)
        try:
            cache = Cache()
            source = Source(model, options._config.get(_DATA_FOLDER_ENTRY, ""), cache)
        except Error as error:
            raise _errors.translated(error) from None
        interface = Interface(source.declarations, options._dimensions)
        self._inputs_meta = [port.describe() for port in interface.inputs.values()]
        self._overridable_initializers = [
            port.describe() for port in interface.overridable.values()
        ]
        self._model_meta = ModelMetadata(source.declarations)
        self._sess = Engine(source, interface, processor, threads, cache)
        self._outputs_meta = self._sess.output_args
        self._providers = list(processor.providers)
        self._provider_options = processor.providers
        if options.optimized_model_filepath:
            _save_as_optimized(source, Path(options.optimized_model_filepath))

    def run(
        self,
        output_names: Optional[Sequence[str]],
        input_feed: Mapping[str, object],
        run_options: Optional[RunOptions] = None,
    ) -> "List[Array]":
        """Returns new arrays for the named outputs, or for all of them if none is named."""
        return self._sess.run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Optional[Sequence[str]],
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Optional[RunOptions] = None,
    ) -> List[OrtValue]:
        return list(map(OrtValue, self._sess.run(output_names, input_dict_ort_values, run_options)))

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
                outputs, failure = self._sess.run(output_names, feed, run_options), ""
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
        return list(self._inputs_meta)

    def get_outputs(self) -> List[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> List[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._sess.source.declarations)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> List[str]:
        return list(self._providers)

    def get_provider_options(self) -> OptionsByProvider:
        return {name: dict(values) for name, values in self._provider_options.items()}

    def set_providers(
        self,
        providers: Optional[Sequence[Provider]] = None,
        provider_options: Optional[Sequence[Mapping[Any, Any]]] = None,
    ) -> None:
        """Moves the session to the first of these providers that works here."""
        processor = Processor(providers, provider_options)
        self._sess = self._sess.moved_to(processor)
        self._providers = list(processor.providers)
        self._provider_options = processor.providers

    def disable_fallback(self) -> None:
        """Does nothing: a run that fails is never repeated on another provider."""

    def enable_fallback(self) -> None:
        """Does nothing, as `disable_fallback` says."""

    def end_profiling(self) -> str:
        """Returns the name of no file."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0
