"""Runs the README's commands.

Each line of a `sh` block that starts with `onnxc` is run, in order and in one folder, unless it
names an ssh device. Small models and an input stand in for every .onnx, --input and --calibrate.
Tuning and timing are cut short, and a CUDA device is the simulator.
"""

import re
import shlex
import shutil
from pathlib import Path

from stand_ins import AppendsToPast
from support import BUILD, SOURCE, TINY, InTemporaryFolder, install, run


def readme_commands():
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (SOURCE / "README.md").read_text("utf-8"), re.M | re.S
    )
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("onnxc ")]
    return [words for words in commands if not re.search(r"\bssh\b", " ".join(words))]


def provide_files(words):
    for previous, word in zip(words, words[1:]):
        if word.endswith(".onnx") and "--state" in words:
            decoder = AppendsToPast("past_key_values.0", "present.0")
            Path(word).write_bytes(decoder.SerializeToString())
        elif word.endswith(".onnx"):
            shutil.copy(TINY / "fire_op17.onnx", word)
        elif previous == "--input":
            shutil.copy(TINY / "fire_op17.input.npy", word)
        elif previous == "--calibrate":
            Path(word).mkdir(exist_ok=True)
            shutil.copy(TINY / "fire_op17.input.npy", word)


def shortened(words):
    if "--tune-time" in words:
        value = words.index("--tune-time") + 1
        return [*words[:value], "0.3s", *words[value + 1 :]]
    if "--tune" in words:
        return [*words, "--tune-time", "0.3s"]
    if words[1] == "bench" and "--seconds" not in words:
        return [*words, "--seconds", "0.1"]
    return words


class Readme(InTemporaryFolder):
    def test_commands_succeed(self):
        install(self.folder / "prefix", "runtime", "compiler")
        commands = readme_commands()
        self.assertGreaterEqual(len(commands), 2)
        for words in commands:
            with self.subTest(" ".join(words)):
                provide_files(words)
                run(
                    "prefix/bin/onnxc",
                    *shortened(words)[1:],
                    LD_LIBRARY_PATH=BUILD / "cuda-sim",
                    ONNXC_OPENCL_CACHE="off",
                )
