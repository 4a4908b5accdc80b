"""What a release promises, and the fixtures that hold later ones to it.

build/venv/bin/pip install -r tools/requirements-cases.txt
build/venv/bin/python tests/packaging/release.py    # writes tests/releases/VERSION
"""

import inspect
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from support import BUILD, SOURCE, TINY, run

RELEASES = SOURCE / "tests/releases"
ONNXC = BUILD / "bin/onnxc"
RUNNER = BUILD / "bin/onnxc-runner"
LIBRARY = BUILD / "lib/libonnxc_runtime.so"
ENVIRONMENT = {
    "LD_LIBRARY_PATH": BUILD / "cuda-sim",
    "ONNXC_OPENCL_CACHE": "off",
    "OCL_ICD_VENDORS": "pocl.icd",
}

# Each fixture's name, with the flags that it is compiled with.
BUILDS = {
    "x86-64": ["--target", "x86-64:x86-64-v2", "--threads", "1"],
    "aarch64": ["--target", "aarch64:cortex-a76", "--precision", "fp16"],
    "armv7": ["--target", "armv7:cortex-a15"],
    "cuda": ["--target", "jetson-nano"],
    "mali": ["--target", "mali:t860"],
}
PLAN_FLAGS = ["--state", "present=past"]


def exported_symbols():
    return {line.split()[-1] for line in run("nm", "-D", "--defined-only", LIBRARY).splitlines()}


def python_names():
    sys.path.insert(0, str(SOURCE / "python"))
    import onnxc
    import onnxc.ort

    found = {f"python ort.{name}" for name in onnxc.ort.__all__}
    for name in onnxc.__all__:
        value = getattr(onnxc, name)
        members = inspect.signature(value).parameters if inspect.isfunction(value) else vars(value)
        found.add(f"python {name}")
        found |= {f"python {name}.{member}" for member in members if not member.startswith("_")}
    return found


def board_names():
    """Each with its meaning, which a new preset for the same board could change."""
    return {
        f"board {board} is {target}"
        for target, boards in re.findall(r"^(\S+) .*\(also (.*)\)$", run(ONNXC, "targets"), re.M)
        for board in boards.split(", ")
    }


def public_names():
    """Those that interface_test.py does not list."""
    targets = json.loads(run(ONNXC, "targets", "--json"))
    return {
        *(f"symbol {symbol}" for symbol in exported_symbols()),
        *python_names(),
        *board_names(),
        *(f"target {target['kind']}:{target['model']}" for target in targets),
    }


def write_fixtures(folder):
    # The tests do without the onnx that these need.
    from release_layers import write_layers
    from release_plan import write_plan

    folder.mkdir(parents=True)  # A release's fixtures never change.
    os.chdir(folder)
    for suffix in ("onnx", "input.npy", "output.npy"):
        shutil.copy(TINY / f"inverted_op13.{suffix}", f"model.{suffix}")
    shutil.copy(SOURCE / "runtime/include/onnxc/runtime.h", ".")
    shutil.copy(SOURCE / "examples/run_model.c", ".")
    Path("names.txt").write_text("".join(f"{name}\n" for name in sorted(public_names())))
    Path("builds.json").write_text(json.dumps(BUILDS) + "\n")
    write_layers("layers.onnx")
    write_plan()
    for name, words in BUILDS.items():
        tuning = ["--tune", "--tune-time", "2s", "--log", f"{name}.jsonl"]
        for model in ("layers.onnx", "model.onnx"):  # The last one's artifact stays.
            run(ONNXC, model, *words, *tuning, "-o", f"{name}.tar", OCL_ICD_VENDORS="none")
        planned = [*PLAN_FLAGS, "-o", f"{name}.plan.tar"]
        run(ONNXC, "plan.onnx", *words, *tuning, *planned, OCL_ICD_VENDORS="none")
    for suffix in ("input.npy", "output.npy"):
        shutil.copy(TINY / f"basic_op20_batch.{suffix}", f"variants.{suffix}")
    batches = ["--dim", "batch=1,2,3", "--log", "none.jsonl", "-o", "variants.tar"]
    run(ONNXC, TINY / "basic_op20_batch.onnx", *BUILDS["x86-64"], *batches)
    recorder = f"exec:tee requests.bin | {shlex.quote(str(RUNNER))} | tee replies.bin"
    with tempfile.TemporaryDirectory() as outputs:
        run_artifact(folder, "x86-64", outputs, "--device", recorder)


def run_artifact(release, name, outputs, *words, check=True):
    files = ["--input", release / "model.input.npy", "--output-dir", outputs]
    return run(ONNXC, "run", release / f"{name}.tar", *files, *words, check=check, **ENVIRONMENT)


if __name__ == "__main__":
    write_fixtures(RELEASES / run(RUNNER, "--version").split()[1])
