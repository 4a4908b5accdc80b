"""Holds the seed that a program sets for all its sessions."""

from typing import Optional

from .._seeds import Seeds

_latest: Optional[Seeds] = None


def set_seed(seed: int) -> None:
    """Starts the random numbers of every session, present and future, afresh from this seed."""
    global _latest
    _latest = Seeds(seed % 2**64)  # ONNX Runtime's seeds are signed.


class SessionSeeds:
    """Each session follows the seed by itself, so that no other session's runs disturb it."""

    def __init__(self) -> None:
        self._followed: Optional[Seeds] = None
        self._own: Optional[Seeds] = None

    def current(self) -> Optional[Seeds]:
        latest = _latest
        if latest and latest is not self._followed:
            self._own, self._followed = Seeds(latest.first), latest
        return self._own
