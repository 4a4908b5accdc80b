"""In a wheel, this folder is the prefix of onnxc's programs and libraries.

It is apart from the package `onnxc`, so that the commands start without importing numpy and that
package can be copied to a board.
"""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores SIGPIPE, and so would onnxc.
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


def compiler() -> None:
    _become("onnxc")


def runner() -> None:
    _become("onnxc-runner")
