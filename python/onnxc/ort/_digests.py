"""Names files by their content, without reading a large one again while it has not changed."""

import hashlib
import os
import stat
import time
from pathlib import Path
from typing import Iterator, Optional

from ._cache import Cache, key_of

# To hash this much takes about as long as to look its digest up.
SMALL_FILE_BYTES = 1 << 20
# File systems round their times, the coarsest to 2 s. Within that span after a change, a second
# change could leave the times as they are.
_SETTLING_SECONDS = 2
_SAMPLES = 16
_SAMPLE_BYTES = 1024


def open_regular_file(path: Path) -> Optional[int]:
    """Returns a descriptor, or None for a folder, a pipe or a device. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return descriptor
    os.close(descriptor)
    return None


def pieces_of(descriptor: int) -> Iterator[bytes]:
    """Reads a file without moving its offset, which threads and forked children share."""
    offset = 0
    while True:
        piece = os.pread(descriptor, SMALL_FILE_BYTES, offset)
        if not piece:
            return
        offset += len(piece)
        yield piece


def digest_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _fingerprint(descriptor: int) -> str:
    """Returns a key that changes whenever the file does.

    No program can set the time of the last change back. The samples are for images of file systems,
    in which every file may have the same times.
    """
    status = os.fstat(descriptor)
    offsets = (status.st_size * sample // _SAMPLES for sample in range(_SAMPLES))
    samples = b"".join(os.pread(descriptor, _SAMPLE_BYTES, offset) for offset in offsets)
    identity = (
        status.st_dev,
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )
    return key_of("fingerprint", identity, digest_of_bytes(samples))


def digest_of_open_file(descriptor: int, cache: Cache) -> str:
    status = os.fstat(descriptor)
    has_settled = time.time() - status.st_ctime > _SETTLING_SECONDS
    is_worth_noting = has_settled and status.st_size > SMALL_FILE_BYTES
    fingerprint = _fingerprint(descriptor) if is_worth_noting else None
    noted = fingerprint and cache.read_note(fingerprint)
    if noted:
        return str(noted)
    digest = hashlib.sha256()
    for piece in pieces_of(descriptor):
        digest.update(piece)
    if fingerprint and os.fstat(descriptor).st_ctime_ns == status.st_ctime_ns:
        cache.write_note(fingerprint, digest.hexdigest())
    return digest.hexdigest()


def digest_of_file(path: Path, cache: Cache) -> Optional[str]:
    """Returns None unless the path names a regular file that can be read."""
    try:
        descriptor = open_regular_file(path)
    except OSError:
        return None
    if descriptor is None:
        return None
    try:
        return digest_of_open_file(descriptor, cache)
    finally:
        os.close(descriptor)
