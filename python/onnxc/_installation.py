"""Finds the onnxc program and the runtime library that belong to this package."""

import os
from pathlib import Path
from typing import Optional

from ._errors import Error

LIBRARY_VARIABLE = "ONNXC_RUNTIME_LIBRARY"
_SONAME = "libonnxc_runtime.so.1"
_DEPLOYED_NAME = "libonnxc_runtime.so"


def _own_file(name: str) -> Optional[Path]:
    """Finds the file `name` under the prefix of our wheel, installation or checkout."""
    folder = Path(__file__).resolve().parent.parent
    if folder.match("share/onnxc/python"):
        prefix = folder.parents[2]
    elif folder.name == "python" and (folder.parent / "CMakeLists.txt").exists():
        prefix = folder.parent / "build"
    else:
        prefix = folder / "onnxc_native"
    return prefix / name if (prefix / name).is_file() else None


def _deployed_library(artifact: Path) -> Optional[Path]:
    library = artifact.absolute().parent / _DEPLOYED_NAME
    try:
        # The owners must match, since others may be able to write to the artifact's folder.
        return library if library.lstat().st_uid == artifact.stat().st_uid else None
    except OSError:
        return None


def find_library(artifact: Optional[Path]) -> str:
    """Returns the runtime library's path, or else a name for the system's loader to look up."""
    return str(
        os.environ.get(LIBRARY_VARIABLE)
        or _own_file(f"lib/{_SONAME}")
        or (artifact and _deployed_library(artifact))
        or _SONAME
    )


def find_compiler() -> str:
    own = _own_file("bin/onnxc")
    if own:
        return str(own)
    import shutil

    program = shutil.which("onnxc")
    if not program:
        raise Error(
            "the onnxc program is neither installed with this package nor on the PATH; install "
            "onnxc's wheel, or compile on another machine and load the artifact here"
        )
    return program
