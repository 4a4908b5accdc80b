"""These are ONNX Runtime's exceptions. Programs catch them by name, and some read their prefix."""

# ruff: noqa: N818

from .._errors import Error, InputError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class _StatusError(Error):
    status = ""

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_StatusError):
    """The compiler has refused the model, or the device has failed."""

    status = "1 : FAIL"


class InvalidArgument(_StatusError):
    """A name, type, shape or index does not suit the model."""

    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_StatusError):
    status = "3 : NO_SUCHFILE"


class InvalidProtobuf(_StatusError):
    """The file or the bytes hold no ONNX model."""

    status = "7 : INVALID_PROTOBUF"


class NotImplemented(_StatusError):
    """The program asks for something that onnxc lacks, and that would change a result."""

    status = "9 : NOT_IMPLEMENTED"


def translated(error: Error) -> Error:
    """Returns ONNX Runtime's exception for one of onnxc's own."""
    if isinstance(error, _StatusError):
        return error
    return (InvalidArgument if isinstance(error, InputError) else Fail)(str(error))


# Nothing raises the rest, but programs name them in their `except` clauses.


class NoModel(_StatusError):
    status = "4 : NO_MODEL"


class EngineError(_StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class ModelLoaded(_StatusError):
    status = "8 : MODEL_LOADED"


class InvalidGraph(_StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(_StatusError):
    status = "11 : EP_FAIL"


class NotFound(_StatusError):
    status = "14 : NOT_FOUND"
