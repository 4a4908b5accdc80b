"""Run clang-tidy on every source file of a build, skipping those that have passed as they are.

usage: tidy.py BUILD_FOLDER
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOL = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "onnxc" / "tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)


def with_own_headers(source: Path) -> list[Path]:
    """The file and all of the project's headers that it includes, however indirectly."""
    found = [source]
    for file in found:
        for name in INCLUDE.findall(file.read_bytes()):
            for folder in (ROOT, file.parent, ROOT / "runtime" / "include"):
                header = folder / name.decode()
                if header.is_file() and header not in found:
                    found.append(header)
    return found


def fingerprint(source: Path, command: str, tool_version: bytes) -> str:
    digest = hashlib.sha256(tool_version + command.replace(str(ROOT), "").encode())
    for file in [ROOT / ".clang-tidy", *with_own_headers(source)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def passes(source: Path, command: str, build: str, tool_version: bytes) -> bool:
    stamp = CACHE / fingerprint(source, command, tool_version)
    if stamp.exists():
        return True
    # The compiler's own warnings are the build's business.
    tidy = [TOOL, "-p", build, "--quiet", "--extra-arg=-w", str(source)]
    result = subprocess.run(tidy, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build = sys.argv[1]
    entries = json.loads((Path(build) / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    version = subprocess.run([TOOL, "--version"], capture_output=True, check=True).stdout
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(
            pool.map(lambda file: passes(file, commands[file], build, version), commands)
        )
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
