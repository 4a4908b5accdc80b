"""Stands for numpy, and imports it at its first use.

`python -m onnxc.ort` imports this package before the user's program starts, and that program may
yet set variables, such as OMP_NUM_THREADS, which numpy reads when it is imported.
"""

from typing import TYPE_CHECKING

__all__ = ["np"]

if TYPE_CHECKING:
    import numpy as np
else:

    class _Deferred:
        def __getattr__(self, name: str) -> object:
            import numpy

            setattr(self, name, getattr(numpy, name))
            return getattr(self, name)

    np = _Deferred()
