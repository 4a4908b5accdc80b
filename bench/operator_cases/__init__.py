"""The cases of the operator benchmark, by the families of docs/operators.md."""

from . import elements, indexing, layers, microsoft, ordering, windows
from .problem import Case, Problem

FAMILIES: dict[str, list[Case]] = (
    layers.FAMILIES
    | windows.FAMILIES
    | elements.FAMILIES
    | indexing.FAMILIES
    | ordering.FAMILIES
    | microsoft.FAMILIES
)

__all__ = ["FAMILIES", "Case", "Problem"]
