"""Times a program's second start, up to its first result, in onnxc.ort and in ONNX Runtime.

    python bench/second_start.py CASE...

A case is a folder with a model.onnx and test_data_set_0/input_N.pb, as in ONNX's own tests. One
program runs as `python PROGRAM` and as `python -m onnxc.ort PROGRAM`, in turns. It imports its
engine, creates a session and runs it once. The time is from before the process starts until it has
the result, so it includes Python's start and numpy's import. The first start of each is not
counted: it fills onnxc's cache, which is a temporary one, and the system's cache of files.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parent.parent
ENGINES = {"onnxc": ["-m", "onnxc.ort"], "ONNX Runtime": []}
TOLERANCE = 1e-3  # This is a share of an output's largest magnitude.
# Linux's monotonic clock is the same in all processes.
PROGRAM = """
import pickle, sys, time
import numpy, onnxruntime
model, how, feed, result = sys.argv[1:]
arrays = pickle.load(open(feed, "rb"))
source = open(model, "rb").read() if how == "bytes" else model
session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
outputs = session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays)})
print(time.monotonic())
numpy.save(result, outputs[0])
"""


def write_feed(case: Path, path: Path) -> None:
    count = len(list(case.glob("test_data_set_0/input_*.pb")))
    tensors = (onnx.load_tensor(case / f"test_data_set_0/input_{i}.pb") for i in range(count))
    path.write_bytes(pickle.dumps([onnx.numpy_helper.to_array(tensor) for tensor in tensors]))


def start(engine: str, model: Path, how: str, folder: Path) -> float:
    """Returns the seconds to the first result, which is left in the folder."""
    environment = os.environ | {
        "PYTHONPATH": str(ROOT / "python"),
        "XDG_CACHE_HOME": str(folder),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    arguments = ["program.py", str(model), how, "feed", engine]
    command = [sys.executable, *ENGINES[engine], *arguments]
    began = time.monotonic()
    ended = subprocess.check_output(command, cwd=folder, env=environment)
    return float(ended) - began


def compare(case: Path, how: str, rounds: int) -> str:
    """Returns the case's row of the table."""
    model = case.resolve() / "model.onnx"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(PROGRAM)
        write_feed(case, folder / "feed")
        first, _ = (start(engine, model, how, folder) for engine in ENGINES)
        turns = [[start(engine, model, how, folder) for engine in ENGINES] for _ in range(rounds)]
        ours, theirs = (np.load(folder / f"{engine}.npy") for engine in ENGINES)
    if not np.allclose(ours, theirs, rtol=0, atol=TOLERANCE * np.abs(theirs).max(initial=0)):
        sys.exit(f"the engines' results for {case} differ")
    own, peer = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
    size = model.stat().st_size / 1e6
    return (
        f"| {case.name} | {size:.1f} | {first:.1f} | {own:.0f} | {peer:.0f} | {peer / own:.2f}x |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--bytes", action="store_true", help="give the session the model's bytes")
    arguments = parser.parse_args()

    print("| Model | MB | onnxc's first start, s | onnxc, ms | ONNX Runtime, ms | Ratio |")
    print("|---|---|---|---|---|---|")
    for case in arguments.cases:
        print(compare(case, "bytes" if arguments.bytes else "path", arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
