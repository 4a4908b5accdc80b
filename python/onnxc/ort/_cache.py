"""Keeps artifacts, and small notes about models, between processes.

The cache only saves time. Whatever goes wrong with it, such as a full disk, a read-only folder or a
damaged entry, makes it act as if it were empty. Entries are renamed into place and never changed,
so readers need no lock. An entry's time of modification records its last use.
"""

import contextlib
import hashlib
import json
import os
import stat
import time
from pathlib import Path
from typing import Any, Iterator, Optional

from ._errors import Fail

LIMIT_VARIABLE = "ONNXC_MODEL_CACHE_MB"
_DEFAULT_LIMIT_MB = 10_000
_SUFFIXES = (".tar", ".note", ".partial", ".lock")
_BLOCK_BYTES = 4096  # A file takes at least this much of a disk.
_ABANDONED_SECONDS = 3600  # No living process takes this long to write an entry.
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def key_of(*parts: object) -> str:
    """Returns a name for the entry that depends on these values of JSON's types."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def _limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise Fail(f"{LIMIT_VARIABLE} is {text!r}; set it to a whole number of megabytes, or to 0")
    return int(text) * 1_000_000


def _private_folder() -> Optional[Path]:
    """Returns the cache's folder, which only this user can enter, or None if there can be none."""
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        base = base if base.is_absolute() else Path.home() / ".cache"
        folder = base / "onnxc" / "models"
        if not folder.is_dir():
            for level in (base, folder.parent, folder):
                level.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid():
            return None
        if status.st_mode & _OTHERS:
            folder.chmod(stat.S_IRWXU)
    except (OSError, KeyError, RuntimeError):  # The last two mean that the user has no home.
        return None
    return folder


class Cache:
    def __init__(self) -> None:
        self._limit_bytes = _limit_bytes()
        self._folder = _private_folder() if self._limit_bytes > 0 else None

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[Optional[Path]]:
        """Gives a path that names the entry's present content until the block ends, or None.

        An artifact holds native code, so the file itself must be ours. To check the folder would
        not do, since others may be able to replace that.
        """
        descriptor = None
        trusted = None
        if self._folder:
            with contextlib.suppress(OSError):
                descriptor = os.open(
                    self._folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                )
                status = os.fstat(descriptor)
                is_private = status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH
                if is_private and stat.S_ISREG(status.st_mode):
                    trusted = Path(f"/proc/self/fd/{descriptor}")
                    os.utime(descriptor)
        try:
            yield trusted
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def store(self, name: str, content: bytes) -> bool:
        """Returns whether the cache has taken the entry."""
        if not self._folder or len(content) > self._limit_bytes:
            return False
        partial = self._folder / f"{os.urandom(8).hex()}.partial"
        try:
            partial.touch(stat.S_IRUSR | stat.S_IWUSR, exist_ok=False)
            partial.write_bytes(content)
            partial.replace(self._folder / name)
            self._trim(self._folder)
        except OSError:
            return False
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()
        return True

    def read_note(self, key: str) -> Any:
        """Returns what `write_note` was given, or None if the note is missing or damaged."""
        with self.opened(f"{key}.note") as path, contextlib.suppress(OSError, ValueError):
            checksum, text = (path.read_bytes() if path else b"").decode().split("\n", 1)
            if checksum == key_of(key, text):
                return json.loads(text)
        return None

    def write_note(self, key: str, value: object) -> None:
        text = json.dumps(value)
        self.store(f"{key}.note", f"{key_of(key, text)}\n{text}".encode())

    @contextlib.contextmanager
    def turn(self, key: str) -> Iterator[None]:
        """Makes threads and processes take turns, so that only the first compiles an entry."""
        import fcntl

        with contextlib.ExitStack() as held:
            if self._folder:
                path = self._folder / f"{key}.lock"
                with contextlib.suppress(OSError):
                    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
                    descriptor = os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR)
                    held.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    # To close would not release the lock if a forked child had the file too.
                    held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                    held.callback(_remove, path)
            yield

    def _trim(self, folder: Path) -> None:
        """Removes what killed processes left, and the least recently used entries."""
        entries = []
        for path in folder.iterdir():
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                status = path.lstat()
                if path.suffix in _SUFFIXES:
                    entries.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
        room = self._limit_bytes
        for used, size, path in sorted(entries, reverse=True):
            is_transient = path.suffix in (".partial", ".lock")
            if size > room or (is_transient and time.time() - used > _ABANDONED_SECONDS):
                _remove(path)
            else:
                room -= size


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
