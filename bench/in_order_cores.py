"""Models how a Cortex-A53 and an A55 issue a loop of vector FMAs, with all data in the L1 cache.

LLVM's models of these cores make a load wait for earlier FMAs to finish, and let an A55 start two
128-bit FMAs in a cycle. They give the A53's best hand-written loops under a third of the peak.
This model follows what the makers of those loops report instead (ncnn's developer guide, gemmlowp):

- Two instructions issue in a cycle, in order: at most one FMA, and at most one load or store.
- A vector register takes a cycle for each 64 bits that are loaded into it or stored from it.
- No FMA issues during an access of 128 bits. On an A53, none does during one of 64 bits or a move
  into a lane either, and no vector is loaded four cycles after an FMA.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

CORES = ("cortex-a53", "cortex-a55")
VECTOR_REGISTER = re.compile(r"\b[vqds](\d+)\b")
LATENCY = 3  # Cycles from the end of a load or a move into a lane until an FMA can use it.
FMA_LATENCY = 4  # Between two FMAs into one register.


class Kind(Enum):
    ARITHMETIC = auto()
    VECTOR_ACCESS = auto()
    INTEGER_ACCESS = auto()
    LANE_MOVE = auto()
    OTHER = auto()


@dataclass
class Cycle:
    kinds: list[Kind] = field(default_factory=list)
    is_full: bool = False


def classify(line: str) -> tuple[Kind, int]:
    """Returns the instruction's kind, and the cycles that it takes to issue."""
    name, _, operands = line.partition(" ")
    registers = operands.partition("[x")[0].partition("[sp")[0]
    if name.startswith(("ld", "st", "prfm")):
        halves = sum(
            2 if "q" in one or ".4s" in one else 1
            for one in registers.split(",")
            if VECTOR_REGISTER.search(one)
        )
        return (Kind.VECTOR_ACCESS, halves) if halves else (Kind.INTEGER_ACCESS, 1)
    if re.match(r"v\d+\.[ds]\[", operands):
        return Kind.LANE_MOVE, 1
    return Kind.ARITHMETIC if VECTOR_REGISTER.search(operands) else Kind.OTHER, 1


def can_pair(first: Kind, second: Kind, core: str) -> bool:
    both = {first, second}
    if both <= {Kind.VECTOR_ACCESS, Kind.INTEGER_ACCESS} or (first == second != Kind.OTHER):
        return False
    blocks_fma = bool(both & {Kind.VECTOR_ACCESS, Kind.LANE_MOVE}) and core == "cortex-a53"
    return not (blocks_fma and Kind.ARITHMETIC in both)


def cycles_of(loop: Sequence[str], core: str, iterations: int = 8) -> float:
    """Returns the cycles of one iteration."""
    cycles: defaultdict[int, Cycle] = defaultdict(Cycle)
    ready: defaultdict[str, int] = defaultdict(int)
    now = 0
    for line in list(loop) * iterations:
        kind, length = classify(line)
        registers = VECTOR_REGISTER.findall(line)
        is_load = kind == Kind.VECTOR_ACCESS and line.startswith("ld")
        if kind == Kind.ARITHMETIC:
            now = max(now, *(ready[register] for register in registers))
        while (
            cycles[now].is_full
            or any(length > 1 or not can_pair(one, kind, core) for one in cycles[now].kinds)
            or (is_load and core == "cortex-a53" and Kind.ARITHMETIC in cycles[now - 4].kinds)
        ):
            now += 1
        cycles[now].kinds.append(kind)
        cycles[now].is_full = len(cycles[now].kinds) == 2
        if length > 1:
            now += length
        if kind == Kind.ARITHMETIC:
            ready[registers[0]] = now + FMA_LATENCY
        elif is_load or kind == Kind.LANE_MOVE:
            ready.update(dict.fromkeys(registers, now + LATENCY - (length > 1)))
    return (now + 1) / iterations
