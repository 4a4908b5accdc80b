"""`replace_onnxruntime` puts this package ahead of ONNX Runtime's, also for child processes."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import List

_HERE = Path(__file__).absolute().parent


def _import_own_onnxc() -> None:
    """A child process may run a Python that has another onnxc, or none."""
    if "onnxc" in sys.modules:
        return
    spec = importlib.machinery.PathFinder.find_spec("onnxc", [str(_HERE.parents[3])])
    if spec and spec.loader:
        sys.modules["onnxc"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["onnxc"])


def _folders_of_tools() -> List[str]:
    """Finds an installed ONNX Runtime, for its tools in plain Python such as `quantization`.

    Its engine is `capi`, which is ours already, so those tools' sessions are ours too.
    """
    elsewhere = [folder for folder in sys.path if Path(folder).absolute() != _HERE.parent]
    spec = importlib.machinery.PathFinder.find_spec(__name__, elsewhere)
    return list(spec.submodule_search_locations or ()) if spec else []


_import_own_onnxc()

from onnxc.ort import *  # noqa: E402, F403

for _name, _module in list(sys.modules.items()):
    if _name.startswith("onnxc.ort.capi"):
        sys.modules[__name__ + _name[len("onnxc.ort") :]] = _module
__path__ = [*_folders_of_tools(), str(_HERE)]
