"""Run clang-tidy on every source file of a build, skipping those that have passed as they are.

usage: tidy.py BUILD_FOLDER [FILE...]
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOL = "clang-tidy-22"  # Earlier ones spend most of their time in system headers.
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


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """The compiler's flags for each file that it is given, which may be a batch of sources."""
    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        found[Path(entry["file"]).resolve()] = words[1 : words.index("-o")]
    return found


def fingerprint(source: Path, flags: list[str], tool_version: bytes) -> str:
    digest = hashlib.sha256(tool_version + " ".join(flags).replace(str(ROOT), "").encode())
    for file in [ROOT / ".clang-tidy", *with_own_headers(source)]:
        digest.update(file.read_bytes().replace(bytes(ROOT), b""))
    return digest.hexdigest()


def passes(source: Path, flags: list[str], tool_version: bytes) -> bool:
    stamp = CACHE / fingerprint(source, flags, tool_version)
    if stamp.exists():
        return True
    # The compiler's own warnings are the build's business.
    tidy = [TOOL, "--quiet", str(source), "--", *flags, "-w"]
    result = subprocess.run(tidy, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    flags = flags_by_source(Path(sys.argv[1]))
    named = {Path(name).resolve() for name in sys.argv[2:]}
    sources = [source for source in flags if not named or named & {*with_own_headers(source)}]
    version = subprocess.run([TOOL, "--version"], capture_output=True, check=True).stdout
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: passes(file, flags[file], version), sources))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files or batches have findings")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
