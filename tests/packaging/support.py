"""What the packaging tests share. Like the package, they run on Python 3.6."""

import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_FOLDER", SOURCE / "build"))
CMAKE = os.environ.get("CMAKE", "cmake")
TINY = SOURCE / "models/tiny"


def run(*command, check=True, **environment):
    """Runs a command with these variables added, and returns all that it printed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
    )
    if check and result.returncode != 0:
        line = " ".join(map(shlex.quote, words))
        raise AssertionError(f"{line} ended with {result.returncode}:\n{result.stdout}")
    return result.stdout


def install(prefix, *components):
    """Installs elsewhere and then moves that to `prefix`, so every test is one of relocation."""
    first = prefix.with_name("first-prefix")
    for component in components:
        run(CMAKE, "--install", BUILD, "--component", component, "--prefix", first)
    first.rename(prefix)


class InTemporaryFolder(unittest.TestCase):
    """The tests of one class share a working folder, `cls.folder`."""

    @classmethod
    def setUpClass(cls):
        cls._temporary = tempfile.TemporaryDirectory()
        cls.folder = Path(cls._temporary.name).resolve()
        os.chdir(cls.folder)

    @classmethod
    def tearDownClass(cls):
        os.chdir(Path(__file__).parent)
        cls._temporary.cleanup()
