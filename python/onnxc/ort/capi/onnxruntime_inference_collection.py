"""ONNX Runtime defines these classes in Python."""

from .._io_binding import IOBinding
from .._session import InferenceSession
from .._values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
