"""Makes a model's random numbers repeatable."""

import itertools
import operator

_RANGE = 2**64
# This step is odd, so no seed comes twice, and large, so nearby seeds have other successors.
_STEP = 0x9E3779B97F4A7C15


class Seeds:
    """Gives the first executor a user's seed, and each later one another that follows from it.

    With equal seeds, runs that overlap would draw the same numbers.
    """

    def __init__(self, seed: int) -> None:
        self.first = operator.index(seed)
        if not 0 <= self.first < _RANGE:
            raise ValueError(f"the seed is {seed}; give one from 0 to 2**64 - 1")
        self._seeds = itertools.count(self.first, _STEP)

    def take(self) -> int:
        return next(self._seeds) % _RANGE
