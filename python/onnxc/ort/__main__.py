"""Runs a program so that it, and the Python processes that it starts, get onnxc for onnxruntime."""

import builtins
import importlib.machinery
import runpy
import sys
import types
from pathlib import Path
from typing import List, Optional, Type

from ._replace import replace_onnxruntime

USAGE = """\
usage: python -m onnxc.ort SCRIPT [ARG...]
       python -m onnxc.ort -m MODULE [ARG...]
       python -m onnxc.ort -c CODE [ARG...]
       python -m onnxc.ort - [ARG...]

Runs a program that was written for ONNX Runtime, with onnxc in its place.
Python's own options, such as -u, go before `-m onnxc.ort`."""

_WRONG_CALL = 2


def _refuse(message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(_WRONG_CALL)


def _set_path(program_folder: str) -> None:
    """Makes the path as Python would for the program, with our `onnxruntime` ahead of any other."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = program_folder
    replace_onnxruntime()


def _run_script(script: Path, main_module: types.ModuleType) -> None:
    import zipimport

    try:
        is_application = script.is_dir() or bool(zipimport.zipimporter(str(script)))
    except zipimport.ZipImportError:
        is_application = False
    if is_application:
        _set_path(str(script))
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        return
    try:
        text = script.read_bytes()
    except OSError as error:
        _refuse(f"python -m onnxc.ort: cannot open {script}: {error.strerror}")
    _set_path(str(script.resolve().parent))
    main_module.__file__ = str(script)
    main_module.__loader__ = importlib.machinery.SourceFileLoader("__main__", str(script))
    exec(compile(text, str(script), "exec", dont_inherit=True), vars(main_module))


def _hide_own_frames() -> None:
    """Makes the traceback of the exception that ends the program start where Python's would."""
    programs_hook = sys.excepthook

    def hook(
        kind: Type[BaseException], error: BaseException, trace: Optional[types.TracebackType]
    ) -> None:
        sys.excepthook = programs_hook
        step = trace
        while step:
            if step.tb_frame.f_globals is globals():
                trace = step.tb_next
            step = step.tb_next
        programs_hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = hook


def main(words: List[str]) -> None:
    if words[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    is_option = bool(words) and words[0].startswith("-") and words[0] != "-"
    if not words or (is_option and (words[0] not in ("-m", "-c") or not words[1:])):
        _refuse(USAGE)
    # runpy's public functions would take the program's module away when its last line has run. Its
    # threads and exit handlers, and pickle, need it for longer.
    main_module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main_module)["__builtins__"] = builtins
    if words[0] == "-m":
        sys.argv[:] = ["-m", *words[2:]]
        _set_path(sys.path[0])
        runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
    elif words[0] == "-c":
        sys.argv[:] = ["-c", *words[2:]]
        _set_path("")
        exec(compile(words[1], "<string>", "exec", dont_inherit=True), vars(main_module))
    elif words[0] == "-":
        sys.argv[:] = words
        _set_path("")
        main_module.__file__ = "<stdin>"
        exec(
            compile(sys.stdin.buffer.read(), "<stdin>", "exec", dont_inherit=True),
            vars(main_module),
        )
    else:
        sys.argv[:] = words
        _run_script(Path(words[0]).absolute(), main_module)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (Exception, KeyboardInterrupt):
        _hide_own_frames()
        raise
