"""Holds a model as a program gave it, and runs the compiler on it."""

import contextlib
import json
import os
import weakref
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Union

from .. import __version__
from .._compiler import failure_of
from .._errors import CompileError
from .._installation import find_compiler
from ._cache import Cache, key_of
from ._digests import (
    SMALL_FILE_BYTES,
    digest_of_bytes,
    digest_of_file,
    digest_of_open_file,
    open_regular_file,
    pieces_of,
)
from ._errors import Fail, InvalidProtobuf, NoSuchFile

# Some exporters write a file for each tensor, and a process may have only so many files open.
_MOST_KEPT_DATA_FILES = 16

# A file is kept as its bytes, or as an open descriptor.
Kept = Union[bytes, int]


def _pieces_of_kept(content: Kept) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else pieces_of(content)


def _open_model(path: Path) -> int:
    try:
        descriptor = open_regular_file(path)
    except OSError as error:
        kind = NoSuchFile if isinstance(error, (FileNotFoundError, NotADirectoryError)) else Fail
        raise kind(f"cannot open the model {path}: {error.strerror}") from None
    if descriptor is None:
        raise InvalidProtobuf(f"the model {path} is not a regular file; give the .onnx file")
    return descriptor


class Source:
    """A Source is a model as it was when its session began.

    A run may need another compile long after that, and programs delete or replace their temporary
    models meanwhile. So a Source keeps the bytes of its small files, and its large ones open.
    """

    def __init__(self, model: Union[Path, bytes], data_folder: str, cache: Cache) -> None:
        """The external data of a model that comes as bytes is looked for in `data_folder`."""
        self._cache = cache
        self._path = None if isinstance(model, bytes) else model.absolute()
        self._data_folder = self._path.parent if self._path else Path(data_folder)
        self._content = model if isinstance(model, bytes) else self._keep(model)
        self.name = self._path.name if self._path else "model.onnx"
        if isinstance(self._content, bytes):
            digest = digest_of_bytes(self._content)
        else:
            digest = digest_of_open_file(self._content, cache)
        self._digests: List[Optional[str]] = [digest]
        self._data_files: List[str] = []
        self._kept_data: Dict[str, Kept] = {}

        # A compiler that was built again may differ within one version.
        compiler = (__version__, digest_of_file(Path(find_compiler()), cache))
        self.declarations = self._read_declarations(key_of("declarations", compiler, digest))
        locations = self.declarations["data_files"]
        if any("\ufffd" in location for location in locations):
            raise Fail("the name of the model's external data is not UTF-8; export it again")
        if locations:  # Otherwise the working folder need not exist.
            self._data_folder = self._data_folder.absolute()
        self._data_files = list(filter(self._may_read, map(os.path.normpath, locations)))
        self._digests += self._data_digests(self._data_folder)
        if len(self._data_files) <= _MOST_KEPT_DATA_FILES:
            for location, is_readable in zip(self._data_files, self._digests[1:]):
                if is_readable:
                    self._kept_data[location] = self._keep(self._data_folder / location)
        # This covers all that an artifact depends on, but for the target and the flags.
        self.key = key_of(compiler, self._data_files, self._digests)

    def pieces(self) -> Iterable[bytes]:
        """Gives the content of the model's own file."""
        return _pieces_of_kept(self._content)

    def compile(self, flags: Sequence[str]) -> bytes:
        """Returns the artifact, or raises CompileError."""
        # The log is named, or one in the working folder would decide the configs unseen.
        return self._run_compiler([], ["--output=/dev/stdout", "--log=/dev/null", *flags])

    def inspect(self, flags: Sequence[str]) -> Dict[str, Any]:
        return dict(json.loads(self._run_compiler(["inspect"], ["--json", *flags]).decode()))

    def _keep(self, path: Path) -> Kept:
        descriptor = _open_model(path)
        close = weakref.finalize(self, os.close, descriptor)
        if os.fstat(descriptor).st_size > SMALL_FILE_BYTES:
            return descriptor
        content = b"".join(pieces_of(descriptor))
        close()
        return content

    def _read_declarations(self, key: str) -> Dict[str, Any]:
        declarations = self._cache.read_note(key)
        if declarations is None:
            try:
                declarations = self.inspect(["--declared"])
            except CompileError as error:
                raise InvalidProtobuf(error) from None
            self._cache.write_note(key, declarations)
        return dict(declarations)

    def _may_read(self, location: str) -> bool:
        """The compiler reads data only in its folder, or beside what the model's link names."""
        if "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts:
            return False
        file = Path(os.path.realpath(self._data_folder / location))
        beside = self._path and self._path.resolve().parent
        return self._data_folder.resolve() in file.parents or file.parent == beside

    def _data_digests(self, folder: Path) -> List[Optional[str]]:
        return [digest_of_file(folder / location, self._cache) for location in self._data_files]

    def _is_at(self, path: Path) -> bool:
        digests = [digest_of_file(path, self._cache), *self._data_digests(path.parent)]
        return digests == self._digests

    def _write_copy(self, copy: Path) -> None:
        import shutil

        with copy.open("wb") as file:
            file.writelines(self.pieces())
        for location in self._data_files:
            original, target = self._data_folder / location, copy.parent / location
            target.parent.mkdir(parents=True, exist_ok=True)
            if location in self._kept_data:
                with target.open("wb") as file:
                    file.writelines(_pieces_of_kept(self._kept_data[location]))
            elif original.is_file():
                shutil.copyfile(original, target)

    @contextlib.contextmanager
    def _on_disk(self) -> Iterator[Path]:
        """Gives a path to the model, and makes sure that its files were those of `key`."""
        import tempfile

        with contextlib.ExitStack() as stack:
            path = self._path
            if not path or not self._is_at(path):
                try:
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxc-"))
                    path = Path(folder, self.name)
                    self._write_copy(path)
                except OSError as error:
                    raise Fail(
                        f"cannot copy the model for the compiler: {error}; set TMPDIR to a folder "
                        "with room"
                    ) from None
                self._require_unchanged(self._is_at(path))
            yield path
            self._require_unchanged(self._is_at(path))

    def _require_unchanged(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise Fail(
                f"the files of {self.name} have changed since its session began, and it must be "
                "compiled; create the session again"
            )

    def _run_compiler(self, command: Sequence[str], flags: Sequence[str]) -> bytes:
        import subprocess

        with self._on_disk() as path:
            result = subprocess.run(  # noqa: UP022 (Python 3.6 has no capture_output)
                [find_compiler(), *command, str(path), *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            # Every status reads as 0 in a program that ignores SIGCHLD, as servers may.
            if result.returncode != 0 or not result.stdout:
                said = result.stderr.decode(errors="replace")
                shown = str(self._path or self.name)
                failure = failure_of(result.returncode, said.replace(str(path), shown))
                # A compiler that was killed, as for want of memory, has not refused the model.
                raise Fail(failure) if result.returncode < 0 else failure
        return result.stdout
