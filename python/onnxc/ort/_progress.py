"""Shows on a terminal that a model is being compiled."""

import contextlib
import sys
import threading
import time
from typing import Iterator

_TICK_SECONDS = 0.25
_LONGEST_NAME = 40  # A line that wraps could not be erased.
_ERASE_LINE = "\r\x1b[K"


def _show(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The terminal may have gone.
        sys.stderr.write(_ERASE_LINE + text)
        sys.stderr.flush()


@contextlib.contextmanager
def progress_line(model_name: str) -> Iterator[None]:
    """Counts the seconds on one line of standard error, and erases that at the end."""
    if not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    name = "".join(c if c.isprintable() else "?" for c in model_name[-_LONGEST_NAME:])
    start = time.monotonic()
    ended = threading.Event()

    def tick() -> None:
        while True:
            _show(f"onnxc: compiling {name}, {time.monotonic() - start:.0f} s")
            if ended.wait(_TICK_SECONDS):
                return

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        ended.set()
        ticker.join()
        _show("")
