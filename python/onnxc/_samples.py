"""Saves the samples of `calibrate=` as files that the compiler reads."""

import hashlib
import zipfile
from pathlib import Path
from typing import Iterable, Mapping

from ._numpy import np


def _save(path: Path, feed: object, digest: "hashlib._Hash") -> Path:
    """Writes an array, or a dict of arrays, as an .npz.

    numpy.savez would take an input that is named "file" for its own argument.
    """
    arrays = feed if isinstance(feed, Mapping) else {"arr_0": feed}
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                raise TypeError(
                    f"calibrate has a {type(value).__name__} that is no array of numbers; "
                    "give a path, arrays, or a dict of arrays for each sample"
                )
            digest.update(repr((name, array.dtype.str, array.shape)).encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).data)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return path


def save_samples(samples: object, folder: Path, digest: "hashlib._Hash") -> Path:
    """Saves the samples in `folder`, adds them to `digest`, and returns the value of --calibrate.

    An array, or a dict of arrays, stacks the samples. Any other iterable gives one at a time, and
    is not held in memory.
    """
    if isinstance(samples, Mapping) or hasattr(samples, "__array__"):
        return _save(folder / "calibrate.npz", samples, digest)
    if not isinstance(samples, Iterable):
        raise TypeError(
            f"calibrate is a {type(samples).__name__}; give a path, arrays or an iterable of feeds"
        )
    folder /= "calibrate"
    folder.mkdir()
    for index, feed in enumerate(samples):
        _save(folder / f"{index:08}.npz", feed, digest)
    return folder
