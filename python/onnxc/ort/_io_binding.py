"""An IOBinding lets runs read and write a program's own memory, on the host or on a GPU."""

from typing import TYPE_CHECKING, Any, Dict, List, Optional, Sequence, Tuple, Union

from .._tensors import DeviceArray, TensorInfo, address_of
from . import _cuda
from ._artifacts import is_bindable
from ._values import OrtValue, buffer_at, dtype_of, gpu_of, new_buffer

if TYPE_CHECKING:
    from .._tensors import Array, Buffer
    from ._options import RunOptions
    from ._session import InferenceSession


def _overlap(one: "Buffer", other: "Buffer") -> bool:
    starts = address_of(one), address_of(other)
    return max(starts) < min(starts[0] + one.nbytes, starts[1] + other.nbytes)


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: Dict[str, OrtValue] = {}
        # An output goes to a value, or to new memory on a GPU, or for None to a new array.
        self._targets: Dict[str, Union[OrtValue, int, None]] = {}
        self._results: Dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: "Array") -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: Optional[int],
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        buffer = buffer_at(
            gpu_of(device_type, device_id), buffer_ptr, shape, dtype_of(element_type)
        )
        self.bind_ortvalue_input(name, OrtValue(buffer))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        inputs = self._session._sess.interface.feedable
        if name not in inputs:
            raise RuntimeError(f"the model has no input {name!r}; its inputs are {list(inputs)}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: Optional[int] = 0,
        element_type: Any = None,
        shape: Optional[Sequence[int]] = None,
        buffer_ptr: Optional[int] = None,
    ) -> None:
        """Without `buffer_ptr`, each run puts the output in new memory on that device."""
        gpu = gpu_of(device_type, device_id)
        if buffer_ptr is None:
            self._targets[name] = gpu
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that has a buffer_ptr needs an element_type and a shape")
        else:
            buffer = buffer_at(gpu, buffer_ptr, shape, dtype_of(element_type))
            self.bind_ortvalue_output(name, OrtValue(buffer))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = self._results[name] = ortvalue

    def get_outputs(self) -> List[OrtValue]:
        """Returns the outputs in the order in which they were first bound."""
        return [self._results[name] for name in self._targets if name in self._results]

    def copy_outputs_to_cpu(self) -> "List[Array]":
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing: a run starts after the work on the session's stream."""

    def synchronize_outputs(self) -> None:
        """Does nothing: a run returns when its outputs are written."""

    def _run(self, options: "Optional[RunOptions]") -> None:
        if not self._targets:
            raise RuntimeError("no output is bound; call bind_output first")
        self._session._sess.interface.checked_output_names(list(self._targets))
        taken = [value._buffer for value in self._inputs.values()]

        def place(info: TensorInfo, shape: Tuple[int, ...]) -> "Optional[Buffer]":
            # An output that shares its memory with an input, as a cache may, is copied afterwards.
            target = self._targets.get(info.name)
            buffer = self._target_buffer(info.name, shape, info.dtype)
            if buffer is None or not is_bindable(buffer, self._session._sess.processor.gpu):
                return None
            if isinstance(target, OrtValue) and any(_overlap(buffer, other) for other in taken):
                return None
            taken.append(buffer)
            return buffer

        outputs = self._session._sess.run_into(self._inputs, options, place)
        for name, target in self._targets.items():
            output = outputs[name]
            is_placed = isinstance(target, int) and isinstance(output, DeviceArray)
            buffer = None if is_placed else self._target_buffer(name, output.shape, output.dtype)
            if buffer is not None and buffer is not output:
                _cuda.copy(output, buffer)
                output = buffer
            self._results[name] = target if isinstance(target, OrtValue) else OrtValue(output)

    def _target_buffer(self, name: str, shape: Tuple[int, ...], dtype: Any) -> "Optional[Buffer]":
        target = self._targets.get(name)
        if not isinstance(target, OrtValue):
            return None if target is None else new_buffer(target, shape, dtype)
        buffer = target._buffer
        if (buffer.shape, buffer.dtype) != (shape, dtype):
            raise RuntimeError(
                f"the output {name!r} is {dtype}{list(shape)} in this run, and its buffer is "
                f"{buffer.dtype}{target.shape()}; bind one that fits, or none"
            )
        if not isinstance(buffer, DeviceArray) and not buffer.flags.writeable:
            raise RuntimeError(f"the array of the output {name!r} is read-only; bind another")
        return buffer
