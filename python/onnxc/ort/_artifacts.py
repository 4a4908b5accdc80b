"""Gives a session the artifact for some flags: from memory, from the cache, or by compiling."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Dict, Iterator, Optional, Tuple, Union

from .._c_api import Executor, Module, RefusedCallError
from .._errors import CompileError, Error, InputError
from .._model import ExecutorPool
from .._tensors import DeviceArray
from . import _cuda
from ._cache import Cache, key_of
from ._progress import progress_line
from ._providers import Processor
from ._seed import SessionSeeds
from ._source import Source

if TYPE_CHECKING:
    from .._c_api import Placement
    from .._tensors import Buffer
    from ._interface import Feed

Flags = Tuple[str, ...]

# Each loaded artifact has its own weights, memory and threads.
_MOST_LOADED = 8
_MOST_REMEMBERED_FAILURES = 256
_DEVICE_ALIGNMENT = 16
# The compiler may leave a branch of an If out, and a run that would take it then says this.
_BRANCH_LEFT_OUT = "(If): its condition must be"


class RefusedFeedError(InputError):
    """An artifact does not take a feed that one with more of it fixed might take."""


def is_bindable(buffer: "Buffer", gpu: Optional[int]) -> bool:
    """Tells whether a run on this GPU, or on the CPU for None, can use the buffer in place."""
    if isinstance(buffer, DeviceArray):
        return buffer.gpu == gpu and buffer.address % _DEVICE_ALIGNMENT == 0
    return True


class Artifact:
    """An Artifact is loaded, and threads can share it."""

    def __init__(
        self, content: Union[Path, bytes], gpu: Optional[int], threads: int, seeds: SessionSeeds
    ) -> None:
        # An entry of the cache is never overwritten, so its file can be mapped.
        module = Module(content, gpu or 0, map_file=True)
        ((self._inputs, self.outputs),) = module.variants()
        self._output_names = [info.name for info in self.outputs]
        self._gpu = gpu
        self._seeds = seeds
        self._pool = ExecutorPool(module, threads)

    def try_out(self, feed: "Feed") -> None:
        """Raises RefusedFeedError if `run` would. It takes none of the session's seeds."""
        try:
            with self._prepared(feed) as executor:
                executor.run(self.outputs)
        except RefusedFeedError:
            raise
        except InputError:
            pass  # No artifact takes a bad index, so it says nothing about this one.

    def run(self, feed: "Feed", place: "Optional[Placement]") -> "Dict[str, Buffer]":
        with self._prepared(feed) as executor:
            executor.follow(self._seeds.current())
            return dict(zip(self._output_names, executor.run(self.outputs, place)))

    @contextlib.contextmanager
    def _prepared(self, feed: "Feed") -> Iterator[Executor]:
        given = [feed[info.name] for info in self._inputs]
        inputs = [one if is_bindable(one, self._gpu) else _cuda.on_host(one) for one in given]
        executor = self._pool.take()
        try:
            try:
                executor.prepare(inputs)
            except (InputError, RefusedCallError) as error:
                raise RefusedFeedError(error) from None
            try:
                yield executor
            except InputError as error:
                raise RefusedFeedError(error) if _BRANCH_LEFT_OUT in str(error) else error from None
        finally:
            self._pool.give_back(executor)


class Artifacts:
    """These are the artifacts of one session.

    Threads share the two dicts without a lock, which a fork could leave held. A race can only make
    an artifact load twice.
    """

    def __init__(self, source: Source, processor: Processor, threads: int, cache: Cache) -> None:
        self._source = source
        self._processor = processor
        self._threads = threads
        self._cache = cache
        self._seeds = SessionSeeds()
        self._loaded: Dict[Flags, Artifact] = {}  # The least recently used comes first.
        self._failures: Dict[Flags, str] = {}
        self.key = key_of(source.key, processor.identity)

    def get(self, flags: Flags) -> Artifact:
        """Raises CompileError if the model does not compile with these flags."""
        artifact = self._loaded.get(flags)
        if artifact is None:
            artifact = self._from_cache(flags) or self._compile(flags)
            for oldest in list(self._loaded)[: 1 - _MOST_LOADED]:
                self._loaded.pop(oldest, None)
            self._loaded[flags] = artifact
        elif len(self._loaded) == _MOST_LOADED:
            self._loaded[flags] = self._loaded.pop(flags, artifact)
        return artifact

    def unload(self, flags: Flags) -> None:
        self._loaded.pop(flags, None)

    def _load(self, content: Union[Path, bytes]) -> Artifact:
        return Artifact(content, self._processor.gpu, self._threads, self._seeds)

    def _from_cache(self, flags: Flags) -> Optional[Artifact]:
        failure = self._failures.get(flags)
        if failure is not None:
            raise CompileError(failure)
        # Loading verifies the checksums. Any fault but damage comes back after the compile.
        with self._cache.opened(f"{key_of(self.key, flags)}.tar") as path, contextlib.suppress(
            Error
        ):
            return self._load(path) if path else None
        return None

    def _compile(self, flags: Flags) -> Artifact:
        key = key_of(self.key, flags)
        with progress_line(self._source.name), self._cache.turn(key):
            compiled_meanwhile = self._loaded.get(flags) or self._from_cache(flags)
            if compiled_meanwhile:
                return compiled_meanwhile
            try:
                content = self._source.compile([*self._processor.flags, *flags])
            except CompileError as error:
                if len(self._failures) >= _MOST_REMEMBERED_FAILURES:
                    self._failures.clear()
                self._failures[flags] = str(error)
                raise
            self._cache.store(f"{key}.tar", content)
            return self._from_cache(flags) or self._load(content)
