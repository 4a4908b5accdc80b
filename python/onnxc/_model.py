"""Loads an artifact and runs it."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Dict, List, Mapping, Optional, Sequence, Tuple, Union

from ._c_api import Executor, Module
from ._errors import Error, InputError
from ._seeds import Seeds
from ._tensors import TensorInfo, Variant, dense_array, dense_inputs, select_variant, takes_shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._tensors import Array


def _run(
    executor: Executor, inputs: "Mapping[str, ArrayLike]", variants: Sequence[Variant]
) -> "Dict[str, Array]":
    arrays = dense_inputs(inputs, variants[0].inputs)
    infos = select_variant(arrays, variants).outputs
    executor.prepare(arrays)
    return {info.name: output for info, output in zip(infos, executor.run(infos))}


class ExecutorPool:
    """Lends each run an executor of its own.

    A list's pop and append are atomic, so there is no lock that a fork could leave held.
    """

    def __init__(self, module: Module, threads: int) -> None:
        self._module = module
        self._threads = threads
        self._idle: List[Executor] = [Executor(module, threads)]

    def create(self) -> Executor:
        return Executor(self._module, self._threads)

    def take(self) -> Executor:
        while True:
            try:
                executor = self._idle.pop()
            except IndexError:
                return self.create()
            if executor.process == os.getpid():  # Workers do not survive a fork.
                return executor

    def give_back(self, executor: Executor) -> None:
        self._idle.append(executor)


class Stream:
    """A Stream runs a model on state of its own, as `Model.stream` returns it.

    The state stays on the device. Calls from several threads take turns.
    """

    def __init__(
        self,
        executor: Executor,
        variants: Sequence[Variant],
        states: Sequence[Sequence[TensorInfo]],
    ) -> None:
        self._executor: Optional[Executor] = executor
        self._variants = variants
        self._states = states  # Each variant has its own shapes for the same states.
        self._lock = threading.Lock()

    def run(self, inputs: "Mapping[str, ArrayLike]") -> "Dict[str, Array]":
        """Runs like `Model.run`, and advances the state. A run that fails leaves it unchanged."""
        executor = self._usable_executor()
        with self._lock:
            return _run(executor, inputs, self._variants)

    def reset(self) -> None:
        """Makes the state as it is in a new stream."""
        executor = self._usable_executor()
        with self._lock:
            executor.reset_state()

    def get_state(self) -> "Dict[str, Array]":
        """Returns copies by the inputs' names. Before the first run, open extents are 0."""
        executor = self._usable_executor()
        with self._lock:
            return {info.name: executor.get_state(i) for i, info in enumerate(self._states[0])}

    def set_state(self, values: "Mapping[str, ArrayLike]") -> None:
        """Replaces the states that `values` names, and leaves the others."""
        executor = self._usable_executor()
        checked = [self._checked_state(name, value) for name, value in values.items()]
        with self._lock:
            for index, array in checked:
                executor.set_state(index, array)

    def close(self) -> None:
        """Frees the stream's memory and threads, as soon as a run under way has ended."""
        self._executor = None

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _usable_executor(self) -> Executor:
        executor = self._executor
        if executor is None:
            raise Error("the stream is closed; get another from the model")
        if executor.process != os.getpid():
            raise Error("a stream does not survive a fork; get another from the model")
        return executor

    def _checked_state(self, name: str, value: object) -> "Tuple[int, Array]":
        names = [info.name for info in self._states[0]]
        if name not in names:
            raise InputError(f"the model has no state {name!r}; its states are {names}")
        index = names.index(name)
        infos = [states[index] for states in self._states]
        array = dense_array(value, infos[0])
        if not any(takes_shape(info, array.shape) for info in infos):
            choices = " or ".join(map(str, sorted({info.shape for info in infos})))
            raise InputError(f"state {name!r} has shape {array.shape}, and must have {choices}")
        return index, array


class Model:
    """A Model is a loaded artifact, as `load` returns it. Threads can share it."""

    def __init__(self, module: Module, threads: int, seeds: Optional[Seeds]) -> None:
        self._seeds = seeds
        self._variants = module.variants()
        self._states = [module.states(variant) for variant in range(len(self._variants))]
        self._metadata = module.metadata()
        self._pool: Optional[ExecutorPool] = ExecutorPool(module, threads)

    @property
    def variants(self) -> Tuple[Variant, ...]:
        """Lists each set of shapes that the model was compiled for."""
        return self._variants

    @property
    def inputs(self) -> Tuple[TensorInfo, ...]:
        """Lists the inputs in the model's order, with the first variant's shapes."""
        return self._variants[0].inputs

    @property
    def outputs(self) -> Tuple[TensorInfo, ...]:
        """Lists the outputs in the model's order, with the first variant's shapes."""
        return self._variants[0].outputs

    @property
    def states(self) -> Tuple[TensorInfo, ...]:
        """Lists what a stream keeps between runs, with the first variant's shapes."""
        return self._states[0]

    @property
    def metadata(self) -> Dict[str, str]:
        """Returns a copy of the model's `metadata_props`, such as a detector's class names."""
        return dict(self._metadata)

    def run(self, inputs: "Mapping[str, ArrayLike]") -> "Dict[str, Array]":
        """Returns new arrays by name, in the model's order. The inputs' shapes pick the variant.

        A model with state starts afresh in each run; `stream` keeps it.
        """
        pool = self._open_pool()
        executor = pool.take()
        try:
            executor.follow(self._seeds)
            if self.states:
                executor.reset_state()
            return _run(executor, inputs, self._variants)
        finally:
            pool.give_back(executor)

    def stream(self, *, seed: Optional[int] = None) -> Stream:
        """Returns a stream with its own state, memory and threads. It shares the weights.

        seed: makes this stream's random numbers repeatable, whatever else the model runs.
        """
        executor = self._open_pool().create()
        executor.follow(self._seeds if seed is None else Seeds(seed))
        return Stream(executor, self._variants, self._states)

    def close(self) -> None:
        """Frees the model's memory and threads, as soon as the runs under way have ended."""
        self._pool = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_pool(self) -> ExecutorPool:
        pool = self._pool
        if pool is None:
            raise Error("the model is closed; load it again")
        return pool


def load(
    artifact: "Union[str, os.PathLike[str], bytes, bytearray, memoryview]",
    *,
    threads: Optional[int] = None,
    gpu: int = 0,
    map_file: bool = False,
    seed: Optional[int] = None,
) -> Model:
    """Loads a .tar, a folder that one was unpacked into, or the bytes of one.

    An artifact holds native code. Trust it as you would a shared library.

    threads: the CPU threads of each run; by default one for each big core.
    gpu: which GPU, as CUDA counts them, or for OpenCL best first.
    map_file: leaves a CPU model's weights in the file, where processes share them. The file must
        then not be overwritten while the model lives.
    seed: makes the random numbers repeatable, for runs that do not overlap.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads is {threads}; give at least 1, or None for the default")
    if gpu < 0:
        raise ValueError(f"gpu is {gpu}; GPUs are counted from 0")
    source = (
        Path(artifact) if isinstance(artifact, (str, os.PathLike)) else bytes(memoryview(artifact))
    )
    if isinstance(source, Path) and "\0" in str(source):  # C would cut the path at the null.
        raise ValueError("the artifact's path holds a null character")
    seeds = None if seed is None else Seeds(seed)
    return Model(Module(source, gpu, map_file), threads or 0, seeds)
