"""Loads an artifact and runs it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Dict, List, Mapping, Optional, Tuple, Union

import numpy as np

from ._c_api import Executor, Module
from ._errors import Error
from ._tensors import TensorInfo, Variant, dense_inputs, select_variant

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._tensors import Array


class _ExecutorPool:
    """Lends each run an executor of its own.

    A list's pop and append are atomic, so there is no lock that a fork could leave held.
    """

    def __init__(self, module: Module, threads: int) -> None:
        self._module = module
        self._threads = threads
        self._idle: List[Executor] = [Executor(module, threads)]

    def _take(self) -> Executor:
        while True:
            try:
                executor = self._idle.pop()
            except IndexError:
                return Executor(self._module, self._threads)
            if executor.process == os.getpid():  # Workers do not survive a fork.
                return executor

    def run(self, inputs: "List[Array]", outputs: "List[Array]") -> None:
        executor = self._take()
        executor.run(inputs, outputs)
        self._idle.append(executor)


class Model:
    """A Model is a loaded artifact, as `load` returns it. Threads can share it."""

    def __init__(self, module: Module, threads: int) -> None:
        self._variants = module.variants()
        self._pool: Optional[_ExecutorPool] = _ExecutorPool(module, threads)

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

    def run(self, inputs: "Mapping[str, ArrayLike]") -> "Dict[str, Array]":
        """Returns new arrays by name, in the model's order. The inputs' shapes pick the variant."""
        pool = self._pool
        if pool is None:
            raise Error("the model is closed; load it again")
        arrays = dense_inputs(inputs, self.inputs)
        infos = select_variant(arrays, self._variants).outputs
        outputs = [np.empty(info.shape, info.dtype) for info in infos]
        pool.run(arrays, outputs)
        return {info.name: output for info, output in zip(infos, outputs)}

    def close(self) -> None:
        """Frees the model's memory and threads, as soon as the runs under way have ended."""
        self._pool = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def load(
    artifact: "Union[str, os.PathLike[str], bytes, bytearray, memoryview]",
    *,
    threads: Optional[int] = None,
    gpu: int = 0,
    map_file: bool = False,
) -> Model:
    """Loads a .tar, a folder that one was unpacked into, or the bytes of one.

    An artifact holds native code. Trust it as you would a shared library.

    threads: the CPU threads of each run; by default one for each big core.
    gpu: which GPU, as CUDA counts them, or for OpenCL best first.
    map_file: leaves a CPU model's weights in the file, where processes share them. The file must
        then not be overwritten while the model lives.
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
    return Model(Module(source, gpu, map_file), threads or 0)
