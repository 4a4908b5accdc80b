"""Makes `import onnxruntime` give onnxc, for the libraries that a program uses."""

import importlib
import os
import sys
from pathlib import Path

from ._errors import Fail

# This folder has a package `onnxruntime`, and the metadata of its distributions. Those are egg-info
# files, since a wheel is built without any dist-info folder but its own.
_STAND_IN = Path(__file__).absolute().parent / "_stand_in"


def replace_onnxruntime() -> None:
    """Puts onnxc in ONNX Runtime's place, in this process and in the Pythons that it starts."""
    folder = str(_STAND_IN)
    sys.path.insert(0, folder)
    try:
        # It is imported now, so that no change which the program makes to the path can hide it.
        module = importlib.import_module("onnxruntime")
    finally:
        sys.path.remove(folder)
    if getattr(module, "replace_onnxruntime", None) is not replace_onnxruntime:
        raise Fail("ONNX Runtime has been imported already; call replace_onnxruntime before that")
    if folder not in sys.path:
        sys.path.insert(1, folder)  # Programs take the first entry for their own folder.
    inherited = os.environ.get("PYTHONPATH", "")
    if inherited.split(os.pathsep)[0] != folder:
        os.environ["PYTHONPATH"] = folder + (os.pathsep + inherited if inherited else "")
